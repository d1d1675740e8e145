"""Telling a whole object from a sliver of one.

An arm that moves by less than its own width never uncovers what lies behind it, so it becomes part of the estimated
background. Then only slivers of its edges, and its brightest details, differ from that background. Any part is dropped
if its surroundings move with it. A thin part is also dropped if it is the edge of a wider area of its colour, if the
frame's border cuts it off, or if it lies beside a much larger part. An object that is merely thin, such as a rod, shows
none of these signs.
"""

from typing import Any

import numpy as np

from gambol.objects.foreground import Foreground, channel_max, exposure_gain, grain_of

_THIN = 0.1  # a part is thin if no disc wider than this share of the frame's shorter side fits into it
_LEAST_RIDGE = 0.5  # a thin object's contrast with both its sides, as a share of its difference from the background
_MOST_MOTION_OUTSIDE = 0.5
_MOST_MOTION_OUTSIDE_IF_THIN = 0.15
_MOST_OUTLINE_ON_BORDER = 0.25  # more of a thin part's outline lies on the frame's border if it is only entering
_CRUMB_AREA_SHARE = 0.2  # a thin part this much smaller than its close neighbour has broken off it
_PEER_AREA_RATIO = 2  # parts within this ratio of each other's area may be separate objects that move alike
_NOISE_FACTOR = 3  # a change must be this many times the frame's median change


class SliverFilter:
    """Judges the parts of one frame's foreground, given that frame and the next as uint8 (H, W, 3).

    `threshold` is the least difference of an object from the background, in levels of 255.
    """

    def __init__(
        self, cv2: Any, first: np.ndarray, second: np.ndarray, foreground: Foreground, threshold: float
    ) -> None:
        self._cv2 = cv2
        self._foreground = foreground
        self._grain = grain_of(first)
        self._thin_width = _THIN * min(first.shape[:2])
        self._first = first.astype(np.float32)
        self._second = second.astype(np.float32)
        self._second /= exposure_gain(self._second, self._first)
        self._change = channel_max(np.abs(self._second - self._first))
        self._least_change = max(threshold / 2, _NOISE_FACTOR * float(np.median(self._change[::3, ::3])))
        self._widths = [thickness(cv2, part) for part in foreground.parts]
        self._is_edge = [
            width <= self._thin_width and not self._is_ridge(first, part, width)
            for part, width in zip(foreground.parts, self._widths, strict=True)
        ]

    def is_sliver(self, index: int, motion: np.ndarray) -> bool:
        """Tell whether the foreground's part of this index, which moves by (dx, dy), is a piece of something larger."""
        part = self._foreground.parts[index]
        if self._widths[index] > self._thin_width:
            return self._motion_outside(part, motion) > _MOST_MOTION_OUTSIDE
        return (
            self._is_edge[index]
            or self._outline_on_border(part) > _MOST_OUTLINE_ON_BORDER
            or self._is_crumb(part)
            or self._motion_outside(part, motion) > _MOST_MOTION_OUTSIDE_IF_THIN
        )

    def _outline_on_border(self, part: np.ndarray) -> float:
        """Return the share of a part's outline at which the frame cuts it off."""
        padded = np.pad(part, 1)
        outline = np.diff(padded, axis=0).sum() + np.diff(padded, axis=1).sum()
        on_border = part[[0, -1]].sum() + part[:, [0, -1]].sum()
        return float(on_border / outline)

    def _is_crumb(self, part: np.ndarray) -> bool:
        """Tell whether a part lies right beside a much larger one."""
        is_near = self._distances_from(part) < self._thin_width / 2
        larger = [other for other in self._foreground.parts if part.sum() < _CRUMB_AREA_SHARE * other.sum()]
        return any(other[is_near].any() for other in larger)

    def _distances_from(self, part: np.ndarray) -> np.ndarray:
        return self._cv2.distanceTransform((~part).astype(np.uint8), self._cv2.DIST_L2, self._cv2.DIST_MASK_3)

    def _is_ridge(self, frame: np.ndarray, part: np.ndarray, width: float) -> bool:
        """Tell whether a part stands out from both its sides, by a top-hat transform with a disc just wider than it."""
        cv2 = self._cv2
        radius = int(width / 2) + self._grain + 1
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))
        left, top, columns, rows = cv2.boundingRect(part.astype(np.uint8))
        margin = 2 * radius
        window = np.s_[max(0, top - margin) : top + rows + margin, max(0, left - margin) : left + columns + margin]
        brighter = cv2.morphologyEx(frame[window], cv2.MORPH_TOPHAT, disc)
        darker = cv2.morphologyEx(frame[window], cv2.MORPH_BLACKHAT, disc)
        contrast = channel_max(np.maximum(brighter, darker))[part[window]]
        return bool(contrast.mean() > _LEAST_RIDGE * self._foreground.differences[part].mean())

    def _motion_outside(self, part: np.ndarray, motion: np.ndarray) -> float:
        """Of the nearby change between the frames that the part's motion explains, return the share outside it."""
        cv2 = self._cv2
        forward_error = channel_max(np.abs(self._sample_shifted(self._second, motion) - self._first))
        backward_error = channel_max(np.abs(self._sample_shifted(self._first, -motion) - self._second))
        error = np.maximum(forward_error, backward_error)
        is_explained = (self._change > self._least_change) & (error < self._change / 2)
        explained = np.where(is_explained, self._change - error, 0)

        length = max(cv2.boundingRect(part.astype(np.uint8))[2:])
        is_near = self._distances_from(part) < max(length, self._thin_width)
        is_own = self._footprint(part, motion)
        is_separate = self._footprint(self._separate_from(part), motion)
        inside = explained[is_own].sum()
        outside = explained[is_near & ~is_own & ~is_separate].sum()
        return float(outside / (inside + outside)) if outside else 0.0

    def _separate_from(self, part: np.ndarray) -> np.ndarray:
        """Mark what may move with a whole object: shadows, and objects of a similar size that keep in formation."""
        separate = self._foreground.shadows.copy()
        area = part.sum()
        for other, is_edge in zip(self._foreground.parts, self._is_edge, strict=True):
            if not is_edge and 1 / _PEER_AREA_RATIO <= other.sum() / area <= _PEER_AREA_RATIO:
                separate |= other
        return separate

    def _footprint(self, mask: np.ndarray, motion: np.ndarray) -> np.ndarray:
        """Mark the pixels that a moving mask can change: where it is, where it goes, and a margin."""
        moved = self._sample_shifted(mask.astype(np.float32), -motion) > 0.5
        side = 2 * self._grain + 1
        return self._cv2.dilate((mask | moved).astype(np.uint8), np.ones((side, side), np.uint8)) > 0

    def _sample_shifted(self, image: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Return the float image whose pixel p is `image` at p + shift."""
        cv2 = self._cv2
        return cv2.warpAffine(
            image,
            np.array([[1, 0, shift[0]], [0, 1, shift[1]]], np.float32),
            image.shape[1::-1],
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )


def thickness(cv2: Any, mask: np.ndarray) -> float:
    """Return the diameter in pixels of the largest disc that fits into a bool (H, W) mask."""
    depths = cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)
    return 2 * float(depths.max()) - 1
