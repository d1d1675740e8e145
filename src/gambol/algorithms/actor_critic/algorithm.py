"""From a rollout to samples with advantages, which a subclass then learns from."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from gambol.actors.policy import PolicyActor
from gambol.algorithms.actor_critic.on_device import ActorCriticOnDevice
from gambol.algorithms.actor_critic.samples import LossTerms, Samples
from gambol.config.options import Config
from gambol.envs.supply import EnvSupply
from gambol.explore import Noise
from gambol.learn import advantages as estimators
from gambol.learn.algorithm import OnPolicyAlgorithm
from gambol.learn.backend import why_not_compiled
from gambol.learn.consistency import Augment, ConsistencyLoss
from gambol.learn.rollout import Rollout
from gambol.learn.sequences import number_places
from gambol.nets.moments import batch_moments
from gambol.nets.tensors import rows_per_pass, to_tensor, to_tensors
from gambol.policy.network import Policy
from gambol.policy.trunk import PolicyInputs
from gambol.runs.seeds import derive_seed
from gambol.spaces.masks import ACTION_MASKS
from gambol.spaces.observations import join_observations
from gambol.storage import Tree

if TYPE_CHECKING:
    from gambol.algorithms.actor_critic.passes import CompiledPasses

Rows = TypeVar("Rows", Tensor, np.ndarray)

_ROWS_FOR_MOMENTS = 256


class ActorCritic(OnPolicyAlgorithm):
    """An on-policy algorithm with a value head for each reward signal.

    Attributes:
        generator: Draws the order of the samples.
        consistency: The loss on frames with pasted objects, if the run has any.
        passes: On the compiled path, the kernels, bound to this policy.
    """

    needs_log_probs = False  # of the policy that acted

    def __init__(
        self, config: Config, policy: Policy, signals: Sequence[Any], *, envs: int, supply: EnvSupply | None = None
    ) -> None:
        super().__init__(config, policy, signals, envs=envs, supply=supply)
        self.generator = np.random.default_rng(derive_seed(config.run.seed, "order"))
        self.consistency: ConsistencyLoss | None = None
        self.passes: CompiledPasses | None = None
        self._gae: Callable[..., np.ndarray] = estimators.gae
        if self.backend.is_compiled:
            self._load_kernels()

    @property
    def uses_critic(self) -> bool:
        return True

    @abstractmethod
    def update(self, samples: Samples, remaining: float) -> dict[str, float]:
        """Change the weights, and return metrics, under Stable-Baselines3's names where it has any."""

    @classmethod
    def why_not_compiled(cls, config: Config, policy: Policy) -> str | None:
        if config.objects.objects is not None:
            return "the kernels have no consistency loss, which objects need"
        return why_not_compiled(policy, covers_trunk=True)

    def make_actor(self, noise: Noise) -> PolicyActor[Policy]:
        if not self.backend.is_compiled:
            return PolicyActor(self.policy, noise)
        from gambol.learn.compiled.actor import CompiledActor

        return CompiledActor(self.policy, noise, self.optimizer.weights.numpy())

    def augment_with(self, augment: Augment) -> None:
        self.consistency = ConsistencyLoss(self.policy, augment, weight=self.options.consistency)

    def learner_on_device(self, signals: Sequence[Any]) -> ActorCriticOnDevice:
        return ActorCriticOnDevice(self, signals)

    def learn(self, rollout: Rollout, remaining: float) -> dict[str, float]:
        rewards, signal_metrics = self.rewards.compute(rollout)
        samples = self.prepare(rollout, rewards)
        return self.update(samples, remaining) | signal_metrics

    @torch.no_grad()
    def prepare(self, rollout: Rollout, rewards: np.ndarray) -> Samples:
        """Evaluate the rollout as the policy that acted saw it, then take it into the observations' moments."""
        policy = self.policy
        device = policy.device
        ends = rollout.ends

        # The rows are every step, then the one after the last, and then the final observations of episodes.
        steps = {name: _flatten_steps(rows) for name, rows in rollout.observations.items()}
        observations = to_tensors(join_observations([steps, ends.observations]), device)
        prior_means = to_tensor(np.concatenate([_flatten_steps(rollout.prior_means), ends.prior_means]), device)
        memories = to_tensor(np.concatenate([_flatten_steps(rollout.memories), ends.memories]), device)
        raw = policy.encoder.flatten(observations)
        actions = to_tensor(_flatten_steps(rollout.actions), device)
        masks = actions.new_zeros(len(actions), 0, dtype=torch.bool)
        if ACTION_MASKS in observations:
            masks = observations[ACTION_MASKS][: len(actions)]
            policy.has_seen_masks = True
        vectors = policy.inputs(raw, prior_means)
        inputs: Tensor | PolicyInputs = vectors
        images = {field.name: observations[field.name] for field in policy.cameras}
        if policy.trunk is not None:
            inputs = PolicyInputs(vectors, images, memories, places=raw.new_zeros(len(raw)))
        valid = slice(rollout.valid.size) if rollout.valid.all() else np.flatnonzero(rollout.valid)
        all_values, log_probs = self._evaluate(inputs, actions, masks, valid)
        advantages, values = self._advantages_and_values(rollout, rewards, all_values.astype(np.float64))

        # The update fits the weights to the new moments, which are those that the next rollout acts with.
        raw = _take(raw, valid)
        images = {name: _take(image, valid) for name, image in images.items()}
        policy.update_moments(raw, images)
        inputs = policy.inputs(raw, _take(prior_means, valid))
        if policy.trunk is not None:
            places = number_places(rollout.valid, rollout.cuts, self.options.sequence_length)
            inputs = PolicyInputs(inputs, images, _take(memories, valid), to_tensor(places, device))

        advantages = _take(_flatten_steps(advantages), valid)
        values = _take(_flatten_steps(values), valid)
        return Samples(
            inputs=inputs,
            actions=_take(actions, valid),
            log_probs=log_probs,
            advantages=to_tensor(self.mix_advantages(advantages).astype(np.float32), device),
            values=to_tensor(values.astype(np.float32), device),
            targets=to_tensor((advantages + values).astype(np.float32), device),
            masks=_take(masks, valid),
        )

    def mix_advantages(self, advantages: Any) -> Any:
        """One advantage for each sample: the mean of (batch, signals) over the signals that are on."""
        return advantages[:, self.rewards.is_on].mean(axis=1)

    @torch.no_grad()
    def shared_metrics(self, samples: Samples, terms: LossTerms) -> dict[str, float]:
        """The metrics that do not depend on the policy's loss."""
        metrics = {"train/loss": terms.loss}
        if self.uses_critic:
            metrics["train/value_loss"] = terms.value_loss
            targets, values = (self._sum_of_signals(column) for column in (samples.targets, samples.values))
            _, variance = batch_moments(targets)
            if variance > 0:
                _, unexplained = batch_moments(targets - values)
                metrics["train/explained_variance"] = float(1 - unexplained / variance)
        if self.consistency is not None:
            metrics |= self.consistency.take_metrics()
        stride = len(samples.inputs) // _ROWS_FOR_MOMENTS | 1  # odd, since the count of envs is usually even
        return metrics | self.policy.distribution_metrics(samples.inputs[::stride])

    def optimizer_metrics(self, *, grad_norm: float, learning_rate: float) -> dict[str, float]:
        return {
            "train/grad_norm": grad_norm,
            "train/learning_rate": learning_rate,
            "train/n_updates": self.optimizer.steps,
        }

    def state_dict(self) -> Tree:
        return super().state_dict() | {"generator": self.generator.bit_generator.state}

    def load_state_dict(self, state: Tree) -> None:
        super().load_state_dict(state)
        self.generator.bit_generator.state = state["generator"]

    def _sum_of_signals(self, columns: Tensor) -> Any:
        """Add up (batch, signals) over the signals that are on. On the CPU numpy does it, which is quicker."""
        rows: Any = columns.numpy() if columns.device.type == "cpu" else columns
        return rows[:, self.rewards.is_on].sum(axis=1)

    def _evaluate(
        self, inputs: Tensor | PolicyInputs, actions: Tensor, masks: Tensor, valid: slice | np.ndarray
    ) -> tuple[np.ndarray, Tensor]:
        """The values of all rows, and the log-probabilities of the valid actions, which are 0 if they are not needed.

        With a memory, each row is one step from its stored state.
        """
        policy = self.policy
        log_probs = _take(actions.new_zeros(len(actions)), valid)
        if self.passes is not None:
            needed = len(actions) if self.needs_log_probs else 0
            values, all_log_probs = self.passes.evaluate(inputs, actions[:needed], masks[:needed])
            return values, _take(all_log_probs, valid) if self.needs_log_probs else log_probs
        features = inputs if isinstance(inputs, Tensor) else self._step_trunk(inputs)
        chunk = rows_per_pass(features.shape[1])
        if self.needs_log_probs:
            parts = zip(*(_take(rows, valid).split(chunk) for rows in (features, actions, masks)), strict=True)
            log_probs = torch.cat([policy.log_prob_and_entropy(*part)[0] for part in parts])
        return torch.cat([policy.values(part) for part in features.split(chunk)]).cpu().numpy(), log_probs

    def _step_trunk(self, inputs: PolicyInputs) -> Tensor:
        trunk = self.policy.trunk
        assert trunk is not None
        parts = inputs.split(rows_per_pass(self.policy.observations.features))
        return torch.cat([trunk.step(part.vectors, part.images, part.memories)[0] for part in parts])

    def _advantages_and_values(
        self, rollout: Rollout, rewards: np.ndarray, all_values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each (steps, envs, signals), from the values of all of `prepare`'s rows."""
        if not self.uses_critic:
            all_values = np.zeros_like(all_values)
        steps, envs = rollout.valid.shape
        values = all_values[: (steps + 1) * envs].reshape(steps + 1, envs, -1)
        final_values = all_values[(steps + 1) * envs :]
        next_values = estimators.bootstrap_values(
            rollout, values, final_values, survives_termination=self.rewards.survives_termination
        )
        lam = self.options.gae_lambda if self.options.use_gae else 1.0
        advantages = self._gae(rewards, values[:-1], next_values, rollout.cuts, self.rewards.gammas, lam)
        return advantages, values[:-1]

    def _load_kernels(self) -> None:
        """Call each kernel on zeros, so that compiling or loading it is not timed as training."""
        from gambol.algorithms.actor_critic.passes import CompiledPasses  # numba takes a while to import
        from gambol.learn.compiled import actor
        from gambol.learn.compiled.advantages import gae
        from gambol.nets.jit import compiling

        self._gae = gae
        self.passes = CompiledPasses(self.policy, self.optimizer)
        zeros = np.zeros((1, 1, 1))
        with compiling(*actor.KERNELS, gae, *self.passes.kernels):
            actor.warm_up_acting(self.policy, self.optimizer.weights.numpy())
            gae(zeros, zeros, zeros, cuts=np.zeros((1, 1), bool), gammas=np.ones(1), lam=1.0)
            self.passes.warm_up()


def _take(rows: Rows, valid: slice | np.ndarray) -> Rows:
    """`rows[valid]`. Indexing by an array is several times slower than these functions, where rows are short."""
    if isinstance(valid, slice):
        return rows[valid]
    if isinstance(rows, np.ndarray):
        return rows.take(valid, axis=0)
    return rows.index_select(0, to_tensor(valid, rows.device))


def _flatten_steps(array: np.ndarray) -> np.ndarray:
    """(steps, envs, ...) as (steps × envs, ...)."""
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
