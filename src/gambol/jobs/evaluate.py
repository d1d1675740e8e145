"""`eval`: measure a trained policy, and film it."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gambol.config.evaluation import EvalOptions
from gambol.envs.batch import EnvBatch
from gambol.envs.local import LocalEnvs
from gambol.envs.rendering import check_it_draws, frames_per_second, prepare_rendering, render_frame
from gambol.envs.source import Wrapper
from gambol.envs.stored import stored_source
from gambol.envs.supply import EnvSupply
from gambol.frames import VideoWriter
from gambol.learn.evaluation import Evaluation, default_step_limit, evaluate
from gambol.nets.tensors import torch_threads
from gambol.policy.agent import Agent
from gambol.policy.files import check_spaces


class Evaluator:
    """Checks everything at once, so that a video that cannot be made is refused before any episode runs."""

    def __init__(self, agent: Agent, env: Any, options: EvalOptions, wrappers: Sequence[Wrapper] | None) -> None:
        self._agent, self._options = agent, options
        self._source = stored_source(agent._env_name, agent._config.env, env, options.env_kwargs, wrappers)
        if options.distractors is not None:
            from gambol.objects import PasteObjects
            from gambol.objects.cache import as_cache
            from gambol.objects.observations import find_cameras

            find_cameras(agent.observation_space)
            paste = partial(PasteObjects, objects=as_cache(options.distractors), count=options.distractor_count)
            self._source = replace(self._source, wrappers=[*self._source.wrappers, paste])
        self._video = None if options.video is None else VideoWriter(Path(options.video))
        self._supply = EnvSupply(self._source, min(options.episodes, 10))
        try:
            check_spaces(agent._policy, self._supply.observation_space, self._supply.action_space, self._supply.name)
            self._camera = None if self._video is None else self._make_camera()
        except BaseException:
            self._supply.close()
            raise
        self._step_limit = options.eval_step_limit or default_step_limit(self._supply.time_limit)

    def measure(self) -> dict[str, Any]:
        with closing(self._supply.for_evaluation(self._options.episodes)) as envs:
            result = self._run(envs, self._options.episodes)
        result.warn_if_cut_short(self._step_limit)
        return result.summary() | {"returns": result.returns}

    def film(self) -> None:
        """Play the first episodes again, drawing them."""
        camera, video = self._camera, self._video
        if camera is None or video is None:
            return
        envs = LocalEnvs([camera], self._source.name, one_episode=True, owns=not self._source.is_instance)
        with closing(envs), video.recording(frames_per_second(camera)):
            episodes = min(self._options.video_episodes, self._options.episodes)
            self._run(envs, episodes, lambda: video.add(render_frame(camera, self._source.name)))

    def _make_camera(self) -> Any:
        env = self._source.rendering().make()
        prepare_rendering(env, self._source.name, "a video")
        check_it_draws(env, self._source.name)
        return env

    def _run(self, envs: EnvBatch, episodes: int, on_step: Any = None) -> Evaluation:
        agent, seed = self._agent, self._options.seed
        noise = agent._new_noise(envs.count, seed) if self._options.stochastic else None
        with torch_threads(agent._config.run.threads):
            return evaluate(agent._policy, envs, episodes, seed, self._step_limit, noise, on_step)
