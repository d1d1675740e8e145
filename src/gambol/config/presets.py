from collections.abc import Sequence
from typing import Any

from gambol.config.algorithms import ALGORITHMS


def defaults(algo: str, preset: str, traits: Sequence[str]) -> dict[str, Any]:
    return ALGORITHMS[algo].values(preset=preset, traits=traits)
