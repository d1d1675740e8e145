"""The other end of `ProcessEnvs`: a process that steps its share of the envs until its input closes."""

import os
import pickle
import select
import signal
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import IO, Any, BinaryIO, cast

import gymnasium

from gambol.envs.faults import making
from gambol.envs.local import LocalEnvs
from gambol.envs.source import EnvSource
from gambol.errors import GambolError, log

_SPIN_SECONDS = 1e-3
# A console or a scheduler may send these to every process of a job. Each system has only some of them.
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


def make_envs(source: EnvSource, share: slice, replay_cap: int, info_keys: Sequence[str]) -> LocalEnvs:
    """Make one process's share of a batch."""
    envs = [cast(gymnasium.Env, source.make()) for _ in range(share.start, share.stop)]
    return LocalEnvs(envs, source.name, replay_cap=replay_cap, info_keys=info_keys, first_index=share.start)


def receive(pipe: IO[bytes]) -> Any:
    """The next message from our own parent or child.

    Waking a sleeping core can take as long as a round of steps, so this polls for a moment before it blocks.
    """
    if os.name == "posix":
        deadline = time.perf_counter() + _SPIN_SECONDS
        poller = select.poll()
        poller.register(pipe, select.POLLIN)
        while not poller.poll(0) and time.perf_counter() < deadline:
            os.sched_yield()
    return pickle.load(pipe)


def serve() -> None:
    """Answer the trainer's requests on standard input and output, until it closes them."""
    for name in _STOP_SIGNALS:  # the trainer needs its envs in order to save, and closes them afterwards
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    log.disabled = True  # the trainer has made the same env, and has given its notices
    os.dup2(2, 1)  # what an env prints must not enter the replies
    with suppress(EOFError, BrokenPipeError), replies:
        try:
            _answer(requests, replies)
        except GambolError as error:
            _send(replies, error)


def _answer(requests: BinaryIO, replies: BinaryIO) -> None:
    recipe = receive(requests)
    with making("the env in another process"):
        source, share, replay_cap, info_keys = pickle.loads(recipe)
        envs = make_envs(source.arrived(), share, replay_cap, info_keys)
    with closing(envs):
        _send(replies, None)
        while True:
            method, arguments = receive(requests)
            _send(replies, getattr(envs, method)(*arguments))


def _send(replies: BinaryIO, reply: Any) -> None:
    replies.write(pickle.dumps(reply, pickle.HIGHEST_PROTOCOL))
    replies.flush()
