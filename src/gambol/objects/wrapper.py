"""Objects that glide across a live env's cameras."""

import os
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gambol.errors import InputError
from gambol.objects.cache import ObjectCache, as_cache
from gambol.objects.gliding import Distractors
from gambol.objects.observations import as_rgb, draw_on, find_cameras, frames_in, size_of
from gambol.objects.painting import Gliders
from gambol.spaces.tree import assemble, leaves, pick


class PasteObjects(gymnasium.Wrapper, RecordConstructorArgs):
    """Pastes onto each image in the observations, with new objects for each episode. The env's own draws are untouched.

    `objects` is a cache or its file. In "rgb_array" mode, `render` gives the first camera as the agent sees it.
    """

    def __init__(
        self, env: gymnasium.Env, objects: ObjectCache | str | os.PathLike[str], count: int = 3, recolor: bool = False
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"pasting objects needs a single env, got {type(env).__name__}")
        RecordConstructorArgs.__init__(self, objects=objects, count=count, recolor=recolor, _disable_deepcopy=True)
        super().__init__(env)
        self._distractors = Distractors(as_cache(objects), count, recolor=recolor)
        self._cameras = find_cameras(env.observation_space)
        self._gliders: list[Gliders] = []  # for each camera
        self._time = 0
        self._last_image: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Reset the env, and launch new objects across each camera."""
        state_before = self.np_random.bit_generator.state
        observation, info = self.env.reset(seed=seed, options=options)
        state = self.np_random.bit_generator.state
        if seed is not None or not self._gliders:
            self._random = np.random.default_rng(seed)
        elif state != state_before:
            # Seeding from the env's generator, if the env uses it, lets a resumed run replay the same objects.
            self._random = np.random.default_rng(list(repr(state).encode()))
        self._gliders = [self._distractors.launch(size_of(camera), self._random) for camera in self._cameras]
        self._time = 0
        return self._paste(observation), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._time += 1
        return self._paste(observation), reward, terminated, truncated, info

    def render(self) -> Any:
        """In "rgb_array" mode, return the first camera's newest frame with its objects."""
        if self.render_mode != "rgb_array" or self._last_image is None:
            return self.env.render()
        camera = self._cameras[0]
        newest = frames_in(self._last_image[None], camera)[-1]
        return as_rgb(newest[0], camera)

    def _paste(self, observation: Any) -> Any:
        """Return an observation whose images are copies with the objects on them."""
        pasted = {field.path: np.array(pick(observation, field.path)) for field in self._cameras}
        for field, gliders in zip(self._cameras, self._gliders, strict=True):
            draw_on(pasted[field.path][None], field, gliders, self._time)
        self._last_image = pasted[self._cameras[0].path].copy()
        space = self.observation_space
        return assemble(space, (pasted.get(path, pick(observation, path)) for path, _ in leaves(space)))
