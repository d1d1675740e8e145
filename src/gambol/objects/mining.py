"""Finding the things that move in a video."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gambol.config.objects import MiningOptions
from gambol.config.resolve import parse_group
from gambol.errors import InputError, import_extra
from gambol.objects.cache import ObjectCache
from gambol.objects.flow import Flow
from gambol.objects.foreground import Background
from gambol.objects.slivers import SliverFilter
from gambol.objects.sprite import Sprite

_LEAST_SIDE = 12
_WORKING_SIDE = 384  # larger frames are shrunk to find objects, which are then cut from the full frame
_LEAST_PIXELS = 9
_MOST_LABELS = 255

# A shot is kept in memory whole, so a long one is split.
_LEAST_SHOT_FRAMES = 6
_SHOT_BYTES = 2**28
_SPLIT_NO_SOONER = 32  # frames
_SPLIT_NO_LATER = 400


@dataclass
class Tally:
    """What a miner has seen so far."""

    frames: int = 0
    camera_moved: int = 0  # frames that were left out for that reason
    found: int = 0
    slivers: int = 0  # moving parts that were dropped as pieces of something larger


@dataclass
class _Shot:
    """Consecutive frames from a still camera, which share a background."""

    frames: list[np.ndarray]
    shrunk: list[np.ndarray]
    flows: list[np.ndarray | None] = field(default_factory=list)  # to the next frame; None if an episode ends


def mine(frames: Iterable[np.ndarray], cache: ObjectCache, masks: Iterable[Any] | None = None, **options: Any) -> int:
    """Put the moving things of one video into a cache, and return how many there were. It streams.

    Args:
        frames: uint8 (H, W, 3) each. Without `masks`, the camera must be still for a while.
        cache: Where the objects go.
        masks: For each frame, (H, W) labels with 0 for the background, or truth values, or (N, H, W) masks.
        options: `threshold`, `min_area` and `min_motion`, as for `gambol objects mine`.
    """
    miner = Miner(parse_group(MiningOptions, options))
    for sprite in miner.sprites(frames, masks):
        cache.add_sprites([sprite])
    return miner.tally.found


class Miner:
    """Cuts moving objects out of videos, by the user's masks or by background subtraction."""

    def __init__(self, options: MiningOptions) -> None:
        self.tally = Tally()
        self._options = options
        self._cv2 = import_extra("cv2", "video", "mining objects")
        self._flow = Flow(self._cv2)

    def sprites(
        self, frames: Iterable[np.ndarray], masks: Iterable[Any] | None = None, cuts: Container[int] = ()
    ) -> Iterator[Sprite]:
        """Yield each moving object of each frame.

        After a frame whose number is in `cuts`, the same camera shows another episode.
        """
        checked = self._checked(frames)
        found = self._by_subtraction(checked, cuts) if masks is None else self._by_masks(checked, iter(masks))
        for sprite in found:
            if sprite is not None:
                self.tally.found += 1
                yield sprite

    def _checked(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Check and count the frames, and copy each, because its source may reuse the array."""
        shape = None
        for given in frames:
            frame = np.array(given, order="C")
            shape = shape or (*frame.shape[:2], 3)
            if frame.dtype != np.uint8 or frame.shape != shape or min(shape[:2]) < _LEAST_SIDE:
                raise InputError(
                    f"frames to mine are uint8 (H, W, 3), all of one size and at least {_LEAST_SIDE} pixels a side; "
                    f"got {frame.dtype} {frame.shape}"
                )
            self.tally.frames += 1
            yield frame

    def _by_masks(self, frames: Iterator[np.ndarray], masks: Iterator[Any]) -> Iterator[Sprite | None]:
        previous = None
        previous_masks: list[np.ndarray] = []
        for frame in frames:
            labels = next(masks, None)
            if labels is None:
                raise InputError("there are fewer masks than frames")
            if previous is not None and previous_masks:
                first = self._shrink(previous)
                second = self._shrink(frame)
                flow = self._flow.between(first, second)
                for mask in previous_masks:
                    motion = self._motion(first, second, self._resize_mask(mask, like=first), flow)
                    if motion is not None:
                        yield self._cut(previous, mask, motion, shrunk=first)
            previous = frame
            previous_masks = self._split_labels(np.asarray(labels), frame)
        if next(masks, None) is not None:
            raise InputError("there are more masks than frames")

    def _split_labels(self, labels: np.ndarray, frame: np.ndarray) -> list[np.ndarray]:
        """Turn a frame's labels, truth values or stack of masks into a bool mask for each large enough object."""
        size = frame.shape[:2]
        if labels.shape[-2:] != size or labels.ndim > 3 or labels.dtype.kind not in "fiub":
            raise InputError(f"the masks of a frame of {size} are labels of that shape, or a stack; got {labels.shape}")
        least_area = self._least_area(frame)
        is_stack = labels.ndim == 3
        if labels.dtype.kind == "f" and (is_stack or labels.max() <= 1):  # probabilities
            labels = labels > 0.5
        if is_stack:
            return [mask for mask in labels.astype(bool) if mask.sum() >= least_area]
        if labels.dtype == bool:
            _, labels = self._cv2.connectedComponents(labels.astype(np.uint8))
        names, areas = np.unique(labels[labels > 0], return_counts=True)
        return [labels == name for name in names[areas >= least_area][:_MOST_LABELS]]

    def _by_subtraction(self, frames: Iterator[np.ndarray], cuts: Container[int]) -> Iterator[Sprite | None]:
        """Split the video into shots wherever the camera moves, and mine each."""
        first = next(frames, None)
        if first is None:
            return
        longest = int(np.clip(_SHOT_BYTES // first.nbytes, _SPLIT_NO_SOONER, _SPLIT_NO_LATER))
        shot = _Shot([first], [self._shrink(first)])
        for previous_number, frame in enumerate(frames):
            shrunk = self._shrink(frame)
            flow = None if previous_number in cuts else self._flow.between(shot.shrunk[-1], shrunk)
            camera_moved = flow is not None and self._flow.camera_moves(shot.shrunk[-1], flow)
            if camera_moved or len(shot.frames) == longest:
                if len(shot.frames) < _LEAST_SHOT_FRAMES:
                    self.tally.camera_moved += len(shot.frames)
                yield from self._in_shot(shot)
                shot = _Shot([frame], [shrunk])
            else:
                shot.frames.append(frame)
                shot.shrunk.append(shrunk)
                shot.flows.append(flow)
        yield from self._in_shot(shot)

    def _in_shot(self, shot: _Shot) -> Iterator[Sprite | None]:
        if len(shot.frames) < _LEAST_SHOT_FRAMES:
            return
        threshold = 255 * self._options.threshold
        background = Background(self._cv2, np.stack(shot.shrunk), threshold)
        for number, flow in enumerate(shot.flows):
            if flow is None:
                continue
            first = shot.shrunk[number]
            second = shot.shrunk[number + 1]
            foreground = background.subtract(first, self._least_area(first))
            if not foreground.parts:
                continue
            slivers = SliverFilter(self._cv2, first, second, foreground, threshold)
            for index, part in enumerate(foreground.parts):
                motion = self._motion(first, second, part, flow)
                if motion is None:
                    continue
                if slivers.is_sliver(index, motion):
                    self.tally.slivers += 1
                else:
                    yield self._cut(shot.frames[number], part, motion, shrunk=first)

    def _motion(self, first: np.ndarray, second: np.ndarray, mask: np.ndarray, flow: np.ndarray) -> np.ndarray | None:
        """Return a mask's motion between shrunk frames, or None for an object at rest or the trace that one left."""
        if not mask.any():
            return None
        motion = self._flow.of_object(first, second, mask, flow)
        return None if np.hypot(*motion) < self._options.min_motion else motion

    def _cut(self, frame: np.ndarray, mask: np.ndarray, motion: np.ndarray, *, shrunk: np.ndarray) -> Sprite | None:
        """Cut an object from the full frame. Its mask has either size, and its motion is in shrunk pixels."""
        alpha = self._resize_mask(mask, like=frame) * np.uint8(255)
        return Sprite.cut(alpha, frame, motion * np.divide(frame.shape[1::-1], shrunk.shape[1::-1]))

    def _least_area(self, frame: np.ndarray) -> float:
        return max(_LEAST_PIXELS, self._options.min_area * frame.shape[0] * frame.shape[1])

    def _shrink(self, frame: np.ndarray) -> np.ndarray:
        scale = min(1, _WORKING_SIDE / max(frame.shape[:2]))
        height, width = (max(_LEAST_SIDE, round(scale * side)) for side in frame.shape[:2])
        return self._cv2.resize(frame, (width, height), interpolation=self._cv2.INTER_AREA)

    def _resize_mask(self, mask: np.ndarray, *, like: np.ndarray) -> np.ndarray:
        height, width = like.shape[:2]
        if mask.shape == (height, width):
            return mask
        return self._cv2.resize(mask * np.uint8(255), (width, height)) > 127
