"""What the policy is shown of an env: the usual preprocessing of well-known ones, pixels, and stacked frames."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec

from gambol.config.options import OPTIONS
from gambol.envs.minigrid import MiniGridCodes, MiniGridSuccess, is_minigrid, observe_quickly
from gambol.envs.rendering import prepare_rendering
from gambol.envs.wrappers import Pixels, StackFrames
from gambol.errors import InputError, import_extra


@dataclass(frozen=True)
class View:
    """The options of the same names. A user's wrappers go over the pixels, and under the stack."""

    pixels: bool = False
    image_size: int = OPTIONS["image_size"].default
    frame_stack: int | None = None
    preprocess: bool = True

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        return cls(**{entry.name: options[entry.name] for entry in fields(cls) if entry.name in options})

    def make(self, spec: EnvSpec, kwargs: Mapping[str, Any]) -> gymnasium.Env:
        if self._is_atari(spec):
            return _make_atari(spec, kwargs)
        if self.pixels and str(spec.entry_point).startswith("gymnasium.envs.mujoco."):
            kwargs = {"width": 2 * self.image_size, "height": 2 * self.image_size, **kwargs}  # it draws far faster
        env = gymnasium.make(spec, **kwargs)
        if self.preprocess and str(spec.entry_point).startswith("minigrid."):
            observe_quickly(env)
        return env

    def under_wrappers(self, env: Any, name: str) -> Any:
        if self.preprocess and is_minigrid(env):
            env = MiniGridSuccess(env)
        if self.pixels:
            prepare_rendering(env, name, "--pixels")
            env = Pixels(env, self.image_size, name)
        return env

    def over_wrappers(self, env: Any, name: str, spec: EnvSpec | None) -> Any:
        if self.preprocess and not self.pixels and is_minigrid(env):
            env = MiniGridCodes(env)
        count = self.frame_stack or (4 if self._is_atari(spec) else 3 if self.pixels else 1)
        if count > 1 and not isinstance(env, gymnasium.Env):
            raise InputError(f"stacking frames needs single envs, and {name} is a vector env")
        return StackFrames(env, count) if count > 1 else env

    def _is_atari(self, spec: EnvSpec | None) -> bool:
        return self.preprocess and spec is not None and str(spec.entry_point).startswith("ale_py.")


def _make_atari(spec: EnvSpec, kwargs: Mapping[str, Any]) -> gymnasium.Env:
    """Up to 30 no-ops, then 84×84 grey frames, each the maximum of the last two of those that are skipped."""
    import_extra("cv2", "atari", f"preprocessing {spec.id}")
    given = {**spec.kwargs, **kwargs}
    if given.get("obs_type") == "ram":
        raise InputError(f"{spec.id} observes RAM, and Atari's preprocessing is of images: add --no-preprocess")
    # The emulator's own sticky actions draw from a generator that resuming cannot restore.
    env = gymnasium.make(spec, **{**kwargs, "frameskip": 1, "repeat_action_probability": 0.0})
    if stickiness := given.get("repeat_action_probability", 0.25):
        env = gymnasium.wrappers.StickyAction(env, stickiness)
    skip = kwargs.get("frameskip", 4)
    env.metadata = env.metadata | {"render_fps": 60 / skip}
    return gymnasium.wrappers.AtariPreprocessing(env, frame_skip=skip)
