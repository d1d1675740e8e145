"""How many threads a world model computes with."""

import os
from contextlib import AbstractContextManager

from gambol.config.world import MachineOptions
from gambol.envs.cores import usable_cores
from gambol.nets.tensors import torch_threads

_MAX_DEFAULT_THREADS = 8


def using_threads(machine: MachineOptions) -> AbstractContextManager[None]:
    """Use `--threads`, or else a thread for each core, up to OMP_NUM_THREADS if that is set."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    limit = int(setting) if setting.isdigit() and int(setting) > 0 else _MAX_DEFAULT_THREADS
    return torch_threads(machine.threads or min(usable_cores(), limit))
