"""What a model has learnt from."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gambol.config.world import CONTEXT, PRESETS
from gambol.episodes import Clips
from gambol.storage import Tree
from gambol.world.base import pixels_of
from gambol.world.splits import LearntEpisodes, spread_evenly

_START_BYTES = 2**22  # for all of a model's recorded contexts
_MIN_STARTS = 4
_MAX_STARTS = 128
_MIN_EPISODES_FOR_TRUE_STARTS = 8


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The data of a model's latest training, and the episodes of all its trainings."""

    data: str  # the data set's absolute path
    reading: Tree  # the options that it was read with
    digest: str  # of its content
    held_out: float
    preset: str
    learnt: LearntEpisodes
    validated: np.ndarray  # digests of the episodes that chose checkpoints
    starts: Tree  # recorded contexts, for the model as an env

    def state_dict(self) -> Tree:
        """Two entries of a stored model."""
        return {
            "origin": vars(self) | {"learnt": np.array(sorted(self.learnt.digests), np.int64)},
            "learnt_prefixes": np.array(sorted(self.learnt.prefixes.items()), np.int64).reshape(-1, 2),
        }

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        """Read the two entries that `state_dict` wrote."""
        origin = state["origin"]
        assert origin["preset"] in PRESETS
        if "learnt_prefixes" in state:
            prefixes = dict(state["learnt_prefixes"].tolist())
        else:  # such a file tells only which episodes gave up their ends, and not where those began
            prefixes = dict.fromkeys(np.intersect1d(origin["learnt"], origin["validated"]).tolist(), 0)
        learnt = LearntEpisodes(frozenset(origin["learnt"].tolist()), prefixes)
        return cls(**(origin | {"learnt": learnt}))


def start_contexts(clips: Clips) -> Tree:
    """Contexts for the model as an env: the starts of some episodes, or with only a few, clips from all over them."""
    episodes, starts, stops = clips.spans.T
    candidates = clips
    if len(episodes) >= _MIN_EPISODES_FOR_TRUE_STARTS:
        candidates = clips.within(np.column_stack([episodes, starts, starts + clips.length]))
    context_bytes = max(1, pixels_of(candidates.take([0]), slice(CONTEXT)).nbytes)
    count = min(_MAX_STARTS, max(_MIN_STARTS, _START_BYTES // context_bytes))
    batch = candidates.take(spread_evenly(candidates, count))
    frames = pixels_of(batch, slice(CONTEXT))
    states = np.empty((len(frames), CONTEXT, 0), np.float32) if batch.states is None else batch.states[:, :CONTEXT]
    return {"frames": frames, "states": states, "longest": int((stops - starts).max()) - CONTEXT}
