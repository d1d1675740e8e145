"""The one place that lines up actions, rewards and ends with frames.

In gambol an episode has N + 1 frames and N steps. Step t leads from frame t to frame t + 1, and has an action, a reward
and an end. A stored column of N rows is already in that form. One of N + 1 rows has a row too many, and the format's
`Convention` says which:

    TO     Row t belongs to the step that led to frame t. Row 0 is padding.
    FROM   Row t belongs to the step that leads from frame t. The last row is padding, or a step whose resulting frame
           was not stored. Its action is dropped. Its reward and its end count for the step before, since a sparse
           reward and the end are often in that row alone.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gambol.config.data import DataOptions
from gambol.episodes.source import FROM, NUMBER_KINDS, TO, Source, StoredEpisode
from gambol.errors import InputError, log


class Steps(NamedTuple):
    """What happens between an episode's frames, after the stride. What the data lacks is None."""

    actions: np.ndarray | None  # float32 (N, stride × width)
    rewards: np.ndarray | None  # float32 (N,)
    terminated: np.ndarray | None  # bool (N,)


class Alignment:
    """Lines up the episodes of one data set, and says once what it had to assume.

    `examples` are a few episodes, each with its number of frames, from which an unstated convention is judged.
    """

    def __init__(self, source: Source, examples: Sequence[tuple[StoredEpisode, int]], options: DataOptions) -> None:
        self._source = source
        self._examples = examples
        self._options = options
        self._has_said_tail = False

    def steps(self, episode: StoredEpisode, length: int) -> Steps:
        """Read the steps between an episode's `length` frames."""
        actions = None
        if self._source.actions:
            actions = np.hstack([self._actions(episode, length, name) for name in self._source.actions])
        stored = Steps(actions, self._rewards(episode, length), self._ends(episode, length))
        stride = self._options.stride
        keeps_tail = _tail_matters(stored, used=(length - 1) // stride * stride) and self._keeps_tail(episode, length)
        return _apply_stride(stored, length, stride, keeps_tail=keeps_tail)

    def states(self, episode: StoredEpisode, names: Sequence[str]) -> np.ndarray:
        """Read the state of each frame that the stride keeps, as float32 (N + 1, width)."""
        parts = [_finite(self.table(episode, name), episode, name) for name in names]
        return np.hstack(parts)[:: self._options.stride]

    def action_rows(self, episode: StoredEpisode, length: int, name: str, rows: np.ndarray) -> np.ndarray:
        """Keep one of an action column's rows for each step, whatever their shape and type."""
        first = self._first_step_row(episode, length, name, len(rows), "actions")
        return rows[first : first + length - 1]

    def table(self, episode: StoredEpisode, name: str) -> np.ndarray:
        """Read a column as float32 (rows, width), with its padding."""
        values = episode.array(name)
        column = self._source.columns[name]
        if values.dtype.kind not in NUMBER_KINDS or not values.ndim or values.size != len(values) * column.width:
            raise InputError(
                f"{episode.path}: {name} has rows of {values.dtype} {values.shape[1:]}, "
                f"and the data set's are {column.shape}"
            )
        with np.errstate(over="ignore"):
            return values.reshape(len(values), column.width).astype(np.float32)

    def lead(self, kind: str) -> str:
        """Return `FROM` or `TO` for the "actions", the "rewards" or the "ends"."""
        if kind == "actions":
            return self._actions_lead
        if kind == "ends" and self._source.convention.ends:
            return self._source.convention.ends
        return self._rewards_lead

    @cached_property
    def padded_first(self) -> bool:
        """Whether the actions begin with a row of padding, as DrQ-v2, DreamerV2 and TD-MPC2 write them.

        A first action of 0 is nothing unusual for a discrete action, so only floats are judged. Where the format or
        the user states the convention, nothing is.
        """
        if self._options.actions_lead or self._source.convention.actions:
            return False
        names = [name for name in self._source.actions if self._source.columns[name].dtype.kind == "f"]
        if not names:
            return False
        tables = []
        for episode, length in self._examples:
            parts = [self.table(episode, name) for name in names]
            if episode.starts_at_reset and length > 1 and all(len(part) == length for part in parts):
                tables.append(np.hstack(parts))
        if not tables:
            return False
        is_dreamer = self._source.convention.rewards == TO
        if is_dreamer and all(is_padding(rows[-1]) for rows in tables):  # DreamerV3 pads the last row instead
            return False
        return all(np.isnan(rows[0]).all() or (not rows[0].any() and rows[1].any()) for rows in tables)

    @cached_property
    def _actions_lead(self) -> str:
        stated = self._options.actions_lead or self._source.convention.actions
        if stated:
            return stated
        lead = TO if self.padded_first else FROM
        evidence = ", and the first is padding" if self.padded_first else ""
        message = (
            f"There are as many actions as frames{evidence}. Assuming that action t leads {lead} frame t; "
            f"if not, give --actions-lead {_opposite(lead)}."
        )
        rewards_lead = self._source.convention.rewards
        if self._source.rewards and not self._options.rewards_lead and rewards_lead not in (None, lead):
            message += (
                f" Reward t is read as that of the step {rewards_lead} frame t; if not, give --rewards-lead {lead}."
            )
        log.warning(message)
        return lead

    @cached_property
    def _rewards_lead(self) -> str:
        convention = self._source.convention
        if self._options.rewards_lead or not convention.rewards:
            return self._options.rewards_lead or self._actions_lead
        is_guessed = convention.rewards == TO and not convention.actions
        is_said_with_actions = bool(self._source.actions) and not self._options.actions_lead
        if is_guessed and not is_said_with_actions and self._options.actions_lead != TO:
            log.warning("Reward t is read as that of the step to frame t; if not, give --rewards-lead from.")
        return convention.rewards

    def _keeps_tail(self, episode: StoredEpisode, length: int) -> bool:
        """Whether the steps that the stride drops count for the last step that it keeps.

        They do if the last row's reward and end are moved back anyway. Any other episode stays exact, with a notice.
        """
        names = self._source.outcomes()
        for name, count in zip(names, episode.counts(names), strict=True):
            if count == length and self.lead("rewards" if name == self._source.rewards else "ends") == FROM:
                return True
        if not self._has_said_tail:
            self._has_said_tail = True
            log.warning(
                f"--stride {self._options.stride} drops the last steps of episodes such as one in {episode.path}, "
                "and with them the end or the only reward."
            )
        return False

    def _first_step_row(self, episode: StoredEpisode, length: int, name: str, count: int, kind: str) -> int:
        """Return which of a column's `count` rows belongs to step 0."""
        if count not in (length - 1, length):
            raise miscounted(episode, name, count, length)
        return 1 if count == length and self.lead(kind) == TO else 0

    def _actions(self, episode: StoredEpisode, length: int, name: str) -> np.ndarray:
        rows = self.table(episode, name)
        first = self._first_step_row(episode, length, name, len(rows), "actions")
        return _finite(rows[first : first + length - 1], episode, name, first_row=first)

    def _outcomes(self, episode: StoredEpisode, length: int, name: str, kind: str) -> np.ndarray:
        """Read rewards or ends as (steps, width). One more row follows if a last step has no resulting frame."""
        rows = self.table(episode, name)
        first = self._first_step_row(episode, length, name, len(rows), kind)
        rows = rows[first:]
        if len(rows) == length and np.isnan(rows[-1]).all():
            rows = rows[:-1]
        return _finite(rows, episode, name, first_row=first)

    def _rewards(self, episode: StoredEpisode, length: int) -> np.ndarray | None:
        if self._source.rewards is None:
            return None
        rewards = self._outcomes(episode, length, self._source.rewards, "rewards").sum(axis=1)
        return _fold_tail(rewards, length - 1)

    def _ends(self, episode: StoredEpisode, length: int) -> np.ndarray | None:
        source = self._source
        if source.terminations is not None:
            ends = self._outcomes(episode, length, source.terminations, "ends").max(axis=1) > 0
        elif source.discounts is not None:
            ends = self._outcomes(episode, length, source.discounts, "ends").max(axis=1) == 0
        else:
            return None
        ends = _fold_tail(ends, length - 1)
        if source.truncations is not None:
            time_limits = self._outcomes(episode, length, source.truncations, "ends").max(axis=1) > 0
            ends &= ~_fold_tail(time_limits, length - 1)
        return ends


def is_padding(row: np.ndarray) -> bool:
    """Writers pad with zeros or with NaN."""
    return not row.any() or bool(np.isnan(row).all())


def miscounted(episode: StoredEpisode, name: str, count: int, length: int, cure: str = "") -> InputError:
    """Build the error for a column whose number of rows does not fit the frames."""
    return InputError(f"{episode.path} has {count:,} rows of {name} for {length:,} frames{cure}")


def _opposite(lead: str) -> str:
    return FROM if lead == TO else TO


def _finite(rows: np.ndarray, episode: StoredEpisode, name: str, *, first_row: int = 0) -> np.ndarray:
    is_finite = np.isfinite(rows)
    if not is_finite.all():
        row = first_row + is_finite.all(axis=1).argmin()
        value = rows[~is_finite][0]
        detail = "" if np.isnan(value) else ", or a number too large for float32"
        raise InputError(f"{episode.path}: row {row} of {name} holds {value}{detail}")
    return rows


def _fold_tail(values: np.ndarray, count: int) -> np.ndarray:
    """Keep the first `count` rewards or ends, and add the rest to the last of those. For ends, adding is `or`."""
    kept = values[:count].copy()
    if 0 < count < len(values):
        kept[-1] += values[count:].sum().astype(values.dtype)
    return kept


def _tail_matters(stored: Steps, *, used: int) -> bool:
    """Whether the steps after the first `used` hold the episode's end, or its only reward."""
    columns = (stored.rewards, stored.terminated)
    return any(values is not None and values[used:].any() and not values[:used].any() for values in columns)


def _apply_stride(stored: Steps, length: int, stride: int, *, keeps_tail: bool) -> Steps:
    """Merge each `stride` steps into one: actions side by side, rewards summed, and ended if any of them ends.

    The steps after the last frame that is kept are dropped. With `keeps_tail`, their reward and end count for the last
    step that is kept.
    """
    count = (length - 1) // stride
    used = count * stride

    def grouped(values: np.ndarray) -> np.ndarray:
        kept = _fold_tail(values, used) if keeps_tail else values[:used]
        return kept.reshape(count, stride)

    actions, rewards, terminated = stored
    return Steps(
        actions=None if actions is None else actions[:used].reshape(count, stride * actions.shape[1]),
        rewards=None if rewards is None else grouped(rewards).sum(axis=1),
        terminated=None if terminated is None else grouped(terminated).max(axis=1),
    )
