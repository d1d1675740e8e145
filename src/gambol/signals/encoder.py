"""The encoder φ of curiosity, which the other signals use too."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.nets.encoder import VectorEncoder
from gambol.nets.mlp import MLP
from gambol.nets.vision import ImageEncoder, Layer, Scaling, plan_layers
from gambol.spaces.observations import Field, ObservationLayout

_CAMERA_LAYERS = (Layer(filters=16, kernel=8, stride=4), Layer(filters=32, kernel=4, stride=2))
_CAMERA_SIDE = 20  # the least side that those layers fit


class Encoder(nn.Module):
    """Encodes named observations as `width` features: `size` for each camera, and `size` for all vectors together.

    A camera goes through two ELU convolutions and a dense layer, and the vectors through two swish layers.
    """

    def __init__(self, layout: ObservationLayout, size: int, *, normalize: bool, scaling: Scaling) -> None:
        super().__init__()
        self.inputs = VectorEncoder([field for field in layout.fields if field.image is None], normalize=normalize)
        self.vectors = MLP(self.inputs.features, [size], size, activation="swish") if self.inputs.features else None
        self._cameras = [
            ImageEncoder(field, _layers(field), size, activation="elu", scaling=scaling)
            for field in layout.fields
            if field.image
        ]
        self.cameras = nn.ModuleList(self._cameras)
        branches = len(self._cameras) if self.vectors is None else len(self._cameras) + 1
        self.width = size * branches

    def initialize(self, generator: torch.Generator) -> None:
        """Draw orthogonal weights."""
        if self.vectors is not None:
            self.vectors.initialize(generator, orthogonal=True, head_gain=2**0.5)
        for camera in self._cameras:
            camera.initialize(generator, orthogonal=True)

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        return self.encode(self.read(observations))

    def read(self, observations: Mapping[str, Tensor]) -> list[Tensor]:
        """Return the scaled floats that the layers take: each camera's, and then the vectors'."""
        images = [camera.read(observations[camera.field.name]) for camera in self._cameras]
        return images if self.vectors is None else [*images, self.inputs.forward(observations)]

    def encode(self, inputs: Sequence[Tensor]) -> Tensor:
        """Pass what `read` gave through the layers."""
        parts = [camera.encode(values) for camera, values in zip(self._cameras, inputs, strict=False)]
        if self.vectors is not None:
            _, outputs = self.vectors.forward(inputs[-1])
            parts.append(functional.silu(outputs))
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def invariance_loss(self, pasted: Mapping[str, Tensor], clean: Mapping[str, Tensor]) -> Tensor:
        """How differently the cameras' feature maps see observations with and without pasted objects."""
        names = [camera.field.name for camera in self._cameras]
        losses = [
            camera.invariance_loss(pasted[name], clean[name]) for name, camera in zip(names, self._cameras, strict=True)
        ]
        return torch.stack(losses).mean()

    def update_moments(self, observations: Mapping[str, Tensor]) -> None:
        """Take observations into the running moments by which `read` scales them."""
        self.inputs.update(self.inputs.flatten(observations))
        for camera in self._cameras:
            camera.update(observations[camera.field.name])


def _layers(field: Field) -> list[Layer]:
    """Choose a camera's convolutions. A small image, or a grid of codes, takes those that the policy would."""
    assert field.image is not None
    fits = field.counts is None and min(field.image.height, field.image.width) >= _CAMERA_SIDE
    return list(_CAMERA_LAYERS) if fits else plan_layers(field)
