"""Pasting onto observations, whatever their cameras' layouts."""

from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from gambol.errors import InputError
from gambol.objects.gliding import Distractors
from gambol.objects.painting import Gliders, draw
from gambol.spaces.observations import Field, ObservationLayout

_PASTING_TIME = 64  # later than any stack is long, so that each of its frames shows the objects elsewhere


def find_cameras(space: Space) -> list[Field]:
    """Find the grey or colour images of a space, and stacks of those. A grid of codes does not count."""
    fields = [field for field in ObservationLayout(space).fields if field.image and field.counts is None]
    cameras = [field for field in fields if field.dtype.kind == "f" or field.bounds[1] - field.bounds[0] >= 255]
    if not cameras:
        raise InputError(f"objects are pasted onto images, and the observations are {space}. Add --pixels.")
    return cameras


def frames_in(rows: np.ndarray, field: Field) -> list[np.ndarray]:
    """Split N observations of a camera into views (N, H, W, 3) or (N, H, W, 1) of their frames, oldest first.

    A channel of depth or alpha is left out.
    """
    assert field.image is not None
    planes = rows.transpose(0, *(axis + 1 for axis in field.image.axes))
    if planes.ndim == 5:  # (N, H, W, stack, channels)
        kept = 3 if planes.shape[4] >= 3 else 1
        return [frames[..., :kept] for frames in np.moveaxis(planes, 3, 0)]
    if planes.ndim == 3:
        planes = planes[..., None]
    channels = planes.shape[3]
    is_channels_last = field.image.axes[0] == 0
    if channels == 4 and is_channels_last:
        return [planes[..., :3]]
    per_frame = 1 if channels % 3 else 3
    return [planes[..., first : first + per_frame] for first in range(0, channels, per_frame)]


def as_rgb(frame: np.ndarray, field: Field) -> np.ndarray:
    """Convert one frame of `frames_in` to uint8 (H, W, 3)."""
    black, white = field.bounds
    frame = np.rint((frame - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(frame, (*frame.shape[:2], 3)))


def size_of(field: Field) -> tuple[int, int]:
    """Return a camera's height and width."""
    assert field.image is not None
    return field.image.height, field.image.width


def draw_on(rows: np.ndarray, field: Field, gliders: Gliders, time: int) -> None:
    """Paint objects onto N observations of a camera, in place.

    A stack's older frames get the objects where they were then, or where they were at time 0 if that is later.
    """
    for age, frames in enumerate(reversed(frames_in(rows, field))):
        draw(gliders, frames, time=max(0, time - age), bounds=field.bounds)


class Paster:
    """An augmentation: it copies a batch of named observations, and pastes different objects onto each row."""

    def __init__(self, space: Space, distractors: Distractors, seed: int) -> None:
        self.cameras = find_cameras(space)
        self.distractors = distractors
        self.random = np.random.default_rng(seed)

    def __call__(self, observations: Mapping[str, Tensor]) -> dict[str, Tensor]:
        pasted = dict(observations)
        for field in self.cameras:
            rows = observations[field.name].cpu().numpy().copy()
            gliders = self.distractors.launch(size_of(field), self.random, rows=len(rows))
            draw_on(rows, field, gliders, time=_PASTING_TIME)
            pasted[field.name] = torch.from_numpy(rows).to(observations[field.name].device)
        return pasted
