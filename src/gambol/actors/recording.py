"""Play an actor in one env, and write its episodes."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from gambol.actors.play import Actor, EpisodeOutcome, Observer, play, success_rate
from gambol.config.data import RecordOptions
from gambol.envs.batch import EnvStep
from gambol.envs.first import single_env
from gambol.envs.local import LocalEnvs
from gambol.envs.rendering import check_it_draws, frames_per_second, prepare_rendering, render_frame
from gambol.episodes.npz import IMAGE
from gambol.episodes.source import ACTION, OBSERVATION
from gambol.episodes.writer import Recording
from gambol.errors import InputError
from gambol.frames import resize
from gambol.progress import progress
from gambol.runs.seeds import derive_seeds
from gambol.spaces.description import describe
from gambol.spaces.observations import ObservationLayout, Observations
from gambol.spaces.tree import leaves, pick, stored_name

_DEFAULT_STEPS = 10_000
_LONGEST_EPISODE = 1_000_000  # when only episodes are counted, and the env may never end one
_GREY_OR_RGB = (1, 3)


def camera_names(layout: ObservationLayout) -> list[str]:
    """The names under which a recording stores the grey or colour pictures of an observation."""
    images = [field for field in layout.fields if field.counts is None]
    pictures = [field for field in images if field.image and field.image.channels in _GREY_OR_RGB]
    return [stored_name(OBSERVATION, field.path) for field in pictures]


Rows = dict[str, np.ndarray]  # one step's entries, under the names that an episode's file gives them


class Recorder:
    """Turns one env's steps into the rows of a recording. Of a vector env, that is the first. `envs` holds it alone."""

    def __init__(self, env: gymnasium.Env | VectorEnv, name: str, options: RecordOptions) -> None:
        env = single_env(env, name)
        self.envs = LocalEnvs([env], name, one_episode=True, owns=False)
        self._env = env
        self._name = name
        self._options = options
        self._size = options.size
        if options.frames:
            try:
                prepare_rendering(env, name, "recording frames")
                check_it_draws(env, name)
            except InputError as error:
                raise InputError(f"{error}\nOr record with --no-frames.") from error

    def description(self) -> dict[str, Any]:
        """What each episode's file says about the env."""
        rendered = [IMAGE] if self._options.frames else []
        return {
            "env": self._name,
            "fps": frames_per_second(self._env),
            "cameras": [*rendered, *camera_names(self.envs.observation_layout)],
            "observation_space": describe(self.envs.observation_layout.space),
            "action_space": describe(self.envs.action_layout.space),
        }

    def record(self, actor: Actor, recording: Recording, *, quiet: bool) -> dict[str, Any]:
        """Play until the options' steps or episodes are reached. Returns what `gambol record --json` prints."""
        options = self._options
        counts_steps = options.episodes is None
        step_budget = options.steps or (_DEFAULT_STEPS if counts_steps else math.inf)
        total = options.episodes or int(step_budget)
        steps = 0
        whole: list[EpisodeOutcome] = []
        with progress("Recording", total, "steps" if counts_steps else "episodes", quiet=quiet) as advance:
            while steps < step_budget and recording.episodes != options.episodes:
                step_limit = int(min(step_budget - steps, options.steps or _LONGEST_EPISODE))
                (seed,) = derive_seeds(options.seed, "recording", count=1, step=recording.episodes)
                with recording.episode(seed) as add:
                    writer = _EpisodeWriter(self, add, step_limit, advance if counts_steps else None)
                    (outcome,) = play(actor, self.envs, [seed], step_limit=step_limit, observers=[writer])
                steps += outcome.length
                if not counts_steps:
                    advance(1)
                if not outcome.is_cut_short:
                    whole.append(outcome)
        return {
            "episodes": recording.episodes,
            "frames": steps + recording.episodes,
            "steps": steps,
            "return_mean": float(np.mean([outcome.total_reward for outcome in whole])) if whole else None,
            "success_rate": success_rate([outcome.success for outcome in whole]),
        }

    def observation_rows(self, observations: Observations) -> Rows:
        """The observation, and the frame that the env draws now."""
        fields = self.envs.observation_layout.fields
        rows = {stored_name(OBSERVATION, field.path): observations[field.name][0, ...] for field in fields}
        if not self._options.frames:
            return rows
        frame = render_frame(self._env, self._name)
        self._size = self._size or (frame.shape[0], frame.shape[1])
        return {IMAGE: frame if frame.shape[:2] == self._size else resize(frame, *self._size)} | rows

    def action_rows(self, actions: np.ndarray | list[Any]) -> Rows:
        """The action as the env got it, in the space's own types and units."""
        layout = self.envs.action_layout
        (action,) = actions if isinstance(actions, list) else layout.to_list(actions)
        return {
            stored_name(ACTION, path): np.array(pick(action, path), leaf.dtype) for path, leaf in leaves(layout.space)
        }


class _EpisodeWriter(Observer):
    """Adds each step of one episode to its file. An episode that the step limit cuts is marked as truncated."""

    def __init__(
        self, recorder: Recorder, add: Callable[[Rows], None], step_limit: int, advance: Callable[[int], None] | None
    ) -> None:
        self._recorder = recorder
        self._add = add
        self._steps_left = step_limit
        self._advance = advance

    def on_reset(self, observations: Observations) -> None:
        self._add(self._recorder.observation_rows(observations))

    def on_step(self, actions: Any, step: EnvStep, playing: np.ndarray) -> None:
        self._steps_left -= 1
        is_cut = self._steps_left == 0 and not step.terminated[0]
        outcome = {
            "reward": np.array(step.rewards[0]),
            "terminated": np.array(step.terminated[0]),
            "truncated": np.array(step.truncated[0] or is_cut),
        }
        self._add(self._recorder.action_rows(actions) | self._recorder.observation_rows(step.observations) | outcome)
        if self._advance is not None:
            self._advance(1)
