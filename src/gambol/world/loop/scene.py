"""One env as the loop sees it, and playing episodes in it at the model's rate."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from gambol.actors.play import Observer, play
from gambol.actors.recording import camera_names
from gambol.config.loop import SceneOptions
from gambol.envs.batch import EnvStep
from gambol.envs.local import LocalEnvs
from gambol.envs.model_view import ModelView
from gambol.envs.rendering import frames_per_second
from gambol.envs.viewer import FRAMES, STATES, Viewer
from gambol.episodes.npz_file import IMAGE
from gambol.episodes.source import ACTION, OBSERVATION, find_columns
from gambol.errors import InputError
from gambol.spaces.description import describe
from gambol.spaces.flat import flatten_action, repeated_space
from gambol.spaces.observations import Field, ObservationLayout, Observations
from gambol.spaces.tree import stored_name

_RENDERED = "render"  # as a user names the camera that is no part of the observation

# Chooses the model's next action from all that was seen in the episode, and from the action before.
Behaviour = Callable[[Sequence[Observations], np.ndarray | None], np.ndarray]


class Played(NamedTuple):
    """One episode. Its arrays have a row for each step of the model, under the names that its file gives them."""

    arrays: dict[str, np.ndarray]
    env_steps: int


def vector_names(env: gymnasium.Env) -> dict[str, Field]:
    fields = ObservationLayout(env.observation_space).fields
    return {stored_name(OBSERVATION, field.path): field for field in fields if field.image is None}


class Scene:
    """Reads the env's cameras and state once in each step of the model, so no frame is drawn in between."""

    def __init__(self, env: gymnasium.Env, name: str, options: SceneOptions) -> None:
        observed = camera_names(ObservationLayout(env.observation_space))
        vectors = vector_names(env)
        if options.camera == ():
            raise InputError("the loop needs a camera. For a model of the state alone, take `gambol world train`.")
        cameras = find_columns("camera", options.camera or observed or [_RENDERED], [*observed, _RENDERED])
        usual_states = list(vectors) if observed else []
        states = usual_states if options.state is None else find_columns("state vector", options.state, list(vectors))
        self._state_sizes = {state: int(np.prod(vectors[state].shape)) for state in states}
        self.view = ModelView(
            cameras=tuple(IMAGE if camera == _RENDERED else camera for camera in cameras),
            size=options.size,
            states=tuple(states),
            state_size=sum(self._state_sizes.values()),
            stride=options.stride,
            action_space=repeated_space(env.action_space, options.stride),
        )
        self.name = name
        self.env = env
        self.viewer = Viewer(env, name, self.view)
        self._envs = LocalEnvs([env], name, one_episode=True, owns=False)

    def description(self) -> dict[str, Any]:
        """What each episode's file says about the env."""
        return {
            "env": self.name,
            "fps": frames_per_second(self.env) / self.view.stride,
            "cameras": list(self.view.cameras),
            "action_space": describe(self.view.action_space),
            "env_steps_per_row": self.view.stride,
        }

    def play(self, behaviour: Behaviour, *, seed: int, steps: int) -> Played:
        """Play at most `steps` of the model. If the env ends within one of them, that one is left out."""
        episode = _Episode(self, behaviour)
        (outcome,) = play(episode, self._envs, [seed], step_limit=steps * self.view.stride, observers=[episode])
        whole = len(episode.seen) - 1
        frames = np.concatenate([seen[FRAMES] for seen in episode.seen])
        states = np.concatenate([seen[STATES] for seen in episode.seen]).astype(np.float32)
        arrays = {camera: frames[:, index] for index, camera in enumerate(self.view.cameras)}
        ends = np.cumsum(list(self._state_sizes.values()), dtype=np.int64)
        arrays |= dict(zip(self._state_sizes, np.split(states, ends, axis=1), strict=False))
        is_last = np.arange(whole) == whole - 1
        arrays |= {
            ACTION: np.array(episode.actions[:whole], np.float32),
            "reward": np.array(episode.rewards[:whole]),
            "terminated": is_last & episode.is_terminated,
            "truncated": is_last & (not episode.is_terminated),
        }
        return Played(arrays, env_steps=outcome.length)

    def frames_of(self, arrays: Any) -> np.ndarray:
        """An episode's frames as (T, cameras, H, W, 3)."""
        return np.stack([arrays[camera] for camera in self.view.cameras], axis=1)

    def states_of(self, arrays: Any) -> np.ndarray:
        """An episode's states as (T, state)."""
        length = len(arrays[self.view.cameras[0]])
        return np.concatenate([np.empty((length, 0), np.float32), *(arrays[name] for name in self.view.states)], axis=1)


class _Episode(Observer):
    """An actor that takes the env's actions of each of the model's in turn, and keeps what it has seen."""

    def __init__(self, scene: Scene, behaviour: Behaviour) -> None:
        self.seen: list[Observations] = []
        self.actions: list[np.ndarray] = []
        self.rewards: list[float] = []
        self.is_terminated = False
        self._scene = scene
        self._behaviour = behaviour
        self._pending: list[np.ndarray] = []

    def initial_state(self, envs: int) -> None:
        return None

    def act(self, observations: Observations, state: None) -> tuple[np.ndarray, None]:
        if not self._pending:
            viewer = self._scene.viewer
            wanted = self._behaviour(self.seen, self.actions[-1] if self.actions else None)
            sent = [flatten_action(self._scene.env.action_space, action) for action in viewer.env_actions(wanted)]
            self.actions.append(np.concatenate(sent))
            self.rewards.append(0.0)
            self._pending = viewer.action_rows(wanted)
        return self._pending.pop(0), None

    def on_reset(self, observations: Observations) -> None:
        self.seen.append(self._scene.viewer.see(observations))

    def on_step(self, actions: Any, step: EnvStep, playing: np.ndarray) -> None:
        self.rewards[-1] += float(step.rewards[0])
        if not self._pending:
            self.seen.append(self._scene.viewer.see(step.final_observations))
            self.is_terminated = bool(step.terminated[0])
