"""A world model as a batch of envs, which are imagined together."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from gambol.envs.batch import EnvStep, Restored
from gambol.nets.tensors import to_nested_tensors, to_plain, to_tensor
from gambol.spaces.actions import ActionLayout
from gambol.spaces.flat import flatten_action
from gambol.spaces.observations import ObservationLayout, Observations
from gambol.storage import Tree
from gambol.world.imagination import Futures, Imagination, Present
from gambol.world.network import Context
from gambol.world.sampling import SEED_LIMIT, Sampler
from gambol.world.task import ImaginedTask


class _Cohort(NamedTuple):
    """Envs whose windows began at the same step, so that they can share a key-value cache."""

    rows: np.ndarray
    imagination: Imagination


class WorldEnvs:
    """An `EnvBatch` of imagined episodes. An env whose episode ends starts the next from a recorded context.

    A reset leaves the other envs undisturbed, so each plays what a `WorldEnv` would. For that, a step takes one pass
    of the model for each cohort, and there are at most as many cohorts as the model's horizon has steps.
    """

    description = "imagined by a world model"

    def __init__(self, task: ImaginedTask, count: int, *, temperature: float = 0.0) -> None:
        self.count = count
        self.observation_layout = ObservationLayout(task.observation_space)
        self.action_layout = ActionLayout(task.action_space)
        self._task = task
        self._network = task.network
        self._generator = torch.Generator()
        self._sampler = Sampler(temperature=temperature, generator=self._generator)
        self._cohorts: list[_Cohort] = []
        self._randoms: list[np.random.Generator] = []  # each env's, for its starts
        self._observations: list[Any] = [None] * count  # as a user's functions see them
        self._returns = np.zeros(count)
        self._lengths = np.zeros(count, np.int64)

    def reset(self, seeds: Sequence[int]) -> Observations:
        """Start an episode in each env. Envs beyond the last seed take that one too."""
        self._randoms = [np.random.default_rng(seeds[min(row, len(seeds) - 1)]) for row in range(self.count)]
        self._generator.manual_seed(int(np.random.default_rng(list(seeds)).integers(SEED_LIMIT)))
        self._cohorts = []
        self._restart(np.ones(self.count, bool))
        return self._stacked_observations()

    def step(self, actions: np.ndarray) -> EnvStep:
        """Imagine one step of every env, and restart those whose episodes end."""
        task = self._task
        native_actions = self.action_layout.to_list(actions)
        futures = self._imagine(np.stack([flatten_action(task.action_space, action) for action in native_actions]))
        rewards = np.zeros(self.count)
        terminated = np.zeros(self.count, bool)
        for row, action in enumerate(native_actions):
            before = self._observations[row]
            after = task.observation(futures.frames[row], futures.states[row])
            rewards[row] = task.reward(before, action, after, futures.rewards[row])
            terminated[row] = task.is_terminal(before, action, after, futures.ends[row])
            self._observations[row] = after
        self._returns += rewards
        self._lengths += 1
        truncated = self._lengths >= task.max_steps
        final_observations = self._stacked_observations()
        self._restart(terminated | truncated)
        return EnvStep(
            observations=self._stacked_observations(),
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            valid=np.ones(self.count, bool),
            final_observations=final_observations,
            successes=np.full(self.count, np.nan),
        )

    def state_dict(self) -> Tree:
        """Return all that is needed to go on in the middle of the imagined episodes."""
        return {
            "cohorts": [[rows, to_plain(imagination.state_dict())] for rows, imagination in self._cohorts],
            "randoms": [random.bit_generator.state for random in self._randoms],
            "generator": self._generator.get_state().numpy(),
            "returns": self._returns.copy(),
            "lengths": self._lengths.copy(),
        }

    def load_state_dict(self, state: Tree, seeds: Sequence[int]) -> Restored:
        """Every episode goes on exactly, so no seed is needed."""
        self._cohorts = []
        for rows, stored in state["cohorts"]:
            tensors = to_nested_tensors(stored, self._network.device)
            self._add_cohort(rows, Present(*tensors["present"])).load_state_dict(tensors)
            self._observe(rows, Present(*tensors["present"]))
        self._randoms = [np.random.default_rng(0) for _ in range(self.count)]
        for random, stored in zip(self._randoms, state["randoms"], strict=True):
            random.bit_generator.state = stored
        self._generator.set_state(torch.tensor(state["generator"]))
        self._returns = state["returns"].copy()
        self._lengths = state["lengths"].copy()
        reasons: list[str | None] = [None] * self.count
        return Restored(self._stacked_observations(), self._returns.copy(), self._lengths.copy(), reasons)

    def close(self) -> None:
        self._cohorts = []

    def _imagine(self, action_rows: np.ndarray) -> Futures:
        """One step of every env, in the envs' order."""
        device = self._network.device
        features = self._network.layout.actions.encode(action_rows)
        steps = [
            imagination.step(to_tensor(features[rows], device), self._sampler) for rows, imagination in self._cohorts
        ]
        order = np.concatenate([cohort.rows for cohort in self._cohorts]).argsort()
        return Futures(*map(torch.cat, zip(*steps, strict=True))).select(to_tensor(order, device))

    def _restart(self, ended: np.ndarray) -> None:
        """Start new episodes in the envs of a mask. They join the envs whose next window begins now."""
        starting: list[tuple[np.ndarray, Present]] = []
        ongoing = []
        for rows, imagination in self._cohorts:
            alive = np.flatnonzero(~ended[rows])
            if len(alive) == 0:
                continue
            if len(alive) < len(rows):
                imagination.select(to_tensor(alive, self._network.device))
            if imagination.window_is_full:
                starting.append((rows[alive], imagination.present))
            else:
                ongoing.append(_Cohort(rows[alive], imagination))
        self._cohorts = ongoing
        if ended.any():
            rows = np.flatnonzero(ended)
            starting.append((rows, self._begin_episodes(rows)))
        if starting:
            all_rows, presents = zip(*starting, strict=True)
            self._add_cohort(np.concatenate(all_rows), Present(*map(torch.cat, zip(*presents, strict=True))))

    def _begin_episodes(self, rows: np.ndarray) -> Present:
        contexts = [self._task.draw_start(self._randoms[row]) for row in rows]
        present = Present.of(self._network, Context(*map(torch.cat, zip(*contexts, strict=True))))
        self._observe(rows, present)
        self._returns[rows] = 0
        self._lengths[rows] = 0
        return present

    def _add_cohort(self, rows: np.ndarray, present: Present) -> Imagination:
        imagination = Imagination(self._network, present, with_outcomes=True)
        self._cohorts.append(_Cohort(rows, imagination))
        return imagination

    def _observe(self, rows: np.ndarray, present: Present) -> None:
        for row, frame, states in zip(rows, present.frame, present.states, strict=True):
            self._observations[row] = self._task.observation(frame, states[-1])

    def _stacked_observations(self) -> Observations:
        return self.observation_layout.stack(self._observations)
