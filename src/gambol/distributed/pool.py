"""Ray actors that answer one call at a time, and are replaced when they fail."""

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

_START_SECONDS, _LEAST_SECONDS, _SLOWER = 600.0, 60.0, 10
_PROVEN_SECONDS = 120  # a worker that has worked this long starts its count of failures again
_POLL_SECONDS, _CLOSE_SECONDS = 0.25, 5


class Reply(NamedTuple):
    worker: int
    method: str  # "start" once a new worker is ready, which then stands for whatever call its forerunner lost
    value: Any


class _Actor:
    """Its worker comes as bytes, so that the paths are set before any of a user's code is unpickled."""

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            return self._start(*arguments) if method == "start" else getattr(self._worker, method)(*arguments)
        except GambolError as error:
            return error

    def _start(self, recipe: bytes, folder: str, paths: list[str]) -> None:
        with suppress(OSError):  # another machine need not have it
            os.chdir(folder)
        sys.path += [path for path in paths if path not in sys.path and os.path.exists(path)]
        try:
            make = pickle.loads(recipe)
        except (ImportError, AttributeError) as error:
            raise InputError(f"cannot load the env's code ({error}); every node needs it") from None
        self._worker = make()


@dataclass
class _Place:
    actor: Any = None
    life: int = -1
    failures: int = 0
    born: float = 0.0
    answered: float = 0.0


class _Call(NamedTuple):
    worker: int
    method: str
    sent: float


class Pool:
    """`recipe(worker, life)` gives a pickled function that makes a worker. A replacement has the next `life`.

    Without a `timeout`, a call may take ten times as long as the slowest so far, and at least a minute.
    """

    def __init__(
        self, cluster: Cluster, recipe: Callable[[int, int], bytes], count: int, timeout: float | None, restarts: int
    ) -> None:
        self._ray, self._recipe, self._timeout, self._restarts = cluster.ray, recipe, timeout, restarts
        self._actor_class, self._places = self._ray.remote(_Actor), [_Place() for _ in range(count)]
        self._calls: dict[Any, _Call] = {}  # oldest first, which is the order that they are served in
        self._ready: deque[Any] = deque()
        self._slowest: dict[str, float] = {}
        self._checked, self.replaced = time.monotonic(), 0
        self._free = count if cluster.is_private else _free_cpus(self._ray, count)

    def start(self) -> None:
        if self._free < len(self._places):
            log.warning(f"Ray has {self._free} free CPUs for {len(self._places)} workers, so some will share.")
        for worker in range(len(self._places)):
            self._launch(worker, cpus=int(worker < self._free))
        while self._calls:
            self.receive()

    def share(self, value: Any) -> Any:
        """An argument that is sent once to each node, however many workers get it."""
        return self._ray.put(value)

    def send(self, worker: int, method: str, *arguments: Any) -> None:
        self._calls[self._places[worker].actor.call.remote(method, *arguments)] = _Call(
            worker, method, time.monotonic()
        )

    def receive(self) -> Reply:
        """The next reply of any worker."""
        ray = self._ray
        while True:
            self._replace_the_hung()
            if not self._ready:
                waiting = list(self._calls)
                self._ready.extend(
                    ray.wait(waiting, num_returns=len(waiting), timeout=0)[0]
                    or ray.wait(waiting, timeout=_POLL_SECONDS)[0]
                )
                continue
            call = self._calls.pop(reference := self._ready.popleft())
            try:
                value = ray.get(reference)
            except ray.exceptions.RayTaskError as error:
                value = GambolError(f"it raised {type(error.cause).__name__}: {error.cause}")
            except ray.exceptions.RayError:
                value = EnvError("its process or its node died")
            if not isinstance(value, GambolError):
                now = self._places[call.worker].answered = time.monotonic()
                self._slowest[call.method] = max(self._slowest.get(call.method, 0), now - call.sent)
                return Reply(call.worker, call.method, value)
            self._replace(call.worker, value)

    def close(self) -> None:
        """Workers get a moment to close their envs."""
        actors = [place.actor for place in self._places if place.actor is not None]
        with suppress(self._ray.exceptions.RayError):
            closings = [actor.call.remote("close") for actor in actors]
            self._ray.wait(closings, num_returns=len(closings), timeout=_CLOSE_SECONDS)
            for actor in actors:
                self._ray.kill(actor)

    def _launch(self, worker: int, cpus: int) -> None:
        place = self._places[worker]
        place.actor = self._actor_class.options(num_cpus=cpus, scheduling_strategy="SPREAD").remote()
        place.life, place.born = place.life + 1, time.monotonic()
        self.send(worker, "start", self._recipe(worker, place.life), os.getcwd(), sys.path)

    def _replace(self, worker: int, error: GambolError) -> None:
        place = self._places[worker]
        place.failures = 1 + place.failures * (place.answered - place.born < _PROVEN_SECONDS)
        is_bad_input = isinstance(error, InputError) and not place.life
        if is_bad_input or place.failures > self._restarts:
            often = f" failed {place.failures} times in a row" * (place.failures > 1)
            raise (type(error) if is_bad_input else EnvError)(f"worker {worker}{often}: {error}")
        log.warning(f"Replacing worker {worker}: {error}")
        self._ray.kill(place.actor)
        self.replaced += 1
        self._launch(worker, cpus=0)  # it must not wait for a CPU that went with its node

    def _replace_the_hung(self) -> None:
        if (now := time.monotonic()) - self._checked < _POLL_SECONDS:
            return
        self._checked = now
        for reference, call in list(self._calls.items()):
            limit = self._limit(call.method)
            if now - call.sent > limit and not self._ray.wait([reference], timeout=0, fetch_local=False)[0]:
                del self._calls[reference]
                self._replace(call.worker, EnvError(f"it gave no answer for {limit:.0f} s; see --worker-timeout"))

    def _limit(self, method: str) -> float:
        if method == "start":
            return max(_START_SECONDS, self._timeout or 0)
        return self._timeout or max(_LEAST_SECONDS, _SLOWER * self._slowest.get(method, _START_SECONDS / _SLOWER))


def _free_cpus(ray: Any, wanted: int) -> int:
    """Those of a run that has just ended take a moment to show as free."""
    wanted, deadline = min(wanted, ray.cluster_resources().get("CPU", 0)), time.monotonic() + 1
    while (free := int(ray.available_resources().get("CPU", 0))) < wanted and time.monotonic() < deadline:
        time.sleep(0.05)
    return free
