"""The options of `gambol report`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ReportOptions:
    """Which runs to compare, and where the page goes."""

    paths: tuple[Path, ...]  # runs, sweeps, or folders of those
    out: Path
