"""From stored states to the features that SAC's actor and critics read."""

import numpy as np
from torch import Tensor

from gambol.learn.replay.transitions import States
from gambol.nets.moments import CLIP
from gambol.nets.tensors import to_tensor, to_tensors
from gambol.policy.network import Policy
from gambol.spaces.observations import Field

_SIDE_PER_PIXEL_OF_SHIFT = 20  # DrQ shifts frames of 84 pixels by up to 4


def vector_features(policy: Policy, states: States) -> np.ndarray:
    """For a policy without cameras on the CPU: `Policy.inputs` in numpy, which is quicker on small batches."""
    encoder = policy.encoder
    if any(field.counts is not None for field in encoder.fields):
        features = encoder.flatten(to_tensors(states.observations, policy.device)).numpy()
    else:
        parts = [states.observations[field.name].reshape(len(states.prior_means), -1) for field in encoder.fields]
        features = np.concatenate(parts, axis=1, dtype=np.float32)
    if encoder.normalize:
        features = (features - encoder.mean.numpy()) * encoder.scale.numpy()
        features = np.minimum(np.maximum(features, -CLIP), CLIP)
    return np.concatenate([features, states.prior_means], axis=1) if policy.prior_dims else features


def encode(policy: Policy, states: States, generator: np.random.Generator) -> Tensor:
    """The features for learning on any device. Each camera's image is shifted at random, as in DrQ."""
    observations = dict(states.observations)
    for field in policy.cameras:
        if field.counts is None:  # in a grid of codes, the place of each cell is exact
            observations[field.name] = random_shift(observations[field.name], field, generator)
    tensors = to_tensors(observations, policy.device)
    inputs = policy.inputs(policy.encoder.flatten(tensors), to_tensor(states.prior_means, policy.device))
    if policy.trunk is None:
        return inputs
    features, _ = policy.trunk.step(inputs, tensors, memory=None)
    return features


def random_shift(images: np.ndarray, field: Field, generator: np.random.Generator) -> np.ndarray:
    """Move each image by its own few pixels, repeating its edges. All frames of a stack move together."""
    assert field.image is not None
    height = field.image.height
    width = field.image.width
    reach = min(height, width) // _SIDE_PER_PIXEL_OF_SHIFT
    if not reach:
        return images
    row_axis, column_axis = field.image.axes[:2]
    padding = [(0, 0)] * images.ndim
    padding[1 + row_axis] = (reach, reach)
    padding[1 + column_axis] = (reach, reach)
    padded = np.pad(images, padding, mode="edge")
    shifted = np.empty_like(images)
    window = [slice(None)] * (images.ndim - 1)
    for index, (top, left) in enumerate(generator.integers(2 * reach + 1, size=(len(images), 2)).tolist()):
        window[row_axis] = slice(top, top + height)
        window[column_axis] = slice(left, left + width)
        shifted[index] = padded[index][tuple(window)]
    return shifted
