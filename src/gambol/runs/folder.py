"""The layout of a run's folder, and who may write to it."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from gambol.errors import InputError, log
from gambol.runs.checkpoint import AGENT, Checkpoint, Header, parse_header, read_checkpoint, write_checkpoint
from gambol.storage import DamagedFileError, check_version, read_json, sole_writer, write_json, writing

EVENTS = "events.out.tfevents."
_SUMMARY_VERSION = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"
        self.metrics = path / "metrics.jsonl"
        self.summary = path / "summary.json"
        self.report = path / "report.html"
        self.sweep = path / "sweep.json"  # in place of all else, in a folder of runs
        self.checkpoints = path / "checkpoints"
        self.latest, self.previous, self.best = (
            self.checkpoints / f"{name}.safetensors" for name in ("latest", "previous", "best")
        )
        self._lock = path / ".lock"

    def holds_run(self) -> bool:
        return os.path.exists(self.config) or self.has_checkpoint()

    def holds_world(self) -> bool:
        """A damaged config.json leaves that to the checkpoint."""
        try:
            return parse_header(read_json(self.config), self.config).kind != AGENT
        except DamagedFileError:
            return self.has_checkpoint() and self.read_latest()[1].header.kind != AGENT

    def has_checkpoint(self) -> bool:
        return os.path.exists(self.latest) or os.path.exists(self.previous)

    def resume_command(self, *flags: str) -> str:
        return shlex.join(["gambol", "resume", str(self.path), *flags])

    def check_unused(self) -> None:
        if self.holds_run() or os.path.exists(self.sweep):
            raise InputError(
                f"{self.path} already holds a run. Go on with `{self.resume_command()}`, or choose another --out."
            )
        if os.path.exists(self.path) and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and a run needs a folder")
        for taken in (self.metrics, self.summary, self.report, self.checkpoints):
            if os.path.exists(taken):
                raise InputError(f"{self.path} already holds {taken.name}, which a run writes. Choose another --out.")

    def locked(self) -> AbstractContextManager[None]:
        return sole_writer(self._lock, "the run")

    @contextmanager
    def created(self, header: Header) -> Iterator[None]:
        """Start a run here. If its input turns out to be bad, leave nothing behind."""
        self.check_unused()
        new_folders = [folder for folder in (self.path, *self.path.parents) if not os.path.exists(folder)]
        with self.locked():
            self.check_unused()
            before = set(self.path.iterdir())
            self.write_config(header)
            try:
                yield
            except InputError:
                if not self.previous.exists():  # only the checkpoint of step 0 is there
                    self._remove_run(keep=before, folders=new_folders)
                raise

    def _remove_run(self, keep: set[Path], folders: list[Path]) -> None:
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        with suppress(OSError):
            for path in (self.config, self.metrics, self._lock, *set(self.path.glob(f"{EVENTS}*")) - keep):
                path.unlink(missing_ok=True)
            for folder in folders:
                folder.rmdir()

    def write_config(self, header: Header) -> None:
        write_json(self.config, header.to_json())

    def read_config(self) -> Header:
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
        write_json(self.summary, {"format_version": _SUMMARY_VERSION, "results": results, **more})

    def read_results(self) -> dict[str, Any]:
        """Empty until the run has finished."""
        if not self.summary.exists():
            return {}
        check_version(summary := read_json(self.summary), _SUMMARY_VERSION, self.summary)
        return summary.get("results", {})

    def write_latest(self, checkpoint: Checkpoint) -> None:
        write_checkpoint(self.latest, checkpoint, keep_old_as=self.previous)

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

    def read_best(self) -> tuple[Path, Checkpoint]:
        self._refuse_newer_config()
        if not self.best.exists():
            raise InputError(f"the run in {self.path} has no best checkpoint, since it has not been evaluated")
        return self.best, read_checkpoint(self.best)

    def _refuse_newer_config(self) -> None:
        with suppress(DamagedFileError):  # a checkpoint holds its own options
            parse_header(read_json(self.config), self.config)


@contextmanager
def numbered_folder(env_name: str, suffix: str) -> Iterator[RunFolder]:
    """A new folder under runs/, named after the env. Commands that start together get one each."""
    stem = re.sub(r"[^\w.-]+", "-", re.split(r"[/\\]", env_name)[-1].replace(".py:", "-")).strip("-.")[:80]
    had_runs = os.path.exists("runs")
    for number in count(1):
        path = Path("runs", f"{stem}-{suffix}-{number}")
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
            if not had_runs:
                path.parent.rmdir()
