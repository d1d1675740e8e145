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

from gambol.envs.batch import EnvStep, Restored, join_steps
from gambol.envs.local import LocalEnvs
from gambol.envs.source import EnvSource
from gambol.envs.worker import make_envs, receive
from gambol.errors import EnvError, InputError
from gambol.spaces.observations import Observations, join_observations
from gambol.storage import Tree

# A new interpreter: forking after torch has started threads is unsafe, and spawning would rerun the user's script.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from gambol.envs.worker import serve; serve()"
_CLOSE_SECONDS = 5


class _EnvProcess:
    """A child process that steps a share of the envs, and answers one request at a time."""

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
        self._requests = self._process.stdin
        self._replies = self._process.stdout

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
            self._process.wait(timeout=_CLOSE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class ProcessEnvs:
    """`LendableEnvs` that give the same results as `LocalEnvs`.

    With `steps_a_share`, this process is one of the `processes`, and steps the first share of the envs itself.
    """

    def __init__(
        self,
        source: EnvSource,
        count: int,
        *,
        processes: int,
        replay_cap: int,
        steps_a_share: bool,
        info_keys: Sequence[str] = (),
    ) -> None:
        self.count = count
        self.description = f"in {processes} processes" if steps_a_share or processes > 1 else "in another process"
        bounds = np.linspace(0, count, processes + 1).astype(int).tolist()
        self._shares = [slice(start, stop) for start, stop in pairwise(bounds)]
        remote_shares = self._shares[1:] if steps_a_share else self._shares
        try:
            recipes = [cloudpickle.dumps((source.portable(), part, replay_cap, info_keys)) for part in remote_shares]
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"cannot send {source.name} to another process ({error}); use --vector sync") from error
        self._workers: list[_EnvProcess] = []
        self._local: LocalEnvs | None = None
        try:
            for recipe in recipes:
                self._workers.append(_EnvProcess(source.name))
                self._workers[-1].send(pickle.dumps(recipe))
            if steps_a_share:
                self._local = make_envs(source, self._shares[0], replay_cap, info_keys)
            for worker in self._workers:
                worker.receive()
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int]) -> Observations:
        return join_observations(self._call("reset", [(seeds[share],) for share in self._shares]))

    def step(self, actions: np.ndarray) -> EnvStep:
        return join_steps(self._call("step", [(actions[share],) for share in self._shares]))

    def hold(self) -> None:
        self._call("hold", [() for _ in self._shares])

    def go_on(self, seeds: Sequence[int]) -> Observations:
        return join_observations(self._call("go_on", [(seeds[share],) for share in self._shares]))

    def step_without(self, actions: np.ndarray, resting: np.ndarray) -> EnvStep:
        return join_steps(self._call("step_without", [(actions[share], resting[share]) for share in self._shares]))

    def action_masks(self) -> np.ndarray | None:
        parts = self._call("action_masks", [() for _ in self._shares])
        return None if any(part is None for part in parts) else np.concatenate(parts)

    def state_dict(self) -> Tree:
        states = self._call("state_dict", [() for _ in self._shares])
        return {"envs": [snapshot for state in states for snapshot in state["envs"]]}

    def load_state_dict(self, state: Tree, seeds: Sequence[int]) -> Restored:
        arguments = [({"envs": state["envs"][share]}, seeds[share]) for share in self._shares]
        parts: list[Restored] = self._call("load_state_dict", arguments)
        return Restored(
            observations=join_observations([part.observations for part in parts]),
            returns=np.concatenate([part.returns for part in parts]),
            lengths=np.concatenate([part.lengths for part in parts]),
            reasons=[reason for part in parts for reason in part.reasons],
        )

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        if self._local is not None:
            self._local.close()

    def _call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method of every share at once, each with its own arguments."""
        remote_arguments = arguments if self._local is None else arguments[1:]
        for worker, its_arguments in zip(self._workers, remote_arguments, strict=True):
            worker.send(pickle.dumps((method, its_arguments), pickle.HIGHEST_PROTOCOL))
        replies = []
        if self._local is not None:
            replies.append(getattr(self._local, method)(*arguments[0]))
        for worker in self._workers:
            replies.append(worker.receive())
        return replies
