"""The ranks that `torchrun` starts, as a team."""

import atexit
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn

from gambol.errors import GambolError
from gambol.world.team import ALONE, Team

_PATIENCE = timedelta(hours=2)  # the others wait while the leader validates, or decodes a large data set


def find_team() -> Team:
    """Joins the other ranks at the first call."""
    if not (distributed.is_available() and distributed.is_initialized()):
        if not {"RANK", "MASTER_ADDR"} <= os.environ.keys() or os.environ.get("WORLD_SIZE", "1") == "1":
            return ALONE
        with _together():
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=_PATIENCE
            )
        atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    return _Ranks()


class _Ranks(Team):
    def __init__(self) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def device(self, name: str) -> str:
        return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name

    def average(self, tensor: Tensor) -> None:
        with _together():
            distributed.all_reduce(tensor)
        tensor /= self.size

    def means(self, numbers: Sequence[float]) -> list[float]:
        self.average(tensor := torch.tensor(numbers, dtype=torch.float64))
        return tensor.tolist()

    def follow(self, module: nn.Module) -> None:
        with _together():
            for tensor in module.state_dict().values():
                distributed.broadcast(tensor, 0)


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise GambolError(f"lost touch with another rank: {error}") from error
