"""Reward signals for an algorithm that learns from a replay buffer."""

from collections.abc import Sequence

import numpy as np
import torch

from gambol.config.signals import EXTRINSIC
from gambol.learn.replay.transitions import Experience
from gambol.learn.rewards import check_signal_rewards, to_transitions
from gambol.learn.rollout import Rollout
from gambol.nets.tensors import to_nested_tensors, to_plain
from gambol.policy.control import LAST_ACTIONS
from gambol.policy.network import Policy
from gambol.signals import Signal, Transitions
from gambol.signals.learned import LearnedSignal
from gambol.spaces.observations import Observations
from gambol.storage import Tree

_STEPS_BETWEEN_UPDATES = 128  # of a signal that trains a network
_UPDATE_BATCH = 256
_SIZE_RATE = 0.01  # of the running mean of each signal's size


class Bonuses:
    """A stored bonus goes stale as its signal learns, so a step is scored each time that it is drawn.

    A signal that follows episodes, such as e3b, cannot score a step out of order. Its bonus is computed once, and
    stored. Signals that train a network learn from draws of the whole buffer, and any other sees each new step once.
    """

    def __init__(self, signals: Sequence[Signal], policy: Policy) -> None:
        self.signals = signals
        self._policy = policy
        self._sizes = dict.fromkeys((signal.name for signal in signals), 0.0)
        self._steps_since_update = 0
        self._metrics: dict[str, float] = {}

    @property
    def size(self) -> float:
        """The mean absolute bonus of a step, lately."""
        return sum(self._sizes.values())

    @property
    def scores_draws(self) -> bool:
        return any(not signal.follows_envs for signal in self.signals)

    def score_rollout(self, rollout: Rollout) -> np.ndarray:
        """The bonuses to store with new steps, (steps, envs)."""
        bonuses = np.zeros(rollout.rewards.shape)
        if not self.signals:
            return bonuses
        transitions = to_transitions(rollout, self._policy)
        for signal in self.signals:
            if signal.follows_envs:
                bonuses[rollout.valid] += self._score(signal, transitions, rollout.valid)
            if not isinstance(signal, LearnedSignal):
                self._update(signal, transitions)
        self._metrics[f"signals/{EXTRINSIC}/raw_reward"] = float(rollout.rewards[rollout.valid].mean())
        return bonuses

    def score_steps(self, observations: Observations, actions: np.ndarray, following: Observations) -> np.ndarray:
        """The bonuses of drawn steps, (steps,)."""
        transitions = self._transitions(observations, actions, following)
        valid = np.ones((len(actions), 1), bool)
        bonuses = np.zeros(len(actions), np.float32)
        for signal in self.signals:
            if not signal.follows_envs:
                bonuses += self._score(signal, transitions, valid)
        return bonuses

    def train(self, experience: Experience, generator: np.random.Generator, *, new_steps: int) -> None:
        """Let the signals that train a network learn, once enough steps have come since they last did."""
        learners = [signal for signal in self.signals if isinstance(signal, LearnedSignal)]
        self._steps_since_update += new_steps
        if not learners or self._steps_since_update < _STEPS_BETWEEN_UPDATES:
            return
        self._steps_since_update = 0
        transitions = self._transitions(*experience.draw_single_steps(_UPDATE_BATCH, generator))
        for signal in learners:
            self._update(signal, transitions)

    def metrics(self, *, env_size: float) -> dict[str, float]:
        """The latest figures. `env_size` is the mean absolute reward of the env, in the units of the bonuses."""
        if not self.signals:
            return {}
        sizes = {EXTRINSIC: env_size} | self._sizes
        total = sum(sizes.values()) or 1.0
        return self._metrics | {f"signals/{name}/share": size / total for name, size in sizes.items()}

    def restart(self, envs: np.ndarray) -> None:
        for signal in self.signals:
            signal.reset(torch.from_numpy(envs))

    def state_dict(self) -> Tree:
        return {
            "signals": [to_plain(signal.state_dict()) for signal in self.signals],
            "sizes": list(self._sizes.values()),
            "steps_since_update": self._steps_since_update,
            "metrics": self._metrics,
        }

    def load_state_dict(self, state: Tree) -> None:
        for signal, signal_state in zip(self.signals, state["signals"], strict=True):
            signal.load_state_dict(to_nested_tensors(signal_state, torch.device("cpu")))
        self._sizes = dict(zip(self._sizes, state["sizes"], strict=True))
        self._steps_since_update = state["steps_since_update"]
        self._metrics = dict(state["metrics"])

    def _score(self, signal: Signal, transitions: Transitions, valid: np.ndarray) -> np.ndarray:
        scaled, raw = (part.detach().cpu().numpy()[valid] for part in signal.score(transitions))
        check_signal_rewards(signal, scaled)
        size = float(np.abs(scaled).mean())
        before = self._sizes[signal.name] or size
        self._sizes[signal.name] = before + _SIZE_RATE * (size - before)
        self._metrics[f"signals/{signal.name}/reward"] = float(scaled.mean())
        self._metrics[f"signals/{signal.name}/raw_reward"] = float(raw.mean())
        return scaled

    def _update(self, signal: Signal, transitions: Transitions) -> None:
        losses = signal.update(transitions) or {}
        self._metrics |= {tag: float(value) for tag, value in losses.items()}

    def _transitions(self, observations: Observations, actions: np.ndarray, following: Observations) -> Transitions:
        """Unrelated steps, with the leading axes (steps, 1) that signals expect in training."""
        policy = self._policy
        leading = (len(actions), 1)
        if policy.control.has_limit:  # The buffer holds draws, and the action that was sent is in the next state.
            actions = following[LAST_ACTIONS][:, -1]

        def nested(arrays: Observations) -> object:
            return policy.observations.nest({name: rows[:, None] for name, rows in arrays.items()})

        parts = nested(observations), policy.actions.to_batch(actions, leading=leading), nested(following)
        ends = np.zeros(leading, bool)
        return Transitions(*to_nested_tensors((*parts, ends, ~ends), policy.device))
