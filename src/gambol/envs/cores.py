"""How many cores a run may take for its envs."""

import os

from gambol.config.resolve import parse_value
from gambol.config.values import whole

CORES_VARIABLE = "GAMBOL_CORES"  # a sweep tells each run its share through it


def usable_cores() -> int:
    """The cores that this process may use."""
    if CORES_VARIABLE in os.environ:
        return int(parse_value(whole(1, 65_536), os.environ[CORES_VARIABLE], CORES_VARIABLE))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
