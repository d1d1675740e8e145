"""What actor and critic share: the cameras' encoders or a user's own, and the memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gambol.config.options import NetOptions
from gambol.nets.memory import Memory
from gambol.nets.vision import ImageEncoder, Scaling, plan_layers
from gambol.policy.user_encoder import UserEncoder
from gambol.spaces.observations import Field


@dataclass(frozen=True)
class PolicyInputs:
    """A batch of steps for a policy with a trunk. It is indexed and split like the plain tensor that others read."""

    vectors: Tensor  # standardised, with the prior's mean last
    images: Mapping[str, Tensor]  # as stored
    memories: Tensor  # before each step, as the policy acted
    places: Tensor  # a row whose place is one past that of the row above continues its sequence

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: Tensor | slice) -> "PolicyInputs":
        images = {name: image[rows] for name, image in self.images.items()}
        return PolicyInputs(self.vectors[rows], images, self.memories[rows], self.places[rows])

    def split(self, size: int) -> list["PolicyInputs"]:
        return [self[start : start + size] for start in range(0, len(self), size)]


class Trunk(nn.Module):
    """The layers in front of both actor and critic.

    Its features are the memory's output, each camera's encoding, and then the vector as it came. A user's encoder reads
    the whole observation instead, and only the rest of the vector follows its output.
    """

    def __init__(
        self, cameras: Sequence[Field], encoded_width: int, net: NetOptions, user_encoder: UserEncoder | None
    ) -> None:
        super().__init__()
        scaling: Scaling = "channel" if net.normalize_obs else "bounds"
        self.encoders = [
            ImageEncoder(field, plan_layers(field), net.image_features, activation="relu", scaling=scaling)
            for field in cameras
            if user_encoder is None
        ]
        self.cameras = nn.ModuleList(self.encoders)
        self.user_encoder = user_encoder
        self.memory = None if net.memory is None else Memory(net.memory, encoded_width, net.memory_size)

    def initialize(self, generator: torch.Generator, *, orthogonal: bool) -> None:
        for encoder in self.encoders:
            encoder.initialize(generator, orthogonal=orthogonal)
        if self.user_encoder is not None:
            self.user_encoder.initialize(generator)
        if self.memory is not None:
            self.memory.initialize(generator, orthogonal=orthogonal)

    def step(
        self, vectors: Tensor, images: Mapping[str, Tensor], memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the features of one step, and the memory after it. A trunk without a memory returns None for that."""
        encoded = self._encode(vectors, images)
        if self.memory is None:
            return encoded, None
        assert memory is not None
        output, memory = self.memory.step(encoded, memory)
        return torch.cat([output, encoded], dim=1), memory

    def forward(self, inputs: PolicyInputs) -> Tensor:
        """Return the features of each row, with gradients that flow back along its sequence."""
        encoded = self._encode(inputs.vectors, inputs.images)
        if self.memory is None:
            return encoded
        starts = inputs.places.diff(prepend=inputs.places[:1]) != 1
        return torch.cat([self.memory.unroll(encoded, inputs.memories, starts), encoded], dim=1)

    def _encode(self, vectors: Tensor, images: Mapping[str, Tensor]) -> Tensor:
        if self.user_encoder is not None:
            rest = vectors[:, self.user_encoder.vector_width :]
            return torch.cat([self.user_encoder.forward(vectors, images), rest], dim=1)
        encodings = [encoder.forward(images[encoder.field.name]) for encoder in self.encoders]
        return torch.cat([*encodings, vectors], dim=1) if encodings else vectors
