"""Envs shared out among processes, several to each, since one message per env would cost more than a cheap step."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import cloudpickle
import numpy as np

from gambol.envs.batch import EnvStep
from gambol.envs.local import LocalEnvs
from gambol.envs.source import EnvSource
from gambol.envs.worker import make_envs, receive
from gambol.errors import EnvError, InputError
from gambol.spaces.observations import Observations, join_observations
from gambol.storage import Tree

# A new interpreter: forking after torch has started threads is unsafe, and spawning would rerun the user's script.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from gambol.envs.worker import serve; serve()"


class _Worker:
    def __init__(self, name: str) -> None:
        self._name = name
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | dict(os.environ),
            # Ctrl-C is for the trainer, which needs its envs to save. POSIX heeds the first, and Windows the second.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def send(self, message: bytes) -> None:
        with suppress(BrokenPipeError):  # `receive` reports the death
            self._requests.write(message)
            self._requests.flush()

    def receive(self) -> Any:
        try:
            reply = receive(self._replies)
        except (EOFError, pickle.UnpicklingError):
            raise EnvError(f"a process that steps {self._name} died, with status {self._process.wait()}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._requests.close()
        self._replies.close()
        try:
            self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class ProcessEnvs:
    """An `EnvBatch` that gives the same results as `LocalEnvs`. With `share`, this process steps one share too."""

    def __init__(self, source: EnvSource, count: int, processes: int, replay_cap: int, *, share: bool) -> None:
        self.count = count
        self.description = f"in {processes} processes" if share or processes > 1 else "in another process"
        bounds = np.linspace(0, count, processes + 1).astype(int).tolist()
        self._shares = [slice(start, stop) for start, stop in pairwise(bounds)]
        try:
            recipes = [cloudpickle.dumps((source.portable(), part, replay_cap)) for part in self._shares[share:]]
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"cannot send {source.name} to another process ({error}); use --vector sync") from error
        self._workers: list[_Worker] = []
        self._local: LocalEnvs | None = None
        try:
            for recipe in recipes:
                self._workers.append(_Worker(source.name))
                self._workers[-1].send(pickle.dumps(recipe))
            self._local = make_envs(source, self._shares[0], replay_cap) if share else None
            for worker in self._workers:
                worker.receive()
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int]) -> Observations:
        return join_observations(self._call("reset", seeds))

    def step(self, actions: np.ndarray) -> EnvStep:
        observations, rewards, endings, idle = zip(*self._call("step", actions), strict=True)
        return EnvStep(join_observations(observations), _chain(rewards), _chain(endings), _chain(idle))

    def snapshots(self) -> list[Tree]:
        return _chain(self._call("snapshots"))

    def restore(self, snapshots: Sequence[Tree], seeds: Sequence[int]) -> tuple[Observations, list[str | None]]:
        observations, reasons = zip(*self._call("restore", snapshots, seeds), strict=True)
        return join_observations(observations), _chain(reasons)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        if self._local is not None:
            self._local.close()

    def _call(self, method: str, *per_env: Any) -> list[Any]:
        """Call a method of every share, each with its part of the arguments."""
        arguments = [[argument[part] for argument in per_env] for part in self._shares]
        for worker, its_arguments in zip(self._workers, arguments[self._local is not None :], strict=True):
            worker.send(pickle.dumps((method, its_arguments), pickle.HIGHEST_PROTOCOL))
        own = [] if self._local is None else [getattr(self._local, method)(*arguments[0])]
        return own + [worker.receive() for worker in self._workers]


def _chain(lists: Sequence[list[Any]]) -> list[Any]:
    return [item for items in lists for item in items]
