"""EnvPool's tasks, which are named `envpool/TASK`."""

import subprocess
import sys
import warnings
from collections.abc import Mapping
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gambol.envs.cores import usable_cores
from gambol.errors import EnvError, InputError, import_extra, unknown_name

ID_PREFIX = "envpool/"
RESTING = "resting"  # the key in a step's info of the mask of envs that took no action
_SEED_LIMIT = 2**31
_NO_TIME_LIMIT = 2**31 - 1
_REFUSED_ARGUMENTS = {
    "seed": "the run's --seed seeds the envs",
    "env_seed": "the run's --seed seeds the envs",
    "batch_size": "all envs step together, so set their number with --envs",
}
_PROBE_SECONDS = 120
_DRAWING_PROBE = """
import sys
import envpool
pool = envpool.make_gymnasium(sys.argv[1], render_mode="rgb_array")
pool.reset()
pool.render()
"""


def check_task(name: str) -> None:
    """Refuse a name that is no task of EnvPool's."""
    names = [ID_PREFIX + task for task in _import_envpool(name).list_all_envs()]
    if name not in names:
        raise unknown_name("env", name, names)


@cache
def why_it_cannot_draw(task: str) -> str | None:
    """Draw a frame in another process, because a MuJoCo task that finds no OpenGL ends the process that it runs in."""
    command = [sys.executable, "-P", "-W", "ignore", "-c", _DRAWING_PROBE, task]
    try:
        probe = subprocess.run(command, input="", capture_output=True, text=True, timeout=_PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        return f"no frame came within {_PROBE_SECONDS} s"
    if probe.returncode == 0:
        return None
    lines = (probe.stdout + probe.stderr).strip().splitlines()
    return lines[-1] if lines else f"its process ended with status {probe.returncode}"


class PoolEnv(VectorEnv):
    """A pool as a Gymnasium vector env without autoreset, so that no step is spent on resetting.

    EnvPool takes seeds only as a pool is made, so a reset with a seed makes a new pool.

    Attributes:
        task_name: The id by which a preset is chosen.
        resting: A mask of envs that the next step leaves as they are, or None.
    """

    _pool: Any

    def __init__(self, name: str, num_envs: int, render_mode: str | None = None, **settings: Any) -> None:
        for argument, reason in _REFUSED_ARGUMENTS.items():
            if argument in settings:
                raise InputError(f"EnvPool's argument {argument} cannot apply: {reason}")
        self._envpool = _import_envpool(name)
        self._task = name.removeprefix(ID_PREFIX)
        if settings.get("from_pixels") and (cause := why_it_cannot_draw(self._task)):
            raise InputError(f"EnvPool cannot draw {self._task} here ({cause}). Take Gymnasium's env with --pixels.")
        threads = min(num_envs, usable_cores())
        self._settings = {"num_envs": num_envs, "num_threads": threads, "render_mode": render_mode, **settings}
        self.num_envs = num_envs
        self._observations: Any = None
        self._info: dict[str, Any] = {}
        self._open(seed=0)
        config = self._pool.config
        if config["max_num_players"] > 1:
            raise InputError(f"{name} has {config['max_num_players']} players, and gambol trains one agent")

        self.render_mode = render_mode
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED, "render_modes": ["rgb_array"]}
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.max_episode_steps = config["max_episode_steps"] if config["max_episode_steps"] < _NO_TIME_LIMIT else None
        self.task_name = f"ALE/{self._task}" if type(self._pool).__name__.startswith("Atari") else self._task
        self.threads = config["num_threads"]
        self.resting: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        mask = (options or {}).get("reset_mask")
        if mask is not None:
            rows = np.flatnonzero(mask)
            self._replace_rows(rows, *self._pool.reset(rows))
        else:
            if seed is not None:
                self._open(seed=seed)
            self._observations, self._info = self._pool.reset()
        return self._observations, self._info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        resting = self.resting
        self.resting = None
        if resting is None:
            self._observations, rewards, terminated, truncated, self._info = self._pool.step(actions)
            return self._observations, rewards, terminated, truncated, self._info
        rows = np.flatnonzero(~resting)
        observations, *outcomes, info = self._pool.step(actions[rows], rows)
        self._replace_rows(rows, observations, info)
        rewards, terminated, truncated = (
            _with_rows(np.zeros(self.num_envs, outcome.dtype), rows, outcome) for outcome in outcomes
        )
        return self._observations, rewards, terminated, truncated, self._info | {RESTING: resting}

    def action_masks(self) -> np.ndarray | None:
        """The legal choices, which board games give in their info and Jumanji's tasks in their observation."""
        masks = self._info.get("legal_action_mask")
        if masks is None and isinstance(self._observations, Mapping):
            masks = self._observations.get("action_mask")
        space = self.single_action_space
        if masks is None or not isinstance(space, spaces.Discrete):
            return None
        return masks if masks.shape == (self.num_envs, space.n) else None

    def render(self) -> tuple[Any, ...]:
        """Draw the first env alone."""
        if cause := why_it_cannot_draw(self._task):
            raise EnvError(
                f"EnvPool cannot draw {self._task} here ({cause}). A run can be filmed or recorded in Gymnasium's "
                "version of its task, which --env names."
            )
        return tuple(self._pool.render())

    def close_extras(self, **kwargs: Any) -> None:
        self._pool.close()
        self._pool = None  # A pool's threads end only when it is freed.

    def _open(self, *, seed: int) -> None:
        """Make a pool in which env i has the seed `seed + i`, as in Gymnasium's vector envs."""
        self._pool = None  # The old pool's memory is freed first.
        seeds = [(seed + row) % _SEED_LIMIT for row in range(self.num_envs)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*precision lowered")  # of its spaces' bounds
            self._pool = self._envpool.make_gymnasium(self._task, seed=seeds, **self._settings)
            self.single_observation_space = self._pool.single_observation_space
            self.single_action_space = _in_float32(self._pool.single_action_space)

    def _replace_rows(self, rows: np.ndarray, observations: Any, info: dict[str, Any]) -> None:
        self._observations = _with_rows(self._observations, rows, observations)
        self._info = _with_rows(self._info, rows, info)


def _import_envpool(name: str) -> ModuleType:
    return import_extra("envpool", "envpool", name)


def _in_float32(space: spaces.Space) -> spaces.Space:
    """EnvPool's MuJoCo tasks declare actions of float64, and Gymnasium's of float32. A policy should fit both."""
    if isinstance(space, spaces.Box) and space.dtype == np.float64:
        return spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
    return space


def _with_rows(whole: Any, rows: np.ndarray, part: Any) -> Any:
    """Return a copy of an array, or of nested mappings of arrays, in which these rows are those of `part`."""
    if isinstance(whole, Mapping):
        return {key: _with_rows(value, rows, part[key]) for key, value in whole.items()}
    changed = whole.copy()
    changed[rows] = part
    return changed
