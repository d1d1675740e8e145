"""The ranks that `torchrun` starts, as a process group."""

import atexit
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn

from gambol.errors import GambolError, InputError
from gambol.world.process_group import SINGLE_PROCESS, ProcessGroup

_TIMEOUT = timedelta(hours=2)  # the other ranks wait while the main one validates, or decodes a large data set


def find_process_group() -> ProcessGroup:
    """The group that this process belongs to. Under `torchrun`, the first call joins the other ranks."""
    if distributed.is_available() and distributed.is_initialized():
        return _TorchProcessGroup()
    has_launcher = {"RANK", "MASTER_ADDR"} <= os.environ.keys()
    if not has_launcher or os.environ.get("WORLD_SIZE", "1") == "1":
        return SINGLE_PROCESS
    backend = choose_backend()
    with _communicating():
        distributed.init_process_group(backend, timeout=_TIMEOUT)
    atexit.register(_leave_group)
    return _TorchProcessGroup()


def choose_backend() -> str:
    """NCCL carries CUDA tensors where torch was built with it. Elsewhere, as on Windows, Gloo carries them too."""
    if not (distributed.is_available() and distributed.is_gloo_available()):
        raise InputError(f"torch {torch.__version__} was built without Gloo, so it cannot train under torchrun")
    if torch.cuda.is_available() and distributed.is_nccl_available():
        return "cpu:gloo,cuda:nccl"
    return "gloo"


def _leave_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


class _TorchProcessGroup(ProcessGroup):
    """The default process group of `torch.distributed`."""

    def __init__(self) -> None:
        self.rank = distributed.get_rank()
        self.size = distributed.get_world_size()

    def device(self, name: str) -> str:
        return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name

    def average(self, tensor: Tensor) -> None:
        with _communicating():
            distributed.all_reduce(tensor)
        tensor /= self.size

    def means(self, numbers: Sequence[float]) -> list[float]:
        tensor = torch.tensor(numbers, dtype=torch.float64)
        self.average(tensor)
        return tensor.tolist()

    def broadcast_weights(self, module: nn.Module) -> None:
        with _communicating():
            for tensor in module.state_dict().values():
                distributed.broadcast(tensor, src=0)


@contextmanager
def _communicating() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise GambolError(f"lost touch with another rank: {error}") from error
