"""`report`: find the runs, and compare them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gambol.episodes.files import natural_order
from gambol.errors import InputError, log
from gambol.report.comparison import TAGS, Group, Run, group_runs, write_comparison
from gambol.runs.folder import RunFolder
from gambol.runs.metrics import read_metrics

_DEPTH = 3


def report(paths: Sequence[Path], out: Path) -> dict[tuple[str, str], list[Group]]:
    if out.is_dir() or (out.exists() and out.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"{out} is there already, and is no page; name an .html file with --out")
    folders: dict[Path, Path] = {}
    for path in paths:
        if not (found := list(_runs_in(path, _DEPTH))):
            raise InputError(f"found no run in {path}")
        folders |= {folder.resolve(): folder for folder in found}
    if out.resolve() in {RunFolder(folder).report for folder in folders}:
        raise InputError(f"{out} is a run's own report; choose another --out")
    sections = group_runs([_read(RunFolder(folder)) for folder in folders.values()])
    for group in (group for groups in sections.values() for group in groups):
        if len({run.header.options.get("seed") for run in group.runs}) < len(group.runs):
            log.warning(f"Some runs of the group “{group.label}” share a seed, so its intervals are too narrow.")
    write_comparison(out, sections)
    return sections


def describe(sections: dict[tuple[str, str], list[Group]]) -> list[dict[str, Any]]:
    return [
        {"kind": kind, "subject": subject, "options": group.differences, "runs": [run.name for run in group.runs]}
        | {"figures": group.figures()}
        for (kind, subject), groups in sections.items()
        for group in groups
    ]


def _runs_in(path: Path, depth: int) -> Iterator[Path]:
    if RunFolder(path).holds_run():
        yield path
    elif depth and os.path.isdir(path):
        for inner in sorted(path.glob("[!.]*/"), key=natural_order):
            yield from _runs_in(inner, depth - 1)


def _read(folder: RunFolder) -> Run:
    header, results = folder.read_config(), folder.read_results()
    series = read_metrics(folder.metrics) if folder.metrics.exists() else {}
    if results.get("steps", 0) < max((steps[-1] for steps, _ in series.values()), default=0):
        results = {}  # it was resumed since
    return Run(str(folder.path), header, results, {tag: curve for tag, curve in series.items() if tag in TAGS})
