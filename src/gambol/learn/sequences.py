"""The order in which an update reads a rollout's steps, which for a memory keeps sequences together."""

import numpy as np


def number_places(valid: np.ndarray, cuts: np.ndarray, length: int) -> np.ndarray:
    """Number the valid steps of (steps, envs), so that only those of one sequence follow each other without a gap.

    A sequence is of one env and one episode, and at most `length` long. `cuts` is true at an episode's last step
    and at a step that is not valid.
    """
    starts = np.concatenate([np.ones_like(cuts[:1]), cuts[:-1]])
    starts[::length] = True
    strides = 1 + starts.T  # env by env, with a gap before each sequence
    places = strides.cumsum().reshape(strides.shape).T
    return places[valid]


def shuffle_sequences(places: np.ndarray, epochs: int, generator: np.random.Generator) -> np.ndarray:
    """(epochs, steps) indices, with the sequences in a random order and each one's steps in their own."""
    in_turn = places.argsort()
    sequences = np.cumsum(np.diff(places[in_turn], prepend=places.min() - 1) != 1)
    ranks = generator.permuted(np.tile(np.arange(sequences[-1] + 1), (epochs, 1)), axis=1)
    return in_turn[ranks[:, sequences].argsort(axis=1, kind="stable")]
