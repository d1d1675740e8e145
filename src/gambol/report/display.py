"""Progress on standard error: a live display on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self

from gambol.errors import printable

_REDRAW_SECONDS = 0.2
_LINE_SECONDS = 30
_PHASES = ("env", "act", "learn", "log", "eval")


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}" if abs(value) >= 1 else f"{value:.3g}"


class _Screen:
    """A headline, and then a bar with some lines under it."""

    def __init__(self, headline: Mapping[str, str], quiet: bool) -> None:
        self._headline, self._quiet = headline, quiet
        self._started = self._shown_at = time.monotonic()
        self._first: float | None = None
        self._shown_share = 0.0
        self._metrics: dict[str, float] = {}
        self._live: Any = None

    def __enter__(self) -> Self:
        if self._quiet:
            return self
        for name, text in self._headline.items():
            print(f"{name:8} {printable(text)}", file=sys.stderr, flush=True)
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
            self._live.stop()

    def _show(self, share: float, steps: int, is_last: bool, lines: Callable[[], list[str]]) -> None:
        now, share = time.monotonic(), min(1, share)
        if self._first is None:
            self._first, self._shown_share, self._started = share, share, now
        waited, new_tenth = now - self._shown_at, int(10 * share) > int(10 * self._shown_share)
        is_due = is_last or new_tenth or waited > (_LINE_SECONDS if self._live is None else _REDRAW_SECONDS)
        if self._quiet or not is_due:
            return
        self._shown_at, self._shown_share = now, share
        left = (1 - share) * (now - self._started) / max(1e-9, share - self._first)
        progress = f"{share:4.0%}  {steps:,} steps  {timedelta(seconds=round(min(left, 1e9)))} left"
        if self._live is None:
            print(" | ".join([progress, *lines()]), file=sys.stderr, flush=True)
        else:
            self._live.update(self._panel(share, progress, *lines()), refresh=True)

    def _panel(self, share: float, progress: str, figures: str, *more: str) -> Any:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(1, share, width=32), Text(progress))
        return Group(Text(), bar, Text(figures, style="bold"), *(Text(line, style="dim") for line in more))


class StageDisplay(_Screen):
    """Of a world model's training or tuning."""

    def update(self, stage: str, share: float, steps: int, rows: Sequence[Mapping[str, float]], is_last: bool) -> None:
        for row in rows:
            self._metrics |= row
        names = ("reward", "validation_reward", "kl", "entropy") if stage == "tuning" else ("loss", "validation_loss")
        found = {name.replace("_", " "): self._metrics.get(f"{stage}/{name}") for name in names}
        figures = "  ".join(f"{name} {number(value)}" for name, value in found.items() if value is not None)
        self._show(share, steps, is_last, lambda: [f"{stage}: {figures}"])


class Display(_Screen):
    """Of an agent's training."""

    def __init__(self, headline: Mapping[str, str], step: int, total: int, quiet: bool) -> None:
        super().__init__(headline, quiet)
        self._total, self._first, self._shown_share = total, step / total, step / total

    def update(self, metrics: Mapping[str, float], is_last: bool) -> None:
        if not self._quiet:
            self._metrics |= metrics  # the last evaluation stays in view
            step = int(metrics["time/total_timesteps"])
            self._show(step / self._total, step, is_last, lambda: [self._figures(), self._speed()])

    def _figures(self) -> str:
        figures: dict[str, tuple[str, Callable[[float], str]]] = {
            "rollout/ep_rew_mean": ("return", number),
            "rollout/success_rate": ("success", "{:.0%}".format),
            "rollout/jitter": ("jitter", number),
            "eval/mean_reward": ("evaluation", number),
        }
        shown = [
            f"{label} {text(self._metrics[tag])}" for tag, (label, text) in figures.items() if tag in self._metrics
        ]
        return "  ".join(shown if "rollout/ep_rew_mean" in self._metrics else ["no episode has ended", *shown])

    def _speed(self) -> str:
        total = self._metrics["time/time_elapsed"]
        shares = (f"{phase} {self._metrics[f'time/{phase}_seconds'] / total:.0%}" for phase in _PHASES)
        return f"{self._metrics['time/fps']:,.0f} steps/s ({', '.join(shares)})"
