"""A camera's encoder, forward and backward.

A convolution is one matrix product, whose left factor reads the patches in place through two tables of offsets. The
tables also let the first layer read an image in the order of axes in which it is stored: (planes, height, width,
depth), where the frames of a stack or leading channels are planes, and trailing channels are the depth.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy import float32

from gambol.learn.compiled import dense
from gambol.learn.compiled.model import OUTPUTS, describe_layer
from gambol.nets.compiled.activations import RELU, activate, activate_backward
from gambol.nets.compiled.aligned import aligned_zeros, empty, plain_int
from gambol.nets.compiled.products import Gathered, multiply
from gambol.nets.compiled.vectors import FLOAT_BYTES
from gambol.nets.jit import concurrent_entry_point
from gambol.nets.mlp import Dense
from gambol.nets.moments import CLIP
from gambol.nets.vision import Convolution, ImageEncoder

_PATCHES_AT_A_TIME = 96  # whose gradients then stay in the second-level cache


@concurrent_entry_point
def standardize(
    images: np.ndarray, rows: np.ndarray, centre: np.ndarray, scale: np.ndarray, clip: float, out: np.ndarray
) -> None:
    """Write (image − centre) · scale, clipped, for these rows of `images` (count, planes, height, line).

    `centre` and `scale` are (planes, line).
    """
    limit = float32(clip)
    for index in range(len(rows)):
        row = rows[index]
        for plane in range(out.shape[1]):
            for y in range(out.shape[2]):
                for x in range(out.shape[3]):
                    value = (float32(images[row, plane, y, x]) - centre[plane, x]) * scale[plane, x]
                    value = limit if value > limit else value
                    out[index, plane, y, x] = -limit if value < -limit else value


@concurrent_entry_point
def convolve(weights: np.ndarray, layer: np.ndarray, patches: Gathered, outputs: np.ndarray) -> None:
    """Write the ReLU of the layer's outputs, (patches, filters)."""
    weight, bias = dense.weight_and_bias(weights, layer)
    multiply(patches, weight.T, bias, outputs)
    activate(outputs, plain_int(RELU))


@concurrent_entry_point
def convolve_backward(
    weights: np.ndarray,
    layer: np.ndarray,
    patches: Gathered,
    outputs: np.ndarray,
    d_outputs: np.ndarray,
    line: int,
    d_inputs: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add the layer's gradient. `d_outputs` is overwritten.

    Unless `d_inputs` is empty, add the gradient of `patches.values` to it. A patch must then consist of lines of
    `line` adjacent values.
    """
    weight, _ = dense.weight_and_bias(weights, layer)
    d_weight, d_bias = dense.weight_and_bias(gradient, layer)
    activate_backward(outputs, d_outputs, plain_int(RELU))
    dense.add_column_sums(d_outputs, d_bias)
    transposed = empty(weight.shape[1], weight.shape[0])
    multiply(Gathered(patches.values, patches.columns, patches.rows), d_outputs, None, transposed)
    dense.add_transposed(transposed, d_weight)
    if not len(d_inputs):
        return
    for first in range(0, len(d_outputs), _PATCHES_AT_A_TIME):
        d_some = d_outputs[first : first + _PATCHES_AT_A_TIME]
        d_patches = empty(len(d_some), weight.shape[1])
        multiply(d_some, weight, None, d_patches)
        for row in range(len(d_patches)):
            for column in range(0, weight.shape[1], line):
                source = d_patches[row, column:]
                target = d_inputs[(patches.rows[first + row] + patches.columns[column]) // FLOAT_BYTES :]
                for index in range(line):
                    target[index] += source[index]


KERNELS = (convolve, convolve_backward)


class _Buffer:
    """Room for arrays of one shape, which starts as zeros. New arrays for each batch would cost page faults."""

    def __init__(self, *shape: int) -> None:
        self._room = np.zeros((0, *shape), float32)

    def take(self, count: int) -> np.ndarray:
        if count > len(self._room):
            self._room = aligned_zeros(count, *self._room.shape[1:])
        return self._room[:count]


class _Layer:
    """A convolution with its ReLU, on inputs of `shape`. A dense layer is one whose kernel covers them whole."""

    def __init__(self, module: Convolution | Dense, shape: tuple[int, ...], weights: np.ndarray) -> None:
        planes, height, width, depth = shape
        kernel: Sequence[int] = (height, width)
        size: Sequence[int] = (1, 1)
        stride = 1
        pad_y = pad_x = 0
        if isinstance(module, Convolution):
            kernel = module.weight.shape[1:3]
            size = module.size
            stride = module.stride
            pad_y, pad_x = module.padding
        self._weights = weights
        self._layer = describe_layer(module.weight, module.bias)
        self.output_shape = (1, *size, int(self._layer[OUTPUTS]))
        self.multiplications = math.prod(size) * module.weight.numel()  # for one image

        padded = (planes, height + 2 * pad_y, width + 2 * pad_x, depth)
        offsets = FLOAT_BYTES * np.arange(math.prod(padded), dtype=np.int64).reshape(padded)
        self._image_bytes = FLOAT_BYTES * offsets.size
        self._corners = offsets[0, ::stride, ::stride, 0][: size[0], : size[1]].ravel()
        self._rows = self._corners
        self._columns = offsets[:, : kernel[0], : kernel[1]].transpose(1, 2, 0, 3).ravel()
        self._line = kernel[1] * depth
        self._inside = np.s_[:, :, pad_y : pad_y + height, pad_x : pad_x + width]
        self._padded = _Buffer(*padded) if pad_y or pad_x else None
        self._outputs = _Buffer(*self.output_shape)
        self._d_inputs = _Buffer(*padded)

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs, which the next call overwrites."""
        count = len(inputs)
        if self._padded is not None:
            padded = self._padded.take(count)
            padded[self._inside] = inputs
            inputs = padded
        patches = count * len(self._corners)
        if patches > len(self._rows):
            self._rows = (self._image_bytes * np.arange(count)[:, None] + self._corners).ravel()
        self._patches = Gathered(inputs.reshape(-1), self._rows[:patches], self._columns)
        outputs = self._outputs.take(count)
        convolve(self._weights, self._layer, self._patches, outputs.reshape(patches, -1))
        return outputs

    def backward(self, d_outputs: np.ndarray, gradient: np.ndarray, *, is_first: bool) -> np.ndarray:
        """Add to `gradient`, and return that of the last pass's inputs. For the first layer, that has no rows."""
        count = len(d_outputs)
        outputs = self._outputs.take(count).reshape(len(self._patches.rows), -1)
        d_outputs = np.ascontiguousarray(d_outputs).reshape(outputs.shape)
        d_inputs = self._d_inputs.take(0 if is_first else count)
        d_inputs.fill(0)
        convolve_backward(
            self._weights, self._layer, self._patches, outputs, d_outputs, self._line, d_inputs.reshape(-1), gradient
        )
        return d_inputs[self._inside]


class CompiledCamera:
    """Runs an `ImageEncoder` with ReLUs, whose parameters are views of `weights`. It remembers its last forward pass.

    Attributes:
        values: The floats that one image is read into.
        multiplications: Those of one image's forward pass.
    """

    def __init__(self, encoder: ImageEncoder, weights: np.ndarray) -> None:
        field = encoder.field
        image = field.image
        assert image is not None
        self.name = field.name
        self._encoder = encoder
        planes = math.prod(field.shape[: image.axes[0]]) if field.counts is None else 1
        self._shape = (planes, image.height, image.width, encoder.channels // planes)
        self._inputs = _Buffer(*self._shape)
        self._layers: list[_Layer] = []
        shape: tuple[int, ...] = self._shape
        for module in encoder.layers:
            self._layers.append(_Layer(module, shape, weights))
            shape = self._layers[-1].output_shape
        self.features = shape[-1]
        self.values = math.prod(self._shape)
        self.multiplications = sum(layer.multiplications for layer in self._layers)
        self.kernels = KERNELS if field.counts is not None else (standardize, *KERNELS)

    def forward(self, images: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the features (rows, features) of these rows of the stored images. The next call overwrites them."""
        values = self._read(images, rows)
        for layer in self._layers:
            values = layer.forward(values)
        return values.reshape(len(rows), -1)

    def backward(self, d_features: np.ndarray, gradient: np.ndarray) -> None:
        """Add to `gradient`, from that of the last pass's features, which may be overwritten."""
        for layer in reversed(self._layers):
            d_features = layer.backward(d_features, gradient, is_first=layer is self._layers[0])

    def _read(self, images: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """As `ImageEncoder.read`, in the shape that the first layer takes."""
        encoder = self._encoder
        if encoder.field.counts is not None:
            return encoder.read(torch.from_numpy(images[rows])).numpy()[:, None]
        if images.dtype != np.uint8 or not images.flags.c_contiguous:
            images = np.ascontiguousarray(images[rows], float32)
            rows = np.arange(len(rows))
        planes, height, width, depth = self._shape
        low, high = encoder.field.bounds
        centre, scale = np.empty((2, planes, width, depth), float32)
        centre[:] = low
        scale[:] = 1 / (high - low)
        if encoder.moments is not None:
            centre += (high - low) * encoder.moments.mean.numpy().reshape(planes, 1, depth)
            scale *= encoder.moments.scale.numpy().reshape(planes, 1, depth)
        values = self._inputs.take(len(rows))
        lines = (-1, planes, height, width * depth)
        clip = math.inf if encoder.moments is None else CLIP
        standardize(
            images.reshape(lines),
            rows,
            centre.reshape(planes, -1),
            scale.reshape(planes, -1),
            clip,
            values.reshape(lines),
        )
        return values
