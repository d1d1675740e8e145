"""Progress on standard error: a live display on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self

from gambol.errors import print_status

_REDRAW_SECONDS = 0.2
_LINE_SECONDS = 30
_MAX_SECONDS_LEFT = 1e9
_BAR_WIDTH = 32
_PHASES = ("env", "act", "learn", "log", "eval")


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 value" or "3 values"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def number(value: float) -> str:
    """A figure with three or four significant digits, or whole with commas between its thousands."""
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.4g}" if abs(value) >= 1 else f"{value:.3g}"


class _Screen:
    """A headline, and then a bar with some lines under it. If the terminal closes, the run goes on without it."""

    _unit = "steps"

    def __init__(self, headline: Mapping[str, str], *, quiet: bool, first_share: float | None = None) -> None:
        self._headline = headline
        self._quiet = quiet
        self._started_at = time.monotonic()
        self._shown_at = self._started_at
        self._first_share = first_share  # of the work that was done before this process began
        self._shown_share = first_share or 0.0
        self._metrics: dict[str, float] = {}
        self._live: Any = None

    def __enter__(self) -> Self:
        if self._quiet:
            return self
        for name, text in self._headline.items():
            print_status(f"{name:8} {text}")
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True, markup=False, highlight=False, emoji=False)
            if console.is_interactive:
                self._live = Live(console=console, auto_refresh=False, redirect_stdout=sys.stdout.isatty())
                self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live is not None:
            with suppress(OSError):
                self._live.stop()

    def _show(self, share: float, steps: int, lines: Callable[[], list[str]], *, is_last: bool) -> None:
        """Redraw at each tenth of the work, and whenever the last picture is old."""
        now = time.monotonic()
        share = min(1, share)
        if self._first_share is None:
            self._first_share = share
            self._shown_share = share
            self._started_at = now
        is_new_tenth = int(10 * share) > int(10 * self._shown_share)
        is_old = now - self._shown_at > (_LINE_SECONDS if self._live is None else _REDRAW_SECONDS)
        if self._quiet or not (is_last or is_new_tenth or is_old):
            return
        self._shown_at = now
        self._shown_share = share
        seconds_left = (1 - share) * (now - self._started_at) / max(1e-9, share - self._first_share)
        time_left = timedelta(seconds=round(min(seconds_left, _MAX_SECONDS_LEFT)))
        progress = f"{share:4.0%}  {steps:,} {self._unit}  {time_left} left"
        if self._live is None:
            print_status(" | ".join([progress, *lines()]))
        else:
            with suppress(OSError):
                self._live.update(self._panel(share, progress, *lines()), refresh=True)

    def _panel(self, share: float, progress: str, figures: str, *more: str) -> Any:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(total=1, completed=share, width=_BAR_WIDTH), Text(progress))
        return Group(Text(), bar, Text(figures, style="bold"), *(Text(line, style="dim") for line in more))


class StageDisplay(_Screen):
    """The progress of a world model's training or tuning."""

    _unit = "updates"

    def update(
        self, stage: str, share: float, steps: int, rows: Sequence[Mapping[str, float]], *, is_last: bool
    ) -> None:
        """Take in the newest rows of metrics. `share` is that of the whole budget which is spent."""
        for row in rows:
            self._metrics |= row
        self._show(share, steps, lambda: [self._figures(stage)], is_last=is_last)

    def _figures(self, stage: str) -> str:
        names = (
            ("reward", "validation_reward", "kl", "entropy")
            if stage == "tuning"
            else ("loss", "validation_loss", "validation_error")
        )
        found = {name.replace("_", " "): self._metrics.get(f"{stage}/{name}") for name in names}
        figures = "  ".join(f"{name} {number(value)}" for name, value in found.items() if value is not None)
        return f"{stage}: {figures}"


class Display(_Screen):
    """The progress of an agent's training, from `step` to `total` env steps."""

    def __init__(self, headline: Mapping[str, str], step: int, total: int, *, quiet: bool) -> None:
        super().__init__(headline, quiet=quiet, first_share=step / total)
        self._total = total

    def update(self, metrics: Mapping[str, float], is_last: bool) -> None:
        """Take in one update's metrics."""
        if not self._quiet:
            self._metrics |= metrics  # the last evaluation stays in view
            step = int(metrics["time/total_timesteps"])
            self._show(step / self._total, step, lambda: [self._figures(), self._speed()], is_last=is_last)

    def _figures(self) -> str:
        figures: dict[str, tuple[str, Callable[[float], str]]] = {
            "rollout/ep_rew_mean": ("return", number),
            "rollout/success_rate": ("success", "{:.0%}".format),
            "rollout/jitter": ("jitter", number),
            "eval/mean_reward": ("evaluation", number),
            "eval/success_rate": ("with success", "{:.0%}".format),
            "real_time/actions_on_time": ("on time", "{:.2%}".format),
        }
        shown = [] if "rollout/ep_rew_mean" in self._metrics else ["no episode has ended"]
        for tag, (label, to_text) in figures.items():
            if tag in self._metrics:
                shown.append(f"{label} {to_text(self._metrics[tag])}")
        return "  ".join(shown)

    def _speed(self) -> str:
        """Steps per second, and each phase's share of the time."""
        total = self._metrics["time/time_elapsed"]
        seconds = {phase: self._metrics.get(f"time/{phase}_seconds", 0.0) for phase in _PHASES}
        shares = ", ".join(f"{phase} {spent / total:.0%}" for phase, spent in seconds.items())
        return f"{self._metrics['time/fps']:,.0f} steps/s ({shares})"
