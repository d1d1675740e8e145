"""The rounds of `world loop` as a job of the run loop: explore, fit the model, and practise goals."""

import shutil
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gambol.config.loop import LoopConfig
from gambol.config.world import CONTEXT, ModelOptions
from gambol.config.world_resolve import resolve_training
from gambol.episodes import open_episodes
from gambol.episodes.source import ACTION
from gambol.episodes.writer import Recording
from gambol.errors import InputError, log
from gambol.jobs.world.resume import resume
from gambol.jobs.world.train import train
from gambol.runs.checkpoint import Checkpoint, Header
from gambol.runs.folder import RunFolder
from gambol.runs.job import Evaluation, Job, Metrics
from gambol.runs.seeds import derive_seeds
from gambol.storage import Tree, expecting_contents
from gambol.training.world_run import WorldLaunch
from gambol.world.control.network import ControlNetwork
from gambol.world.files import world_state
from gambol.world.loop.behaviours import Exploring, Practising, Wandering
from gambol.world.loop.budget import Quota, Spent, acting_quotas, fitting_budget
from gambol.world.loop.coverage import changed_pixels, scene_codes
from gambol.world.loop.scene import Behaviour, Scene
from gambol.world.loop.surprise import Surprise
from gambol.world.model import TRAINED_AS, WorldModel, describe_source, load_model, rebuild_model

EXPLORING = "exploring"
FITTING = "fitting"
PRACTISING = "practising"
_FEWEST_EPISODES = 5  # that the first model needs, each as long as a clip
_MOST_SHORT_EPISODES = 50
_EPISODES_FOR_SURPRISE = 120  # the latest
_FIRST_OVERHEAD_SECONDS = 10.0
_LATER_POINT_SHARE = 0.3  # of a fitting after the first, whose points need only to be refined
_SEED_WORDS = 4


@dataclass
class Round:
    """What one round has done. A checkpoint stores it under these names."""

    exploring_quota: dict[str, float]
    practice_quota: dict[str, float]
    first_episode: int
    changed: np.ndarray  # (H, W): in how many steps of exploring each pixel changed
    exploring_steps: int = 0  # of the model
    explored: list[int] = field(default_factory=list)  # the episodes that can give goals
    practised: int = 0
    attempts: int = 0
    reached: int = 0
    figures: dict[str, Any] = field(default_factory=dict)  # once it has ended


@dataclass
class Progress:
    """How far a loop has got. A checkpoint stores it under these names."""

    rounds: int  # that are planned
    phase: str = EXPLORING
    episodes: int = 0
    seconds: float = 0.0
    acting_seconds: float = 0.0
    updates: int = 0
    overhead: float = _FIRST_OVERHEAD_SECONDS  # of the last fitting: caching, mining, evaluating and its report
    scenes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    film: dict[str, Any] = field(default_factory=dict)  # the last practice, and where its goals came from
    evaluation: dict[str, Any] = field(default_factory=dict)  # the last fitting's results


class LoopJob(Job):
    """One update is an episode, or a whole fitting. That is an ordinary run of `world train` in a folder of its own.

    Episodes are written as they end, and a fitting has its own checkpoints. So both outlive the loop's last checkpoint.
    """

    def __init__(self, scene: Scene, config: LoopConfig, header: Header, folder: RunFolder, *, quiet: bool) -> None:
        self.header = header
        self.step = 0
        self.scene = scene
        self.config = config
        self.progress = Progress(rounds=config.loop.rounds)
        self.rounds: list[Round] = []
        self.model: WorldModel | None = None
        self._folder = folder
        self._quiet = quiet
        self._surprise: Surprise | None = None
        self._has_ended_round = False
        self._clip_length = CONTEXT + config.model.get("horizon", ModelOptions().horizon)

    @property
    def finished_rounds(self) -> list[Round]:
        return [each for each in self.rounds if each.figures]

    @property
    def is_done(self) -> bool:
        return len(self.finished_rounds) >= self.progress.rounds

    @property
    def episodes_path(self) -> Path:
        return self._folder.file("episodes")

    def episode_path(self, number: int) -> Path:
        return self.episodes_path / f"episode_{number:06d}.npz"

    def fitting_folder(self, number: int) -> RunFolder:
        """The run of a round's fitting. Rounds count from 1."""
        return RunFolder(self._folder.file("rounds") / str(number))

    def advance(self) -> Metrics:
        started = time.monotonic()
        progress = self.progress
        if len(self.finished_rounds) == len(self.rounds):
            self._begin_round()
        current = self.rounds[-1]
        if progress.phase == EXPLORING and self._has_explored(current):
            progress.phase = FITTING
        if progress.phase == FITTING:
            self._fit()
            progress.phase = PRACTISING
        elif progress.phase == PRACTISING and self._has_practised(current):
            self._end_round(current)
        else:
            act = self._explore if progress.phase == EXPLORING else self._practise
            act(current)
            progress.acting_seconds += time.monotonic() - started
            progress.seconds += time.monotonic() - started
        return {"time/total_timesteps": self.step, "time/time_elapsed": progress.seconds}

    def evaluation_is_due(self) -> bool:
        is_due = self._has_ended_round
        self._has_ended_round = False
        return is_due

    def evaluate(self) -> Evaluation:
        """A later model has learnt from more, so it counts as the better one."""
        figures = self.rounds[-1].figures
        metrics = {f"loop/{name}": value for name, value in figures.items() if value is not None}
        return Evaluation(metrics, score=len(self.rounds), components={"round": len(self.rounds)})

    def model_state(self) -> Tree:
        model = self.model
        if model is None:
            return {}
        trained_as = model.header.to_json() | {"step": model.steps}
        return {"world": world_state(model.network, model.provenance), TRAINED_AS: trained_as}

    def state_dict(self) -> Tree:
        return {"progress": asdict(self.progress), "rounds": [asdict(each) for each in self.rounds]}

    def stored_score(self, checkpoint: Checkpoint) -> float | None:
        return float(checkpoint.components["round"])

    def restore(self, path: Path, checkpoint: Checkpoint, *, has_new_budget: bool) -> None:
        """Go on from a checkpoint. A finished loop with a new budget gets one more round."""
        with expecting_contents(path):
            self.progress = Progress(**checkpoint.components["progress"])
            self.rounds = [Round(**stored) for stored in checkpoint.components["rounds"]]
        self.step = checkpoint.step
        if "world" in checkpoint.components:
            self._take_model(rebuild_model(path, checkpoint))
        options = self.config.loop
        if has_new_budget and options.steps < self.step:
            raise InputError(f"--steps is the new total, and the loop has already taken {self.step:,}")
        if has_new_budget and self.is_done:
            if options.updates is None and 60 * options.minutes <= self.progress.seconds:
                spent = self.progress.seconds / 60
                raise InputError(f"the loop has already taken {spent:.3g} minutes, so give a higher total as --minutes")
            self.progress.rounds += 1
        self._take_in_later_episodes()

    def _take_in_later_episodes(self) -> None:
        """Count the episodes that were written after the checkpoint."""
        while (path := self.episode_path(self.progress.episodes)).exists():
            if len(self.finished_rounds) == len(self.rounds):
                self._begin_round()
            with np.load(path) as arrays:
                self.step += len(arrays[ACTION]) * self.scene.view.stride
                self._take_in(arrays, self.rounds[-1])

    def _spent(self) -> Spent:
        progress = self.progress
        return Spent(
            steps=self.step, seconds=progress.seconds, acting_seconds=progress.acting_seconds, updates=progress.updates
        )

    def _begin_round(self) -> None:
        exploring, practice = acting_quotas(
            self.config.loop, self._spent(), done=len(self.rounds), rounds=self.progress.rounds
        )
        self.rounds.append(
            Round(
                exploring_quota=asdict(exploring),
                practice_quota=asdict(practice),
                first_episode=self.progress.episodes,
                changed=np.zeros(self.scene.view.size, np.int64),
            )
        )
        self.progress.phase = EXPLORING

    def _steps_left(self, stored: dict[str, float]) -> int:
        """How many steps of the model a quota still allows."""
        quota = Quota(**stored)
        if self.progress.acting_seconds >= quota.acting_seconds:
            return 0
        return max(0, int(quota.steps - self.step) // self.scene.view.stride)

    def _has_explored(self, current: Round) -> bool:
        """The first round goes on past its quota until there is enough to fit a model to."""
        if self.fitting_folder(len(self.rounds)).holds_run():
            return True
        if self.model is None and len(current.explored) < _FEWEST_EPISODES:
            self._refuse_too_little(current)
            return False
        return self._steps_left(current.exploring_quota) < self._clip_length

    def _refuse_too_little(self, current: Round) -> None:
        stride = self.scene.view.stride
        needed = f"{_FEWEST_EPISODES} episodes of at least {(self._clip_length - 1) * stride} steps"
        if self.progress.episodes - len(current.explored) >= _MOST_SHORT_EPISODES:
            raise InputError(f"the first model needs {needed}, and these end sooner. Lower --stride or --horizon.")
        if self.config.loop.steps - self.step < (self._clip_length - 1) * stride:
            raise InputError(f"the first model needs {needed}. Raise --steps, or lower --episode-steps.")

    def _has_practised(self, current: Round) -> bool:
        return not current.explored or self._steps_left(current.practice_quota) < self._clip_length

    def _random(self) -> np.random.Generator:
        return np.random.default_rng(derive_seeds(self.config.loop.seed, "acting", _SEED_WORDS, self.step))

    def _explore(self, current: Round) -> None:
        (seed,) = derive_seeds(self.config.loop.seed, "recording", count=1, step=self.step)
        steps = self._steps_left(current.exploring_quota)
        behaviour: Behaviour
        if self.model is None:
            behaviour = Wandering(self.scene, self.config.loop.noise, self._random())
            if len(current.explored) < _FEWEST_EPISODES:
                steps = max(self._clip_length - 1, steps // (_FEWEST_EPISODES - len(current.explored)))
        else:
            behaviour = Exploring(self._network, self._fitted_surprise(current), self._random())
        self._play(behaviour, current, seed=seed, steps=steps)

    def _practise(self, current: Round) -> None:
        """Start as an explored episode did, if the env follows its seed, and plan towards that episode's pictures."""
        source = current.explored[-1 - current.practised % len(current.explored)]
        with np.load(self.episode_path(source)) as arrays:
            frames = self.scene.frames_of(arrays)
            behaviour = Practising(self._network, frames, self.scene.states_of(arrays), self._random())
            seed = int(arrays["seed"])
        number = self.progress.episodes
        self._play(behaviour, current, seed=seed, steps=self._steps_left(current.practice_quota))
        current.practised += 1
        current.attempts += behaviour.attempts
        current.reached += behaviour.reached
        if current.practised == 1 and self.progress.episodes > number:
            self.progress.film = {"episode": number, "source": source, "goal_times": behaviour.goal_times}

    def _play(self, behaviour: Behaviour, current: Round, *, seed: int, steps: int) -> None:
        played = self.scene.play(behaviour, seed=seed, steps=min(steps, self.config.scene.episode_steps))
        self.step += played.env_steps
        if len(played.arrays[ACTION]):
            path = self.episode_path(self.progress.episodes)
            path.parent.mkdir(exist_ok=True)
            Recording(path.parent, self.scene.description()).write(path.name, played.arrays, seed=seed)
            self._take_in(played.arrays, current)
        elif self.model is None:
            raise InputError(f"an episode ended within {self.scene.view.stride} steps. Lower --stride.")

    def _take_in(self, arrays: Any, current: Round) -> None:
        frames = self.scene.frames_of(arrays)
        self.progress.scenes = np.union1d(self.progress.scenes, scene_codes(frames))
        if self.progress.phase == EXPLORING:
            current.changed = current.changed + changed_pixels(frames)
            current.exploring_steps += len(frames) - 1
            if len(frames) >= self._clip_length:
                current.explored.append(self.progress.episodes)
        self.progress.episodes += 1

    @property
    def _network(self) -> ControlNetwork:
        assert self.model is not None
        assert isinstance(self.model.network, ControlNetwork)
        return self.model.network

    def _take_model(self, model: WorldModel) -> None:
        model.network.place(self.config.machine)
        self.model = model
        self._surprise = None

    def _fitted_surprise(self, current: Round) -> Surprise:
        """It depends only on the model and on the episodes before this round, so no checkpoint needs to hold it."""
        if self._surprise is None:
            view = self.scene.view
            episodes = open_episodes(self.episodes_path, camera=view.cameras, state=view.states or "none")
            clips = episodes.clips(CONTEXT, quiet=True)
            latest = clips.within(clips.spans[: current.first_episode][-_EPISODES_FOR_SURPRISE:])
            (seed,) = derive_seeds(self.config.loop.seed, "surprise", count=1, step=len(self.rounds))
            self._surprise = Surprise(self._network, seed=seed)
            self._surprise.fit(self._network, latest, np.random.default_rng(seed))
        return self._surprise

    def _fit(self) -> None:
        started = time.monotonic()
        folder = self.fitting_folder(len(self.rounds))
        if folder.summary.exists():
            model = load_model(folder.path)
            model.results = folder.read_results()
        elif folder.has_checkpoint():
            changes = self.config.machine_options()
            model = resume(folder, changes, moved_data=self.episodes_path, callbacks=(), quiet=self._quiet)
        else:
            shutil.rmtree(folder.path, ignore_errors=True)  # It was stopped before its first update.
            model = self._fit_anew(folder)
        self._take_model(model)
        progress = self.progress
        elapsed = time.monotonic() - started
        if elapsed > model.results["seconds"]:
            progress.overhead = elapsed - model.results["seconds"]
        progress.seconds += max(elapsed, model.results["seconds"])
        progress.updates += model.results["steps"]
        progress.evaluation = {name: value for name, value in model.results.items() if isinstance(value, dict)}

    def _fit_anew(self, folder: RunFolder) -> WorldModel:
        """Go on from the last round's weights. The points will move, so the latent's units are measured again."""
        done = len(self.rounds) - 1
        view = self.scene.view
        options = self.config.loop
        budget = fitting_budget(
            options, self._spent(), done=done, rounds=self.progress.rounds, overhead=self.progress.overhead
        )
        (seed,) = derive_seeds(options.seed, "fitting", count=1, step=done)
        reading = {"camera": view.cameras, "state": view.states, "size": view.size}
        given = (
            self.config.fitting_options(is_last=done + 1 == self.progress.rounds) | reading | budget | {"seed": seed}
        )
        source = None
        if self.model is not None:
            source = describe_source(self.model)
            given["tokenizer_share"] = _LATER_POINT_SHARE
            self._network.units.is_fitted.fill_(value=False)
        try:
            config = resolve_training(self.episodes_path, given, source)
            return train(config, self.model, WorldLaunch(folder=folder, quiet=self._quiet))
        finally:
            if self.model is not None:
                self._network.units.is_fitted.fill_(value=True)

    def _end_round(self, current: Round) -> None:
        rows = self.progress.evaluation
        repeating = rows["repeat_last"]["roi_mae"]
        current.figures = {
            "round": len(self.rounds),
            "steps": self.step,
            "minutes": self.progress.seconds / 60,
            "episodes": self.progress.episodes,
            "coverage": len(self.progress.scenes),
            "motion": float(current.changed.mean()) / max(1, current.exploring_steps),
            "region_error": rows["model"]["roi_mae"] / repeating if repeating else None,
            "goals": current.attempts,
            "goals_reached": current.reached / current.attempts if current.attempts else None,
        }
        self._has_ended_round = True
        options = self.config.loop
        if self.is_done and options.steps - self.step > self.config.scene.episode_steps * self.scene.view.stride:
            log.warning(f"Time ran out after {self.step:,} of {options.steps:,} steps. To take more, raise --minutes.")
