"""From a rollout to samples with advantages, which a subclass then learns from."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gambol.actors.policy import PolicyActor
from gambol.algorithms.actor_critic.samples import LossTerms, Samples, zero_samples
from gambol.config.options import Config
from gambol.envs.supply import EnvSupply
from gambol.explore import Noise
from gambol.learn import advantages as estimators
from gambol.learn.algorithm import OnPolicyAlgorithm
from gambol.learn.backend import why_not_compiled
from gambol.learn.consistency import Augment, ConsistencyLoss
from gambol.learn.rollout import Rollout
from gambol.learn.sequences import number_places
from gambol.nets.tensors import rows_per_pass, to_tensor, to_tensors
from gambol.policy.network import Policy
from gambol.policy.trunk import PolicyInputs
from gambol.runs.seeds import derive_seed
from gambol.spaces.masks import ACTION_MASKS
from gambol.spaces.observations import join_observations
from gambol.storage import Tree

_ROWS_FOR_MOMENTS = 256
_WARM_UP_SAMPLES = 3


class ActorCritic(OnPolicyAlgorithm):
    """An on-policy algorithm with a value head for each reward signal.

    Attributes:
        generator: Draws the order of the samples.
        consistency: The loss on frames with pasted objects, if the run has any.
        kernel: On the compiled path, the subclass's own kernel, bound to this policy.
    """

    needs_log_probs = False  # of the policy that acted

    def __init__(
        self, config: Config, policy: Policy, signals: Sequence[Any], *, envs: int, supply: EnvSupply | None = None
    ) -> None:
        super().__init__(config, policy, signals, envs=envs, supply=supply)
        self.generator = np.random.default_rng(derive_seed(config.run.seed, "order"))
        self.consistency: ConsistencyLoss | None = None
        self.kernel: Any = None
        self._gae = estimators.gae
        if self.backend.is_compiled:
            self._load_kernels()

    @property
    def uses_critic(self) -> bool:
        return True

    @abstractmethod
    def update(self, samples: Samples, remaining: float) -> dict[str, float]:
        """Change the weights, and return metrics, under Stable-Baselines3's names where it has any."""

    @abstractmethod
    def make_kernel(self) -> Any:
        """An object with the `entry_point` that numba compiles, and a `warm_up(samples)` that changes nothing."""

    @classmethod
    def why_not_compiled(cls, config: Config, policy: Policy) -> str | None:
        return why_not_compiled(policy)

    def make_actor(self, noise: Noise) -> PolicyActor[Policy]:
        if not self.backend.is_compiled:
            return PolicyActor(self.policy, noise)
        from gambol.learn.compiled.actor import CompiledActor

        return CompiledActor(self.policy, noise, self.optimizer.weights.numpy())

    def augment_with(self, augment: Augment) -> None:
        self.consistency = ConsistencyLoss(self.policy, augment, weight=self.options.consistency)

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
        features = self._features(policy.inputs(raw, prior_means), observations, memories)
        chunk = rows_per_pass(features.shape[1])
        all_values = torch.cat([policy.values(part) for part in features.split(chunk)]).cpu().numpy()
        advantages, values = self._advantages_and_values(rollout, rewards, all_values.astype(np.float64))

        valid = slice(rollout.valid.size) if rollout.valid.all() else np.flatnonzero(rollout.valid)
        actions = to_tensor(_flatten_steps(rollout.actions)[valid], device)
        masks = actions.new_zeros(len(actions), 0, dtype=torch.bool)
        if ACTION_MASKS in observations:
            masks = observations[ACTION_MASKS][valid]
            policy.has_seen_masks = True
        log_probs = actions.new_zeros(len(actions))
        if self.needs_log_probs:
            parts = zip(features[valid].split(chunk), actions.split(chunk), masks.split(chunk), strict=True)
            log_probs = torch.cat([policy.log_prob_and_entropy(*part)[0] for part in parts])

        # The update fits the weights to the new moments, which are those that the next rollout acts with.
        images = {field.name: observations[field.name][valid] for field in policy.cameras}
        policy.update_moments(raw[valid], images)
        vectors = policy.inputs(raw[valid], prior_means[valid])
        inputs: Tensor | PolicyInputs = vectors
        if policy.trunk is not None:
            places = number_places(rollout.valid, rollout.cuts, self.options.sequence_length)
            inputs = PolicyInputs(vectors, images, memories[valid], to_tensor(places, device))

        return Samples(
            inputs=inputs,
            actions=actions,
            log_probs=log_probs,
            advantages=to_tensor(self.mix_advantages(advantages[rollout.valid]).astype(np.float32), device),
            values=to_tensor(values[rollout.valid].astype(np.float32), device),
            targets=to_tensor((advantages + values)[rollout.valid].astype(np.float32), device),
            masks=masks,
        )

    def mix_advantages(self, advantages: np.ndarray) -> np.ndarray:
        """One advantage for each sample: the mean of (batch, signals) over the signals that are on."""
        return advantages[:, self.rewards.is_on].mean(axis=1)

    @torch.no_grad()
    def shared_metrics(self, samples: Samples, terms: LossTerms) -> dict[str, float]:
        """The metrics that do not depend on the policy's loss."""
        metrics = {"train/loss": terms.loss}
        if self.uses_critic:
            metrics["train/value_loss"] = terms.value_loss
            targets = samples.targets.cpu().numpy()[:, self.rewards.is_on].sum(axis=1)
            values = samples.values.cpu().numpy()[:, self.rewards.is_on].sum(axis=1)
            variance = float(targets.var(dtype=np.float64))
            if variance > 0:
                metrics["train/explained_variance"] = 1 - float((targets - values).var(dtype=np.float64)) / variance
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

    def _features(self, vectors: Tensor, observations: dict[str, Tensor], memories: Tensor) -> Tensor:
        """What actor and critic read, each row by one step from its stored memory."""
        trunk = self.policy.trunk
        if trunk is None:
            return vectors
        inputs = PolicyInputs(vectors, observations, memories, places=vectors.new_zeros(len(vectors)))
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
        from gambol.learn.compiled import actor  # numba takes a while to import
        from gambol.learn.compiled.advantages import gae
        from gambol.nets.jit import compiling

        policy = self.policy
        self._gae = gae
        self.kernel = self.make_kernel()
        samples = zero_samples(
            count=_WARM_UP_SAMPLES,
            inputs=policy.actor_inputs,
            action_width=policy.actions.width,
            signals=policy.signals,
        )
        zeros = np.zeros((1, 1, 1))
        with compiling(*actor.KERNELS, gae, self.kernel.entry_point):
            actor.warm_up_acting(policy, self.optimizer.weights.numpy())
            gae(zeros, zeros, zeros, cuts=np.zeros((1, 1), bool), gammas=np.ones(1), lam=1.0)
            self.kernel.warm_up(samples)


def _flatten_steps(array: np.ndarray) -> np.ndarray:
    """(steps, envs, ...) as (steps × envs, ...)."""
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
