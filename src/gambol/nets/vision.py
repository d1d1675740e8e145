"""A convolutional encoder, sized to its image."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.errors import InputError
from gambol.nets.mlp import ACTIVATIONS, Dense, initialize_layer
from gambol.nets.moments import Moments
from gambol.spaces.observations import Field

Scaling = Literal["bounds", "channel", "pixel"]
MAX_CODES = 4096
_MAX_CELLS = 144  # of the last feature map, which keeps the dense layer small however large the image
_VALUES_FOR_MOMENTS = 2**22


class Layer(NamedTuple):
    filters: int
    kernel: int
    stride: int


def plan_layers(field: Field) -> list[Layer]:
    """From 36 pixels on, the three layers of Mnih et al. 2015. A grid of codes starts by embedding each cell."""
    assert field.image is not None
    side = min(field.image.height, field.image.width)
    embedding = [] if field.counts is None else [Layer(16, 1, 1)]
    if side >= 36:
        return [*embedding, Layer(32, 8, 4), Layer(64, 4, 2), Layer(64, 3, 1)]
    if side >= 16:
        return [*embedding, Layer(32, 4, 2), Layer(64, 3, 2)]
    return [*(embedding or [Layer(16, 3, 1)]), Layer(32, 3, 2)]


class Convolution(nn.Module):
    """Pads just enough that its strides drop no row or column."""

    patches: Tensor | None

    def __init__(self, channels: int, size: Sequence[int], layer: Layer) -> None:
        super().__init__()
        kernel, self.stride = [min(layer.kernel, side) for side in size], layer.stride
        self.padding = [-(side - length) % layer.stride for side, length in zip(size, kernel, strict=True)]
        self.size = [
            (side + 2 * pad - length) // layer.stride + 1
            for side, pad, length in zip(size, self.padding, kernel, strict=True)
        ]
        # Channels last, like the images, so that neither is transposed in memory.
        self.weight = nn.Parameter(torch.zeros(layer.filters, *kernel, channels))
        self.bias = nn.Parameter(torch.zeros(layer.filters))
        # On a small grid, a matrix product of gathered patches is quicker than torch's convolution.
        cells = torch.arange(math.prod(size)).view(*size)
        is_small = cells.numel() <= _MAX_CELLS and not any(self.padding)
        patches = cells.unfold(0, kernel[0], self.stride).unfold(1, kernel[1], self.stride) if is_small else None
        self.register_buffer("patches", None if patches is None else patches.flatten(), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """(batch, height, width, channels), in and out."""
        if self.weight.shape[1:3] == (1, 1) and self.stride == 1:
            return functional.linear(images, self.weight.flatten(1), self.bias)
        if self.patches is not None:
            patches = images.flatten(1, 2).index_select(1, self.patches).view(images.shape[0], *self.size, -1)
            return functional.linear(patches, self.weight.flatten(1), self.bias)
        images, weight = images.permute(0, 3, 1, 2), self.weight.permute(0, 3, 1, 2)
        return functional.conv2d(images, weight, self.bias, self.stride, self.padding).permute(0, 2, 3, 1)


class ImageEncoder(nn.Module):
    """Convolutions, then one dense layer. The image arrives as it is stored, in its own dtype and order of axes.

    Intensities are mapped from their bounds to [0, 1], and then standardised by running moments of each "channel"
    or each "pixel", or by neither with "bounds".
    """

    first_columns: Tensor

    def __init__(self, field: Field, layers: Sequence[Layer], features: int, activation: str, scaling: Scaling) -> None:
        super().__init__()
        assert field.image is not None
        self.field, self._image, self._activation = field, field.image, ACTIVATIONS[activation]
        self._axes = (0, *(axis + 1 for axis in field.image.axes))
        size, channels = [field.image.height, field.image.width], field.image.channels
        self.moments: Moments | None = None
        if field.counts is not None:
            channels = self._lay_out_codes()
        elif scaling != "bounds":
            self.moments = Moments((channels,) if scaling == "channel" else (*size, channels))
        self._channels, self._convolutions, pending = channels, [], list(layers)
        while pending or math.prod(size) > _MAX_CELLS:
            layer = pending.pop(0) if pending else Layer(channels, 3, 2)
            self._convolutions.append(Convolution(channels, size, layer))
            size, channels = self._convolutions[-1].size, layer.filters
        self.convolutions = nn.ModuleList(self._convolutions)
        self.dense = Dense(math.prod(size) * channels, features)

    def _lay_out_codes(self) -> int:
        """Give each channel's codes their own columns, and count them."""
        field = self.field
        assert field.starts is not None
        lowest = self._image.channels_last(field.starts.reshape(field.shape)).min(axis=(0, 1))
        ends = self._image.channels_last((field.starts + field.counts).reshape(field.shape)).max(axis=(0, 1))
        if (total := int((ends - lowest).sum())) > MAX_CODES:
            raise InputError(f"a cell of {field.name} has {total:_} codes; the limit is {MAX_CODES:_}")
        self.register_buffer("first_columns", torch.from_numpy((ends - lowest).cumsum() - ends), persistent=False)
        return total

    def initialize(self, generator: torch.Generator, orthogonal: bool) -> None:
        layers: list[Convolution | Dense] = [*self._convolutions, self.dense]
        for layer in layers:
            initialize_layer(layer.weight, layer.bias, generator, math.sqrt(2) if orthogonal else None)

    def forward(self, images: Tensor) -> Tensor:
        return self.encode(self.read(images))

    def read(self, images: Tensor) -> Tensor:
        values = self._values(images)
        return values if self.moments is None else self.moments.standardize(values)

    def encode(self, values: Tensor) -> Tensor:
        for convolution in self._convolutions:
            values = self._activation(convolution.forward(values))
        return self._activation(self.dense.forward(values.flatten(1)))

    def update(self, images: Tensor) -> None:
        """Take some of the images into the running moments."""
        if self.moments is not None:
            # An odd stride, so that they come from all envs.
            values = self._values(images[:: images.numel() // _VALUES_FOR_MOMENTS | 1])
            self.moments.update(values.reshape(-1, *self.moments.mean.shape))

    def _values(self, images: Tensor) -> Tensor:
        """float32 (batch, height, width, channels), with codes one-hot."""
        image = self._image
        cells = images.permute(self._axes).reshape(-1, image.height, image.width, image.channels)
        if self.field.counts is not None:
            blank = self.dense.bias.new_zeros(*cells.shape[:3], self._channels)
            return blank.scatter_(3, cells.long() + self.first_columns, 1.0)
        low, high = self.field.bounds
        values = cells.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        return (values.sub_(low) if low else values).mul_(1 / (high - low))
