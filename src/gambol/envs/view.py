"""What the policy is shown of an env: the usual preprocessing of well-known ones, pixels, and stacked frames."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from gambol.config.options import OPTIONS
from gambol.envs import dm_control
from gambol.envs.minigrid import MiniGridCodes, MiniGridSuccess, is_minigrid, make_fast_minigrid
from gambol.envs.model_view import ModelView
from gambol.envs.rendering import prepare_rendering
from gambol.envs.simulator_on_host import SimulatorVectorEnv
from gambol.envs.stacking import StackFrames, StackVectorFrames
from gambol.envs.viewer import SeenByModel, model_view_of
from gambol.envs.wrappers import Pixels
from gambol.errors import InputError, import_extra

_PIXELS_STACK = 3
_SUPERSAMPLING = 2  # MuJoCo draws at this multiple of the image's size, which is far faster than at its default size.
_ATARI_STACK = 4
_ATARI_FRAME_SKIP = 4
_ATARI_STICKY_PROBABILITY = 0.25
_ATARI_FPS = 60


@dataclass(frozen=True)
class View:
    """Turns an env's observations into those that the policy sees. The fields are the options of the same names.

    From the inside out, an env is wrapped by `under_wrappers`, by the user's wrappers, and by `over_wrappers`.
    """

    pixels: bool = False
    image_size: int = OPTIONS["image_size"].default
    frame_stack: int | None = None
    preprocess: bool = True
    model_view: str | None = None

    @property
    def needs_rendering(self) -> bool:
        return self.pixels or (self.model_view is not None and bool(ModelView.from_json(self.model_view).cameras))

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Take the fields from a mapping that may hold other options too."""
        return cls(**{entry.name: options[entry.name] for entry in fields(cls) if entry.name in options})

    def make(self, spec: EnvSpec, kwargs: Mapping[str, Any], name: str) -> gymnasium.Env:
        """Make a registered env, with the preprocessing of its family. `name` is the env as the user named it."""
        if self._preprocesses(spec, "ale_py"):
            return _make_atari(spec, kwargs)
        if self._preprocesses(spec, "minigrid"):
            return make_fast_minigrid(spec, kwargs)
        side = _SUPERSAMPLING * self.image_size
        if self.pixels and comes_from(spec, "gymnasium.envs.mujoco"):
            kwargs = {"width": side, "height": side, **kwargs}
        if self.preprocess and name.startswith(dm_control.ID_PREFIX) and kwargs.get("render_mode") == "rgb_array":
            kwargs = dm_control.with_task_camera(spec.id, kwargs, side=side if self.pixels else None)
        return gymnasium.make(spec, **kwargs)

    def under_wrappers(self, env: Any, name: str) -> Any:
        """Add the wrappers that the user's own wrappers see through: MiniGrid's success, a model's view, and pixels."""
        if self.preprocess and is_minigrid(env):
            env = MiniGridSuccess(env)
        if self.model_view is not None and model_view_of(env) is None:
            env = SeenByModel(env, name, ModelView.from_json(self.model_view))
        if self.pixels and isinstance(env, VectorEnv):
            raise InputError(
                f"--pixels needs single envs, and {name} is a vector env. Take Gymnasium's env with --vector sync, "
                "or put the camera into the env's observations."
            )
        if self.pixels:
            prepare_rendering(env, name, purpose="--pixels")
            env = Pixels(env, self.image_size, name)
        return env

    def over_wrappers(self, env: Any, name: str, spec: EnvSpec | None) -> Any:
        """Add the outermost wrappers: MiniGrid's category codes, and the stack of frames."""
        if self.preprocess and not self.pixels and is_minigrid(env):
            env = MiniGridCodes(env)
        count = self._stack_size(spec)
        if count == 1:
            return env
        if isinstance(env, SimulatorVectorEnv):
            return env.with_frame_stack(count)
        return StackVectorFrames(env, count, name) if isinstance(env, VectorEnv) else StackFrames(env, count)

    def _stack_size(self, spec: EnvSpec | None) -> int:
        if self.frame_stack:
            return self.frame_stack
        if self._preprocesses(spec, "ale_py"):
            return _ATARI_STACK
        return _PIXELS_STACK if self.pixels else 1

    def _preprocesses(self, spec: EnvSpec | None, package: str) -> bool:
        return self.preprocess and spec is not None and comes_from(spec, package)


def comes_from(spec: EnvSpec, package: str) -> bool:
    """Tell whether a registered env's class lies in a package."""
    return str(spec.entry_point).startswith(f"{package}.")


def _make_atari(spec: EnvSpec, kwargs: Mapping[str, Any]) -> gymnasium.Env:
    """Make an Atari env with the usual preprocessing.

    An episode starts with up to 30 no-ops. Frames are grey, 84×84, and the maximum of the last two of a step.
    """
    import_extra("cv2", "atari", f"preprocessing {spec.id}")
    settings = {**spec.kwargs, **kwargs}
    if settings.get("obs_type") == "ram":
        raise InputError(f"{spec.id} observes RAM, and Atari's preprocessing is of images: add --no-preprocess")
    # The emulator's own sticky actions draw from a generator that resuming cannot restore.
    env = gymnasium.make(spec, **{**kwargs, "frameskip": 1, "repeat_action_probability": 0.0})
    sticky_probability = settings.get("repeat_action_probability", _ATARI_STICKY_PROBABILITY)
    if sticky_probability:
        env = gymnasium.wrappers.StickyAction(env, sticky_probability)
    frame_skip = kwargs.get("frameskip", _ATARI_FRAME_SKIP)
    env.metadata = env.metadata | {"render_fps": _ATARI_FPS / frame_skip}
    return gymnasium.wrappers.AtariPreprocessing(env, frame_skip=frame_skip)
