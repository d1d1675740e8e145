"""Acting by the clock, with learning beside it."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from gambol.envs.batch import EnvBatch
from gambol.envs.pace import Pace
from gambol.explore import make_noise
from gambol.learn.algorithm import OffPolicyAlgorithm
from gambol.learn.collector import Collector
from gambol.learn.rollout import Rollout, join_ends
from gambol.runs.job import Event
from gambol.runs.seeds import derive_seeds
from gambol.storage import Tree
from gambol.training.builder import build_algorithm
from gambol.training.placement.base import Borrower, Placement
from gambol.training.placement.control_loop import ControlLoop
from gambol.training.placement.threads import EnvThread, short_pauses
from gambol.training.setup import TrainingSetup


class RealTime(Placement):
    """A `ControlLoop` steps the env in the calling thread, and the whole run loop moves to a second one.

    Updates, callbacks, logs and checkpoints therefore all happen beside the control loop. A learner that falls behind
    takes the new steps first, and makes up for its updates while the env resets or is evaluated.
    """

    algorithm: OffPolicyAlgorithm
    is_whole_after_failure = True

    def __init__(self, setup: TrainingSetup, algorithm: OffPolicyAlgorithm, *, step: int) -> None:
        super().__init__(algorithm)
        config = setup.config
        assert config.env.real_time is not None
        self.description = f"1 at {config.env.real_time:g} Hz, with learning beside it"
        self._first_step = step
        self._n_steps = config.learn.n_steps
        self._updates_at_a_time = math.ceil(self._n_steps * algorithm.options.updates_per_step)
        self._pace = Pace(config.env.real_time)
        self._env_thread = EnvThread()
        self._acting: Future[None] | None = None
        self._has_last_step = False

        policy = setup.make_policy().to(algorithm.policy.device)
        policy.load_state_dict(algorithm.policy.state_dict())
        (noise_seed,) = derive_seeds(config.run.seed, "noise", count=1, step=step)
        noise = make_noise(setup.noise_spec, shape=(1, policy.actions.outputs), seed=noise_seed)
        actor = build_algorithm(config, policy, (), None, envs=1).make_actor(noise)
        self._envs = setup.supply.for_evaluation(1, pace=self._pace, info_keys=config.watch.log_info)
        collector = Collector(self._envs, actor, info_keys=len(config.watch.log_info))
        self._control = ControlLoop(collector, self._envs, actor, self._pace, seed=config.run.seed)

    def drive(self, run_loop: Callable[[], Any]) -> None:
        def learn_beside_acting() -> None:
            self.give_way()
            run_loop()

        with short_pauses():
            self._env_thread.serve(learn_beside_acting, on_interrupt=self._control.halt)

    def give_way(self) -> None:
        self._pace.right_of_way.give_way()

    def should_stop(self) -> bool:
        return super().should_stop() or self._control.is_halted

    def collect(self) -> Rollout:
        """Store and return all steps that are new, once there are `n_steps`. The first call starts the control loop."""
        if self._acting is None:
            self._control.offer_weights(self.algorithm.policy)
            self._acting = self._env_thread.submit(self._act)
            self._acting.add_done_callback(lambda _: self._control.steps.put(None))
        started = time.perf_counter()
        rollout = self._take_steps(least=self._n_steps)
        self.env_seconds = time.perf_counter() - started
        if rollout is None:
            self._acting.result()  # raises what ended the control loop, unless that was a request to stop
            raise KeyboardInterrupt
        return rollout

    def learn(self, rollout: Rollout, remaining: float) -> dict[str, float]:
        """Make the updates that are due, or as many as there is time for until the next `n_steps` have come."""
        algorithm = self.algorithm
        while True:
            metrics = algorithm.update(min(algorithm.updates_due, self._updates_at_a_time), remaining)
            self._control.offer_weights(algorithm.policy)  # `update` has checked that they are finite
            assert self._acting is not None
            if not algorithm.updates_due or self._acting.done() or self._control.steps.qsize() >= self._n_steps:
                return metrics | {f"real_time/{name}": value for name, value in self.figures().items()}

    def lend_after_episode(self, borrower: Borrower) -> None:
        self._control.lend_after_episode(borrower)

    def lend_for_good(self, borrower: Borrower) -> None:
        self._env_thread.submit(partial(borrower, self._envs, self.algorithm.policy)).result()

    def give_up_env(self) -> EnvBatch:
        if self._acting is not None:
            self._acting.result()  # the env may have failed just as a callback ended the run
        return self._envs

    def settle(self) -> Rollout | None:
        self._control.halt()
        return None if self._acting is None else self._take_steps(least=math.inf)

    def take_events(self, step: int) -> list[Event]:
        events = []
        misses = self._pace.misses
        while misses and misses[0].step <= step:
            miss = misses.popleft()
            events.append(Event(miss.step, {"real_time/late_ms": 1000 * miss.seconds_late}))
        return events

    def figures(self) -> dict[str, float]:
        """How punctual the actions have been, and the updates that were really made for each step."""
        algorithm = self.algorithm
        figures = self._pace.figures()
        if allowed := algorithm.updates_made + algorithm.updates_due:
            figures["updates_per_step"] = algorithm.options.updates_per_step * algorithm.updates_made / allowed
        return figures

    def state_dict(self) -> Tree:
        """An episode cannot go on after a pause, so nothing of it is kept."""
        return {"timing": self._pace.state_dict()}

    def load_state_dict(self, state: Tree) -> np.ndarray:
        self._pace.load_state_dict(state["timing"])
        self._pace.step = self._first_step
        return np.ones(1, bool)

    def close(self) -> None:
        self._envs.close()

    def _act(self) -> None:
        """In the env's thread. After a stop or a fault the env is closed at once, and not after the run has saved."""
        last_step = self.algorithm.config.run.steps
        try:
            self._control.run(first_step=self._first_step, last_step=last_step, should_stop=self.should_stop)
        except BaseException:
            self._envs.close()
            raise
        if super().should_stop():
            self._envs.close()

    def _take_steps(self, *, least: float) -> Rollout | None:
        """Wait for `least` steps or the control loop's end, and store all that have come. None if there are none."""
        steps = self._control.steps
        parts: list[Rollout] = []
        while not self._has_last_step and (len(parts) < least or not steps.empty()):
            part = steps.get()
            if part is None:
                self._has_last_step = True
            else:
                parts.append(part)
        if not parts:
            return None
        rollout = chain_steps(parts)
        self.algorithm.store(rollout)
        return rollout


def chain_steps(parts: Sequence[Rollout]) -> Rollout:
    """Rollouts of one step each, one after another, as one rollout."""

    def chain(arrays: Sequence[np.ndarray]) -> np.ndarray:
        """An array of states has a second row, for the state after the step. Only the last part's is needed."""
        return np.concatenate([*(array[:1] for array in arrays[:-1]), arrays[-1]])

    ends = join_ends([replace(part.ends, steps=part.ends.steps + index) for index, part in enumerate(parts)])
    observations = {name: chain([part.observations[name] for part in parts]) for name in parts[0].observations}
    arrays = {
        field.name: chain([getattr(part, field.name) for part in parts])
        for field in fields(Rollout)
        if field.name not in ("observations", "ends")
    }
    return Rollout(observations=observations, ends=ends, **arrays)
