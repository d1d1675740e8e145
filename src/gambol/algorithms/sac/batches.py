"""SAC's batches: n-step transitions of its own steps and of any demonstrations, with scaled rewards."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from gambol.algorithms.sac.options import SACOptions
from gambol.config import values
from gambol.config.options import Config
from gambol.config.signals import extrinsic
from gambol.envs.goals import ACHIEVED_GOAL, DESIRED_GOAL
from gambol.envs.supply import EnvSupply
from gambol.errors import InputError
from gambol.learn.replay.bonuses import Bonuses
from gambol.learn.replay.buffer import Indices, ReplayBuffer, row_bytes
from gambol.learn.replay.files import ReplayFiles
from gambol.learn.replay.hindsight import Hindsight
from gambol.learn.replay.return_scale import LARGEST_RETURN, ReturnScale
from gambol.learn.replay.reward_search import RewardSearch
from gambol.learn.replay.states import StateCodec
from gambol.learn.replay.transitions import (
    ACTION,
    Experience,
    ReplayBatch,
    Segment,
    States,
    split_rollout,
    step_columns,
)
from gambol.learn.rollout import Rollout
from gambol.policy.network import Policy
from gambol.runs.folder import RunFolder
from gambol.signals import Signal
from gambol.spaces.observations import join_observations
from gambol.storage import Tree

_OWN = "steps"  # the two sources, by the names of their files
_DEMOS = "demos"
_LEAST_ROWS = 256  # of each env beside one rollout, which leaves room for the longest stack of frames
_USABLE_MEMORY = 0.9
_LONGEST_HORIZON = 1000  # steps over which bonuses are taken to add up, where the discount would allow more


class SACBatch(NamedTuple):
    """A batch of n-step transitions, with rewards in the units of the critics' bins."""

    states: States
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    next_states: States
    past_states: States | None  # (batch × lags) rows: the states before each, oldest first
    has_past: np.ndarray | None  # (batch, lags); False before an episode's start


def _state_codec(policy: Policy, supply: EnvSupply) -> StateCodec:
    """Stacks of frames overlap from row to row only if each step of the env has a row."""
    frame_stack = supply.frame_stack if policy.control.repeat == 1 else 1
    return StateCodec(
        policy.observations, frame_stack=frame_stack, prior_dims=policy.prior_dims, unstacked=policy.control.fields
    )


def check_buffer_size(config: Config, policy: Policy, supply: EnvSupply) -> None:
    """Refuse, before any step is taken, a buffer that the run would fill beyond the memory that is free."""
    codec = _state_codec(policy, supply)
    step_bytes = row_bytes(codec.columns | step_columns(policy.actions.width))
    steps = min(config.algorithm.buffer_size, math.ceil(config.run.steps / policy.control.repeat))
    usable = _USABLE_MEMORY * psutil.virtual_memory().available
    if steps * step_bytes > usable:
        raise InputError(
            f"a replay buffer of {steps:,} steps needs {steps * step_bytes / 1e9:,.1f} GB, at {step_bytes:,} bytes a "
            f"step, and {usable / 1e9:,.1f} GB of memory are free for it. Lower --buffer-size to "
            f"{int(usable / step_bytes):,} or less, or make the observations smaller."
        )


class ReplayMemory:
    """Keeps the steps, the scale of their rewards and the signals' bonuses. Demonstrations fill half of each batch."""

    def __init__(
        self,
        config: Config,
        policy: Policy,
        signals: Sequence[Signal],
        supply: EnvSupply,
        generator: np.random.Generator,
    ) -> None:
        options: SACOptions = config.algorithm
        self._config = config
        self._options = options
        self._policy = policy
        self._generator = generator
        self._goals = supply.goals
        self._codec = _state_codec(policy, supply)
        self._hindsight = Hindsight(supply.goals) if options.her and supply.goals is not None else None
        self._bonuses = Bonuses(signals, policy)
        self._env_strength = extrinsic(config.rewards.signals).strength
        self._env_size = 0.0  # the mean absolute reward of the last batch, for the signals' shares
        self._scale = ReturnScale(envs=config.all_envs + 1, gamma=config.learn.gamma)  # the last is the demonstrations'
        self._search = RewardSearch()
        self.sources: dict[str, Experience] = {}
        self._files: dict[str, ReplayFiles] = {}
        # A step takes two rows at the most, so a short run need not reserve the whole buffer.
        rows = min(options.buffer_size, 2 * config.run.steps)
        capacity = math.ceil(rows / config.all_envs) + 2 * config.learn.n_steps + _LEAST_ROWS
        self._add_source(_OWN, envs=config.all_envs, capacity=capacity, recency=options.recency)

    @property
    def has_demonstrations(self) -> bool:
        return _DEMOS in self.sources

    @property
    def is_informative(self) -> bool:
        """Whether the critics can learn that some actions are better than others."""
        return self._search.is_over or self.has_demonstrations or self._options.her or bool(self._bonuses.signals)

    def read_demonstrations(self) -> None:
        """At the start of a run. From then on they are in its checkpoints, and their files are not read again."""
        if self._options.demos is None:
            return
        from gambol.algorithms.sac.demonstrations import read_segments  # other runs start without the readers

        penalty = self._config.learn.action_rate_penalty
        segments = list(
            read_segments(values.data_path(self._options.demos), self._policy, self._goals, action_rate_penalty=penalty)
        )
        self._add_source(_DEMOS, envs=1, capacity=sum(len(segment.prior_means) for segment in segments))
        for segment in segments:
            self._add_segment(_DEMOS, segment, scale_row=-1)

    def add(self, rollout: Rollout) -> None:
        """Store new steps, and let the signals learn."""
        penalties = self._config.learn.action_rate_penalty * np.nan_to_num(rollout.jitter)
        for segment in split_rollout(rollout, penalties=penalties, bonuses=self._bonuses.score_rollout(rollout)):
            self._add_segment(_OWN, segment, scale_row=segment.env)
        self._bonuses.train(self.sources[_OWN], self._generator, new_steps=int(rollout.valid.sum()))

    def draw(self, *, batches: int, lags: int = 0) -> SACBatch:
        """Several batches, one after another. With `lags`, each transition also brings that many states before it."""
        size = self._options.batch_size
        shares = {_OWN: size - size // 2, _DEMOS: size // 2} if _DEMOS in self.sources and size > 1 else {_OWN: size}
        parts = [self._draw_from(self.sources[name], batches * share, lags=lags) for name, share in shares.items()]
        return parts[0] if len(parts) == 1 else _interleave(parts, batches=batches)

    def draw_demonstrated(self) -> tuple[States, np.ndarray]:
        """One batch of the demonstrations' states, under their own goals, and the actions that were taken in them."""
        experience = self.sources[_DEMOS]
        indices = experience.buffer.draw(self._options.batch_size, self._generator, history=self._codec.history)
        return experience.states(indices), experience.buffer.read(ACTION, indices)

    def restart(self, envs: np.ndarray) -> None:
        """The envs of this mask have left their episodes. What they did so far stays, as if cut by a time limit."""
        for env in np.flatnonzero(envs).tolist():
            self.sources[_OWN].buffer.end_episode(env)
        self._bonuses.restart(envs)

    def metrics(self) -> dict[str, float]:
        metrics = {"replay/rows": self.sources[_OWN].buffer.rows, "replay/reward_scale": self._scale.divisor}
        return metrics | self._bonuses.metrics(env_size=self._env_size)

    def save_files(self, folder: RunFolder) -> None:
        for files in self._files.values():
            files.save(folder)

    def state_dict(self) -> Tree:
        return {
            "sources": {name: files.state_dict() for name, files in self._files.items()},
            "scale": self._scale.state_dict(),
            "search": self._search.state_dict(),
            "bonuses": self._bonuses.state_dict(),
            "hindsight": None if self._hindsight is None else self._hindsight.state_dict(),
        }

    def load_state_dict(self, state: Tree) -> None:
        if _DEMOS in state["sources"]:
            self._add_source(_DEMOS, envs=1, capacity=int(state["sources"][_DEMOS]["counts"][0]))
        for name, files in self._files.items():
            files.load_state_dict(state["sources"][name])
        self._scale.load_state_dict(state["scale"])
        self._search.load_state_dict(state["search"])
        self._bonuses.load_state_dict(state["bonuses"])
        if self._hindsight is not None and state["hindsight"] is not None:
            self._hindsight.load_state_dict(state["hindsight"])

    def load_files(self, checkpoints: Path) -> None:
        """After `load_state_dict`, fill the buffers from the files that it listed."""
        for files in self._files.values():
            files.load(checkpoints)
        if _DEMOS in self.sources and not self.sources[_DEMOS].buffer.has_steps():  # their one file was damaged
            del self.sources[_DEMOS], self._files[_DEMOS]

    def _add_source(self, name: str, *, envs: int, capacity: int, recency: float = 0.0) -> None:
        buffer = ReplayBuffer(
            self._codec.columns | step_columns(self._policy.actions.width), envs=envs, capacity=capacity
        )
        self._files[name] = ReplayFiles(buffer, stem=name)
        self.sources[name] = Experience(
            buffer,
            self._codec,
            self._hindsight,
            gamma=self._config.learn.gamma,
            n_step_return=self._options.n_step_return,
            clip_reward=self._config.learn.clip_reward,
            recency=recency,
        )

    def _add_segment(self, source: str, segment: Segment, *, scale_row: int) -> None:
        experience = self.sources[source]
        experience.add(segment)
        self._scale.add(scale_row, experience.shaped(segment.rewards, segment.penalties), terminated=segment.terminated)
        self._search.add(segment.rewards, terminated=segment.terminated)
        observations = {name: rows[:-1] for name, rows in segment.observations.items()}
        if self._hindsight is not None:  # the networks also see what was achieved as a goal
            observations = join_observations([observations, observations | {DESIRED_GOAL: observations[ACHIEVED_GOAL]}])
        self._policy.observe(observations)

    def _draw_from(self, experience: Experience, count: int, *, lags: int) -> SACBatch:
        score = self._bonuses.score_steps if self._bonuses.scores_draws else None
        draw = experience.draw(count, self._generator, score)
        past_states, has_past = (
            _past(experience, draw, lags, relabels=self._hindsight is not None) if lags else (None, None)
        )
        return SACBatch(
            states=draw.states,
            actions=draw.actions,
            rewards=self._scaled_rewards(draw).astype(np.float32),
            discounts=draw.discounts.astype(np.float32),
            next_states=draw.next_states,
            past_states=past_states,
            has_past=has_past,
        )

    def _scaled_rewards(self, draw: ReplayBatch) -> np.ndarray:
        """The env's reward and the bonuses share the critics, so together their returns must fit the bins."""
        rewards = self._env_strength / self._scale.divisor * draw.rewards
        horizon = 1 / max(1 - self._config.learn.gamma, 1 / _LONGEST_HORIZON)
        largest = abs(self._env_strength) * LARGEST_RETURN + self._bonuses.size * horizon
        if self._bonuses.signals:
            self._env_size = float(np.abs(rewards).mean()) / self._options.n_step_return
        return (rewards + draw.bonuses) * (LARGEST_RETURN / (largest or 1.0))


def _past(experience: Experience, draw: ReplayBatch, lags: int, *, relabels: bool) -> tuple[States, np.ndarray]:
    """The states before each transition, under the goal that it was given."""
    indices = draw.indices
    wanted = indices.positions[:, None] + np.arange(-lags, 0)
    first = experience.buffer.first_positions(indices)[:, None]
    states = experience.states(Indices(indices.envs.repeat(lags), np.maximum(wanted, first).ravel()))
    if relabels:
        states.observations[DESIRED_GOAL] = draw.states.observations[DESIRED_GOAL].repeat(lags, axis=0)
    return states, wanted >= first


def _interleave(parts: Sequence[SACBatch], *, batches: int) -> SACBatch:
    """Join draws of `batches` equal parts each, so that every batch gets its part of every draw."""

    def join(values: Sequence[Any]) -> Any:
        first = values[0]
        if isinstance(first, dict):
            return {name: join([value[name] for value in values]) for name in first}
        if isinstance(first, tuple):
            return type(first)(*map(join, zip(*values, strict=True)))
        if first is None:
            return None
        pieces = zip(*(np.split(value, batches) for value in values), strict=True)
        return np.concatenate([piece for batch in pieces for piece in batch])

    return join(parts)
