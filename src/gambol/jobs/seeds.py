"""Independent seeds for each use, all from a run's one seed."""

import zlib

import numpy as np


def derive_seeds(seed: int, purpose: str, count: int, step: int = 0) -> list[int]:
    """Distinct, and below 2³⁰, which leaves room to count episodes on, in envs that take only 32-bit seeds."""
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), step))
    seeds: dict[int, None] = {}
    for drawn in (sequence.generate_state(count) >> 2).tolist():
        while drawn in seeds:
            drawn = (drawn + 1) % 2**30
        seeds[drawn] = None
    return list(seeds)


def derive_seed(seed: int, purpose: str) -> int:
    return derive_seeds(seed, purpose, 1)[0]
