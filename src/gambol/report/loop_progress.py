"""What `world loop` prints as it goes, and its table of rounds."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from gambol.config.loop import LoopConfig
from gambol.envs.model_view import ModelView
from gambol.errors import print_status
from gambol.runs.checkpoint import Header
from gambol.runs.folder import RunFolder

_LINE_SECONDS = 15
# Each figure's label, and its format.
COLUMNS = {
    "steps": ("steps", "{:,}"),
    "minutes": ("minutes", "{:.1f}"),
    "coverage": ("coverage", "{:,}"),
    "motion": ("motion", "{:.2%}"),
    "region_error": ("region error", "{:.2f}"),
    "goals": ("goals", "{:,}"),
    "goals_reached": ("reached", "{:.0%}"),
}


def rounds_table(history: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """A row of titles, and one for each round."""
    rows = [["round", *(label for label, _ in COLUMNS.values())]]
    for figures in history:
        cells = ("–" if figures[key] is None else form.format(figures[key]) for key, (_, form) in COLUMNS.items())
        rows.append([str(figures["round"]), *cells])
    return rows


def loop_headline(
    header: Header, config: LoopConfig, view: ModelView, folder: RunFolder, *, step: int
) -> dict[str, str]:
    """Each line's text, by its label."""
    options = config.loop
    budget = f"{options.minutes:g} minutes" if options.updates is None else f"{options.updates:,} updates"
    resumed = f", resumed from {step:,}" if step else ""
    state = f"; {', '.join(view.states)} as the state" if view.states else "; no state"
    return {
        "loop": f"{header.subject}, {options.steps:,} steps{resumed}, {budget}, seed {options.seed}",
        "sees": f"{', '.join(view.cameras)} at {view.size[0]}×{view.size[1]}{state}",
        "stride": f"{view.stride} of the env's steps make one of the model's",
        "run": str(folder.path),
    }


class LoopDisplay:
    """Plain lines, between which each fitting shows its own progress."""

    def __init__(self, headline: Mapping[str, str], *, total: int, quiet: bool) -> None:
        self._total = total
        self._quiet = quiet
        self._phase = ""
        self._shown_at = 0.0
        for name, text in headline.items():
            self._print(f"{name:8} {text}")

    def update(self, phase: str, *, round_number: int, rounds: int, steps: int) -> None:
        if phase != self._phase or time.monotonic() - self._shown_at > _LINE_SECONDS:
            self._phase = phase
            self._shown_at = time.monotonic()
            self._print(f"Round {round_number} of {rounds}, {phase}: {steps:,} of {self._total:,} steps")

    def end_round(self, figures: Mapping[str, Any]) -> None:
        titles, cells = rounds_table([figures])
        listed = ", ".join(f"{title} {cell}" for title, cell in zip(titles[1:], cells[1:], strict=True))
        self._print(f"Round {figures['round']} has ended: {listed}")

    def _print(self, line: str) -> None:
        if not self._quiet:
            print_status(line)
