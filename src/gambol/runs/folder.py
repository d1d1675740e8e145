"""The layout of a run's folder, and who may write to it."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from gambol.errors import FolderGoneError, GambolError, InputError, failed_allocation, log
from gambol.runs.checkpoint import POLICY_KINDS, Checkpoint, Header, parse_header, read_checkpoint
from gambol.runs.location import Location
from gambol.storage import (
    PARTIAL_FILES,
    DamagedFileError,
    check_version,
    encode_json,
    read_json,
    replacing,
    sole_writer,
    writing,
)

EVENTS = "events.out.tfevents."  # how TensorBoard's files start
_SUMMARY_VERSION = 1
_LOCK = ".lock"
_DEFAULT_PARENT = "runs"
_MAX_STEM_LENGTH = 80
Result = TypeVar("Result")


class RunFolder:
    """The files of one run, or of a sweep of runs.

    While the folder is locked, its paths follow it if it is renamed, and raise `FolderGoneError` if it is deleted or
    replaced. So ask for a path each time that it is needed.
    """

    def __init__(self, path: Path) -> None:
        self._location = Location(path)
        self._saved_step = 0  # the highest step of any checkpoint that this object has written

    @property
    def path(self) -> Path:
        """Where the folder is, or where it last was. Unlike the paths of its files, this never raises."""
        return self._location.find() or self._location.last_known

    @property
    def config(self) -> Path:
        return self.file("config.json")

    @property
    def metrics(self) -> Path:
        return self.file("metrics.jsonl")

    @property
    def summary(self) -> Path:
        return self.file("summary.json")

    @property
    def report(self) -> Path:
        return self.file("report.html")

    @property
    def sweep(self) -> Path:
        """The list of a sweep's runs, which a folder of runs holds in place of all else."""
        return self.file("sweep.json")

    @property
    def tracker(self) -> Path:
        """Says which run of an experiment tracker this one is."""
        return self.file("tracker.json")

    @property
    def checkpoints(self) -> Path:
        return self.file("checkpoints")

    @property
    def latest(self) -> Path:
        return self.checkpoints / "latest.safetensors"

    @property
    def previous(self) -> Path:
        return self.checkpoints / "previous.safetensors"

    @property
    def best(self) -> Path:
        return self.checkpoints / "best.safetensors"

    def file(self, name: str) -> Path:
        """The present path of a file in this folder."""
        path = self._location.find()
        if path is None:
            raise FolderGoneError(
                f"{self.path} was deleted, moved or replaced while its run was writing to it, so the run has stopped. "
                "If it was moved, `gambol resume` goes on from the last checkpoint in its new place."
            )
        return path / name

    def holds_run(self) -> bool:
        return os.path.exists(self.config) or self.has_checkpoint()

    def kind(self) -> str | None:
        """The kind of the run, or None if there is none. If config.json is damaged, the checkpoint decides."""
        try:
            return parse_header(read_json(self.config), self.config).kind
        except DamagedFileError:
            return self.read_latest()[1].header.kind if self.has_checkpoint() else None

    def holds_world(self) -> bool:
        """Whether the run is a world model's."""
        return self.kind() not in (None, *POLICY_KINDS)

    def has_checkpoint(self) -> bool:
        return os.path.exists(self.latest) or os.path.exists(self.previous)

    def resume_command(self, *flags: str) -> str:
        return shlex.join(["gambol", "resume", self.path.as_posix(), *flags])

    def check_unused(self) -> None:
        """Refuse a folder in which a new run would overwrite something."""
        if self.holds_run() or os.path.exists(self.sweep):
            raise InputError(
                f"{self.path} already holds a run. Go on with `{self.resume_command()}`, or choose another --out."
            )
        if os.path.exists(self.path) and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and a run needs a folder")
        for taken in (self.metrics, self.summary, self.report, self.tracker, self.checkpoints):
            if os.path.lexists(taken):
                raise InputError(f"{self.path} already holds {taken.name}, which a run writes. Choose another --out.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer within this block, and make the folder if there is none."""
        with sole_writer(self.file(_LOCK), "the run"), self._location.tracked():
            if self.holds_run():
                self._remove_partial_checkpoints()
            yield

    @contextmanager
    def created(self, header: Header) -> Iterator[None]:
        """Start a run here. If it proves bad input, or too large, before it has saved a step, leave nothing behind."""
        self.check_unused()
        new_folders = [folder for folder in (self.path, *self.path.parents) if not os.path.exists(folder)]
        with self.locked():
            self.check_unused()
            names_before = {path.name for path in self.path.iterdir()}
            self.write_config(header)
            try:
                yield
            except BaseException as error:
                if self._saved_step == 0 and (isinstance(error, InputError) or failed_allocation(error)):
                    self._remove_run(keep=names_before, folders=new_folders)
                raise

    def _remove_run(self, *, keep: set[str], folders: list[Path]) -> None:
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        with suppress(OSError):
            events = [path for path in self.path.glob(f"{EVENTS}*") if path.name not in keep]
            for path in (self.config, self.metrics, self.tracker, self.file(_LOCK), *events):
                path.unlink(missing_ok=True)
            self._location = Location(self.path)  # the folder is about to go, by our own hand
            for folder in folders:
                folder.rmdir()

    def _remove_partial_checkpoints(self) -> None:
        with suppress(OSError):
            for path in self.checkpoints.glob(PARTIAL_FILES):
                path.unlink()

    def following_renames(self, write: Callable[[], Result]) -> Result:
        """Call `write`, which asks for its paths anew. Call it again if it fails because the folder moves meanwhile."""
        config_before = self.config
        try:
            return write()
        except GambolError:
            if self.config == config_before:
                raise
        self._remove_partial_checkpoints()
        return write()

    def _replace(self, locate: Callable[[], Path], content: bytes, *, keep_as_previous: bool = False) -> None:
        """Replace the file that `locate` gives, whole or not at all, and never make the run's folder a second time."""

        def write() -> None:
            path = locate()
            if path.parent == self.checkpoints:
                with writing(path):
                    path.parent.mkdir(exist_ok=True)
            keep_old_as = self.previous if keep_as_previous else None
            with replacing(path, keep_old_as=keep_old_as, make_folders=False) as file:
                file.write(content)

        self.following_renames(write)

    def write_config(self, header: Header) -> None:
        self._replace(lambda: self.config, encode_json(header.to_json()))

    def read_config(self) -> Header:
        """Read config.json or, with a notice, the checkpoint's copy of it."""
        if os.path.exists(self.sweep):
            raise InputError(f"{self.path} holds a sweep; name one of the runs inside it")
        if not self.holds_run():
            raise InputError(f"found no run in {self.path}: it has no {self.config.name}")
        try:
            return parse_header(read_json(self.config), self.config)
        except DamagedFileError as error:
            if not self.has_checkpoint():
                raise
            log.warning(f"{error}. Taking the options from the checkpoint.")
            return self.read_latest()[1].header

    def write_summary(self, results: dict[str, Any], **more: Any) -> None:
        """Write the closing figures, with anything `more` that the report shows."""
        summary = {"format_version": _SUMMARY_VERSION, "results": results, **more}
        self._replace(lambda: self.summary, encode_json(summary))

    def read_results(self) -> dict[str, Any]:
        """The closing figures, which are empty until the run has finished."""
        if not self.summary.exists():
            return {}
        summary = read_json(self.summary)
        check_version(summary, _SUMMARY_VERSION, self.summary)
        if not isinstance(summary.get("results"), dict):
            raise DamagedFileError(f"{self.summary} lacks its results")
        return summary["results"]

    def write_report(self, page: bytes) -> None:
        self._replace(lambda: self.report, page)

    def write_latest(self, checkpoint: Checkpoint) -> None:
        """Save a checkpoint to resume from, and keep the one before it."""
        self._replace(lambda: self.latest, checkpoint.encode(), keep_as_previous=True)
        self._saved_step = max(self._saved_step, checkpoint.step)

    def read_latest(self) -> tuple[Path, Checkpoint]:
        """The newest whole checkpoint, and its file."""
        self._refuse_newer_config()
        if not self.has_checkpoint():
            raise InputError(f"the run in {self.path} has no checkpoint")
        try:
            return self.latest, read_checkpoint(self.latest)
        except DamagedFileError as error:
            if not self.previous.exists():
                raise
            checkpoint = read_checkpoint(self.previous)
            cause = error if self.latest.exists() else f"{self.latest} is missing"
            log.warning(f"{cause}. Falling back to the checkpoint before it, from step {checkpoint.step:,}.")
            return self.previous, checkpoint

    def set_latest_aside(self) -> None:
        """Keep a damaged file from taking the place of the good one at the next save."""
        if self.latest.exists():
            with writing(self.latest):
                self.latest.replace(self.latest.with_suffix(".damaged"))

    def write_best(self, checkpoint: Checkpoint) -> None:
        self._replace(lambda: self.best, checkpoint.encode())
        self._saved_step = max(self._saved_step, checkpoint.step)

    def read_best(self) -> tuple[Path, Checkpoint]:
        """The checkpoint with the best evaluation, and its file."""
        self._refuse_newer_config()
        if not self.best.exists():
            raise InputError(f"the run in {self.path} has no best checkpoint, since it has not been evaluated")
        return self.best, read_checkpoint(self.best)

    def _refuse_newer_config(self) -> None:
        with suppress(DamagedFileError):  # a checkpoint holds its own options
            parse_header(read_json(self.config), self.config)


@contextmanager
def numbered_folder(env_name: str, suffix: str) -> Iterator[RunFolder]:
    """Make a new folder under runs/, named after the env. Commands that start together get one each."""
    last_part = re.split(r"[/\\]", env_name)[-1].replace(".py:", "-")
    stem = re.sub(r"[^\w.-]+", "-", last_part).strip("-.")[:_MAX_STEM_LENGTH]
    had_parent = os.path.exists(_DEFAULT_PARENT)
    for number in count(1):
        path = Path(_DEFAULT_PARENT, f"{stem}-{suffix}-{number}")
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                path.mkdir()
                break
    try:
        yield RunFolder(path)
    finally:
        with suppress(OSError):  # only empty folders go
            path.rmdir()
            if not had_parent:
                path.parent.rmdir()
