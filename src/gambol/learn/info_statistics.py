"""The numbers that `--log-info` takes from the env's info, as metrics."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from gambol.errors import log
from gambol.learn.rollout import InfoSummary, Summarized
from gambol.learn.statistics import RECENT_EPISODES
from gambol.storage import Tree

_BLOCKS_PER_WINDOW = 8  # the window moves on by this fraction of itself, which bounds what has to be stored


class _Block(NamedTuple):
    """The sum and the count of a key's values over some steps."""

    steps: int
    total: float
    values: int


class InfoStatistics:
    """For each key, the mean over about the last `window` steps, and that at the ends of the last 100 episodes."""

    def __init__(self, keys: Sequence[str], *, window: int) -> None:
        self._keys = keys
        self._window = window
        self._blocks = {key: deque([_Block(0, 0.0, 0)]) for key in keys}
        self._finals: dict[str, deque[float]] = {key: deque(maxlen=RECENT_EPISODES) for key in keys}
        self._unseen = set(keys)  # of which no notice has been given
        self._not_numbers: set[str] = set()

    def add(self, rollout: Summarized) -> dict[str, float]:
        """Take in a rollout, and return the metrics. A key without a recent value has none."""
        metrics = {}
        for index, key in enumerate(self._keys):
            summary = rollout.info_summary(index, most_finals=RECENT_EPISODES)
            self._check(key, summary)
            self._add_values(key, summary, steps=rollout.steps)
            if count := sum(block.values for block in self._blocks[key]):
                metrics[f"info/{key}"] = sum(block.total for block in self._blocks[key]) / count

            finals = self._finals[key]
            finals.extend(summary.finals)
            if finals:
                metrics[f"info_final/{key}"] = sum(finals) / len(finals)
        if self._unseen and rollout.last_episodes(1).ended:
            self.warn_of_unseen_keys()
        return metrics

    def warn_of_unseen_keys(self) -> None:
        """Name, once, the keys that no step's info has held."""
        for key in sorted(self._unseen):
            log.warning(f"--log-info: no step's info has held {key!r} so far. It will be logged if it appears.")
        self._unseen.clear()

    def state_dict(self) -> Tree:
        """A list, because a user's keys may be any text."""
        return {
            "keys": [
                {"key": key, "blocks": list(map(list, self._blocks[key])), "finals": list(self._finals[key])}
                for key in self._keys
            ]
        }

    def load_state_dict(self, state: Tree) -> None:
        """A resumed run may log other keys. Those that are new start empty."""
        for stored in state["keys"]:
            key = stored["key"]
            if key in self._blocks:
                self._blocks[key] = deque(_Block(*block) for block in stored["blocks"])
                self._finals[key].extend(stored["finals"])
                if stored["finals"] or any(block.values for block in self._blocks[key]):
                    self._unseen.discard(key)

    def _check(self, key: str, summary: InfoSummary) -> None:
        if summary.numbers or summary.non_numbers:
            self._unseen.discard(key)
        if key not in self._not_numbers and summary.non_numbers:
            self._not_numbers.add(key)
            log.warning(f"--log-info: the info's {key!r} is not a single finite number. Such values are left out.")

    def _add_values(self, key: str, summary: InfoSummary, *, steps: int) -> None:
        blocks = self._blocks[key]
        has_room = blocks[-1].steps * _BLOCKS_PER_WINDOW < self._window
        last = blocks.pop() if has_room else _Block(0, 0.0, 0)
        blocks.append(_Block(last.steps + steps, last.total + summary.total, last.values + summary.numbers))
        while sum(block.steps for block in blocks) - blocks[0].steps >= self._window:
            blocks.popleft()
