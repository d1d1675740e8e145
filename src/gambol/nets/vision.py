"""A convolutional encoder, sized to its image."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.errors import InputError
from gambol.nets.invariance import feature_map_loss
from gambol.nets.mlp import ACTIVATIONS, HIDDEN_GAIN, Dense, initialize_layer
from gambol.nets.moments import Moments
from gambol.spaces.observations import Field

Scaling = Literal["bounds", "channel", "pixel"]
MAX_CODES = 4096
_MAX_CELLS = 144  # of the last feature map, which keeps the dense layer small however large the image
_VALUES_FOR_MOMENTS = 2**22


class Layer(NamedTuple):
    """The size of one convolution."""

    filters: int
    kernel: int
    stride: int


_NATURE_CNN = (
    Layer(filters=32, kernel=8, stride=4),
    Layer(filters=64, kernel=4, stride=2),
    Layer(filters=64, kernel=3, stride=1),
)
_NATURE_CNN_MIN_SIDE = 36
_SMALL_CNN = (Layer(filters=32, kernel=4, stride=2), Layer(filters=64, kernel=3, stride=2))
_SMALL_CNN_MIN_SIDE = 16
_TINY_CNN = (Layer(filters=16, kernel=3, stride=1), Layer(filters=32, kernel=3, stride=2))
_EMBEDDING = Layer(filters=16, kernel=1, stride=1)


def plan_layers(field: Field) -> list[Layer]:
    """Choose the convolutions for an image. From 36 pixels on, they are the three of Mnih et al. 2015.

    A grid of categorical codes starts by embedding each cell.
    """
    assert field.image is not None
    side = min(field.image.height, field.image.width)
    embedding = [] if field.counts is None else [_EMBEDDING]
    if side >= _NATURE_CNN_MIN_SIDE:
        return [*embedding, *_NATURE_CNN]
    if side >= _SMALL_CNN_MIN_SIDE:
        return [*embedding, *_SMALL_CNN]
    return [_EMBEDDING, _TINY_CNN[-1]] if embedding else list(_TINY_CNN)


class Convolution(nn.Module):
    """A convolution that pads just enough for its strides to drop no row or column. `size` is that of its output."""

    patches: Tensor | None

    def __init__(self, channels: int, size: Sequence[int], layer: Layer) -> None:
        super().__init__()
        kernel = [min(layer.kernel, side) for side in size]
        self.stride = layer.stride
        self.padding = [-(side - length) % layer.stride for side, length in zip(size, kernel, strict=True)]
        self.size = [
            (side + 2 * pad - length) // layer.stride + 1
            for side, pad, length in zip(size, self.padding, kernel, strict=True)
        ]
        # The weights have their channels last, like the images, so that neither is transposed in memory.
        self.weight = nn.Parameter(torch.zeros(layer.filters, *kernel, channels))
        self.bias = nn.Parameter(torch.zeros(layer.filters))
        # On a small grid, a matrix product of gathered patches is quicker than torch's convolution.
        cells = torch.arange(math.prod(size)).view(*size)
        patches = None
        if cells.numel() <= _MAX_CELLS and not any(self.padding):
            patches = cells.unfold(0, kernel[0], self.stride).unfold(1, kernel[1], self.stride).flatten()
        self.register_buffer("patches", patches, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Convolve. The input and the output are both (batch, height, width, channels)."""
        if self.weight.shape[1:3] == (1, 1) and self.stride == 1:
            return functional.linear(images, self.weight.flatten(1), self.bias)
        if self.patches is not None:
            patches = images.flatten(1, 2).index_select(1, self.patches).view(images.shape[0], *self.size, -1)
            return functional.linear(patches, self.weight.flatten(1), self.bias)
        images = images.permute(0, 3, 1, 2)
        weight = self.weight.permute(0, 3, 1, 2)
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
        self.field = field
        self._image = field.image
        self._activation = ACTIVATIONS[activation]
        self._axes = (0, *(axis + 1 for axis in field.image.axes))
        size = [field.image.height, field.image.width]
        channels = field.image.channels
        self.moments: Moments | None = None
        if field.counts is not None:
            channels = self._lay_out_codes()
        elif scaling != "bounds":
            self.moments = Moments((channels,) if scaling == "channel" else (*size, channels))
        self.channels = channels  # that the first convolution reads

        # After the given layers, further ones halve the feature map until it is small enough.
        self._convolutions: list[Convolution] = []
        pending = list(layers)
        while pending or math.prod(size) > _MAX_CELLS:
            layer = pending.pop(0) if pending else Layer(filters=channels, kernel=3, stride=2)
            convolution = Convolution(channels, size, layer)
            self._convolutions.append(convolution)
            size = convolution.size
            channels = layer.filters
        self.convolutions = nn.ModuleList(self._convolutions)
        self.dense = Dense(math.prod(size) * channels, features)
        self.layers: list[Convolution | Dense] = [*self._convolutions, self.dense]

    def _lay_out_codes(self) -> int:
        """Give each channel's codes their own one-hot columns, and return the number of columns."""
        field = self.field
        assert field.starts is not None
        lowest = self._image.channels_last(field.starts.reshape(field.shape)).min(axis=(0, 1))
        ends = self._image.channels_last((field.starts + field.counts).reshape(field.shape)).max(axis=(0, 1))
        total = int((ends - lowest).sum())
        if total > MAX_CODES:
            raise InputError(f"a cell of {field.name} has {total:_} codes; the limit is {MAX_CODES:_}")
        self.register_buffer("first_columns", torch.from_numpy((ends - lowest).cumsum() - ends), persistent=False)
        return total

    def initialize(self, generator: torch.Generator, *, orthogonal: bool) -> None:
        for layer in self.layers:
            initialize_layer(layer.weight, layer.bias, generator, orthogonal_gain=HIDDEN_GAIN if orthogonal else None)

    def forward(self, images: Tensor) -> Tensor:
        return self.encode(self.read(images))

    def read(self, images: Tensor) -> Tensor:
        """Turn stored images into the standardised floats (batch, height, width, channels) that `encode` takes."""
        values = self._values(images)
        return values if self.moments is None else self.moments.standardize(values)

    def encode(self, values: Tensor) -> Tensor:
        """Return the features (batch, features) of what `read` gave."""
        return self.feature_maps(values)[-1]

    def feature_maps(self, values: Tensor) -> list[Tensor]:
        """Return each convolution's activations for what `read` gave, and then the features."""
        maps = []
        for convolution in self._convolutions:
            values = self._activation(convolution.forward(values))
            maps.append(values)
        return [*maps, self._activation(self.dense.forward(values.flatten(1)))]

    def invariance_loss(self, pasted: Tensor, clean: Tensor) -> Tensor:
        """How differently it sees stored images with and without pasted objects, in all layers but the first."""
        layers = [maps.chunk(2) for maps in self.feature_maps(self.read(torch.cat([pasted, clean])))[1:]]
        return feature_map_loss([own for own, _ in layers], [target for _, target in layers])

    def update(self, images: Tensor) -> None:
        """Take some of the images into the running moments."""
        if self.moments is not None:
            stride = images.numel() // _VALUES_FOR_MOMENTS
            if stride % 2 == 0:  # An even stride would skip some envs altogether.
                stride += 1
            values = self._values(images[::stride])
            self.moments.update(values.reshape(-1, *self.moments.mean.shape))

    def _values(self, images: Tensor) -> Tensor:
        """Return float32 (batch, height, width, channels), with intensities in [0, 1] and codes one-hot."""
        image = self._image
        cells = images.permute(self._axes).reshape(-1, image.height, image.width, image.channels)
        if self.field.counts is not None:
            blank = self.dense.bias.new_zeros(*cells.shape[:3], self.channels)
            return blank.scatter_(3, cells.long() + self.first_columns, 1.0)
        low, high = self.field.bounds
        values = cells.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        if low:
            values.sub_(low)
        return values.mul_(1 / (high - low))
