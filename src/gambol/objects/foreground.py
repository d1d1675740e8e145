"""What differs from a still camera's background, apart from noise, shadows and changes of exposure."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

_SAMPLES, _BINS = 32, 12
_MOST_FOREGROUND, _OUTLINED = 0.45, 0.65
_DARKEST_SHADOW, _SHADOW_TINT = 0.1, 0.12


class Background:
    """Of uint8 (T, H, W, 3) frames. `threshold` is the least difference of an object, in levels of 255."""

    def __init__(self, cv2: Any, frames: np.ndarray, threshold: float) -> None:
        self._cv2, self._threshold = cv2, threshold
        samples = frames[np.unique(np.linspace(0, len(frames) - 1, _SAMPLES).astype(int))].astype(np.float32)
        rough = np.median(samples, axis=0)
        samples /= np.stack([_gain(sample, rough) for sample in samples])[:, None, None]
        self.image = _weighted_median(samples, _background_weights(samples, threshold))
        self._scale = max(1, round(min(frames.shape[1:3]) / 100))
        # On all but small frames, a shake of one pixel changes nothing.
        square = np.ones((3, 3) if self._scale > 1 else (1, 1), np.uint8)
        self._low, self._high = cv2.erode(self.image, square), cv2.dilate(self.image, square)

    def objects(self, frame: np.ndarray, least_area: float) -> Iterator[np.ndarray]:
        """Each connected thing's bool mask."""
        cv2, seen = self._cv2, frame.astype(np.float32)
        levelled = cv2.transform(seen, np.diag(1 / (gain := _gain(seen, self.image))))
        gaps = _largest(np.maximum(levelled - self._high, self._low - levelled)) * gain.mean()
        differs = gaps > max(self._threshold, 5 * np.median(gaps[::3, ::3]))
        if not least_area <= differs.sum() <= _MOST_FOREGROUND * differs.size:
            return
        edges = _largest(cv2.morphologyEx(frame, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)))
        ratios = (levelled + 4) / (self.image + 4)
        high, low = _largest(ratios), -_largest(-ratios)
        is_dimmed = (high < 1) & (low > _DARKEST_SHADOW) & (high - low < _SHADOW_TINT)
        for whole in self._parts(differs & ~self._ground(edges, differs), least_area):
            if (whole & ~is_dimmed).sum() > 0.2 * whole.sum():
                parts = self._parts(whole & ~is_dimmed, least_area)
            else:  # all of it is the ground, dimmed: a shadow, or a grey thing
                parts = [] if self._shows_ground(whole, levelled) else [whole]
            yield from (part for part in parts if self._has_outline(part, edges))

    def _ground(self, edges: np.ndarray, differs: np.ndarray) -> np.ndarray:
        """What no edge parts from the unchanged ground: soft shadows, and ground that a resting thing had hidden."""
        count, labels = self._cv2.connectedComponents((edges < 0.7 * self._threshold).astype(np.uint8), connectivity=4)
        is_ground = np.bincount(labels[~differs], minlength=count) > 0.5 * np.bincount(labels.ravel(), minlength=count)
        is_ground[0] = False
        return is_ground[labels]

    def _has_outline(self, mask: np.ndarray, edges: np.ndarray) -> bool:
        rim = mask & ~self._eroded(mask, 1)
        return bool(rim.any() and (edges[rim] > self._threshold).mean() > _OUTLINED)

    def _shows_ground(self, mask: np.ndarray, levelled: np.ndarray) -> bool:
        inner = self._eroded(mask, 2)
        own, ground = ((each - self._cv2.blur(each, (3, 3)))[inner].ravel() for each in (levelled, self.image))
        return bool(own @ ground > 0.6 * np.linalg.norm(own) * np.linalg.norm(ground) + inner.sum())

    def _eroded(self, mask: np.ndarray, reach: int) -> np.ndarray:
        return self._cv2.erode(mask.astype(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8)) > 0

    def _parts(self, mask: np.ndarray, least_area: float) -> list[np.ndarray]:
        cv2, marks = self._cv2, mask.astype(np.uint8)
        if self._scale > 1:
            disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * self._scale + 1,) * 2)
            marks = cv2.morphologyEx(cv2.morphologyEx(marks, cv2.MORPH_CLOSE, disc), cv2.MORPH_OPEN, disc)
        outlines = cv2.findContours(marks, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        large = (line for line in outlines if math.prod(cv2.boundingRect(line)[2:]) >= least_area)
        filled = (cv2.drawContours(np.zeros_like(marks), [line], 0, 1, cv2.FILLED) > 0 for line in large)
        return [part for part in filled if part.sum() >= least_area]


def _largest(channels: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(channels[..., 0], channels[..., 1]), channels[..., 2])


def _gain(frame: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Of each channel, which most of the frame agrees on."""
    return np.median(((frame[::4, ::4] + 4) / (background[::4, ::4] + 4)).reshape(-1, 3), axis=0)


def _background_weights(samples: np.ndarray, threshold: float) -> np.ndarray:
    """(T, H, W). A thing that rests for most of a video would win a plain median.

    But its colours are seen only at pixels that change at some time, and the ground's also at pixels that never do.
    """
    bins = (samples.clip(0, 255) * (_BINS / 256)).astype(np.int32) @ np.array([_BINS**2, _BINS, 1], np.int32)
    changes = (_largest(np.abs(samples - np.median(samples, axis=0))) > threshold).mean(axis=0) > 0.08
    still, everywhere = (np.bincount(some.ravel(), minlength=_BINS**3) for some in (bins[:, ~changes], bins))
    return (((still + 1) / (everywhere + 1)).astype(np.float32) ** 2)[bins]


def _weighted_median(samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
    channels = []
    for channel in np.moveaxis(samples, -1, 0):
        order = channel.argsort(axis=0)
        totals = np.take_along_axis(weights, order, axis=0).cumsum(axis=0)
        middle = np.take_along_axis(order, (totals < totals[-1] / 2).sum(axis=0, keepdims=True), axis=0)
        channels.append(np.take_along_axis(channel, middle, axis=0)[0])
    return np.stack(channels, axis=-1)
