"""The rewards to learn from, for a rollout that lies on a device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gambol.config.options import Config
from gambol.config.signals import EXTRINSIC
from gambol.learn.reward_scale import ALL_ENVS, CLIP, RewardScale
from gambol.learn.rewards import Rewards, check_signal_rewards
from gambol.learn.tensors.rollout import TensorRollout
from gambol.nets.actions import TensorActions
from gambol.policy.network import Policy
from gambol.signals import Transitions
from gambol.spaces.tree import assemble, leaf_name, leaves
from gambol.storage import Tree


class TensorRewardScale(RewardScale):
    """Keeps each env's return on the device. `returns` holds them only between a checkpoint and the next rollout."""

    def __init__(self, envs: int, gamma: float) -> None:
        super().__init__(envs, gamma)
        self._device_returns: Tensor | None = None

    def scale_on_device(self, rewards: Tensor, ended: Tensor) -> Tensor:
        """Take in the rewards (steps, envs), and return them scaled."""
        discounts = self._gamma * (~ended).to(rewards.dtype)
        carried = rewards.new_tensor(self.returns) if self._device_returns is None else self._device_returns
        returns = torch.empty_like(rewards)
        for t in range(len(rewards)):
            returns[t] = rewards[t] + carried
            carried = discounts[t] * returns[t]
        self._device_returns = carried
        divisor = self._next_divisor(torch.stack([returns.flatten(), rewards.flatten()], dim=1))
        return (rewards / divisor).clamp(-CLIP, CLIP)

    def state_dict(self, envs: slice = ALL_ENVS) -> Tree:
        if self._device_returns is not None:
            self.returns[:] = self._device_returns.cpu().numpy()
        return super().state_dict(envs)


class TensorRewards(Rewards):
    """Computes what `Rewards` does, and stores the same state."""

    scale: TensorRewardScale

    def __init__(self, config: Config, policy: Policy, signals: Sequence[Any], *, envs: int) -> None:
        super().__init__(config, policy, signals, envs=envs)
        self.scale = TensorRewardScale(envs, config.learn.gamma)
        self._actions = TensorActions(policy.actions, policy.device)

    def compute_on_device(self, rollout: TensorRollout) -> tuple[Tensor, dict[str, float]]:
        """The rewards to learn from, (steps, envs, signals), and metrics. Signals score first, and then learn."""
        columns = [self._env_strength * self._extrinsic_on_device(rollout)]
        if not self._signals:
            return columns[0][..., None], {}
        transitions = self._transitions(rollout)
        fading = self._fading(rollout)
        metrics = {f"signals/{EXTRINSIC}/raw_reward": rollout.rewards.mean().item()}
        for signal in self._signals:
            scaled, raw = (part.detach().to(rollout.rewards) for part in signal.score(transitions))
            check_signal_rewards(signal, scaled[~scaled.isfinite()][:1].cpu().numpy())
            columns.append(fading * scaled)
            metrics[f"signals/{signal.name}/raw_reward"] = raw.mean().item()
            self._train(signal, transitions)
        rewards = torch.stack(columns, dim=-1)
        means, sizes = (part.mean(dim=(0, 1)).tolist() for part in (rewards, rewards.abs()))
        return rewards, metrics | self._shares(means, sizes) | self._losses

    def _extrinsic_on_device(self, rollout: TensorRollout) -> Tensor:
        options = self._options
        rewards = rollout.rewards
        if options.clip_reward is not None:
            rewards = rewards.clamp(-options.clip_reward, options.clip_reward)
        if options.action_rate_penalty:
            rewards = rewards - options.action_rate_penalty * rollout.jitter.nan_to_num()
        return self.scale.scale_on_device(rewards, rollout.ended) if options.normalize_reward else rewards

    def _transitions(self, rollout: TensorRollout) -> Transitions:
        space = self._policy.observations.space
        names = [leaf_name("observation", path) for path, _ in leaves(space)]
        return Transitions(
            observations=assemble(space, map(rollout.states.observations.get, names)),
            actions=self._actions.to_batch(rollout.sent_actions),
            next_observations=assemble(space, map(rollout.next_states.observations.get, names)),
            ends=rollout.ended,
            valid=torch.ones_like(rollout.ended),
        )
