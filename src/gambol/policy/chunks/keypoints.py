"""A camera's frame as a few points, by the spatial soft arg-max of Levine et al. 2016."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.frames import resize
from gambol.nets.mlp import HIDDEN_GAIN, Dense
from gambol.spaces.observations import Field

POINTS = 16
POINT_SCALE = 3.0  # A frame's edges lie at ± this, so that points spread about as a standardised state does.
MIN_SIDE = 16

_CHANNELS = 32
_PATCH = 4
_KERNEL = 3
_STRIDES = (2, 1, 1)  # of the convolutions after the patches
_LEAST_CONTRAST = 8.0  # of 255


class KeypointEncoder(nn.Module):
    """Four small convolutions give a heat map for each point, whose mean position is the point.

    So few numbers leave the rest of the network little by which to recognise a single frame, which matters with few
    demonstrations. Each convolution's weights are a matrix, as Muon takes them.
    """

    mean: Tensor  # of each colour
    scale: Tensor
    cells: Tensor  # (cells, 2): where each cell of a heat map lies, as (y, x)

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__()
        self.patches = Dense(_PATCH * _PATCH * 3, _CHANNELS)
        self.convolutions = nn.ModuleList(Dense(_KERNEL * _KERNEL * _CHANNELS, _CHANNELS) for _ in _STRIDES)
        self.heat = Dense(_CHANNELS, POINTS)
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("scale", torch.ones(3))
        stride = math.prod(_STRIDES)
        centres = [(torch.arange(0, side // _PATCH, stride) + stride / 2) * _PATCH / side for side in size]
        self.register_buffer("cells", POINT_SCALE * (2 * torch.cartesian_prod(*centres) - 1), persistent=False)

    def initialize(self, generator: torch.Generator) -> None:
        for layer in self.modules():
            if isinstance(layer, Dense):
                nn.init.orthogonal_(layer.weight, 1.0 if layer is self.heat else HIDDEN_GAIN, generator)

    def fit(self, frames: Tensor) -> None:
        """Take the moments of each colour in frames (count, H, W, 3)."""
        colours = frames.reshape(-1, 3).float()
        self.mean.copy_(colours.mean(dim=0))
        self.scale.copy_(1 / colours.std(dim=0).clamp(min=_LEAST_CONTRAST))

    def forward(self, frames: Tensor) -> Tensor:
        """Return the points (batch, POINTS, 2) of float frames (batch, H, W, 3) in 0…255."""
        return self.points_of(self.heat_maps(frames))

    def points_of(self, heat_maps: Tensor) -> Tensor:
        return heat_maps.softmax(dim=2) @ self.cells

    def heat_maps(self, frames: Tensor) -> Tensor:
        """Return the logits (batch, POINTS, cells) of the same frames."""
        # The first convolution has no padding, so it can standardise the colours through its weights.
        weight = self.patches.weight.view(_CHANNELS, _PATCH, _PATCH, 3) * self.scale
        bias = self.patches.bias - (weight * self.mean).sum(dim=(1, 2, 3))
        maps = functional.conv2d(frames.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), bias, _PATCH).relu_()
        for layer, stride in zip(self.convolutions, _STRIDES, strict=True):
            assert isinstance(layer, Dense)
            weight = layer.weight.view(_CHANNELS, _KERNEL, _KERNEL, _CHANNELS).permute(0, 3, 1, 2)
            update = functional.conv2d(maps, weight, layer.bias, stride, _KERNEL // 2).relu_()
            maps = update if stride > 1 else maps + update
        heat = self.heat.forward(maps.permute(0, 2, 3, 1).flatten(1, 2))
        return heat.transpose(1, 2)


class CameraReader(nn.Module):
    """Turns an env's images, in their own layout, range and size, into frames as the data's were read."""

    rows: Tensor
    columns: Tensor

    def __init__(self, field: Field, size: Sequence[int]) -> None:
        super().__init__()
        assert field.image is not None
        self.field = field
        self._image = field.image
        self._resizes = [field.image.height, field.image.width] != list(size)
        if self._resizes:
            self.register_buffer("rows", _resizing_matrix(field.image.height, size[0]), persistent=False)
            self.register_buffer("columns", _resizing_matrix(field.image.width, size[1]), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Return float frames (batch, H, W, 3) in 0…255."""
        image = self._image
        images = images.permute(0, *(axis + 1 for axis in image.axes))
        frames = images.reshape(-1, image.height, image.width, image.channels)[..., :3].float()
        if self._resizes:
            frames = self.columns @ (self.rows @ frames.flatten(2)).unflatten(2, (image.width, -1))
        black, white = self.field.bounds
        return ((frames - black) * (255 / (white - black))).expand(-1, -1, -1, 3)


def _resizing_matrix(old: int, new: int) -> Tensor:
    """Resizing is linear, so resizing the identity gives its matrix, (new, old)."""
    return torch.tensor(resize(np.eye(old, dtype=np.float32), new, old))
