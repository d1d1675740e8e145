"""Reading a real env as a world model sees it: its cameras at the model's size, and its state."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from gambol.envs.model_view import ModelView
from gambol.envs.rendering import check_it_draws, prepare_rendering, render_frame
from gambol.envs.simulator_on_host import SimulatorVectorEnv
from gambol.episodes.pixels import to_rgb
from gambol.episodes.source import OBSERVATION
from gambol.errors import InputError
from gambol.frames import resize
from gambol.spaces.actions import ActionLayout
from gambol.spaces.flat import flatten_action, unflatten_action, value_ranges
from gambol.spaces.observations import ObservationLayout, Observations
from gambol.spaces.tree import stored_name

FRAMES = "frames"  # uint8 (1, cameras, H, W, 3)
STATES = "states"  # (1, state), in the env's units


class Viewer:
    """Reads one env. A camera or a state that is named after an observation comes from there.

    One other camera may be the env's `render`. Where the data had other names than the env has, as a data set from
    elsewhere does, a single state may be the env's only vector.
    """

    def __init__(self, env: gymnasium.Env | VectorEnv, name: str, view: ModelView) -> None:
        if isinstance(env, VectorEnv):
            raise InputError(f"a world model sees a single env, and {name} is a vector env")
        self.observation_layout = ObservationLayout(env.observation_space)
        self.action_layout = ActionLayout(env.action_space)
        self._env = env
        self._name = name
        self._view = view
        self._field_names = {
            stored_name(OBSERVATION, field.path): field.name for field in self.observation_layout.fields
        }
        offered = ", ".join(self._field_names)
        self._match_other_names()
        rendered = [camera for camera in view.cameras if camera not in self._field_names]
        missing = rendered[1:] + [state for state in view.states if state not in self._field_names]
        if missing:
            raise InputError(f"the model reads {', '.join(missing)}, and {name} gives {offered}")
        self._check_widths()
        if rendered:
            prepare_rendering(env, name, "a world model's camera")
            check_it_draws(env, name)

    def see(self, observations: Observations) -> Observations:
        """`FRAMES` and `STATES`, from the observations of a batch that holds only this env."""
        view = self._view
        arrays = {stored: observations[name][0] for stored, name in self._field_names.items()}
        frames = [resize(self._frame(arrays.get(camera)), *view.size) for camera in view.cameras]
        states = np.concatenate([np.empty(0), *(np.ravel(arrays[name]) for name in view.states)])
        return {FRAMES: np.array(frames, np.uint8).reshape(1, len(frames), *view.size, 3), STATES: states[None]}

    def env_actions(self, row: np.ndarray) -> list[Any]:
        """The env's actions that one action of the model holds: as many as its stride."""
        return [unflatten_action(self._env.action_space, part) for part in row.reshape(self._view.stride, -1)]

    def action_rows(self, row: np.ndarray) -> list[np.ndarray]:
        """The same actions, each as a batch of one env takes it."""
        return [self.action_layout.to_rows(action, leading=()) for action in self.env_actions(row)]

    def _match_other_names(self) -> None:
        """A name may also be the last key of an observation, as "agent" is of {"agent": ...}."""
        view = self._view
        fields = self.observation_layout.fields
        for name in (*view.cameras, *view.states):
            same_key = [field for field in fields if field.path[-1:] == (name,)]
            if name not in self._field_names and len(same_key) == 1:
                self._field_names[name] = same_key[0].name
        vectors = [field for field in fields if field.image is None]
        if len(view.states) == len(vectors) == 1:
            self._field_names.setdefault(view.states[0], vectors[0].name)

    def _check_widths(self) -> None:
        view = self._view
        sizes = {field.name: int(np.prod(field.shape)) for field in self.observation_layout.fields}
        for what, own, given in (
            (
                "actions have",
                len(value_ranges(view.action_space).low) // view.stride,
                len(value_ranges(self._env.action_space).low),
            ),
            ("state has", view.state_size, sum(sizes[self._field_names[name]] for name in view.states)),
        ):
            if own != given:
                raise InputError(f"the model's {what} {own} values, and {self._name} has {given}")

    def _frame(self, observed: Any) -> np.ndarray:
        """An observed image as RGB, or without one, the frame that the env draws."""
        if observed is None:
            return render_frame(self._env, self._name)
        white = 1 if observed.dtype.kind == "f" else 255
        return to_rgb(observed, (0, white), Path(self._name))


class SeenByModel(gymnasium.Wrapper):
    """A real env with the spaces of the model as an env, so that a policy which learnt inside can play in it."""

    def __init__(self, env: gymnasium.Env, name: str, view: ModelView) -> None:
        self._viewer = Viewer(env, name, view)
        super().__init__(env)
        self.model_view = view
        self.observation_space = view.observation_space
        self.action_space = view.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._seen(observation), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take each of the env's actions that this one holds, and add up their rewards."""
        total = 0.0
        for own in self._viewer.env_actions(flatten_action(self.action_space, action)):
            observation, reward, terminated, truncated, info = self.env.step(own)
            total += float(reward)
            if terminated or truncated:
                break
        return self._seen(observation), total, terminated, truncated, info

    def _seen(self, observation: Any) -> Any:
        seen = self._viewer.see(self._viewer.observation_layout.stack([observation]))
        return self.model_view.observation(seen[FRAMES][0], seen[STATES][0].astype(np.float32))


def model_view_of(env: gymnasium.Env | VectorEnv) -> ModelView | None:
    """The view of an env that a world model imagines, or that is already seen as one does. Others have none."""
    inner = env.unwrapped
    if isinstance(inner, SimulatorVectorEnv):
        found = getattr(inner.simulator.env, "model_view", None)
    elif isinstance(env, gymnasium.Env) and env.has_wrapper_attr("model_view"):
        found = env.get_wrapper_attr("model_view")
    else:
        return None
    return found if isinstance(found, ModelView) else None
