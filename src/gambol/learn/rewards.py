"""Each signal's reward for a rollout, and the signals' own learning."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gambol.config.options import Config
from gambol.config.signals import EXTRINSIC, extrinsic
from gambol.errors import GambolError
from gambol.learn.first_visits import FirstVisits
from gambol.learn.reward_scale import ALL_ENVS, RewardScale
from gambol.learn.rollout import Rollout, Summarized, join_rollouts
from gambol.nets.tensors import to_nested_tensors, to_plain, to_tensor
from gambol.policy.network import Policy
from gambol.signals import Signal, Transitions
from gambol.signals.learned import LearnedSignal
from gambol.storage import Tree

_EPISODES_FOR_FADING = 100
_LEAST_STEPS_TO_LEARN = 128  # from fragments, which one by one would give signals noisy and costly updates


class Rewards:
    """Turns rollouts into the rewards to learn from, with a column for the env's reward and one for each signal.

    The env's reward comes first on every axis of signals, even when its strength of 0 turns it off.

    Attributes:
        gammas: Each column's discount.
        survives_termination: Whether a column's value runs on past the end of an episode.
        is_on: Whether a column has any strength.
    """

    def __init__(self, config: Config, policy: Policy, signals: Sequence[Any], *, envs: int) -> None:
        self._policy = policy
        self._options = config.learn
        self._signals: Sequence[Signal] = signals
        self._env_strength = extrinsic(config.rewards.signals).strength
        self._fades = config.rewards.fade_signals
        self._successes: deque[bool] = deque(maxlen=_EPISODES_FOR_FADING)
        self._first_visits = None
        if config.rewards.first_visits:
            self._first_visits = FirstVisits([field.name for field in policy.observations.fields], envs=envs)
        self._unlearnt_fragments: list[Rollout] = []
        self._losses: dict[str, float] = {}
        self.scale = RewardScale(envs, config.learn.gamma)
        self.gammas = np.array([config.learn.gamma, *(signal.gamma for signal in signals)])
        self.survives_termination = np.array([False, *(signal.survives_termination for signal in signals)])
        self.is_on = np.array([self._env_strength, *(signal.strength for signal in signals)]) != 0

    def compute(self, rollout: Rollout, envs: slice = ALL_ENVS) -> tuple[np.ndarray, dict[str, float]]:
        """The rewards to learn from, (steps, envs, signals), and metrics. Signals score first, and then learn.

        A fragment, which is the rollout of one asynchronous worker, holds only some `envs`.
        """
        rewards = np.zeros((*rollout.rewards.shape, len(self.gammas)))
        rewards[..., 0] = self._env_strength * self._extrinsic(rollout, envs)
        if not self._signals:
            return rewards, {}
        valid = rollout.valid
        transitions = to_transitions(rollout, self._policy)
        fading = self._fading(rollout)
        is_first = None if self._first_visits is None else self._first_visits.mark(rollout, envs)[valid]
        training_batch = transitions if envs == ALL_ENVS else self._gather_fragments(rollout)
        metrics = {f"signals/{EXTRINSIC}/raw_reward": float(rollout.rewards[valid].mean())}
        for column, signal in enumerate(self._signals, start=1):
            scaled, raw = (part.detach().cpu().numpy()[valid] for part in self._score(signal, transitions, envs))
            check_signal_rewards(signal, scaled)
            if is_first is not None:
                scaled = scaled * is_first
                if isinstance(signal, LearnedSignal):
                    scaled = signal.with_usual_mean(scaled)
            rewards[valid, column] = fading * scaled
            metrics[f"signals/{signal.name}/raw_reward"] = float(raw.mean())
            if training_batch is not None:
                self._train(signal, training_batch)
        shares = self._shares(rewards[valid].mean(axis=0).tolist(), np.abs(rewards[valid]).mean(axis=0).tolist())
        return rewards, metrics | shares | self._losses

    def restart(self, envs: np.ndarray) -> None:
        """The envs of this mask have begun new episodes, and no rollout has said so."""
        self.scale.returns[envs] = 0
        if self._first_visits is not None:
            self._first_visits.restart(envs)
        for signal in self._signals:
            signal.reset(torch.from_numpy(envs))

    def state_dict(self) -> Tree:
        visits = {} if self._first_visits is None else {"first_visits": self._first_visits.state_dict()}
        return visits | {
            "reward_scale": self.scale.state_dict(),
            "rewarded": list(self._successes),
            "signals": [to_plain(signal.state_dict()) for signal in self._signals],
        }

    def load_state_dict(self, state: Tree) -> None:
        self.scale.load_state_dict(state["reward_scale"])
        self._successes.extend(state["rewarded"])
        if self._first_visits is not None:
            self._first_visits.load_state_dict(state["first_visits"])
        for signal, signal_state in zip(self._signals, state["signals"], strict=True):
            signal.load_state_dict(to_nested_tensors(signal_state, torch.device("cpu")))

    def _extrinsic(self, rollout: Rollout, envs: slice) -> np.ndarray:
        """The env's reward, clipped, penalised for jitter and scaled as the options say."""
        options = self._options
        rewards = rollout.rewards
        if options.clip_reward is not None:
            rewards = rewards.clip(-options.clip_reward, options.clip_reward)
        if options.action_rate_penalty:
            rewards = rewards - options.action_rate_penalty * np.nan_to_num(rollout.jitter)
        if options.normalize_reward:
            rewards = self.scale(rewards, rollout.cuts, rollout.valid, envs)
        return rewards

    def _score(self, signal: Signal, transitions: Transitions, envs: slice) -> Sequence[torch.Tensor]:
        """A signal that follows each env's episode gets a fragment in its place among all envs."""
        if envs == ALL_ENVS or not signal.follows_envs:
            return signal.score(transitions)
        padded = Transitions(*_pad(tuple(transitions), envs, total=len(self.scale.returns)))
        return [part[:, envs] for part in signal.score(padded)]

    def _train(self, signal: Signal, transitions: Transitions) -> None:
        losses = signal.update(transitions) or {}
        self._losses |= {tag: float(value) for tag, value in losses.items()}

    def _gather_fragments(self, fragment: Rollout) -> Transitions | None:
        """All fragments since the signals last learnt, once they make a batch that is large enough."""
        self._unlearnt_fragments.append(fragment)
        if sum(each.valid.sum() for each in self._unlearnt_fragments) < _LEAST_STEPS_TO_LEARN:
            return None
        whole = join_rollouts(self._unlearnt_fragments)
        self._unlearnt_fragments = []
        return to_transitions(whole, self._policy)

    def _fading(self, rollout: Summarized) -> float:
        """The share of recent episodes that failed. Where the env does not say, a positive return is a success."""
        if not self._fades:
            return 1.0
        ends = rollout.last_episodes(_EPISODES_FOR_FADING)
        succeeded = np.where(np.isnan(ends.successes), ends.returns > 0, ends.successes == 1)
        self._successes.extend(succeeded.tolist())
        return 1 - sum(self._successes) / _EPISODES_FOR_FADING

    def _shares(self, means: Sequence[float], sizes: Sequence[float]) -> dict[str, float]:
        """Each column's mean reward, and its share of all absolute reward, from its mean absolute size."""
        metrics = {}
        for column, name in enumerate([EXTRINSIC, *(signal.name for signal in self._signals)]):
            metrics[f"signals/{name}/reward"] = means[column]
            metrics[f"signals/{name}/share"] = sizes[column] / (sum(sizes) or 1.0)
        return metrics


def check_signal_rewards(signal: Signal, rewards: np.ndarray) -> None:
    """Stop the run if a signal gave NaN or infinity."""
    finite = np.isfinite(rewards)
    if not finite.all():
        raise GambolError(f"the signal {signal.name} gave the reward {rewards[~finite][0]}")


def to_transitions(rollout: Rollout, policy: Policy) -> Transitions:
    """A rollout as signals read it: tensors in the env's own units, nested as its spaces are."""
    steps, envs = rollout.valid.shape
    device = policy.device
    observations = policy.observations.nest({name: rows[:-1] for name, rows in rollout.observations.items()})
    actions = policy.actions.to_batch(rollout.sent_actions.reshape(steps * envs, -1), leading=(steps, envs))
    next_observations = policy.observations.nest(rollout.next_observations())
    return Transitions(
        to_nested_tensors(observations, device),
        to_nested_tensors(actions, device),
        to_nested_tensors(next_observations, device),
        to_tensor(rollout.terminated | rollout.truncated, device),
        to_tensor(rollout.valid, device),
    )


def _pad(tree: Any, envs: slice, *, total: int) -> Any:
    """Widen a fragment to all envs. The others are marked as not valid, and hold copies of the fragment's first env,
    whose values lie in their spaces.
    """
    if isinstance(tree, dict):
        return {key: _pad(value, envs, total=total) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(_pad(value, envs, total=total) for value in tree)
    padded = tree[:, [0] * total]
    if tree.dtype == torch.bool:
        padded[:] = False
    padded[:, envs] = tree
    return padded
