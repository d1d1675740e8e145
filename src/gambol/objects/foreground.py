"""Background subtraction: what differs from a still camera's background, apart from noise, shadows and exposure."""

import math
from typing import Any, NamedTuple

import numpy as np

_SAMPLED_FRAMES = 32
_COLOUR_BINS = 12  # for each channel
_CHANGING_SHARE = 0.08  # a pixel counts as changing if it differs from its median in this share of the frames
_BLACK_OFFSET = 4  # added to both sides of a ratio of colours, so that noise in dark pixels does not swamp it
_NOISE_FACTOR = 5  # a difference must be this many times the frame's median difference
_MOST_FOREGROUND = 0.45  # with more of the frame changed, the background does not describe it
_WEAK_EDGE = 0.7  # of the threshold
_OUTLINED_SHARE = 0.65  # of an object's rim must lie on an edge of the frame

# A shadow dims every channel by about the same ratio, and leaves the background's texture visible.
_DARKEST_SHADOW = 0.1
_SHADOW_TINT = 0.12
_LEAST_UNDIMMED_SHARE = 0.2
_TEXTURE_CORRELATION = 0.6


class Foreground(NamedTuple):
    """What a frame shows in front of the background. Every array is (H, W)."""

    parts: list[np.ndarray]  # a bool mask for each connected and outlined part
    shadows: np.ndarray  # bool
    differences: np.ndarray  # from the background, in levels of 255


class Background:
    """The background of uint8 (T, H, W, 3) frames. `threshold` is the least difference from it, in levels of 255."""

    def __init__(self, cv2: Any, frames: np.ndarray, threshold: float) -> None:
        self._cv2 = cv2
        self._threshold = threshold
        self.image = _estimate_background(frames, threshold)
        self._grain = grain_of(frames[0])
        # Each pixel may take any value of its neighbours, so that a shake of one pixel changes nothing.
        # On small frames that would hide too much.
        neighbourhood = np.ones((3, 3) if self._grain > 1 else (1, 1), np.uint8)
        self._low = cv2.erode(self.image, neighbourhood)
        self._high = cv2.dilate(self.image, neighbourhood)

    def subtract(self, frame: np.ndarray, least_area: float) -> Foreground:
        """Find the parts of a frame that are not background, and that cover at least `least_area` pixels."""
        cv2 = self._cv2
        pixels = frame.astype(np.float32)
        gain = exposure_gain(pixels, self.image)
        levelled = cv2.transform(pixels, np.diag(1 / gain))
        differences = channel_max(np.maximum(levelled - self._high, self._low - levelled)) * gain.mean()
        differs = differences > max(self._threshold, _NOISE_FACTOR * np.median(differences[::3, ::3]))
        if not least_area <= differs.sum() <= _MOST_FOREGROUND * differs.size:
            return Foreground(parts=[], shadows=np.zeros_like(differs), differences=differences)

        edges = channel_max(cv2.morphologyEx(frame, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)))
        is_dimmed = self._is_dimmed(levelled)
        parts = []
        for blob in self._components(differs & ~self._joins_background(edges, differs), least_area):
            undimmed = blob & ~is_dimmed
            if undimmed.sum() > _LEAST_UNDIMMED_SHARE * blob.sum():
                parts += self._components(undimmed, least_area)
            elif not self._shows_background(blob, levelled):  # a grey object, and not a shadow
                parts.append(blob)
        outlined = [part for part in parts if self._has_outline(part, edges)]
        return Foreground(parts=outlined, shadows=differs & is_dimmed, differences=differences)

    def _is_dimmed(self, levelled: np.ndarray) -> np.ndarray:
        """Mark the pixels whose colour is the background's, but darker."""
        ratios = (levelled + _BLACK_OFFSET) / (self.image + _BLACK_OFFSET)
        highest = channel_max(ratios)
        lowest = -channel_max(-ratios)
        return (highest < 1) & (lowest > _DARKEST_SHADOW) & (highest - lowest < _SHADOW_TINT)

    def _joins_background(self, edges: np.ndarray, differs: np.ndarray) -> np.ndarray:
        """Mark what no edge separates from the unchanged background: soft shadows, and what a resting object hid."""
        is_smooth = edges < _WEAK_EDGE * self._threshold
        count, labels = self._cv2.connectedComponents(is_smooth.astype(np.uint8), connectivity=4)
        unchanged_areas = np.bincount(labels[~differs], minlength=count)
        areas = np.bincount(labels.ravel(), minlength=count)
        is_background = unchanged_areas > 0.5 * areas
        is_background[0] = False  # the edges themselves
        return is_background[labels]

    def _has_outline(self, mask: np.ndarray, edges: np.ndarray) -> bool:
        rim = mask & ~self._erode(mask, radius=1)
        return bool(rim.any() and (edges[rim] > self._threshold).mean() > _OUTLINED_SHARE)

    def _shows_background(self, mask: np.ndarray, levelled: np.ndarray) -> bool:
        """Tell whether the fine texture under a mask is correlated with the background's."""
        inner = self._erode(mask, radius=2)
        texture = self._fine_texture(levelled)[inner].ravel()
        background_texture = self._fine_texture(self.image)[inner].ravel()
        needed = _TEXTURE_CORRELATION * np.linalg.norm(texture) * np.linalg.norm(background_texture)
        return bool(texture @ background_texture > needed + inner.sum())  # the last term rules out two flat surfaces

    def _fine_texture(self, image: np.ndarray) -> np.ndarray:
        return image - self._cv2.blur(image, (3, 3))

    def _erode(self, mask: np.ndarray, *, radius: int) -> np.ndarray:
        side = 2 * radius + 1
        return self._cv2.erode(mask.astype(np.uint8), np.ones((side, side), np.uint8)) > 0

    def _components(self, mask: np.ndarray, least_area: float) -> list[np.ndarray]:
        """Split a mask into its large connected components, with cracks closed, specks removed and holes filled."""
        cv2 = self._cv2
        marks = mask.astype(np.uint8)
        if self._grain > 1:
            side = 2 * self._grain + 1
            disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
            marks = cv2.morphologyEx(marks, cv2.MORPH_CLOSE, disc)
            marks = cv2.morphologyEx(marks, cv2.MORPH_OPEN, disc)
        contours, _ = cv2.findContours(marks, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        components = []
        for contour in contours:
            if math.prod(cv2.boundingRect(contour)[2:]) < least_area:
                continue
            filled = cv2.drawContours(np.zeros_like(marks), [contour], contourIdx=0, color=1, thickness=cv2.FILLED) > 0
            if filled.sum() >= least_area:
                components.append(filled)
        return components


def grain_of(frame: np.ndarray) -> int:
    """Return the size in pixels of the smallest detail that matters, which is a hundredth of the shorter side."""
    return max(1, round(min(frame.shape[:2]) / 100))


def channel_max(image: np.ndarray) -> np.ndarray:
    """Return `image.max(axis=-1)` of three channels, several times faster."""
    return np.maximum(np.maximum(image[..., 0], image[..., 1]), image[..., 2])


def exposure_gain(frame: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the factor (3,) by which each channel of most of a float frame is brighter than the reference."""
    ratios = (frame[::4, ::4] + _BLACK_OFFSET) / (reference[::4, ::4] + _BLACK_OFFSET)
    return np.median(ratios.reshape(-1, 3), axis=0)


def _estimate_background(frames: np.ndarray, threshold: float) -> np.ndarray:
    """Return the float (H, W, 3) weighted median of evenly spread frames, after levelling their exposure."""
    chosen = np.unique(np.linspace(0, len(frames) - 1, _SAMPLED_FRAMES).astype(int))
    samples = frames[chosen].astype(np.float32)
    median = np.median(samples, axis=0)
    samples /= np.stack([exposure_gain(sample, median) for sample in samples])[:, None, None]
    return _weighted_median(samples, _background_weights(samples, threshold))


def _background_weights(samples: np.ndarray, threshold: float) -> np.ndarray:
    """Weight each pixel (T, H, W) by how typical its colour is of the pixels that never change.

    An object that rests for most of a video would win a plain median. But its colours are seen only at pixels that
    change at some time, whereas the background's colours are also seen at pixels that never do.
    """
    levels = (samples.clip(0, 255) * (_COLOUR_BINS / 256)).astype(np.int32)
    bins = levels @ np.array([_COLOUR_BINS**2, _COLOUR_BINS, 1], np.int32)
    differs = channel_max(np.abs(samples - np.median(samples, axis=0))) > threshold
    changes = differs.mean(axis=0) > _CHANGING_SHARE
    still_counts = np.bincount(bins[:, ~changes].ravel(), minlength=_COLOUR_BINS**3)
    all_counts = np.bincount(bins.ravel(), minlength=_COLOUR_BINS**3)
    still_shares = ((still_counts + 1) / (all_counts + 1)).astype(np.float32)
    return (still_shares**2)[bins]


def _weighted_median(samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Reduce samples (T, H, W, 3) with weights (T, H, W) over time, channel by channel."""
    channels = []
    for channel in np.moveaxis(samples, -1, 0):
        order = channel.argsort(axis=0)
        cumulative = np.take_along_axis(weights, order, axis=0).cumsum(axis=0)
        rank = (cumulative < cumulative[-1] / 2).sum(axis=0, keepdims=True)
        middle = np.take_along_axis(order, rank, axis=0)
        channels.append(np.take_along_axis(channel, middle, axis=0)[0])
    return np.stack(channels, axis=-1)
