"""Each signal's reward for a rollout, and the signals' own learning."""

from collections import deque
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch

from gambol.config.options import Config, LearnOptions
from gambol.config.signals import EXTRINSIC, extrinsic
from gambol.errors import GambolError
from gambol.learn.reward_scale import ALL, RewardScale
from gambol.learn.rollout import Rollout, join_rollouts
from gambol.nets.tensors import to_nested_tensors, to_plain, to_tensor
from gambol.policy.network import Policy
from gambol.signals import Signal, Transitions
from gambol.storage import Tree

_EPISODES_FOR_FADING = 100
_LEAST_STEPS_TO_LEARN = 128  # from fragments, which one by one would give signals noisy and costly updates


class Rewards:
    """The env's reward comes first on every axis of signals, even when its `strength` of 0 turns it off."""

    def __init__(
        self, policy: Policy, options: LearnOptions, envs: int, signals: Sequence[Signal], strength: float, fade: bool
    ) -> None:
        self._policy, self._options, self._signals = policy, options, signals
        self._strength, self._fade = strength, fade
        self.scale = RewardScale(envs, options.gamma)
        self._rewarded: deque[bool] = deque(maxlen=_EPISODES_FOR_FADING)
        self._unlearnt: list[Rollout] = []
        self._losses: dict[str, float] = {}
        self.gammas = np.array([options.gamma, *(signal.gamma for signal in signals)])
        self.survives = np.array([False, *(signal.survives_termination for signal in signals)])
        self.is_on = np.array([strength, *(signal.strength for signal in signals)]) != 0

    @classmethod
    def of(cls, config: Config, policy: Policy, envs: int, signals: Sequence[Any]) -> Self:
        strength = extrinsic(config.rewards.signals).strength
        return cls(policy, config.learn, envs, signals, strength, config.rewards.fade_signals)

    def give(self, rollout: Rollout, envs: slice = ALL) -> tuple[np.ndarray, dict[str, float]]:
        """The rewards to learn from, (steps, envs, signals), and metrics. Signals score first, and then learn.

        A fragment holds only some `envs`.
        """
        rewards = np.zeros((*rollout.rewards.shape, len(self.gammas)))
        rewards[..., 0] = self._strength * self._extrinsic(rollout, envs)
        if not self._signals:
            return rewards, {}
        batch, valid, factor = self._transitions(rollout), rollout.valid, self._fading(rollout)
        metrics = {f"signals/{EXTRINSIC}/raw_reward": float(rollout.rewards[valid].mean())}
        lesson = batch if envs == ALL else self._gathered(rollout)
        for column, signal in enumerate(self._signals, 1):
            scaled, raw = (part.detach().cpu().numpy()[valid] for part in self._score(signal, batch, envs))
            if not np.isfinite(scaled).all():
                raise GambolError(f"the signal {signal.name} gave the reward {scaled[~np.isfinite(scaled)][0]}")
            rewards[valid, column] = factor * scaled
            metrics[f"signals/{signal.name}/raw_reward"] = float(raw.mean())
            if lesson is not None:
                self._losses |= {tag: float(value) for tag, value in (signal.update(lesson) or {}).items()}
        sizes = np.abs(rewards[valid]).mean(axis=0)
        for column, name in enumerate([EXTRINSIC, *(signal.name for signal in self._signals)]):
            metrics[f"signals/{name}/reward"] = float(rewards[valid, column].mean())
            metrics[f"signals/{name}/share"] = float(sizes[column] / (sizes.sum() or 1.0))
        return rewards, metrics | self._losses

    def restart(self, envs: np.ndarray) -> None:
        """The envs of this mask have begun new episodes, and no rollout has said so."""
        self.scale.returns[envs] = 0
        for signal in self._signals:
            signal.reset(torch.from_numpy(envs))

    def state_dict(self) -> Tree:
        signals = [to_plain(signal.state_dict()) for signal in self._signals]
        return {"reward_scale": self.scale.state_dict(), "rewarded": list(self._rewarded), "signals": signals}

    def load_state_dict(self, state: Tree) -> None:
        self.scale.load_state_dict(state["reward_scale"])
        self._rewarded.extend(state["rewarded"])
        for signal, signal_state in zip(self._signals, state["signals"], strict=True):
            signal.load_state_dict(to_nested_tensors(signal_state, torch.device("cpu")))

    def _extrinsic(self, rollout: Rollout, envs: slice) -> np.ndarray:
        options, rewards = self._options, rollout.rewards
        if options.clip_reward is not None:
            rewards = rewards.clip(-options.clip_reward, options.clip_reward)
        if options.action_rate_penalty:
            rewards = rewards - options.action_rate_penalty * np.nan_to_num(rollout.jitter)
        return self.scale(rewards, rollout.cuts, rollout.valid, envs) if options.normalize_reward else rewards

    def _score(self, signal: Signal, batch: Transitions, envs: slice) -> Sequence[torch.Tensor]:
        """A signal that follows each env's episode gets a fragment in its place among all envs."""
        if envs == ALL or not signal.follows_envs:
            return signal.score(batch)
        return [part[:, envs] for part in signal.score(Transitions(*_pad(tuple(batch), envs, len(self.scale.returns))))]

    def _gathered(self, fragment: Rollout) -> Transitions | None:
        self._unlearnt.append(fragment)
        if sum(each.steps for each in self._unlearnt) < _LEAST_STEPS_TO_LEARN:
            return None
        whole, self._unlearnt = join_rollouts(self._unlearnt), []
        return self._transitions(whole)

    def _fading(self, rollout: Rollout) -> float:
        """The share of recent episodes that failed. Where the env does not say, a positive return is a success."""
        if not self._fade:
            return 1.0
        endings = (final.ending for final in rollout.finals)
        self._rewarded.extend(end.total_reward > 0 if end.success is None else end.success for end in endings)
        return 1 - sum(self._rewarded) / _EPISODES_FOR_FADING

    def _transitions(self, rollout: Rollout) -> Transitions:
        policy, (steps, envs) = self._policy, rollout.valid.shape
        following = {name: array[1:].copy() for name, array in rollout.observations.items()}
        for final in rollout.finals:
            for name, array in final.ending.observation.items():
                following[name][final.step, final.ending.env] = array[0]
        parts = (
            policy.observations.nest({name: array[:-1] for name, array in rollout.observations.items()}),
            policy.actions.to_batch(rollout.actions.reshape(steps * envs, -1), (steps, envs)),
            policy.observations.nest(following),
        )
        flags = rollout.terminated | rollout.truncated, rollout.valid
        return Transitions(
            *to_nested_tensors(parts, policy.device), *(to_tensor(flag, policy.device) for flag in flags)
        )


def _pad(tree: Any, envs: slice, total: int) -> Any:
    """Other envs are marked as not valid, and hold copies of the first, whose values lie in their spaces."""
    if isinstance(tree, dict):
        return {key: _pad(value, envs, total) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(_pad(value, envs, total) for value in tree)
    padded = tree[:, [0] * total] * (tree.dtype != torch.bool)
    padded[:, envs] = tree
    return padded
