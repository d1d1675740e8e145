"""A training run's evaluations: the periodic ones, and the closing pair."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from gambol.actors.evaluation import EvaluationResult, default_step_limit, evaluate
from gambol.actors.play import Observer
from gambol.actors.policy import PolicyActor
from gambol.envs.batch import EnvBatch
from gambol.envs.supply import MAX_EVALUATION_ENVS
from gambol.errors import EnvError, log
from gambol.explore.noise_table import is_factory
from gambol.policy.network import Policy
from gambol.runs.job import Evaluation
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
CLOSING_FIGURES = ("return_mean", "return_std", "success_rate", "sampled_return_mean", "policy_jitter")
_CHATTER = 0.5  # of the most jitter that a limit on change allows


def warn_of_chatter(summary: Mapping[str, Any], *, limit: float | None) -> None:
    """Warn if a deterministic policy uses up its limit on change at most steps, and suggest a penalty.

    At the suggested weight, the present jitter costs half of a step's mean reward.
    """
    jitter = summary["jitter"]
    if limit is None or jitter is None or jitter < _CHATTER * limit**2:
        return
    weight = abs(summary["return_mean"]) / summary["length_mean"] / (2 * jitter)
    flag = f"--action-rate-penalty {float(f'{weight:.1g}'):g}" if weight > 0 else "--action-rate-penalty"
    log.warning(
        f"Even without noise, this policy's jitter is {jitter / limit**2:.0%} of the most that --max-action-change "
        f"allows. If it chatters, go on from it with --init and {flag}."
    )


class TrainingEvaluator:
    """Evaluates the policy in training. Its noise is its own, and so are its envs unless the run has only one.

    Attributes:
        step_limit: Where an episode is cut.
        seconds: How long the periodic evaluations have taken in this process.
        steps: How many steps of the env all evaluations have taken in this process.
    """

    def __init__(self, setup: TrainingSetup) -> None:
        self.seconds = 0.0
        self.steps = 0
        self._setup = setup
        self._options = setup.config.watch
        self.step_limit = self._options.eval_step_limit or default_step_limit(setup.supply.time_limit)
        self._envs: EnvBatch | None = None
        self._has_warned = False

    @property
    def interval(self) -> int:
        """Steps between periodic evaluations. By default there are at most ten, adding at most a tenth to the steps."""
        if self._options.eval_every is not None:
            return self._options.eval_every
        episode_steps = min(self._setup.supply.time_limit or _ASSUMED_EPISODE_STEPS, self.step_limit)
        cost = self._options.eval_episodes * episode_steps
        return max(self._setup.config.run.steps // _MOST_EVALUATIONS, _TRAINING_STEPS_PER_EVALUATION_STEP * cost)

    def periodic(self, envs: EnvBatch, policy: Policy, *, observers: Sequence[Observer] = ()) -> Evaluation:
        """Always from the same seeds, so that checkpoints are compared on the same episodes, by their mean return."""
        started = time.perf_counter()
        episodes = self._options.eval_episodes
        result = self._evaluate(PolicyActor(policy), envs, episodes, purpose="periodic evaluation", observers=observers)
        self.seconds += time.perf_counter() - started
        summary = result.summary()
        metrics = {tag: summary[key] for tag, key in _TAGS.items() if summary[key] is not None}
        score = summary["return_mean"]
        return Evaluation(metrics, score, components={"evaluation": {"return_mean": score}})

    def closing(self, envs: EnvBatch, policy: Policy) -> tuple[dict[str, Any], EvaluationResult]:
        """The `CLOSING_FIGURES`, from seeds that nothing else has used, and the deterministic evaluation."""
        episodes = self._options.final_episodes
        deterministic = self._evaluate(PolicyActor(policy), envs, episodes, purpose="closing evaluation")
        summary = deterministic.summary()
        summary["sampled_return_mean"] = self._sampled_return(envs, policy, episodes)
        summary["policy_jitter"] = summary["jitter"]
        warn_of_chatter(summary, limit=policy.control.options.max_action_change)
        return {key: summary[key] for key in CLOSING_FIGURES}, deterministic

    def own_envs(self) -> EnvBatch:
        """Further copies of the env, which are made when they are first needed."""
        if self._envs is None:
            episodes = max(self._options.eval_episodes, self._options.final_episodes)
            self._envs = self._setup.supply.for_evaluation(min(episodes, MAX_EVALUATION_ENVS))
        return self._envs

    def close(self) -> None:
        if self._envs is not None:
            self._envs.close()

    def _sampled_return(self, envs: EnvBatch, policy: Policy, episodes: int) -> float | None:
        custom_noise = self._setup.custom.noise
        if custom_noise is not None and not is_factory(custom_noise):
            log.warning(
                "sampled_return_mean is left out, since evaluating needs a second noise. To get it, give a factory "
                "instead of a noise object."
            )
            return None
        actor = PolicyActor(policy, self._setup.make_noise(policy, envs=envs.count, purpose="evaluation noise"))
        return float(self._evaluate(actor, envs, episodes, purpose="closing evaluation").summary()["return_mean"])

    def _evaluate(
        self,
        actor: PolicyActor[Policy],
        envs: EnvBatch,
        episodes: int,
        *,
        purpose: str,
        observers: Sequence[Observer] = (),
    ) -> EvaluationResult:
        try:
            result = evaluate(
                actor,
                envs,
                actor.policy.actions,
                episodes=episodes,
                seed=derive_seed(self._setup.config.run.seed, purpose),
                step_limit=self.step_limit,
                observers=observers,
            )
        except EnvError as error:
            raise EnvError(f"in the {purpose}: {error}") from error.__cause__
        self.steps += sum(outcome.length for outcome in result.outcomes)
        if result.cut_short and not self._has_warned:
            self._has_warned = True
            result.warn_if_cut_short()
        return result
