"""The parts of a training run, wired together, and their state."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Self

from threadpoolctl import threadpool_limits

from gambol.config.signals import extrinsic
from gambol.errors import EnvError, log
from gambol.jobs.plan import Plan
from gambol.jobs.seeds import derive_seed, derive_seeds
from gambol.jobs.signals import make_signals
from gambol.learn.backend import choose_backend
from gambol.learn.collector import Collector, check_rollout_size
from gambol.learn.learner import Learner
from gambol.learn.reference import ReferenceBackend
from gambol.learn.rewards import Rewards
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
            if stored is None:
                self._collector.start(self._env_seeds())
            else:
                self._restore(*stored)
            self._resources = self._resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def advance(self) -> dict[str, float]:
        """Collect one rollout and learn from it. Returns the metrics."""
        remaining = 1 - self.step / self.config.run.steps
        try:
            with self.timing("act"):
                rollout = self._collector.collect(self.config.learn.n_steps)
        except EnvError as error:
            raise EnvError(f"at step {self.step + self._collector.steps_done:,}: {error}") from error.__cause__
        self.seconds["act"] -= self._collector.env_seconds
        self.seconds["env"] += self._collector.env_seconds
        self.step, self.updates = self.step + rollout.steps, self.updates + 1
        with self.timing("learn"):
            if self._objects is not None:
                self._objects.mine(rollout, self.updates)
            metrics = self._learner.learn(rollout, remaining) | (self._objects.metrics() if self._objects else {})
        with self.timing("log"):
            return self.statistics.add(rollout, self.step) | metrics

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
        return {
            "learner": self._learner.state_dict(),
            "collector": self._collector.state_dict(),
            "statistics": self.statistics.state_dict(),
            "progress": {"updates": self.updates, "seconds": self.seconds},
        } | ({"objects": self._objects.state_dict()} if self._objects else {})

    def _build(self, policy: Policy) -> None:
        run, envs, learn = self.config.run, self.config.env.envs, self.config.learn
        self.policy = policy.to(checked_device(run.device))
        check_rollout_size(policy, envs, learn.n_steps)
        if left_out := policy.observations.left_out:
            log.warning(f"Text is left out of what the policy sees: {', '.join(left_out)}.")
        self.signals = make_signals(self.config, self.plan.supply, self.plan.custom.signals)
        noise, adam = self.plan.make_noise(envs, policy, "noise"), FlatAdam(policy)
        self.envs = self._resources.enter_context(closing(self.plan.supply.for_training(self.config.env, run.steps)))
        self.backend, self.backend_reason = choose_backend(run.backend, policy, adam)
        self._resources.enter_context(threadpool_limits(run.threads, "blas"))  # the kernels' BLAS is loaded by now
        self._collector = Collector(self.envs, policy, self.backend.act, noise)
        strength, fade = extrinsic(self.config.rewards.signals).strength, self.config.rewards.fade_signals
        rewards = Rewards(policy, learn, envs, self.signals, strength, fade)
        self._learner = Learner(policy, adam, self.backend, rewards, run.algo, learn, derive_seed(run.seed, "order"))
        self.statistics = TrainingStatistics(policy.actions.width)

    def _add_objects(self, stored: tuple[Path, Checkpoint] | None) -> None:
        with nullcontext() if stored is None else expecting_contents(stored[0]):
            self._objects = self.plan.make_objects(
                self.policy, self.signals, stored and stored[1].components.get("objects")
            )
        if self._objects is not None:
            assert isinstance(self.backend, ReferenceBackend)  # the kernels take no images
            self.backend.regularizer = self._objects.consistency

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
            restarted = self._collector.load_state_dict(state["collector"], self._env_seeds())
            if restarted.any():
                self._learner.rewards.restart(restarted)

    def _env_seeds(self) -> list[int]:
        return derive_seeds(self.config.run.seed, "envs", self.config.env.envs, self.step)
