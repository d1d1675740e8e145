"""The encoder φ of curiosity, which the other signals use too."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.nets.encoder import VectorEncoder
from gambol.nets.mlp import MLP
from gambol.nets.vision import ImageEncoder, Layer, Scaling, plan_layers
from gambol.spaces.observations import Field, ObservationLayout

_CAMERA_LAYERS = (Layer(16, 8, 4), Layer(32, 4, 2))
_CAMERA_SIDE = 20  # the least that those fit


class Encoder(nn.Module):
    """Two swish layers for the vectors, and two ELU convolutions and a layer for each camera, side by side."""

    def __init__(self, layout: ObservationLayout, size: int, normalize: bool, scaling: Scaling) -> None:
        super().__init__()
        self.inputs = VectorEncoder([field for field in layout.fields if field.image is None], normalize)
        self.vectors = MLP(self.inputs.features, [size], size, "swish") if self.inputs.features else None
        self._cameras = [
            ImageEncoder(field, _layers(field), size, "elu", scaling) for field in layout.fields if field.image
        ]
        self.cameras = nn.ModuleList(self._cameras)
        self.width = size * (len(self._cameras) + (self.vectors is not None))

    def initialize(self, generator: torch.Generator) -> None:
        if self.vectors is not None:
            self.vectors.initialize(generator, orthogonal=True, head_gain=2**0.5)
        for camera in self._cameras:
            camera.initialize(generator, orthogonal=True)

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        return self.encode(self.read(observations))

    def read(self, observations: Mapping[str, Tensor]) -> list[Tensor]:
        """The floats that the layers take: each camera's, and then the vector."""
        images = [camera.read(observations[camera.field.name]) for camera in self._cameras]
        return images if self.vectors is None else [*images, self.inputs.forward(observations)]

    def encode(self, inputs: Sequence[Tensor]) -> Tensor:
        parts = [camera.encode(values) for camera, values in zip(self._cameras, inputs, strict=False)]
        if self.vectors is not None:
            parts.append(functional.silu(self.vectors.forward(inputs[-1])[1]))
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def update_moments(self, observations: Mapping[str, Tensor]) -> None:
        self.inputs.update(self.inputs.flatten(observations))
        for camera in self._cameras:
            camera.update(observations[camera.field.name])


def _layers(field: Field) -> list[Layer]:
    """A smaller image, or a grid of codes, takes the policy's layers."""
    assert field.image is not None
    fits = field.counts is None and min(field.image.height, field.image.width) >= _CAMERA_SIDE
    return list(_CAMERA_LAYERS) if fits else plan_layers(field)
