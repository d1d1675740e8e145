"""The parts of a training run, wired together, and their state."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from gambol.errors import EnvError, log
from gambol.jobs.plan import Plan
from gambol.jobs.seeds import derive_seed, derive_seeds
from gambol.jobs.signals import make_signals
from gambol.jobs.workers.asynchronous import AsyncUpdates
from gambol.jobs.workers.crew import Crew
from gambol.jobs.workers.synchronous import SharedCollector
from gambol.jobs.workers.worker import pack_weights
from gambol.learn.backend import choose_backend
from gambol.learn.collector import Collector
from gambol.learn.learner import Learner
from gambol.learn.rewards import Rewards
from gambol.learn.rollout import Rollout
from gambol.learn.statistics import TrainingStatistics
from gambol.nets.adam import FlatAdam
from gambol.nets.tensors import checked_device, torch_threads
from gambol.policy.files import check_spaces, policy_state, rebuild_policy
from gambol.policy.network import Policy
from gambol.runs.checkpoint import Checkpoint
from gambol.storage import Tree, expecting_contents

PHASES = ("env", "act", "learn", "log", "eval")


class Trainer:
    """Use it as a context: it holds the envs and the limit on threads. `stored` is a checkpoint and its file."""

    def __init__(self, plan: Plan, stored: tuple[Path, Checkpoint] | None = None) -> None:
        self.plan, self.config = plan, plan.config
        self.step = self.updates = 0
        self.seconds = dict.fromkeys(PHASES, 0.0)
        with ExitStack() as self._resources:
            self._resources.enter_context(closing(plan.supply))
            self._resources.enter_context(torch_threads(self.config.run.threads))
            self._build(plan.make_first_policy() if stored is None else self._stored_policy(*stored))
            self._add_objects(stored)
            self._open_envs(0 if stored is None else stored[1].step)
            if stored is not None:
                self._restore(*stored)
            elif isinstance(self._collector, Collector):
                self._collector.start(self._env_seeds())
            self._resources = self._resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def advance(self) -> dict[str, float]:
        """Collect one rollout and learn from it. Returns the metrics."""
        remaining, worker = 1 - self.step / self.config.run.steps, 0
        if self._async is None:
            rollout = self._collect()
            with self.timing("learn"):
                if self._objects is not None:
                    self._objects.mine(rollout, self.updates + 1)
                metrics = self._learner.learn(rollout, remaining)
        else:
            with self.timing("env"), self._naming_the_step():
                worker, fragment = self._async.wait()
            with self.timing("learn"):
                rollout, metrics = self._async.learn(worker, fragment, remaining)
        self.step, self.updates = self.step + rollout.steps, self.updates + 1
        with self.timing("log"):
            metrics |= self._objects.metrics() if self._objects else {}
            metrics |= {"workers/replaced": self._crew.pool.replaced} if self._crew else {}
            return self.statistics.add(rollout, self.step, holds_first_env=worker == 0) | metrics

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[phase] += time.perf_counter() - start

    def time_metrics(self) -> dict[str, float]:
        total = sum(self.seconds.values())
        return {
            "time/total_timesteps": self.step,
            "time/iterations": self.updates,
            "time/time_elapsed": total,
            "time/fps": self.step / total if total else 0.0,
        } | {f"time/{phase}_seconds": seconds for phase, seconds in self.seconds.items()}

    def checkpoint(self, components: Tree) -> Checkpoint:
        """A checkpoint of the policy and of further components."""
        components = {"policy": policy_state(self.policy)} | components
        return Checkpoint(self.plan.header, self.step, components)

    def training_state(self) -> Tree:
        """A3C keeps nothing of its workers, which are in the midst of their fragments."""
        collector = {"dropped": self._async.dropped} if self._async else self._collector.state_dict()
        return {
            "learner": self._learner.state_dict(),
            "collector": collector,
            "statistics": self.statistics.state_dict(),
            "progress": {"updates": self.updates, "seconds": self.seconds},
        } | ({"objects": self._objects.state_dict()} if self._objects else {})

    def _collect(self) -> Rollout:
        with self.timing("act"), self._naming_the_step():
            rollout = self._collector.collect(self.config.learn.n_steps)
        self.seconds["act"] -= self._collector.env_seconds
        self.seconds["env"] += self._collector.env_seconds
        return rollout

    @contextmanager
    def _naming_the_step(self) -> Iterator[None]:
        try:
            yield
        except EnvError as error:
            raise EnvError(f"at step {self.step + self._collector.steps_done:,}: {error}") from error.__cause__

    def _build(self, policy: Policy) -> None:
        run, envs, learn = self.config.run, self.config.all_envs, self.config.learn
        self.policy = policy.to(checked_device(run.device))
        self.plan.check_size_and_workers(policy)
        if left_out := policy.observations.left_out:
            log.warning(f"Text is left out of what the policy sees: {', '.join(left_out)}.")
        self.signals = make_signals(self.config, self.plan.supply, self.plan.custom.signals)
        self._noise, self._adam = self.plan.make_noise(self.config.env.envs, policy, "noise"), FlatAdam(policy)
        self.backend, self.backend_reason = choose_backend(run.backend, policy, self._adam)
        self._resources.enter_context(threadpool_limits(run.threads, "blas"))  # the kernels' BLAS is loaded by now
        rewards, order = Rewards.of(self.config, policy, envs, self.signals), derive_seed(run.seed, "order")
        self._learner = Learner(policy, self._adam, self.backend, rewards, run.algo, learn, order)
        self.statistics = TrainingStatistics(policy.actions.width)

    def _open_envs(self, step: int) -> None:
        """In this process, or in workers."""
        config, is_async = self.config, self.config.run.algo == "a3c"
        self._crew: Crew | None = None
        self._async: AsyncUpdates | None = None
        if not config.workers.workers:
            self.envs = self._resources.enter_context(
                closing(self.plan.supply.for_training(config.env, config.run.steps))
            )
            self._collector: Any = Collector(self.envs, self.policy, self.backend.act, self._noise)
            self.where = f"{self.envs.count} {self.envs.description}"
            return
        self.plan.supply.close()  # a worker may need what this env holds
        objects = self._objects.state_dict() if self._objects and is_async else None
        crew = Crew(self.plan, partial(pack_weights, self.policy, self._adam), self.signals, objects, step)
        self._crew, self.where = self._resources.enter_context(closing(crew)), crew.description
        self._collector = SharedCollector(crew, self._learner.rewards.restart)
        self._async = AsyncUpdates(crew, self._learner, config, bool(self.signals)) if is_async else None

    def _add_objects(self, stored: tuple[Path, Checkpoint] | None) -> None:
        with nullcontext() if stored is None else expecting_contents(stored[0]):
            self._objects = self.plan.make_objects(
                self.policy, self.signals, stored and stored[1].components.get("objects")
            )
        if self._objects is not None:
            self._objects.attach(self.backend)

    def _stored_policy(self, path: Path, checkpoint: Checkpoint) -> Policy:
        stored, supply = rebuild_policy(checkpoint, path), self.plan.supply
        check_spaces(stored, supply.observation_space, supply.action_space, supply.name)
        policy = self.plan.make_policy()
        policy.load_state_dict(stored.state_dict())
        return policy

    def _restore(self, path: Path, checkpoint: Checkpoint) -> None:
        with expecting_contents(path):
            state, self.step = checkpoint.components, checkpoint.step
            self.updates = state["progress"]["updates"]
            self.seconds |= state["progress"]["seconds"]
            self._learner.load_state_dict(state["learner"])
            self.statistics.load_state_dict(state["statistics"])
            if self._async is None:
                restarted = self._collector.load_state_dict(state["collector"], self._env_seeds())
            else:
                restarted, self._async.dropped = np.ones(self.config.all_envs, bool), state["collector"]["dropped"]
            if restarted.any():
                self._learner.rewards.restart(restarted)

    def _env_seeds(self) -> list[int]:
        return derive_seeds(self.config.run.seed, "envs", self.config.env.envs, self.step)
