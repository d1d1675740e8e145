"""A pool of Ray actors that answer one call at a time, and are replaced when they fail."""

import os
import pickle
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from gambol.distributed.cluster import Cluster
from gambol.errors import EnvError, GambolError, InputError, log

_FIRST_TIMEOUT_SECONDS = 600.0  # for a worker's start, and for a method that has never been answered
_MIN_TIMEOUT_SECONDS = 60.0
_TIMEOUT_FACTOR = 10  # times the slowest answer so far
_HEALTHY_SECONDS = 120  # a worker that has worked this long starts its count of failures again
_POLL_SECONDS = 0.25
_CLOSE_SECONDS = 5
_CPU_WAIT_SECONDS = 1
_CPU_POLL_SECONDS = 0.05


class Reply(NamedTuple):
    """What a worker's method returned.

    When a worker fails, its call is lost. The reply is then that of its replacement, and has the method "start".
    """

    worker: int
    method: str
    value: Any


class _Host:
    """The Ray actor that holds one worker, and passes calls on to it."""

    def call(self, method: str, *arguments: Any) -> Any:
        """Return the method's result. One of gambol's errors is returned too, since Ray would wrap a raised one."""
        try:
            if method == "start":
                return self._start(*arguments)
            return getattr(self._worker, method)(*arguments)
        except GambolError as error:
            return error

    def _start(self, recipe: bytes, folder: str, import_paths: list[str]) -> None:
        """Make the worker. Its recipe comes as bytes, so that the paths are set before a user's code is unpickled."""
        with suppress(OSError):  # Another machine need not have this folder.
            os.chdir(folder)
        sys.path += [path for path in import_paths if path not in sys.path and os.path.exists(path)]
        try:
            make_worker = pickle.loads(recipe)
        except (ImportError, AttributeError) as error:
            raise InputError(f"cannot load the env's code ({error}); every node needs it") from None
        self._worker = make_worker()


@dataclass
class _Slot:
    """One worker's place in the pool, which outlasts the actors that fill it. Times are those of `time.monotonic`."""

    actor: Any = None
    restarts: int = 0
    consecutive_failures: int = 0
    started_at: float = 0.0
    answered_at: float = 0.0


class _Call(NamedTuple):
    worker: int
    method: str
    sent_at: float


class Pool:
    """Calls workers' methods in Ray actors, and replaces a worker that raises, dies or hangs.

    Args:
        cluster: The Ray to run on.
        recipe: Given a worker's index and the number of its restarts so far, it returns a pickled function that makes
            the worker.
        count: The number of workers.
        timeout: The seconds that a call may take. If it is None, a call may take ten times as long as the slowest so
            far, and at least a minute.
        restarts: How many times in a row a failing worker is replaced.
    """

    def __init__(
        self, cluster: Cluster, recipe: Callable[[int, int], bytes], count: int, timeout: float | None, restarts: int
    ) -> None:
        self.replaced = 0
        self._ray = cluster.ray
        self._recipe = recipe
        self._timeout = timeout
        self._max_restarts = restarts
        self._actor_class = self._ray.remote(_Host)
        self._slots = [_Slot() for _ in range(count)]
        self._pending: dict[Any, _Call] = {}  # by Ray's reference, oldest first, which is the order of serving them
        self._answered: deque[Any] = deque()
        self._slowest_seconds: dict[str, float] = {}
        self._checked_at = time.monotonic()
        self._free_cpus = count if cluster.is_private else _count_free_cpus(self._ray, wanted=count)

    def start(self) -> None:
        """Start every worker, and wait until all are ready."""
        if self._free_cpus < len(self._slots):
            log.warning(f"Ray has {self._free_cpus} free CPUs for {len(self._slots)} workers, so some will share.")
        for worker in range(len(self._slots)):
            self._launch(worker, cpus=1 if worker < self._free_cpus else 0)
        while self._pending:
            self.receive()

    def share(self, value: Any) -> Any:
        """Return an argument for `send` that travels once to each node, however many workers get it."""
        return self._ray.put(value)

    def send(self, worker: int, method: str, *arguments: Any) -> None:
        """Call a worker's method without waiting. `receive` gives the result."""
        reference = self._slots[worker].actor.call.remote(method, *arguments)
        self._pending[reference] = _Call(worker, method, sent_at=time.monotonic())

    def receive(self) -> Reply:
        """Wait for the next reply of any worker, and meanwhile replace those that fail."""
        while True:
            self._replace_hung_workers()
            if not self._answered:
                self._answered.extend(self._poll())
                continue
            reference = self._answered.popleft()
            call = self._pending.pop(reference)
            value = self._result_or_error(reference)
            if isinstance(value, GambolError):
                self._replace(call.worker, value)
            else:
                self._record_answer(call)
                return Reply(call.worker, call.method, value)

    def close(self) -> None:
        """Give the workers a moment to close their envs, and then end them."""
        actors = [slot.actor for slot in self._slots if slot.actor is not None]
        with suppress(self._ray.exceptions.RayError):
            closings = [actor.call.remote("close") for actor in actors]
            self._ray.wait(closings, num_returns=len(closings), timeout=_CLOSE_SECONDS)
            for actor in actors:
                self._ray.kill(actor)

    def _poll(self) -> list[Any]:
        """Return the references of all answered calls. If there is none, wait a moment for one."""
        references = list(self._pending)
        answered, _ = self._ray.wait(references, num_returns=len(references), timeout=0)
        if not answered:
            answered, _ = self._ray.wait(references, num_returns=1, timeout=_POLL_SECONDS)
        return answered

    def _result_or_error(self, reference: Any) -> Any:
        try:
            return self._ray.get(reference)
        except self._ray.exceptions.RayTaskError as error:
            return GambolError(f"it raised {type(error.cause).__name__}: {error.cause}")
        except self._ray.exceptions.RayError:
            return EnvError("its process or its node died")

    def _record_answer(self, call: _Call) -> None:
        now = time.monotonic()
        self._slots[call.worker].answered_at = now
        self._slowest_seconds[call.method] = max(self._slowest_seconds.get(call.method, 0), now - call.sent_at)

    def _launch(self, worker: int, *, cpus: int) -> None:
        slot = self._slots[worker]
        slot.actor = self._actor_class.options(num_cpus=cpus, scheduling_strategy="SPREAD").remote()
        slot.started_at = time.monotonic()
        self.send(worker, "start", self._recipe(worker, slot.restarts), os.getcwd(), sys.path)

    def _replace(self, worker: int, error: GambolError) -> None:
        """Start a new worker in the place of one that failed, or raise if another try cannot help."""
        slot = self._slots[worker]
        if isinstance(error, InputError) and slot.restarts == 0:
            raise type(error)(f"worker {worker}: {error}")
        if slot.answered_at - slot.started_at >= _HEALTHY_SECONDS:
            slot.consecutive_failures = 0
        slot.consecutive_failures += 1
        if slot.consecutive_failures > self._max_restarts:
            how_often = f" failed {slot.consecutive_failures} times in a row" if slot.consecutive_failures > 1 else ""
            raise EnvError(f"worker {worker}{how_often}: {error}")
        log.warning(f"Replacing worker {worker}: {error}")
        self._ray.kill(slot.actor)
        slot.restarts += 1
        self.replaced += 1
        self._launch(worker, cpus=0)  # It must not wait for a CPU that went with its node.

    def _replace_hung_workers(self) -> None:
        now = time.monotonic()
        if now - self._checked_at < _POLL_SECONDS:
            return
        self._checked_at = now
        for reference, call in list(self._pending.items()):
            timeout = self._timeout_of(call.method)
            if now - call.sent_at <= timeout:
                continue
            answered, _ = self._ray.wait([reference], timeout=0, fetch_local=False)
            if not answered:
                del self._pending[reference]
                self._replace(call.worker, EnvError(f"it gave no answer for {timeout:.0f} s; see --worker-timeout"))

    def _timeout_of(self, method: str) -> float:
        if method == "start":
            return max(_FIRST_TIMEOUT_SECONDS, self._timeout or 0)
        if self._timeout:
            return self._timeout
        if method not in self._slowest_seconds:
            return _FIRST_TIMEOUT_SECONDS
        return max(_MIN_TIMEOUT_SECONDS, _TIMEOUT_FACTOR * self._slowest_seconds[method])


def _count_free_cpus(ray: Any, *, wanted: int) -> int:
    """Count the cluster's free CPUs. Those of a run that has just ended take a moment to show as free."""
    expected = min(wanted, ray.cluster_resources().get("CPU", 0))
    deadline = time.monotonic() + _CPU_WAIT_SECONDS
    while True:
        free = int(ray.available_resources().get("CPU", 0))
        if free >= expected or time.monotonic() >= deadline:
            return free
        time.sleep(_CPU_POLL_SECONDS)
