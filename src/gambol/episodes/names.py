"""The names under which writers store actions, rewards and ends. Every format looks for the same ones."""

from collections.abc import Collection, Sequence

from gambol.episodes.source import ACTION, Source, first_of, parts_of

ACTIONS = (ACTION, "actions", "acts", "act")
REWARDS = ("reward", "rewards", "rews", "rew")
TERMINATIONS = ("terminated", "terminations", "is_terminal", "terminals", "terminal", "termination")
TRUNCATIONS = ("truncated", "truncations", "timeouts", "truncation", "timeout")
DONES = ("done", "dones", "is_done")  # an end of either kind


def first_group(roots: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the column, or the nested parts, of the first root that is among the names."""
    for root in roots:
        parts = parts_of(root, names)
        if parts:
            return parts
    return []


def name_outcomes(source: Source, names: Collection[str], *, prefix: str = "") -> None:
    """Choose the source's reward and end among these columns. A name with the `prefix` comes before one without."""

    def find(candidates: Sequence[str]) -> str | None:
        return first_of([*(prefix + name for name in candidates), *candidates], names)

    source.rewards = find(REWARDS)
    source.terminations = find(TERMINATIONS)
    if source.terminations is None and find(DONES) is not None:
        source.terminations = find(DONES)
        source.truncations = find(TRUNCATIONS)
