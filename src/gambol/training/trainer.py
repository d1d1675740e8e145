"""The training of an agent, as a job for the run loop."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

from threadpoolctl import threadpool_limits

from gambol.actors.evaluation import EvaluationResult
from gambol.envs.stored import is_same_env
from gambol.errors import EnvError, log
from gambol.learn.info_statistics import InfoStatistics
from gambol.learn.rollout import Rollout, Summarized
from gambol.learn.statistics import TrainingStatistics
from gambol.nets.tensors import checked_device, torch_threads
from gambol.policy.files import check_spaces, policy_state, rebuild_policy
from gambol.policy.network import Policy
from gambol.runs.checkpoint import Checkpoint
from gambol.runs.folder import RunFolder
from gambol.runs.job import Evaluation, Event, Job, Metrics
from gambol.runs.loop import crossed
from gambol.storage import Tree, expecting_contents
from gambol.training.builder import build_algorithm
from gambol.training.evaluation import CLOSING_FIGURES, TrainingEvaluator
from gambol.training.objects import open_training_objects
from gambol.training.one_env import has_one_env
from gambol.training.placement.choice import open_placement
from gambol.training.setup import TrainingSetup
from gambol.training.signals import make_signals
from gambol.training.stopwatch import Stopwatch
from gambol.training.turns import EvaluationTurns

_TASK_OPTIONS = ("env_kwargs", "wrappers", "eval_step_limit")


class Trainer(Job):
    """Each update collects a rollout through a placement, and gives it to an algorithm. It knows neither kind.

    Use it as a context: it holds the envs and the limit on threads. `stored` is a checkpoint's file and its content.
    """

    def __init__(self, setup: TrainingSetup, stored: tuple[Path, Checkpoint] | None = None) -> None:
        self.setup = setup
        self.config = setup.config
        self.header = setup.header
        self.step = 0 if stored is None else stored[1].step
        self.updates = 0
        self.stopwatch = Stopwatch()
        self._step_before = self.step
        with ExitStack() as resources:
            resources.enter_context(closing(setup.supply))
            self.tracker = setup.make_tracker()
            resources.enter_context(torch_threads(self.config.run.threads))
            self._build(stored)
            resources.enter_context(threadpool_limits(self.config.run.threads, "blas"))  # the kernels' is loaded by now
            self.placement = open_placement(setup, self.algorithm, self.signals, self.objects, step=self.step)
            resources.enter_context(closing(self.placement))
            if self.tracker is not None:
                self.tracker.prepare_thread(self.placement.give_way)
            self.evaluator = resources.enter_context(closing(TrainingEvaluator(setup)))
            self._turns = EvaluationTurns(self.evaluator, self.placement) if has_one_env(self.config) else None
            self._seconds_of_turns = 0.0
            if stored is None:
                self.placement.start()
            else:
                self._restore(*stored)
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def is_done(self) -> bool:
        return self.step >= self.config.run.steps

    def advance(self) -> Metrics:
        """Collect one rollout and learn from it."""
        remaining = 1 - self.step / self.config.run.steps
        with self.stopwatch.timing("act"), self._naming_the_step():
            rollout = self.placement.collect()
        self.stopwatch.move(self.placement.env_seconds, source="act", target="env")

        self._step_before = self.step
        with self.stopwatch.timing("log"):
            rollout_metrics = self._count_steps(rollout)

        self.updates += 1
        with self.stopwatch.timing("learn"):
            if isinstance(rollout, Rollout):  # One that lies on a device holds nothing wider than float32.
                self.policy.observations.check_precision(rollout.observations)
            if self.objects is not None:
                self.objects.mine(rollout, update=self.updates)
            metrics = self.placement.learn(rollout, remaining) | rollout_metrics
        if self.objects is not None:
            metrics |= self.objects.metrics()
        if self._turns is not None and self.evaluator.interval:
            self._take_turns(self._turns)
        return metrics | self._time_metrics()

    def evaluation_is_due(self) -> bool:
        if self._turns is not None:
            return self._turns.has_result
        return bool(self.evaluator.interval) and (self.is_done or self._crossed_interval())

    def evaluate(self) -> Evaluation:
        """The best checkpoint is the one with the highest mean return. The last evaluation is not training time."""
        if self._turns is not None:
            evaluation = self._turns.take_result()
        else:
            with nullcontext() if self.is_done else self.stopwatch.timing("eval"):
                evaluation = self.evaluator.periodic(self.evaluator.own_envs(), self.policy)
        return evaluation._replace(metrics=evaluation.metrics | self._time_metrics())

    def closing_evaluation(self) -> tuple[dict[str, Any], EvaluationResult | None]:
        """After the run loop: the closing figures, which are None without episodes, and the deterministic episodes."""
        if not self.config.watch.final_episodes:
            return dict.fromkeys(CLOSING_FIGURES), None
        envs = self.evaluator.own_envs() if self._turns is None else self.placement.give_up_env()
        return self.evaluator.closing(envs, self.policy)

    def heed(self, should_stop: Callable[[], bool]) -> None:
        self.placement.heed(should_stop)

    def take_events(self) -> list[Event]:
        return self.placement.take_events(self.step)

    def settle(self) -> bool:
        rollout = self.placement.settle()
        if rollout is not None:
            self._count_steps(rollout)
        return self.placement.is_whole_after_failure

    def stored_score(self, checkpoint: Checkpoint) -> float | None:
        """A return that was earned in another env, or under another step limit, does not count."""
        stored = checkpoint.header
        same_options = all(stored.options.get(name) == self.header.options[name] for name in _TASK_OPTIONS)
        if not (same_options and is_same_env(stored.subject, self.header.subject)):
            return None
        return float(checkpoint.components["evaluation"]["return_mean"])

    def model_state(self) -> Tree:
        return {"policy": policy_state(self.policy)}

    def save_files(self, folder: RunFolder) -> None:
        self.algorithm.save_files(folder)

    def state_dict(self) -> Tree:
        state: Tree = {
            "learner": self.algorithm.state_dict(),
            "collector": self.placement.state_dict(),
            "statistics": self.statistics.state_dict(),
            "progress": {"updates": self.updates, "seconds": self.stopwatch.seconds},
        }
        if self.objects is not None:
            state["objects"] = self.objects.state_dict()
        if self._turns is not None:
            state["progress"]["evaluation_waits"] = self._turns.is_waiting
        if self.config.watch.log_info:
            state["info"] = self.info_statistics.state_dict()
        return state

    def _count_steps(self, rollout: Summarized) -> Metrics:
        self.step += rollout.steps
        metrics = self.statistics.add(rollout, self.step, holds_first_env=self.placement.holds_first_env)
        return metrics | self.info_statistics.add(rollout)

    def _crossed_interval(self) -> bool:
        return crossed(self.evaluator.interval, before=self._step_before, now=self.step)

    def _take_turns(self, turns: EvaluationTurns) -> None:
        """An evaluation that has had its turn did so while the rollout was collected, and was timed as the env's."""
        seconds = min(self.evaluator.seconds - self._seconds_of_turns, self.stopwatch.seconds["env"])
        self._seconds_of_turns += seconds
        self.stopwatch.move(seconds, source="env", target="eval")
        if self.is_done:
            turns.after_last_update(self.step)
        else:
            turns.after_update(self.step, is_due=self._crossed_interval())

    def _build(self, stored: tuple[Path, Checkpoint] | None) -> None:
        setup = self.setup
        config = self.config
        policy = setup.make_first_policy() if stored is None else self._stored_policy(*stored)
        self.policy = policy.to(checked_device(config.run.device))
        setup.check_size_and_workers(policy)
        setup.warn_of_few_updates()
        if policy.observations.left_out:
            log.warning(f"Text is left out of what the policy sees: {', '.join(policy.observations.left_out)}.")
        self.signals = make_signals(config, setup.supply, setup.custom.signals)
        with nullcontext() if stored is None else expecting_contents(stored[0]):
            stored_objects = None if stored is None else stored[1].components.get("objects")
            self.objects = open_training_objects(config, policy, given=setup.custom.objects, stored=stored_objects)
        self.algorithm = build_algorithm(
            config, policy, self.signals, self.objects, envs=config.all_envs, supply=setup.supply
        )
        if stored is None:
            self.algorithm.start()
        self.statistics = TrainingStatistics(policy.actions.width)
        self.info_statistics = InfoStatistics(config.watch.log_info, window=config.watch.log_every)

    def _stored_policy(self, path: Path, checkpoint: Checkpoint) -> Policy:
        supply = self.setup.supply
        stored = rebuild_policy(checkpoint, path, encoder=self.setup.custom.encoder)
        check_spaces(stored, supply.observation_space, supply.action_space, supply.name)
        policy = self.setup.make_policy()
        policy.load_state_dict(stored.state_dict())
        policy.has_seen_masks = stored.has_seen_masks
        return policy

    def _restore(self, path: Path, checkpoint: Checkpoint) -> None:
        state = checkpoint.components
        with expecting_contents(path):
            self.updates = state["progress"]["updates"]
            self.stopwatch.seconds |= state["progress"]["seconds"]
            self.algorithm.load_state_dict(state["learner"])
            self.algorithm.load_files(state["learner"], checkpoints=path.parent)
            self.statistics.load_state_dict(state["statistics"])
            restarted = self.placement.load_state_dict(state["collector"])
            if restarted.any():
                self.algorithm.restart(restarted)
            if "info" in state:
                self.info_statistics.load_state_dict(state["info"])
            if self._turns is not None and self.evaluator.interval:
                self._turns.after_update(self.step, is_due=state["progress"].get("evaluation_waits", False))

    def _time_metrics(self) -> Metrics:
        total = self.stopwatch.total
        metrics = {
            "time/total_timesteps": self.step,
            "time/iterations": self.updates,
            "time/time_elapsed": total,
            "time/fps": self.step / total if total else 0.0,
        }
        return metrics | {f"time/{phase}_seconds": seconds for phase, seconds in self.stopwatch.seconds.items()}

    @contextmanager
    def _naming_the_step(self) -> Iterator[None]:
        try:
            yield
        except EnvError as error:
            raise EnvError(f"at step {self.step + self.placement.steps_done:,}: {error}") from error.__cause__
