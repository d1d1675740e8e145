"""`eval`: measure a trained policy, and film it."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gambol.actors.evaluation import EvaluationResult, default_step_limit, evaluate
from gambol.actors.play import Observer
from gambol.actors.policy import PolicyActor
from gambol.config.evaluation import EvalOptions
from gambol.envs.batch import EnvBatch, EnvStep
from gambol.envs.local import LocalEnvs
from gambol.envs.rendering import check_it_draws, frames_per_second, prepare_rendering, render_frame
from gambol.envs.source import EnvSource, Wrapper
from gambol.envs.stored import stored_source
from gambol.envs.supply import MAX_EVALUATION_ENVS, EnvSupply
from gambol.frames import VideoWriter
from gambol.nets.tensors import torch_threads
from gambol.policy.agent import Agent
from gambol.policy.files import check_spaces
from gambol.spaces.observations import Observations


class Evaluator:
    """Measures and films a trained agent. A video that cannot be made is refused before any episode runs."""

    def __init__(self, agent: Agent, env: Any, options: EvalOptions, wrappers: Sequence[Wrapper] | None) -> None:
        self._agent = agent
        self._options = options
        self._source = stored_source(agent.env_name, agent.config.env, env, options.env_kwargs, wrappers)
        if options.distractors is not None:
            self._source = _with_distractors(self._source, agent, options)
        self._video = None if options.video is None else VideoWriter(Path(options.video))
        supply = EnvSupply(self._source, envs=min(options.episodes, MAX_EVALUATION_ENVS))
        try:
            check_spaces(agent.policy, supply.observation_space, supply.action_space, supply.name)
            self._filmed_env = None if self._video is None else self._make_filmed_env()
        except BaseException:
            supply.close()
            raise
        self._supply = supply
        self._step_limit = options.eval_step_limit or default_step_limit(supply.time_limit)

    def measure(self) -> dict[str, Any]:
        """Play the episodes, and return what `gambol eval --json` prints."""
        with closing(self._supply.for_evaluation(self._options.episodes)) as envs:
            result = self._evaluate(envs, episodes=self._options.episodes)
        result.warn_if_cut_short()
        return result.summary() | {"returns": result.returns}

    def film(self) -> None:
        """Play from the first seeds again, drawing each step. Sampled actions get new noise, and so may differ."""
        env = self._filmed_env
        if env is None or self._video is None:
            return
        envs = LocalEnvs([env], self._source.name, one_episode=True, owns=not self._source.is_instance)
        episodes = min(self._options.video_episodes, self._options.episodes)
        with closing(envs), self._video.recording(frames_per_second(env)):
            self._evaluate(envs, episodes=episodes, observers=[_Camera(env, self._source.name, self._video)])

    def _make_filmed_env(self) -> Any:
        env = self._source.rendering().make()
        prepare_rendering(env, self._source.name, "a video")
        check_it_draws(env, self._source.name)
        return env

    def _evaluate(self, envs: EnvBatch, *, episodes: int, observers: Sequence[Observer] = ()) -> EvaluationResult:
        agent = self._agent
        seed = self._options.seed
        noise = agent.make_noise(envs.count, seed) if self._options.stochastic else None
        with torch_threads(agent.config.run.threads):
            return evaluate(
                PolicyActor(agent.policy, noise),
                envs,
                agent.policy.actions,
                episodes=episodes,
                seed=seed,
                step_limit=self._step_limit,
                observers=observers,
            )


class _Camera(Observer):
    """Adds a frame to a video after each reset and each step."""

    def __init__(self, env: Any, name: str, video: VideoWriter) -> None:
        self._env = env
        self._name = name
        self._video = video

    def on_reset(self, observations: Observations) -> None:
        self._video.add(render_frame(self._env, self._name))

    def on_step(self, actions: Any, step: EnvStep, playing: np.ndarray) -> None:
        self._video.add(render_frame(self._env, self._name))


def _with_distractors(source: EnvSource, agent: Agent, options: EvalOptions) -> EnvSource:
    """The env with moving objects pasted over its cameras."""
    from gambol.objects import PasteObjects
    from gambol.objects.cache import as_cache
    from gambol.objects.observations import find_cameras

    find_cameras(agent.observation_space)  # refuses an agent that has none
    paste = partial(PasteObjects, objects=as_cache(options.distractors), count=options.distractor_count)
    return replace(source, wrappers=[*source.wrappers, paste])
