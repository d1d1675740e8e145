"""Finding the things that move in a video."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gambol.config.objects import MiningOptions
from gambol.config.resolve import parse_group
from gambol.errors import InputError, import_extra
from gambol.objects.cache import ObjectCache
from gambol.objects.flow import Flow
from gambol.objects.foreground import Background
from gambol.objects.sprite import Sprite

_WORK_SIDE, _WINDOW_BYTES, _WINDOW_FRAMES = 384, 2**28, (32, 400)
_LEAST_STILL_FRAMES, _LEAST_PIXELS, _MOST_LABELS, _LEAST_SIDE = 6, 9, 255, 12


@dataclass
class Tally:
    frames: int = 0
    camera_moved: int = 0  # frames that were left out for that
    found: int = 0


def mine(frames: Iterable[np.ndarray], cache: ObjectCache, masks: Iterable[Any] | None = None, **options: Any) -> int:
    """Put the moving things of one video into a cache, and return how many there were. It streams.

    Args:
        frames: uint8 (H, W, 3) each. Without `masks`, the camera must be still for a while.
        masks: For each frame, (H, W) labels with 0 for the background, or truth values, or (N, H, W) masks.
        options: `threshold`, `min_area` and `min_motion`, as for `gambol objects mine`.
    """
    miner = Miner(parse_group(MiningOptions, options))
    for sprite in miner.sprites(frames, masks):
        cache._add([sprite])
    return miner.tally.found


class Miner:
    def __init__(self, options: MiningOptions) -> None:
        self._cv2, self._options, self.tally = import_extra("cv2", "video", "mining objects"), options, Tally()
        self._flow = Flow(self._cv2)

    def sprites(
        self, frames: Iterable[np.ndarray], masks: Iterable[Any] | None = None, cuts: Container[int] = ()
    ) -> Iterator[Sprite]:
        """After a frame whose number is in `cuts`, the same camera shows another episode."""
        checked = self._checked(frames)
        for sprite in self._unmasked(checked, cuts) if masks is None else self._masked(checked, iter(masks)):
            if sprite is not None:
                self.tally.found += 1
                yield sprite

    def _checked(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        shape = None
        for frame in (np.array(frame, order="C") for frame in frames):
            shape = shape or (*frame.shape[:2], 3)
            if frame.dtype != np.uint8 or frame.shape != shape or min(shape[:2]) < _LEAST_SIDE:
                raise InputError(
                    f"frames to mine are uint8 (H, W, 3), all of one size and at least {_LEAST_SIDE} pixels a side; "
                    f"got {frame.dtype} {frame.shape}"
                )
            self.tally.frames += 1
            yield frame

    def _masked(self, frames: Iterator[np.ndarray], masks: Iterator[Any]) -> Iterator[Sprite | None]:
        before: Any = None
        for frame in frames:
            if (labels := next(masks, None)) is None:
                raise InputError("there are fewer masks than frames")
            if before is not None and before[1]:
                small = self._shrunk(before[0]), self._shrunk(frame)
                flow = self._flow.between(*small)
                yield from (self._sprite(before[0], mask, *small, flow) for mask in before[1])
            before = frame, self._split(np.asarray(labels), frame.shape[:2])
        if next(masks, None) is not None:
            raise InputError("there are more masks than frames")

    def _split(self, labels: np.ndarray, size: tuple[int, ...]) -> list[np.ndarray]:
        if labels.shape[-2:] != size or labels.ndim > 3 or labels.dtype.kind not in "fiub":
            raise InputError(f"the masks of a frame of {size} are labels of that shape, or a stack; got {labels.shape}")
        labels = labels > 0.5 if labels.dtype.kind == "f" and (labels.ndim == 3 or labels.max() <= 1) else labels
        if labels.ndim == 3:
            return [mask for mask in labels.astype(bool) if mask.sum() >= self._least_area(mask)]
        if labels.dtype == bool:
            labels = self._cv2.connectedComponents(labels.astype(np.uint8))[1]
        names, areas = np.unique(labels[labels > 0], return_counts=True)
        return [labels == name for name in names[areas >= self._least_area(labels)][:_MOST_LABELS]]

    def _unmasked(self, frames: Iterator[np.ndarray], cuts: Container[int]) -> Iterator[Sprite | None]:
        """In stretches where the camera is still, each with its own background."""
        if (first := next(frames, None)) is None:
            return
        longest = int(np.clip(_WINDOW_BYTES // first.nbytes, *_WINDOW_FRAMES))
        stretch, small, flows = [first], [self._shrunk(first)], list[Any]()
        for at, frame in enumerate(frames):
            shrunk = self._shrunk(frame)
            flow = None if at in cuts else self._flow.between(small[-1], shrunk)
            has_moved = flow is not None and self._flow.camera_moves(small[-1], flow)
            if has_moved or len(stretch) == longest:
                self.tally.camera_moved += len(stretch) * (len(stretch) < _LEAST_STILL_FRAMES)
                yield from self._in_stretch(stretch, small, flows)
                stretch, small, flows = [frame], [shrunk], []
            else:
                stretch, small, flows = [*stretch, frame], [*small, shrunk], [*flows, flow]
        yield from self._in_stretch(stretch, small, flows)

    def _in_stretch(
        self, frames: list[np.ndarray], small: list[np.ndarray], flows: list[Any]
    ) -> Iterator[Sprite | None]:
        if len(frames) < _LEAST_STILL_FRAMES:
            return
        background = Background(self._cv2, np.stack(small), 255 * self._options.threshold)
        for frame, first, second, flow in zip(frames, small, small[1:], flows, strict=False):
            for mask in () if flow is None else background.objects(first, self._least_area(first)):
                yield self._sprite(frame, mask, first, second, flow)

    def _sprite(
        self, frame: np.ndarray, mask: np.ndarray, first: np.ndarray, second: np.ndarray, flow: np.ndarray
    ) -> Sprite | None:
        """`mask` has the frame's size or the shrunk one. None for a thing at rest, or the trace that one left."""
        small, whole = (self._resized(mask, each.shape[:2]) for each in (first, frame))
        if not small.any():
            return None
        motion = self._flow.of_object(first, second, small, flow)
        if np.hypot(*motion) < self._options.min_motion:
            return None
        return Sprite.cut(whole * np.uint8(255), frame, motion * np.divide(frame.shape[1::-1], first.shape[1::-1]))

    def _least_area(self, frame: np.ndarray) -> float:
        return max(_LEAST_PIXELS, self._options.min_area * frame.shape[0] * frame.shape[1])

    def _shrunk(self, frame: np.ndarray) -> np.ndarray:
        scale = min(1, _WORK_SIDE / max(frame.shape[:2]))
        size = [max(_LEAST_SIDE, round(scale * side)) for side in frame.shape[1::-1]]
        return self._cv2.resize(frame, size, interpolation=self._cv2.INTER_AREA)

    def _resized(self, mask: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        return mask if mask.shape == size else self._cv2.resize(mask * np.uint8(255), size[::-1]) > 127
