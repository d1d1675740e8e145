"""A copy of a run's options and metrics in an experiment tracker, whose troubles never reach the run."""

import math
import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from gambol.errors import InputError, import_extra, log
from gambol.runs.checkpoint import Header
from gambol.runs.folder import RunFolder
from gambol.runs.trackers import CLIENTS, Client, TrackedRun
from gambol.storage import DamagedFileError, check_version, read_json, write_json

FORMAT_VERSION = 1
_FINISH_SECONDS = 60


class Tracker:
    """Sends rows from a thread of its own, so that a slow server holds up neither learning nor checkpoints.

    A client that is not installed is refused here, before the run has written anything.

    Args:
        kind: A key of `CLIENTS`.
        project: Where a new tracked run goes. None leaves that to the client's own settings.
    """

    def __init__(self, kind: str, project: str | None) -> None:
        self._kind = kind
        self._project = project
        self._module = import_extra(kind, kind, f"--tracker {kind}")
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._client: Client | None = None
        self._last_step = 0
        self._has_failed = False

    @contextmanager
    def opened(self, folder: RunFolder | None, header: Header, *, is_resumed: bool) -> Iterator[None]:
        """Track within this block. If the tracker cannot start, a new run is refused, and a resumed one goes on."""
        client = self._connect(folder, header, is_resumed=is_resumed)
        if client is None:
            yield
            return
        self._client = client
        sender = threading.Thread(target=self._send, name="gambol-tracker", daemon=True)
        sender.start()
        failure = None
        try:
            if folder is not None:
                stored = {"format_version": FORMAT_VERSION, "tracker": self._kind, **client.tracked._asdict()}
                write_json(folder.tracker, stored)
            yield
        except BaseException as error:
            failure = error
            raise
        finally:
            self._calls.put(partial(client.finish, failure))
            self._calls.put(None)
            sender.join(_FINISH_SECONDS)
            if sender.is_alive():
                log.warning(f"{self._kind} has not taken all rows within {_FINISH_SECONDS} s, and may lack the last.")

    def prepare_thread(self, prepare: Callable[[], None]) -> None:
        """Have `prepare` called in the thread that sends the rows."""
        self._calls.put(prepare)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Send one row. Values that are not finite are left out."""
        self._last_step = step
        if self._client is not None:
            self._calls.put(partial(self._client.log, step, _numbers(metrics)))

    def summarize(self, results: Mapping[str, Any]) -> None:
        """Send those of the closing figures that are numbers."""
        if self._client is not None:
            self._calls.put(partial(self._client.summarize, results.get("steps", self._last_step), _numbers(results)))

    def _connect(self, folder: RunFolder | None, header: Header, *, is_resumed: bool) -> Client | None:
        wanted = self._stored_run(folder) if folder is not None and is_resumed else None
        try:
            return CLIENTS[self._kind](
                self._module,
                wanted or TrackedRun(self._project, id=None),
                name=header.subject if folder is None else _name_of(folder),
                config={"env": header.subject, **header.options},
            )
        except Exception as error:
            cause = f"{self._kind} could not start: {type(error).__name__}: {error}"
            if not is_resumed:
                raise InputError(cause) from error
            log.warning(f"{cause}\nThe run goes on without it.")
            return None

    def _stored_run(self, folder: RunFolder) -> TrackedRun | None:
        """The tracked run to go on with, unless the user has chosen another tracker or project."""
        path = folder.tracker
        if not path.exists():
            return None
        try:
            stored = read_json(path)
            check_version(stored, FORMAT_VERSION, path)
        except DamagedFileError as error:
            log.warning(f"{error}. Starting a new run in {self._kind}.")
            return None
        is_same = stored.get("tracker") == self._kind and self._project in (None, stored.get("project"))
        return TrackedRun(stored.get("project"), stored.get("id")) if is_same else None

    def _send(self) -> None:
        """Each call is tried, so that a server which comes back gets the rows from then on."""
        for call in iter(self._calls.get, None):
            try:
                call()
            except Exception as error:
                if not self._has_failed:
                    self._has_failed = True
                    log.warning(
                        f"{self._kind} failed: {type(error).__name__}: {error}\n"
                        "The run goes on. The tracker may lack rows, but the run's own files have them all."
                    )


def _name_of(folder: RunFolder) -> str:
    """The folder's name, after that of its sweep if it is part of one."""
    path = folder.path.resolve()
    return f"{path.parent.name} {path.name}" if RunFolder(path.parent).sweep.exists() else path.name


def _numbers(row: Mapping[str, Any]) -> dict[str, float]:
    return {tag: value for tag, value in row.items() if isinstance(value, int | float) and math.isfinite(value)}
