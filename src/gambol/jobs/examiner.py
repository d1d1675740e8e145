"""A training run's evaluations: the periodic ones, and the closing pair."""

from typing import Any

from gambol.envs.batch import EnvBatch
from gambol.errors import EnvError, log
from gambol.explore import Noise
from gambol.explore.noise_table import is_factory
from gambol.jobs.plan import Plan
from gambol.jobs.seeds import derive_seed
from gambol.learn.evaluation import Evaluation, default_step_limit, evaluate
from gambol.policy.network import Policy


class Examiner:
    """It has envs and noise of its own, so that evaluating never changes what is learnt."""

    def __init__(self, plan: Plan, policy: Policy) -> None:
        self._plan, self._policy, self._options = plan, policy, plan.config.watch
        self._step_limit = self._options.eval_step_limit or default_step_limit(plan.supply.time_limit)
        self._envs: EnvBatch | None = None
        self._has_warned = False

    @property
    def interval(self) -> int:
        """Steps between periodic evaluations. By default there are at most ten, adding at most a tenth to the steps."""
        if self._options.eval_every is not None:
            return self._options.eval_every
        cost = self._options.eval_episodes * min(self._plan.supply.time_limit or 1000, self._step_limit)
        return max(self._plan.config.run.steps // 10, 10 * cost)

    def periodic(self) -> dict[str, float]:
        """Always from the same seeds, so that checkpoints are compared on the same episodes."""
        summary = self._run(self._options.eval_episodes, "periodic evaluation").summary()
        tags = {
            "mean_reward": "return_mean",
            "std_reward": "return_std",
            "mean_ep_length": "length_mean",
            "success_rate": "success_rate",
            "jitter": "jitter",
        }
        return {f"eval/{tag}": summary[key] for tag, key in tags.items() if summary[key] is not None}

    def closing(self) -> tuple[dict[str, Any], Evaluation | None]:
        """The closing figures, from seeds that nothing else has used, and the deterministic evaluation."""
        keys = ("return_mean", "return_std", "success_rate")
        if not (episodes := self._options.final_episodes):
            return dict.fromkeys((*keys, "sampled_return_mean", "policy_jitter")), None
        deterministic = self._run(episodes, "closing evaluation")
        summary, sampled = deterministic.summary(), None
        if self._plan.custom.noise is None or is_factory(self._plan.custom.noise):
            noise = self._plan.make_noise(self._batch().count, self._policy, "evaluation noise")
            sampled = self._run(episodes, "closing evaluation", noise).summary()["return_mean"]
        else:
            log.warning("sampled_return_mean needs a second noise: give a factory instead of a noise object.")
        figures = {key: summary[key] for key in keys}
        return figures | {"sampled_return_mean": sampled, "policy_jitter": summary["jitter"]}, deterministic

    def close(self) -> None:
        if self._envs is not None:
            self._envs.close()

    def _batch(self) -> EnvBatch:
        if self._envs is None:
            self._envs = self._plan.supply.for_evaluation(
                max(self._options.eval_episodes, self._options.final_episodes)
            )
        return self._envs

    def _run(self, episodes: int, purpose: str, noise: Noise | None = None) -> Evaluation:
        seed = derive_seed(self._plan.config.run.seed, purpose)
        try:
            result = evaluate(self._policy, self._batch(), episodes, seed, self._step_limit, noise)
        except EnvError as error:
            raise EnvError(f"in the {purpose}: {error}") from error.__cause__
        if result.cut_short and not self._has_warned:
            self._has_warned = True
            result.warn_if_cut_short(self._step_limit)
        return result
