"""From a rollout on a device to samples with advantages, without a copy to the host."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from gambol.algorithms.actor_critic.samples import Samples
from gambol.learn.advantages import gae
from gambol.learn.sequences import number_places
from gambol.learn.tensors.rewards import TensorRewards
from gambol.learn.tensors.rollout import States, TensorRollout
from gambol.nets.tensors import rows_per_pass, to_tensor
from gambol.policy.trunk import PolicyInputs
from gambol.spaces.masks import ACTION_MASKS

if TYPE_CHECKING:
    from gambol.algorithms.actor_critic.algorithm import ActorCritic


class ActorCriticOnDevice:
    """Does for a `TensorRollout` what `ActorCritic.learn` does for arrays, and ends in the same `update`.

    It replaces the algorithm's `rewards`, so build it before a checkpoint is loaded.
    """

    def __init__(self, algorithm: "ActorCritic", signals: Sequence[Any]) -> None:
        config = algorithm.config
        self._algorithm = algorithm
        self._policy = algorithm.policy
        self._rewards = TensorRewards(config, algorithm.policy, signals, envs=config.env.envs)
        algorithm.rewards = self._rewards
        # Acting has shown that the device can hold a pass over all envs.
        self._rows_per_pass = max(config.env.envs, rows_per_pass(algorithm.policy.observations.features))

    def learn(self, rollout: TensorRollout, remaining: float) -> dict[str, float]:
        rewards, signal_metrics = self._rewards.compute_on_device(rollout)
        return self._algorithm.update(self.prepare(rollout, rewards), remaining) | signal_metrics

    @torch.no_grad()
    def prepare(self, rollout: TensorRollout, rewards: Tensor) -> Samples:
        """Evaluate the rollout as the policy that acted saw it, then take it into the observations' moments."""
        policy = self._policy
        states = rollout.states.flatten()
        actions = rollout.actions.flatten(0, 1)
        masks = states.observations.get(ACTION_MASKS, actions.new_zeros(len(actions), 0, dtype=torch.bool))
        policy.has_seen_masks |= ACTION_MASKS in states.observations

        features = self._features(states)
        values = self._values(features, like=rewards)
        next_values = self._values(self._features(rollout.next_states.flatten()), like=rewards)
        advantages = self._advantages(rollout, rewards, values, next_values)
        log_probs = actions.new_zeros(len(actions))
        if self._algorithm.needs_log_probs:
            parts = zip(features, actions.split(self._rows_per_pass), masks.split(self._rows_per_pass), strict=True)
            log_probs = torch.cat([policy.log_prob_and_entropy(*part)[0] for part in parts])

        return Samples(
            inputs=self._inputs_with_new_moments(states, rollout.ended),
            actions=actions,
            log_probs=log_probs,
            advantages=self._algorithm.mix_advantages(advantages.flatten(0, 1)).float(),
            values=values.flatten(0, 1).float(),
            targets=(advantages + values).flatten(0, 1).float(),
            masks=masks,
        )

    def _features(self, states: States) -> list[Tensor]:
        """What actor and critic read, in parts of one pass each."""
        policy = self._policy
        vectors = policy.inputs(policy.encoder.flatten(states.observations), states.prior_means)
        if policy.trunk is None:
            return list(vectors.split(self._rows_per_pass))
        inputs = PolicyInputs(vectors, states.observations, states.memories, places=vectors.new_zeros(len(vectors)))
        parts = inputs.split(self._rows_per_pass)
        return [policy.trunk.step(part.vectors, part.images, part.memories)[0] for part in parts]

    def _values(self, features: list[Tensor], *, like: Tensor) -> Tensor:
        if not self._algorithm.uses_critic:
            return torch.zeros_like(like)
        return torch.cat([self._policy.values(part) for part in features]).to(like.dtype).view_as(like)

    def _advantages(self, rollout: TensorRollout, rewards: Tensor, values: Tensor, next_values: Tensor) -> Tensor:
        """A time limit is bootstrapped. After a termination the value is 0, except for signals that survive one."""
        options = self._algorithm.options
        dies = to_tensor(~self._rewards.survives_termination, rewards.device)
        next_values = next_values.masked_fill(rollout.terminated[..., None] & dies, 0)
        lam = options.gae_lambda if options.use_gae else 1.0
        return gae(rewards, values, next_values, rollout.ended, rewards.new_tensor(self._rewards.gammas), lam)

    def _inputs_with_new_moments(self, states: States, ended: Tensor) -> Tensor | PolicyInputs:
        """The update fits the weights to the new moments, which are those that the next rollout acts with."""
        policy = self._policy
        raw = policy.encoder.flatten(states.observations)
        images = {field.name: states.observations[field.name] for field in policy.cameras}
        policy.update_moments(raw, images)
        vectors = policy.inputs(raw, states.prior_means)
        if policy.trunk is None:
            return vectors
        places = torch.zeros(len(vectors), dtype=torch.int64, device=vectors.device)
        if policy.memory_width:  # Sequences are cut and shuffled on the host, which needs only where episodes end.
            cuts = ended.cpu().numpy()
            numbers = number_places(np.ones_like(cuts), cuts, self._algorithm.options.sequence_length)
            places = to_tensor(numbers, vectors.device)
        return PolicyInputs(vectors, images, states.memories, places)
