"""Start a private Ray on this machine, or join a cluster."""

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

from gambol.distributed.ray_settings import CLUSTER_VARIABLE, reload_ray_settings
from gambol.errors import GambolError, InputError, import_extra

_CONNECT_SECONDS = 10
_TOKEN_BYTES = 32
# Its arguments are a folder and process ids. `read` returns when the process that holds the pipe's other end dies.
_WATCHDOG_SCRIPT = 'read _; folder=$1; shift; kill -9 "$@"; sleep 2; rm -rf "$folder"'


class Cluster(NamedTuple):
    """A connection to Ray. `ray` is the module, which is optional, and `is_private` means that this run started it."""

    ray: Any
    description: str
    is_private: bool


def import_ray() -> Any:
    return import_extra("ray", "cluster", "training with workers")


@contextmanager
def open_cluster(address: str | None, workers: int) -> Iterator[Cluster]:
    """Join the Ray at `address`, or without an address start a private one that has a CPU for each worker.

    A Ray that the program has already started is used as it is, and left running.
    """
    ray = import_ray()
    if ray.is_initialized():
        current = ray.get_runtime_context().gcs_address
        if address not in (None, "auto", current):
            raise InputError(f"this program is already connected to the Ray at {current}, so it cannot join {address}")
        yield Cluster(ray, f"the Ray at {current}", is_private=False)
    elif address is None:
        with _private_ray(ray, workers):
            yield Cluster(ray, "a private Ray", is_private=True)
    else:
        with _joined_ray(ray, address):
            yield Cluster(ray, f"the Ray at {address}", is_private=False)


@contextmanager
def _joined_ray(ray: Any, address: str) -> Iterator[None]:
    if address != "auto":
        _check_reachable(address)
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        try:
            _init(ray, address)
        except Exception as error:
            raise InputError(f"cannot join the Ray at {address}: {error}") from error
        yield


def _check_reachable(address: str) -> None:
    """Refuse a wrong address at once. Ray itself would try it for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=_CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(f"found no Ray at {address} ({error}). Start one with `ray start --head`.") from None


@contextmanager
def _private_ray(ray: Any, workers: int) -> Iterator[None]:
    """Run a Ray that only this process can use, and that leaves no process or file behind."""
    import psutil  # Ray brings its own copy.

    with ExitStack() as stack:
        # The path must be short, since Ray puts Unix sockets under it.
        folder = tempfile.mkdtemp(prefix="gambol-", dir="/tmp" if os.path.isdir("/tmp") else None)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.enter_context(private_settings(ray, folder))
        earlier_children = set(psutil.Process().children())
        ray_processes: set[Any] = set()
        stack.callback(_shut_down, ray, ray_processes)
        try:
            _init(ray, "local", num_cpus=workers, num_gpus=0)
        except Exception as error:
            raise GambolError(f"cannot start Ray: {error}") from error
        finally:
            ray_processes.update(set(psutil.Process().children()) - earlier_children)
        stack.enter_context(_watchdog(_agent_ids(ray_processes), folder))
        yield


@contextmanager
def private_settings(ray: Any, folder: str) -> Iterator[None]:
    """Within this context, a new Ray listens on loopback, demands a token, reports no usage and writes to `folder`.

    Without a token, any user of this machine could run code through Ray's ports. A user's own RAY_AUTH_MODE stands.
    """
    variables = {CLUSTER_VARIABLE: "0", "RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": folder}
    if "RAY_AUTH_MODE" not in os.environ:
        variables["RAY_AUTH_MODE"] = "token"
        variables["RAY_AUTH_TOKEN"] = secrets.token_hex(_TOKEN_BYTES)
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        reload_ray_settings(ray)
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous)
        reload_ray_settings(ray)


def _init(ray: Any, address: str, **resources: int) -> None:
    """Call `ray.init` quietly, and keep this program's handler of SIGTERM. Ray's own would exit without saving."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR, **resources)
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _agent_ids(ray_processes: set[Any]) -> list[int]:
    """Find the process ids of Ray's agents, the helper processes that its raylet starts."""
    import psutil

    ids = []
    for parent in ray_processes:
        for child in parent.children():
            with suppress(psutil.Error):
                program = " ".join(child.cmdline()[:3])  # a process title, or Python, a flag and a script
                if "agent" in program.lower():
                    ids.append(child.pid)
    return ids


@contextmanager
def _watchdog(agent_ids: list[int], folder: str) -> Iterator[None]:
    """If this process is killed, end Ray's agents and remove its folder. The rest of Ray ends by itself."""
    if os.name != "posix":
        yield
        return
    command = ["sh", "-c", _WATCHDOG_SCRIPT, "sh", folder, *map(str, agent_ids)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield
        finally:
            process.kill()


def _shut_down(ray: Any, ray_processes: set[Any]) -> None:
    """Shut Ray down, and kill what outlives that: its agents, and any worker that hangs."""
    import psutil

    processes = set(ray_processes)
    for process in ray_processes:
        with suppress(psutil.Error):
            processes.update(process.children(recursive=True))
    ray.shutdown()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=1)
