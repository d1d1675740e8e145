"""Which clips a model learns from, which choose its checkpoint, and which are kept for its evaluation."""

from typing import NamedTuple

import numpy as np

from gambol.episodes import Clips
from gambol.errors import InputError

_LEAST_FOR_WHOLE_EPISODES = 5


class Split(NamedTuple):
    train: Clips
    validation: Clips
    test: Clips


def split_clips(clips: Clips, share: float, learnt: np.ndarray) -> Split:
    """The content of the episodes decides, not a seed or their order, so every run on a data set holds out the same.

    Episodes whose digest is in `learnt` are held out last. With only a few, validation takes the end of one.
    """
    spans = clips.spans[np.lexsort((clips.digests, np.isin(clips.digests, learnt)))]
    count = max(1, round(share * len(spans)))
    if len(spans) >= _LEAST_FOR_WHOLE_EPISODES:
        return Split(*(clips.within(_in_order(part)) for part in np.split(spans, [count, 2 * count])[::-1]))
    try:
        share = max(share, 0.15 if len(spans) == 1 else 0.25)
        kept, test = clips.split(share) if len(spans) == 1 else (clips.within(spans[1:]), clips.within(spans[:1]))
        longest = int(np.argmax(kept.spans[:, 2] - kept.spans[:, 1]))
        start, validation = kept.within(kept.spans[[longest]]).split(share)
    except InputError:
        raise InputError(
            f"the data is too short: {len(spans)} episodes, with {clips.spans[:, 2].sum():,} frames in all. Training, "
            f"validation and evaluation each need their own clips of {clips.length} frames: that takes "
            f"{_LEAST_FOR_WHOLE_EPISODES} episodes, or one of {5 * clips.length} frames. "
            "Or lower --horizon or --stride."
        ) from None
    return Split(clips.within(_in_order(np.r_[start.spans, np.delete(kept.spans, longest, 0)])), validation, test)


def spread_evenly(clips: Clips, count: int) -> np.ndarray:
    """The numbers of up to `count` clips."""
    return np.unique(np.linspace(0, len(clips) - 1, count).round().astype(np.int64))


def _in_order(spans: np.ndarray) -> np.ndarray:
    return spans[spans[:, 0].argsort()]
