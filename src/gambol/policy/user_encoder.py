"""A user's own torch encoder of observations, called as Stable-Baselines3 calls a features extractor."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from gambol.config import values
from gambol.config.values import CUSTOM
from gambol.envs import imports
from gambol.envs.faults import making
from gambol.errors import InputError
from gambol.spaces.observations import Field, ObservationLayout
from gambol.spaces.tree import assemble, leaf_name, leaves, map_leaves

EncoderFactory = Callable[[Space], nn.Module]

_TRIAL_BATCH = 2
_SEED_LIMIT = 2**62


def encoder_flags(stored: str | None) -> list[str]:
    """The flags with which a user allows the code of a run's encoder to run."""
    return [] if stored is None else ["--encoder", stored]


def check_encoder_is_named(stored: str | None, given: Any) -> None:
    """Refuse to go on with a stored policy unless the user has `given` an encoder exactly if it has one."""
    if stored is None and given is not None:
        raise InputError("this policy has no encoder of its own, so leave out --encoder")
    if stored is not None and given is None:
        how = (
            "encoder=... in Python, or --encoder FILE.py:NAME"
            if stored == CUSTOM
            else shlex.join(encoder_flags(stored))
        )
        raise InputError(
            "this policy has its own encoder. For safety, gambol runs no code that only a saved file names, so name "
            f"it yourself. Pass {how}"
        )
    if isinstance(given, str) and stored not in (None, CUSTOM) and _split(given)[1] != _split(str(stored))[1]:
        raise InputError(f"the encoder's arguments cannot change, and this policy's encoder is {stored}")


def find_encoder(given: Any) -> EncoderFactory:
    """Return the class or function that a user gave, or import it from "FILE.py:NAME[:KEY=VALUE,...]"."""
    if isinstance(given, nn.Module) or not (isinstance(given, str) or callable(given)):
        raise InputError(
            "the encoder is a class, or a function that makes a module from the observation space; "
            f"got a {type(given).__name__}"
        )
    if not isinstance(given, str):
        return given
    full_name, arguments = _split(given)
    place, name = imports.split_name(full_name)
    if place is None:
        raise InputError(f"name the encoder's file and its class or function, as in encoder.py:MyEncoder; got {given}")
    with making(f"the encoder {given}"):
        return partial(imports.find_callable(imports.import_place(place), name, f"encoder in {place}"), **arguments)


def _split(spec: str) -> tuple[str, dict[str, Any]]:
    try:
        name, items = values.split_arguments(spec)
        return name, values.keywords(items)
    except ValueError as error:
        raise InputError(f"the encoder {spec}: {error}") from None


class UserEncoder(nn.Module):
    """Feeds a user's module with float32 tensors, nested as the observation is, and gives its (batch, `features`).

    An image arrives as (batch, channels, height, width) in [0, 1], a categorical array as one flat one-hot vector, and
    any other array in its own shape, standardised. The module stays in eval mode, so that an action's likelihood is the
    same in learning as it was in acting.

    Args:
        cameras: The fields that arrive as images. The others are the first columns of the vectors that `forward` gets.
    """

    def __init__(self, factory: EncoderFactory, layout: ObservationLayout, cameras: Sequence[Field]) -> None:
        super().__init__()
        self._factory = factory
        self._space = layout.space
        self._cameras = cameras
        self._vectors = [field for field in layout.fields if not any(field is camera for camera in cameras)]
        self.vector_width = sum(field.features for field in self._vectors)
        self.module, self.features = self._build(seed=0)

    def initialize(self, generator: torch.Generator) -> None:
        """Take the first weights that the module gives itself, under a seed from `generator`."""
        fresh, _ = self._build(seed=int(torch.randint(_SEED_LIMIT, (), generator=generator)))
        self.module.load_state_dict(fresh.state_dict())

    def forward(self, vectors: Tensor, images: Mapping[str, Tensor]) -> Tensor:
        features: Tensor = self.module(self._nested(vectors, images))
        return features

    def _build(self, *, seed: int) -> tuple[nn.Module, int]:
        """Make a module, and try it on a batch to learn its width."""
        vectors = torch.zeros(_TRIAL_BATCH, self.vector_width)
        images = {field.name: torch.from_numpy(field.example(_TRIAL_BATCH)) for field in self._cameras}
        with _seeded(seed), making("the encoder"), torch.no_grad():
            module = self._factory(self._shown_space())
            if not isinstance(module, nn.Module):
                raise InputError(f"the encoder must be a torch.nn.Module, and it is a {type(module).__name__}")
            output = module.eval()(self._nested(vectors, images))
        is_tensor = isinstance(output, Tensor)
        if not (
            is_tensor and output.dtype == torch.float32 and output.shape[:-1] == (_TRIAL_BATCH,) and output.numel()
        ):
            found = f"{output.dtype} {tuple(output.shape)}" if is_tensor else f"a {type(output).__name__}"
            raise InputError(
                f"the encoder must return float32 (batch, features). For a batch of {_TRIAL_BATCH} it returned {found}"
            )
        if any(parameter.dtype != torch.float32 for parameter in module.parameters()):
            raise InputError("the encoder's parameters must all be float32")
        return module, output.shape[1]

    def _shown_space(self) -> Space:
        """The observation space, with the channels of each camera first."""
        cameras = {field.path: field for field in self._cameras}
        paths = iter([path for path, _ in leaves(self._space)])

        def shown(leaf: Space) -> Space:
            field = cameras.get(next(paths))
            if field is None or field.image is None:
                return leaf
            shape = (field.image.channels, field.image.height, field.image.width)
            dtype = field.dtype if isinstance(leaf, spaces.Box) else np.uint8
            return spaces.Box(*field.bounds, shape, np.dtype(dtype).type)

        return map_leaves(self._space, shown)

    def _nested(self, vectors: Tensor, images: Mapping[str, Tensor]) -> Any:
        tensors = {field.name: _channels_first(images[field.name], field) for field in self._cameras}
        start = 0
        for field in self._vectors:
            columns = vectors[:, start : start + field.features].clone()  # The module may work in place.
            tensors[field.name] = columns.reshape(-1, *field.shape) if field.counts is None else columns
            start += field.features
        return assemble(self._space, (tensors.get(leaf_name("observation", path)) for path, _ in leaves(self._space)))


def _channels_first(images: Tensor, field: Field) -> Tensor:
    """Turn stored images into float32 (batch, channels, height, width), from their bounds to [0, 1]."""
    image = field.image
    assert image is not None
    height_axis, width_axis, *channel_axes = (axis + 1 for axis in image.axes)
    planes = images.permute(0, *channel_axes, height_axis, width_axis)
    low, high = field.bounds
    return (planes.reshape(-1, image.channels, image.height, image.width).contiguous().float() - low) / (high - low)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Torch's layers draw their first weights from its global generator, so seed that, and then put it back."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
