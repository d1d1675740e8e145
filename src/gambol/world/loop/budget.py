"""Sharing a loop's steps and minutes among its rounds. Each share is of what is left, so a budget may change."""

from dataclasses import dataclass

from gambol.config.loop import LoopOptions

ACTING_SHARE = 0.5  # of the minutes, at most
_FIRST_ROUND_WEIGHT = 0.5  # of steps, beside 1 for each later round, since noise is the poorest source
_PRACTICE_SHARE = 0.25  # of a round's steps
_LAST_PRACTICE_SHARE = 0.06  # No model learns from the last round's practice.
_LEAST_FITTING_SECONDS = 0.01


@dataclass(frozen=True, kw_only=True)
class Spent:
    """What a loop has used so far."""

    steps: int
    seconds: float
    acting_seconds: float
    updates: int


@dataclass(frozen=True, kw_only=True)
class Quota:
    """A phase of acting ends when the loop's totals reach either of these."""

    steps: float
    acting_seconds: float


def acting_quotas(options: LoopOptions, spent: Spent, *, done: int, rounds: int) -> tuple[Quota, Quota]:
    """Where the exploring and the practice of the next round end, after `done` rounds."""
    weight = _FIRST_ROUND_WEIGHT if done == 0 else 1.0
    share = weight / (weight + rounds - done - 1)
    practice = _LAST_PRACTICE_SHARE if done == rounds - 1 else _PRACTICE_SHARE
    seconds = ACTING_SHARE * 60 * options.minutes - spent.acting_seconds

    def quota(part: float) -> Quota:
        return Quota(
            steps=spent.steps + part * (options.steps - spent.steps),
            acting_seconds=spent.acting_seconds + part * seconds if options.updates is None else 1e18,
        )

    return quota(share * (1 - practice)), quota(share)


def fitting_budget(
    options: LoopOptions, spent: Spent, *, done: int, rounds: int, overhead: float
) -> dict[str, float | int]:
    """The next fitting's `minutes` or `steps`. The last one gets as much as all others together.

    Time is set aside for the steps that are still to be taken, and for each fitting's `overhead` in seconds.
    """
    later = rounds - done - 1
    share = 1.0 if later == 0 else 1 / (later + rounds - 1)
    if options.updates is not None:
        return {"steps": max(2, round(share * (options.updates - spent.updates)))}
    whole = 60 * options.minutes
    for_steps = (options.steps - spent.steps) * spent.acting_seconds / max(1, spent.steps)
    acting = min(for_steps, max(0.0, ACTING_SHARE * whole - spent.acting_seconds))
    free = whole - spent.seconds - acting - (later + 1) * overhead
    return {"minutes": max(_LEAST_FITTING_SECONDS, share * free) / 60}
