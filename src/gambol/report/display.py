"""Progress on standard error: a live display on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Self

from gambol.errors import printable

_REDRAW_SECONDS = 0.2
_LINE_SECONDS = 30
_PHASES = ("env", "act", "learn", "log", "eval")


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}" if abs(value) >= 1 else f"{value:.3g}"


class Display:
    def __init__(self, headline: Mapping[str, str], step: int, total: int, quiet: bool) -> None:
        self._headline, self._total, self._quiet = headline, total, quiet
        self._first_step = self._shown_step = step
        self._started = self._shown_at = time.monotonic()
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

    def update(self, metrics: Mapping[str, float], is_last: bool) -> None:
        if self._quiet:
            return
        self._metrics |= metrics  # the last evaluation stays in view
        step, now = int(metrics["time/total_timesteps"]), time.monotonic()
        waited, new_tenth = now - self._shown_at, 10 * step // self._total > 10 * self._shown_step // self._total
        if not (is_last or new_tenth or waited > (_LINE_SECONDS if self._live is None else _REDRAW_SECONDS)):
            return
        self._shown_at, self._shown_step = now, step
        left = max(0, self._total - step) * (now - self._started) / max(1, step - self._first_step)
        progress = f"{min(1, step / self._total):4.0%}  {step:,} steps  {timedelta(seconds=round(left))} left"
        if self._live is None:
            print(f"{progress} | {self._figures()} | {self._speed()}", file=sys.stderr, flush=True)
        else:
            self._live.update(self._panel(step, progress), refresh=True)

    def _panel(self, step: int, progress: str) -> Any:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(self._total, step, width=32), Text(progress))
        return Group(Text(), bar, Text(self._figures(), style="bold"), Text(self._speed(), style="dim"))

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
