"""`eval`: measure a trained policy or a planner, and film it."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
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
from gambol.envs.first import single_env
from gambol.envs.local import LocalEnvs
from gambol.envs.pace import Pace
from gambol.envs.rendering import check_it_draws, frames_per_second, prepare_rendering, render_frame
from gambol.envs.source import EnvSource, Wrapper
from gambol.envs.supply import MAX_EVALUATION_ENVS, EnvSupply
from gambol.errors import GambolError, InputError
from gambol.frames import VideoWriter
from gambol.jobs.players import Player, source_for
from gambol.nets.tensors import torch_threads
from gambol.policy.agent import Agent
from gambol.spaces.observations import Observations
from gambol.training.one_env import has_one_env
from gambol.world.mpc import Planner, PlannerActor


class Evaluator:
    """Measures and films an agent or a planner. A video that cannot be made is refused before any episode runs.

    With one env, that env is opened once, and its episodes are filmed as they are measured.
    """

    def __init__(self, player: Player, env: Any, options: EvalOptions, wrappers: Sequence[Wrapper] | None) -> None:
        self._options = options
        source = source_for(player, env, options.env_kwargs, wrappers)
        if isinstance(player, Planner):
            _refuse_what_a_planner_cannot(options)
        if options.distractors is not None:
            source = _with_distractors(source, player, options)
        self._source = source
        self._video = None if options.video is None else VideoWriter(Path(options.video))
        self._video_failure: GambolError | None = None
        self._filmed_env: Any = None  # a further env, for a video after the measuring
        self._pace = _choose_pace(player, options)
        takes_one = isinstance(player, Planner) or has_one_env(player.config) or self._pace is not None
        wanted = options.envs or (1 if takes_one else None)
        self._count = min(options.episodes, wanted or MAX_EVALUATION_ENVS)
        self._films_at_once = self._video is not None and (wanted == 1 or source.is_instance)
        with ExitStack() as unfinished:
            supply = EnvSupply(source.rendering() if self._films_at_once else source, envs=self._count)
            unfinished.callback(supply.close)
            if options.envs is not None and supply.fixed_count not in (None, options.envs, self._count):
                raise InputError(f"envs is {options.envs}, but {supply.name} gives {supply.fixed_count}")
            self._player: Agent | PlannerActor
            if isinstance(player, Planner):
                self._player = player.actor(supply.peek(), supply.name, seed=options.seed)
            else:
                self._player = player.for_spaces(supply.observation_space, supply.action_space, supply.name)
            if self._films_at_once:
                self._check_for_filming(supply.peek())
            elif self._video is not None:
                self._filmed_env = single_env(source.rendering().make(), source.name)
                unfinished.callback(self._filmed_env.close)
                self._check_for_filming(self._filmed_env)
            unfinished.pop_all()
        self._supply = supply
        self._step_limit = options.eval_step_limit or default_step_limit(supply.time_limit)

    def measure(self) -> dict[str, Any]:
        """Play the episodes, and return what `gambol eval --json` prints."""
        first_env = self._supply.peek()
        with ExitStack() as unfinished:
            if self._filmed_env is not None:
                unfinished.callback(self._filmed_env.close)
            with closing(self._supply.for_evaluation(self._count, pace=self._pace)) as envs:
                if self._films_at_once:
                    result = self._evaluate_on_film(envs, first_env, episodes=self._options.episodes)
                else:
                    result = self._evaluate(envs, episodes=self._options.episodes)
            unfinished.pop_all()
        result.warn_if_cut_short()
        timing = {} if self._pace is None else self._pace.figures()
        return result.summary() | timing | {"returns": result.returns}

    def film(self) -> None:
        """Finish the video, or raise what has spoilt it.

        With several envs, a further one plays from the first seeds again. Sampled actions get new noise, and so may
        differ.
        """
        if self._filmed_env is not None:
            episodes = min(self._options.video_episodes, self._options.episodes)
            with closing(LocalEnvs([self._filmed_env], self._source.name, one_episode=True)) as envs:
                self._evaluate_on_film(envs, self._filmed_env, episodes=episodes)
        if self._video_failure is not None:
            raise self._video_failure

    def _check_for_filming(self, env: Any) -> None:
        prepare_rendering(env, self._source.name, "a video")
        check_it_draws(env, self._source.name)

    def _evaluate_on_film(self, envs: EnvBatch, env: Any, *, episodes: int) -> EvaluationResult:
        """Evaluate in a batch that holds only `env`. A failure of the video is kept, so that it costs no figures."""
        assert self._video is not None
        camera = _Camera(env, self._source.name, self._video, episodes=self._options.video_episodes)
        result = None
        try:
            with self._video.recording(frames_per_second(env)):
                result = self._evaluate(envs, episodes=episodes, observers=[camera])
                if camera.failure is not None:
                    raise camera.failure
        except GambolError as error:
            if result is None:
                raise
            self._video_failure = error
        assert result is not None
        return result

    def _evaluate(self, envs: EnvBatch, *, episodes: int, observers: Sequence[Observer] = ()) -> EvaluationResult:
        player = self._player
        seed = self._options.seed
        measure = partial(evaluate, episodes=episodes, seed=seed, step_limit=self._step_limit, observers=observers)
        if isinstance(player, PlannerActor):
            with torch_threads(1):
                return measure(player, envs, player.viewer.action_layout)
        noise = player.make_noise(envs.count, seed) if self._options.stochastic else None
        with torch_threads(player.config.run.threads):
            return measure(PolicyActor(player.policy, noise), envs, player.policy.actions)


class _Camera(Observer):
    """Adds a frame to a video after each reset and each step of the first `episodes`, or until it has a `failure`."""

    def __init__(self, env: Any, name: str, video: VideoWriter, *, episodes: int) -> None:
        self.failure: Exception | None = None
        self._env = env
        self._name = name
        self._video = video
        self._episodes = episodes
        self._episodes_begun = 0

    def on_reset(self, observations: Observations) -> None:
        self._episodes_begun += 1
        self._add_frame()

    def on_step(self, actions: Any, step: EnvStep, playing: np.ndarray) -> None:
        self._add_frame()

    def _add_frame(self) -> None:
        if self.failure is None and self._episodes_begun <= self._episodes:
            try:
                self._video.add(render_frame(self._env, self._name))
            except Exception as error:
                self.failure = error


def _refuse_what_a_planner_cannot(options: EvalOptions) -> None:
    if options.stochastic:
        raise InputError("stochastic applies only to a trained policy")
    if options.envs not in (None, 1):
        raise InputError("a planner acts in one env at a time, so envs must be 1")


def _choose_pace(player: Player, options: EvalOptions) -> Pace | None:
    """The clock to play by. Several envs are a simulator's, so they do not take over the run's own."""
    has_several = options.envs is not None and options.envs > 1
    if options.real_time and has_several:
        raise InputError("--real-time steps one env, so it needs --envs 1")
    rate = options.real_time
    if rate is None and isinstance(player, Agent) and not has_several:
        rate = player.config.env.real_time
    return Pace(rate) if rate else None


def _with_distractors(source: EnvSource, player: Player, options: EvalOptions) -> EnvSource:
    """The env with moving objects pasted over its cameras."""
    from gambol.objects import PasteObjects
    from gambol.objects.cache import as_cache
    from gambol.objects.observations import find_cameras

    if isinstance(player, Agent):
        find_cameras(player.observation_space)  # refuses an agent that has none
    paste = partial(PasteObjects, objects=as_cache(options.distractors), count=options.distractor_count)
    return replace(source, wrappers=[*source.wrappers, paste])
