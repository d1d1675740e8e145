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


def find_cameras(space: Space) -> list[Field]:
    """Its grey or colour pictures, and stacks of those. A grid of codes is none."""
    fields = [field for field in ObservationLayout(space).fields if field.image and field.counts is None]
    cameras = [field for field in fields if field.dtype.kind == "f" or field.bounds[1] - field.bounds[0] >= 255]
    if not cameras:
        raise InputError(f"objects are pasted onto images, and the observations are {space}. Add --pixels.")
    return cameras


def frames_in(rows: np.ndarray, field: Field) -> list[np.ndarray]:
    """Views (N, H, W, 3) or (N, H, W, 1) of N observations' frames, oldest first. Depth or alpha is left out."""
    assert field.image is not None
    planes = rows.transpose(0, *(axis + 1 for axis in field.image.axes))
    if planes.ndim == 5:
        return [frames[..., : 3 if frames.shape[3] >= 3 else 1] for frames in np.moveaxis(planes, 3, 0)]
    planes = planes[..., None] if planes.ndim == 3 else planes
    if planes.shape[3] == 4 and field.image.axes[0] == 0:
        return [planes[..., :3]]
    step = 1 if planes.shape[3] % 3 else 3
    return [planes[..., at : at + step] for at in range(0, planes.shape[3], step)]


def as_rgb(frame: np.ndarray, field: Field) -> np.ndarray:
    """A frame of `frames_in` as uint8 (H, W, 3)."""
    black, white = field.bounds
    frame = np.rint((frame - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(frame, (*frame.shape[:2], 3)))


def size_of(field: Field) -> tuple[int, int]:
    assert field.image is not None
    return field.image.height, field.image.width


def draw_on(rows: np.ndarray, field: Field, gliders: Gliders, time: int) -> None:
    """A stack's older frames get the objects where they were then, and none from before time 0."""
    for age, frames in enumerate(reversed(frames_in(rows, field))):
        draw(gliders, frames, max(0, time - age), field.bounds)


class Paster:
    """A function from a batch of named observations to a copy with other objects on each row."""

    def __init__(self, space: Space, distractors: Distractors, seed: int) -> None:
        self.cameras, self.distractors, self.random = find_cameras(space), distractors, np.random.default_rng(seed)

    def __call__(self, observations: Mapping[str, Tensor]) -> dict[str, Tensor]:
        pasted = dict(observations)
        for field in self.cameras:
            rows = observations[field.name].cpu().numpy().copy()
            draw_on(rows, field, self.distractors.launch(size_of(field), self.random, len(rows)), time=64)
            pasted[field.name] = torch.from_numpy(rows).to(observations[field.name].device)
        return pasted
