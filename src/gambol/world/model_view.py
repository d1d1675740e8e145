"""A real env as a world model sees it: at the model's size of frames, and with its stride."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from gambol.envs.batch import EnvStep, Restored
from gambol.envs.local import LocalEnvs
from gambol.envs.rendering import check_it_draws, prepare_rendering, render_frame
from gambol.episodes.pixels import to_rgb
from gambol.episodes.source import OBSERVATION
from gambol.errors import InputError
from gambol.frames import resize
from gambol.spaces.flat import unflatten_action, value_ranges
from gambol.spaces.observations import Observations
from gambol.spaces.tree import stored_name
from gambol.storage import Tree
from gambol.world.layout import Layout

FRAMES = "frames"  # uint8 (1, cameras, H, W, 3)
STATES = "states"  # (1, state), in the env's units


class ModelView:
    """An `EnvBatch` of one real env. It observes `FRAMES` and `STATES`, and takes the model's rows of actions.

    A camera or a state that is named after an observation comes from there. One other camera may be the env's
    `render`. An episode is truncated after `max_steps` of the model, and the env then stays idle until `reset`.
    """

    count = 1
    description = "as a world model sees it"

    def __init__(self, env: gymnasium.Env | VectorEnv, name: str, layout: Layout, *, max_steps: int) -> None:
        if isinstance(env, VectorEnv):
            raise InputError(f"planning needs a single env, and {name} is a vector env")
        self._env = env
        self._name = name
        self._layout = layout
        self._batch = LocalEnvs([TimeLimit(env, max_steps * layout.stride)], name, one_episode=True, owns=False)
        fields = self._batch.observation_layout.fields
        self._field_names = {stored_name(OBSERVATION, field.path): field.name for field in fields}
        rendered = [camera for camera in layout.cameras if camera not in self._field_names]
        missing = rendered[1:] + [state for state in layout.state_names if state not in self._field_names]
        if missing:
            raise InputError(f"the model reads {', '.join(missing)}, and {name} gives {', '.join(self._field_names)}")
        env_width = len(value_ranges(env.action_space).low)
        model_width = layout.actions.width // layout.stride
        if env_width != model_width:
            raise InputError(f"the model's actions have {model_width} values, and those of {name} have {env_width}")
        if rendered:
            prepare_rendering(env, name, "planning")
            check_it_draws(env, name)

    def reset(self, seeds: Sequence[int]) -> Observations:
        return self._view(self._batch.reset(seeds))

    def step(self, actions: np.ndarray) -> EnvStep:
        """Take each of the env's actions that the model's one action holds, and add up their rewards."""
        rewards = np.zeros(self.count)
        for row in actions[0].reshape(self._layout.stride, -1):
            last = self._batch.step([unflatten_action(self._env.action_space, row)])
            rewards += last.rewards
            if last.ended[0]:
                break
        observations = self._view(last.observations)
        return EnvStep(
            observations=observations,
            rewards=rewards,
            terminated=last.terminated,
            truncated=last.truncated,
            valid=last.valid,
            final_observations=observations,
            successes=last.successes,
        )

    def state_dict(self) -> Tree:
        return self._batch.state_dict()

    def load_state_dict(self, state: Tree, seeds: Sequence[int]) -> Restored:
        restored = self._batch.load_state_dict(state, seeds)
        return restored._replace(observations=self._view(restored.observations))

    def close(self) -> None:
        self._batch.close()

    def _view(self, observations: Observations) -> Observations:
        arrays = {stored: observations[name][0] for stored, name in self._field_names.items()}
        frames = [resize(self._frame(arrays.get(camera)), *self._layout.size) for camera in self._layout.cameras]
        states = np.concatenate([np.empty(0), *(np.ravel(arrays[name]) for name in self._layout.state_names)])
        return {FRAMES: np.stack(frames)[None], STATES: states[None]}

    def _frame(self, observed: Any) -> np.ndarray:
        """An observed image as RGB, or without one, the frame that the env draws."""
        if observed is None:
            return render_frame(self._env, self._name)
        white = 1 if observed.dtype.kind == "f" else 255
        return to_rgb(observed, (0, white), Path(self._name))
