"""A training run's evaluations: the periodic ones, and the closing pair."""

from typing import Any

from gambol.actors.evaluation import EvaluationResult, default_step_limit, evaluate
from gambol.actors.policy import PolicyActor
from gambol.envs.batch import EnvBatch
from gambol.errors import EnvError, log
from gambol.explore import Noise
from gambol.explore.noise_table import is_factory
from gambol.policy.network import Policy
from gambol.runs.seeds import derive_seed
from gambol.training.setup import TrainingSetup

_MOST_EVALUATIONS = 10
_TRAINING_STEPS_PER_EVALUATION_STEP = 10
_ASSUMED_EPISODE_STEPS = 1000  # of an env with no time limit
# Stable-Baselines3's tags, and the figures of an evaluation's summary that they hold.
_TAGS = {
    "eval/mean_reward": "return_mean",
    "eval/std_reward": "return_std",
    "eval/mean_ep_length": "length_mean",
    "eval/success_rate": "success_rate",
    "eval/jitter": "jitter",
}
_CLOSING_FIGURES = ("return_mean", "return_std", "success_rate")


class TrainingEvaluator:
    """Evaluates the policy in training. Its envs and noise are its own, so it never changes what is learnt."""

    def __init__(self, setup: TrainingSetup, policy: Policy) -> None:
        self._setup = setup
        self._policy = policy
        self._options = setup.config.watch
        self._step_limit = self._options.eval_step_limit or default_step_limit(setup.supply.time_limit)
        self._envs: EnvBatch | None = None
        self._has_warned = False

    @property
    def interval(self) -> int:
        """Steps between periodic evaluations. By default there are at most ten, adding at most a tenth to the steps."""
        if self._options.eval_every is not None:
            return self._options.eval_every
        episode_steps = min(self._setup.supply.time_limit or _ASSUMED_EPISODE_STEPS, self._step_limit)
        cost = self._options.eval_episodes * episode_steps
        return max(self._setup.config.run.steps // _MOST_EVALUATIONS, _TRAINING_STEPS_PER_EVALUATION_STEP * cost)

    def periodic(self) -> dict[str, float]:
        """Always from the same seeds, so that checkpoints are compared on the same episodes."""
        summary = self._evaluate(self._options.eval_episodes, purpose="periodic evaluation").summary()
        return {tag: summary[key] for tag, key in _TAGS.items() if summary[key] is not None}

    def closing(self) -> tuple[dict[str, Any], EvaluationResult | None]:
        """The closing figures, from seeds that nothing else has used, and the deterministic evaluation."""
        episodes = self._options.final_episodes
        if not episodes:
            return dict.fromkeys((*_CLOSING_FIGURES, "sampled_return_mean", "policy_jitter")), None
        deterministic = self._evaluate(episodes, purpose="closing evaluation")
        summary = deterministic.summary()
        figures = {key: summary[key] for key in _CLOSING_FIGURES}
        figures["sampled_return_mean"] = self._sampled_return(episodes)
        figures["policy_jitter"] = summary["jitter"]
        return figures, deterministic

    def close(self) -> None:
        if self._envs is not None:
            self._envs.close()

    def _sampled_return(self, episodes: int) -> float | None:
        custom_noise = self._setup.custom.noise
        if custom_noise is not None and not is_factory(custom_noise):
            log.warning("sampled_return_mean needs a second noise: give a factory instead of a noise object.")
            return None
        noise = self._setup.make_noise(self._policy, envs=self._open_envs().count, purpose="evaluation noise")
        return float(self._evaluate(episodes, purpose="closing evaluation", noise=noise).summary()["return_mean"])

    def _open_envs(self) -> EnvBatch:
        if self._envs is None:
            episodes = max(self._options.eval_episodes, self._options.final_episodes)
            self._envs = self._setup.supply.for_evaluation(episodes)
        return self._envs

    def _evaluate(self, episodes: int, *, purpose: str, noise: Noise | None = None) -> EvaluationResult:
        try:
            result = evaluate(
                PolicyActor(self._policy, noise),
                self._open_envs(),
                self._policy.actions,
                episodes=episodes,
                seed=derive_seed(self._setup.config.run.seed, purpose),
                step_limit=self._step_limit,
            )
        except EnvError as error:
            raise EnvError(f"in the {purpose}: {error}") from error.__cause__
        if result.cut_short and not self._has_warned:
            self._has_warned = True
            result.warn_if_cut_short()
        return result
