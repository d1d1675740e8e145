"""Finding the runs to compare, and reading what a comparison shows of each."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gambol.episodes.files import natural_order
from gambol.errors import InputError, log
from gambol.report.comparison import TAGS, ComparedRun
from gambol.runs.folder import RunFolder
from gambol.runs.metrics import read_metrics
from gambol.runs.sweep import listed_runs, report_skipped
from gambol.storage import DamagedFileError

_MAX_DEPTH = 3


def find_runs(paths: Sequence[Path]) -> list[RunFolder]:
    """The runs at or below these paths, each once."""
    by_real_path: dict[Path, Path] = {}
    for path in paths:
        found = list(_runs_in(path, depth=_MAX_DEPTH))
        if not found:
            raise InputError(f"found no run in {path}")
        by_real_path |= {folder.resolve(): folder for folder in found}
    return [RunFolder(path) for path in by_real_path.values()]


def _runs_in(path: Path, *, depth: int) -> Iterator[Path]:
    folder = RunFolder(path)
    if folder.holds_run():
        yield path
    elif depth and os.path.isdir(path):
        with suppress(DamagedFileError):  # a folder without a whole list of runs is searched all the same
            for name in listed_runs(folder):
                if not RunFolder(path / name).holds_run():
                    log.warning(f"Skipping {path / name}: its sweep lists it, but it is gone.")
        for inner in sorted(path.glob("[!.]*/"), key=natural_order):
            yield from _runs_in(inner, depth=depth - 1)


def read_runs(folders: Sequence[RunFolder]) -> list[ComparedRun]:
    """Read the runs. Among several, one that is damaged is skipped with a notice."""
    runs = []
    for folder in folders:
        try:
            runs.append(_read_run(folder))
        except (InputError, OSError) as error:
            if len(folders) == 1:
                raise InputError(str(error)) from error
            report_skipped(folder.path, error)
    if not runs:
        raise InputError(f"none of the {len(folders)} runs can be read")
    return runs


def _read_run(folder: RunFolder) -> ComparedRun:
    header = folder.read_config()
    try:
        results = folder.read_results()
    except DamagedFileError as error:
        log.warning(f"{error}. Skipping that run's closing figures; `{folder.resume_command()}` writes them again.")
        results = {}
    series = read_metrics(folder.metrics)
    last_step = max((steps[-1] for steps, _ in series.values()), default=0)
    finished_at = results.get("steps", 0)
    if not isinstance(finished_at, int) or finished_at < last_step:
        results = {}  # it was resumed since
    return ComparedRun(str(folder.path), header, results, {tag: curve for tag, curve in series.items() if tag in TAGS})
