"""Envs stepped one after another in this process."""

from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from gambol.envs.batch import EnvStep, Restored, episode_success
from gambol.envs.info import ABSENT, read_numbers
from gambol.envs.masks import checked_masks
from gambol.envs.restorable import RestorableEnv
from gambol.errors import EnvError, InputError
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import BadObservationError, ObservationLayout, Observations
from gambol.storage import Tree


class _Ending(NamedTuple):
    row: int
    observation: Observations  # the true final one, as a batch of one
    terminated: bool
    truncated: bool
    success: bool | None


class LocalEnvs:
    """`LendableEnvs`. Unlike Gymnasium's SyncVectorEnv they merge no infos, and copy a final observation at once.

    Args:
        replay_cap: The longest episode that `state_dict` can bring back.
        info_keys: What to read from each step's info.
        first_index: The number of the first env in error messages, where the batch is part of a larger one.
        one_episode: An env whose episode has ended stays idle until the next `reset`.
        owns: Whether `close` closes the envs.
    """

    description = "in this process"

    def __init__(
        self,
        envs: Sequence[gymnasium.Env],
        name: str,
        *,
        replay_cap: int = 0,
        info_keys: Sequence[str] = (),
        first_index: int = 0,
        one_episode: bool = False,
        owns: bool = True,
    ) -> None:
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise InputError(f"{name} returned the same env twice; it must make a new one at each call")
        self.count = len(envs)
        self.observation_layout = ObservationLayout(envs[0].observation_space)
        self.action_layout = ActionLayout(envs[0].action_space)
        self._envs = [RestorableEnv(env, name, index, replay_cap) for index, env in enumerate(envs, first_index)]
        self._one_episode = one_episode
        self._owns = owns
        self._info_keys = info_keys
        self._idle_rows: set[int] = set()
        self._held: dict[int, Tree | None] | None = None  # during a hold, the random states after each env's episode

    def reset(self, seeds: Sequence[int]) -> Observations:
        """Start an episode in each env. Envs beyond the last seed stay idle."""
        for row, env in enumerate(self._envs):
            env.reset(seeds[min(row, len(seeds) - 1)])
        self._idle_rows = set(range(len(seeds), self.count))
        return self._observe()

    def step(self, actions: np.ndarray | list[Any]) -> EnvStep:
        """Take encoded actions, or a list of actions of the space, which reach the envs exactly as they are."""
        return self._step(actions, idle_rows=self._idle_rows.copy())

    def step_without(self, actions: np.ndarray, resting: np.ndarray) -> EnvStep:
        return self._step(actions, idle_rows=self._idle_rows.union(np.flatnonzero(resting).tolist()))

    def action_masks(self) -> np.ndarray | None:
        offered = {row: env.action_mask() for row, env in enumerate(self._envs) if row not in self._idle_rows}
        return checked_masks(
            offered,
            self.action_layout,
            count=self.count,
            where=lambda row: f"{self._envs[row].name}, {self._envs[row].where}",
        )

    def _step(self, actions: np.ndarray | list[Any], *, idle_rows: set[int]) -> EnvStep:
        # The envs get copies, since one may change its action in place.
        native_actions = deepcopy(actions) if isinstance(actions, list) else self.action_layout.to_list(actions)
        rewards = []
        endings = []
        infos = np.full((self.count, len(self._info_keys)), ABSENT) if self._info_keys else None
        for row, (env, action, encoded) in enumerate(zip(self._envs, native_actions, actions, strict=True)):
            if row in idle_rows:
                rewards.append(0.0)
                continue
            reward, terminated, truncated, info = env.step(action, encoded)
            rewards.append(reward)
            if infos is not None:
                infos[row] = read_numbers(info, self._info_keys)
            if terminated or truncated:
                final = observe([env], self.observation_layout)
                endings.append(_Ending(row, final, bool(terminated), bool(truncated), episode_success(info)))
                self._end_episode(row)
        if endings or idle_rows:
            return self._flagged_step(np.array(rewards), endings, idle_rows, infos)
        return EnvStep.ongoing(self._observe(), np.array(rewards), infos)

    def hold(self) -> None:
        if self._held is None:
            self._held = {}

    def go_on(self, seeds: Sequence[int]) -> Observations:
        """An env gets its generators back as its last episode left them, so the borrower's episodes leave no trace.

        One that draws from others may have had those seeded by the borrower, alike each time. It gets a new seed.
        """
        assert self._held is not None
        for row, env in enumerate(self._envs):
            random_states = self._held.get(row)
            if random_states is None:
                env.reset(seeds[row])
            else:
                env.reset_with(random_states)
        self._held = None
        self._idle_rows = set()
        return self._observe()

    def native_observations(self) -> list[Any]:
        """The present observations exactly as the envs gave them, text included."""
        return [env.observation for env in self._envs]

    def state_dict(self) -> Tree:
        return {"envs": [env.snapshot(self.observation_layout) for env in self._envs]}

    def load_state_dict(self, state: Tree, seeds: Sequence[int]) -> Restored:
        reasons = [
            env.restore(snapshot, seed, self.observation_layout, self.action_layout)
            for env, snapshot, seed in zip(self._envs, state["envs"], seeds, strict=True)
        ]
        return Restored(
            observations=self._observe(),
            returns=np.array([env.total_reward for env in self._envs]),
            lengths=np.array([env.length for env in self._envs]),
            reasons=reasons,
        )

    def close(self) -> None:
        """Close every env once, even if one of them raises."""
        if self._owns:
            self._owns = False
            with ExitStack() as stack:
                for env in self._envs:
                    stack.callback(env.env.close)

    def _observe(self) -> Observations:
        return observe(self._envs, self.observation_layout)

    def _end_episode(self, row: int) -> None:
        """Start an env's next episode, or leave it idle."""
        env = self._envs[row]
        if self._held is None and not self._one_episode:
            env.reset()
            return
        self._idle_rows.add(row)
        if self._held is not None and row not in self._held:
            self._held[row] = env.random_states_in_use()

    def _flagged_step(
        self, rewards: np.ndarray, endings: list[_Ending], idle_rows: set[int], infos: np.ndarray | None
    ) -> EnvStep:
        observations = self._observe()
        step = EnvStep(
            observations=observations,
            rewards=rewards,
            terminated=np.zeros(self.count, bool),
            truncated=np.zeros(self.count, bool),
            valid=np.ones(self.count, bool),
            final_observations={name: rows.copy() for name, rows in observations.items()},
            successes=np.full(self.count, np.nan),
            infos=infos,
        )
        for row in idle_rows:
            step.valid[row] = False
        for ending in endings:
            step.terminated[ending.row] = ending.terminated
            step.truncated[ending.row] = ending.truncated
            if ending.success is not None:
                step.successes[ending.row] = ending.success
            for name, rows in ending.observation.items():
                step.final_observations[name][ending.row] = rows[0]
        return step


def observe(envs: Sequence[RestorableEnv], layout: ObservationLayout) -> Observations:
    """The envs' present observations, copied and checked."""
    try:
        return layout.stack([env.observation for env in envs])
    except BadObservationError as error:
        if len(envs) > 1:  # find the env at fault
            for env in envs:
                observe([env], layout)
        raise EnvError(f"{envs[0].name}, {envs[0].where}: {error}") from None
