"""The options of `gambol report`."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_COMPARISON = Path("comparison.html")


@dataclass(frozen=True)
class ReportOptions:
    """Which runs to compare, and where the page goes."""

    paths: tuple[Path, ...]  # runs, sweeps, or folders of those
    out: Path | None = None  # None if the user named no page

    @property
    def page(self) -> Path:
        return self.out or DEFAULT_COMPARISON
