"""A sweep's progress and its closing figures, for the terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from gambol.errors import print_status
from gambol.report.display import number
from gambol.report.figures import describe_results

_FIGURES = {"return": "return_mean", "jitter": "jitter"}
_FIGURES_OF_TRAINING = {"return in training": "training_return_mean", "jitter": "jitter"}


class SweepDisplay:
    """Prints a headline, and then one line for each run that ends."""

    def __init__(self, path: Path, *, runs: int, jobs: int, quiet: bool) -> None:
        self._runs = runs
        self._quiet = quiet
        self._ended = 0
        if not quiet:
            print_status(f"sweep    {runs} {'run' if runs == 1 else 'runs'} in {path}, {jobs} at a time")

    def show_result(self, name: str, result: Mapping[str, Any]) -> None:
        """Print the closing figures of a run that has ended, or its error."""
        self._ended += 1
        if self._quiet:
            return
        if "error" in result:
            outcome = f"failed: {result['error']}"
        else:
            figures = describe_results(result)
            outcome = "  ".join(f"{label} {text}" for label, text in figures.items() if "noise" not in label)
        print_status(f"{self._ended}/{self._runs}  {name}  {outcome}")


def describe_sweep(runs: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """One line for each setting, with the mean and the standard deviation over its seeds."""
    groups: dict[str, list[Mapping[str, Any]]] = {}
    for run in runs:
        setting = ",".join(part for part in Path(run["run"]).name.split(",") if not part.startswith("seed="))
        groups.setdefault(setting or "all seeds", []).append(run)
    lines = {}
    for setting, members in groups.items():
        finished = sum("error" not in run for run in members)
        parts = [f"{finished} of {len(members)} runs"]
        has_evaluation = any(run.get("return_mean") is not None for run in members)
        for label, key in (_FIGURES if has_evaluation else _FIGURES_OF_TRAINING).items():
            if found := [run[key] for run in members if run.get(key) is not None]:
                parts.append(f"{label} {number(fmean(found))} ± {number(pstdev(found))}")
        lines[setting] = "  ".join(parts)
    return lines
