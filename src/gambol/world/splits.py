"""Which clips a model learns from, which choose its checkpoint, and which are kept for its evaluation."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gambol.episodes import ClipBatch, Clips
from gambol.errors import InputError

_MIN_EPISODES = 5  # for holding out whole episodes; with fewer, the end of one is held out
_MIN_END_SHARE = 0.25  # of an episode that gives its end to validation
_MIN_SHARE_OF_EACH_END = 0.15  # of an episode that gives one part to validation, and one to the evaluation


class Split(NamedTuple):
    """Three sets of clips that share no frame."""

    train: Clips
    validation: Clips
    test: Clips


@dataclass(frozen=True)
class LearntEpisodes:
    """The episodes that a model, or one that it began as, was trained on. An episode is known by its digest."""

    digests: frozenset[int] = frozenset()
    prefixes: Mapping[int, int] = field(default_factory=dict)  # of those learnt only in part, the frames learnt

    def has_unlearnt_end(self, digest: int) -> bool:
        return digest not in self.digests or digest in self.prefixes

    def including(self, clips: Clips) -> "LearntEpisodes":
        """What has been learnt after training on these clips too."""
        prefixes = dict(self.prefixes)
        for digest, (episode, _, stop) in zip(clips.digests.tolist(), clips.spans.tolist(), strict=True):
            if stop == clips.lengths[episode]:
                prefixes.pop(digest, None)
            elif self.has_unlearnt_end(digest):
                prefixes[digest] = max(stop, prefixes.get(digest, 0))
        return LearntEpisodes(self.digests | set(clips.digests.tolist()), prefixes)


NOTHING_LEARNT = LearntEpisodes()


def split_clips(clips: Clips, share: float, learnt: LearntEpisodes = NOTHING_LEARNT) -> Split:
    """Hold out a share of the episodes for validation, and as many for the evaluation.

    The episodes' content decides, not a seed or their order, so every run on a data set holds out the same. No frame
    that has been `learnt` is held out, and no copy of a held-out episode is trained on. Splitting again after
    training gives the same split, which is how a resumed run and an evaluation find it.
    """
    digests, first_rows = np.unique(clips.digests, return_index=True)
    spans = dict(zip(digests.tolist(), clips.spans[first_rows], strict=True))
    unlearnt = [spans[digest] for digest in spans if digest not in learnt.digests]
    count = min(max(1, round(share * len(clips.spans))), len(unlearnt) // 2, (len(spans) - 1) // 2)
    if len(clips.spans) >= _MIN_EPISODES and count >= 1:
        test = _in_order(clips, unlearnt[:count])
        validation = _in_order(clips, unlearnt[count : 2 * count])
        return Split(_in_order(clips, _other_episodes(clips, validation, test)), validation, test)

    candidates = unlearnt + [spans[digest] for digest in spans if digest in learnt.prefixes]
    try:
        start, validation, test = _hold_out_an_end(clips, candidates, share, has_whole_test=bool(unlearnt))
        validation = _unlearnt_part(validation, learnt)
        test = _unlearnt_part(test, learnt)
    except InputError:
        raise _too_little_data(clips, distinct=len(spans), unlearnt=len(unlearnt)) from None
    return Split(_in_order(clips, [*start.spans, *_other_episodes(clips, validation, test)]), validation, test)


def spread_evenly(clips: Clips, count: int) -> np.ndarray:
    """The numbers of up to `count` clips, evenly spaced."""
    return np.unique(np.linspace(0, len(clips) - 1, count).round().astype(np.int64))


def even_batches(clips: Clips, *, count: int, batch_size: int) -> Iterator[tuple[ClipBatch, float]]:
    """Up to `count` evenly spaced clips in batches, each with its share of them."""
    numbers = spread_evenly(clips, count)
    for start in range(0, len(numbers), batch_size):
        chosen = numbers[start : start + batch_size]
        yield clips.take(chosen), len(chosen) / len(numbers)


def _hold_out_an_end(clips: Clips, candidates: list[np.ndarray], share: float, *, has_whole_test: bool) -> Split:
    """Validate on the end of the longest candidate. The test is the first candidate, or else that episode's very end.

    The result's `train` is only the start of the episode that was cut.
    """
    if not candidates:
        raise InputError("every episode has been learnt")
    if has_whole_test and len(candidates) > 1:
        share = max(share, _MIN_END_SHARE)
        test = _in_order(clips, candidates[:1])
        rest = _in_order(clips, [max(candidates[1:], key=_frame_count)])
    else:
        share = max(share, _MIN_SHARE_OF_EACH_END)
        rest, test = _in_order(clips, [max(candidates, key=_frame_count)]).split(share)
    start, validation = rest.split(share)
    return Split(start, validation, test)


def _unlearnt_part(clips: Clips, learnt: LearntEpisodes) -> Clips:
    """Of clips within one span, those after the frames that have been learnt."""
    ((episode, start, stop),) = clips.spans.tolist()
    start = max(start, learnt.prefixes.get(clips.digests.item(), 0))
    if stop - start < clips.length:
        raise InputError("too little of the episode's end is unlearnt")
    return clips.within(np.array([[episode, start, stop]]))


def _too_little_data(clips: Clips, *, distinct: int, unlearnt: int) -> InputError:
    long_episode = f"one of {5 * clips.length} frames"
    if unlearnt < distinct:
        return InputError(
            f"the model has already learnt from {distinct - unlearnt:,} of these {distinct:,} episodes, and what it "
            "has learnt never counts as held out. Add episodes that are new to it: either two, so that the data has "
            f"at least {_MIN_EPISODES} in all, or {long_episode}."
        )
    copies = f" ({distinct} without their copies)" if distinct < len(clips.spans) else ""
    return InputError(
        f"the data is too short: {len(clips.spans)} episodes{copies}, with {clips.spans[:, 2].sum():,} frames in all. "
        f"Training, validation and evaluation each need their own clips of {clips.length} frames: that takes "
        f"{_MIN_EPISODES} episodes, or {long_episode}. Or lower --horizon or --stride."
    )


def _other_episodes(clips: Clips, validation: Clips, test: Clips) -> list[np.ndarray]:
    held_out = np.concatenate([validation.digests, test.digests])
    return list(clips.spans[~np.isin(clips.digests, held_out)])


def _in_order(clips: Clips, spans: list[np.ndarray]) -> Clips:
    return clips.within(np.array(sorted(spans, key=lambda span: span[0])))


def _frame_count(span: np.ndarray) -> int:
    _, start, stop = span
    return int(stop - start)
