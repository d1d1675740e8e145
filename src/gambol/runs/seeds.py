"""Independent seeds for each use, all from a run's one seed."""

import zlib

import numpy as np

# Seeds stay below 2³⁰. That leaves room to count episodes on from a seed, in envs that take only 32-bit seeds.
_SEED_BITS = 30


def derive_seeds(seed: int, purpose: str, count: int, step: int = 0) -> list[int]:
    """Return `count` distinct seeds that depend only on the run's seed, the purpose and the step."""
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), step))
    draws = sequence.generate_state(count) >> (32 - _SEED_BITS)
    seeds: dict[int, None] = {}  # a set that keeps its order
    for drawn in draws.tolist():
        while drawn in seeds:
            drawn = (drawn + 1) % 2**_SEED_BITS
        seeds[drawn] = None
    return list(seeds)


def derive_seed(seed: int, purpose: str) -> int:
    """Return one seed that depends only on the run's seed and the purpose."""
    return derive_seeds(seed, purpose, count=1)[0]
