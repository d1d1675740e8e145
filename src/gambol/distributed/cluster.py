"""Starting a private Ray, or joining one."""

import logging
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple
from unittest.mock import patch

from gambol.errors import GambolError, InputError, import_extra

_LOOPBACK = "127.0.0.1"
_NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0"}
# Ray takes the machine's outer address, even when given 127.0.0.1, unless it is told that no cluster is wanted.
_NO_CLUSTER = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_QUIET = {"include_dashboard": False, "logging_level": logging.ERROR}
_KNOCK_SECONDS = 10


class Cluster(NamedTuple):
    ray: Any
    description: str
    is_private: bool


def import_ray() -> Any:
    return import_extra("ray", "cluster", "training with workers")


@contextmanager
def open_cluster(address: str | None, workers: int) -> Iterator[Cluster]:
    """A Ray that the program has already started is used as it is, and left running."""
    ray = import_ray()
    if ray.is_initialized():
        own = ray.get_runtime_context().gcs_address
        if address not in (None, "auto", own):
            raise InputError(f"this program is already connected to the Ray at {own}, so it cannot join {address}")
        yield Cluster(ray, f"the Ray at {own}", False)
    elif address is None:
        with _private(ray, workers):
            yield Cluster(ray, "a private Ray", True)
    else:
        _knock(address)
        try:
            _init(ray, address)
        except Exception as error:
            ray.shutdown()
            raise InputError(f"cannot join the Ray at {address}: {error}") from error
        try:
            yield Cluster(ray, f"the Ray at {address}", False)
        finally:
            ray.shutdown()


@contextmanager
def _private(ray: Any, workers: int) -> Iterator[None]:
    import psutil  # Ray brings its own

    with ExitStack() as stack:
        # A short path, since Ray puts sockets under it.
        folder = tempfile.mkdtemp(prefix="gambol-", dir="/tmp" if os.path.isdir("/tmp") else None)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.enter_context(patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False))
        stack.enter_context(_token(ray))
        stack.enter_context(_variables(_NO_REPORTS | _NO_CLUSTER))
        before, started = set(psutil.Process().children()), set[Any]()
        stack.callback(_shut_down, ray, psutil, started)
        try:
            _init(ray, "local", num_cpus=workers, num_gpus=0, _node_ip_address=_LOOPBACK, _temp_dir=folder)
        except Exception as error:
            raise GambolError(f"cannot start Ray: {error}") from error
        finally:
            started |= set(psutil.Process().children()) - before
        with _watchdog(_agent_ids(psutil, started), folder):
            yield


def _agent_ids(psutil: Any, started: set[Any]) -> list[int]:
    found = []
    for child in (child for parent in started for child in parent.children()):
        with suppress(psutil.Error):
            if "agent" in str(child.cmdline()[:3]).lower():
                found.append(child.pid)
    return found


@contextmanager
def _watchdog(agents: list[int], folder: str) -> Iterator[None]:
    """Should this process be killed, Ray goes with it, but for its agents and its folder."""
    if os.name != "posix":
        yield
        return
    script = 'read _; folder=$1; shift; kill -9 "$@"; sleep 2; rm -rf "$folder"'
    words = ["sh", "-c", script, "sh", folder, *map(str, agents)]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def _token(ray: Any) -> Iterator[None]:
    """Without one, any user of this machine could run code through Ray's ports. A user's own choice stands."""
    if "RAY_AUTH_MODE" in os.environ:
        yield
        return
    try:
        with _variables({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}):
            _read_variables_again(ray)
            yield
    finally:
        _read_variables_again(ray)


def _read_variables_again(ray: Any) -> None:
    ray._raylet.Config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def _init(ray: Any, address: str, **settings: Any) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            ray.init(address, **_QUIET, **settings)
    finally:  # Ray's own handler would exit without saving
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _shut_down(ray: Any, psutil: Any, started: set[Any]) -> None:
    """Ray's agents and a hung worker may outlive its own shutdown."""
    family = set(started)
    for process in started:
        with suppress(psutil.Error):
            family.update(process.children(recursive=True))
    ray.shutdown()
    for process in family:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(family, timeout=1)


def _knock(address: str) -> None:
    """Ray would try a wrong address for minutes."""
    if address != "auto":
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), _KNOCK_SECONDS).close()
        except OSError as error:
            raise InputError(f"found no Ray at {address} ({error}). Start one with `ray start --head`.") from None
