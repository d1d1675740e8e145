"""A video model's futures, of which some can start anew while the others go on."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from gambol.storage import Tree
from gambol.world.base import Context, Futures
from gambol.world.imagination import Imagination, Present
from gambol.world.sampling import Sampler

if TYPE_CHECKING:
    from gambol.world.network import VideoNetwork


class _Cohort(NamedTuple):
    """Futures whose windows began at the same step, so that they can share a key-value cache."""

    rows: Tensor
    imagination: Imagination


class Cohorts:
    """A step takes one pass of the model for each cohort, and there are at most as many as its horizon has steps."""

    def __init__(self, network: "VideoNetwork", context: Context) -> None:
        self._network = network
        self._cohorts: list[_Cohort] = []
        self._add(torch.arange(len(context.frames), device=network.device), Present.of(network, context))

    def step(self, actions: Tensor, sampler: Sampler) -> Futures:
        self._join_new_windows()
        steps = [imagination.step(actions[rows], sampler) for rows, imagination in self._cohorts]
        order = torch.cat([cohort.rows for cohort in self._cohorts]).argsort()
        return Futures(*map(torch.cat, zip(*steps, strict=True))).select(order)

    def restart(self, rows: Tensor, context: Context) -> None:
        """Let these futures start anew from a context each."""
        ongoing = []
        for own, imagination in self._cohorts:
            kept = torch.isin(own, rows, invert=True).nonzero()[:, 0]
            if len(kept):
                imagination.select(kept)
                ongoing.append(_Cohort(own[kept], imagination))
        self._cohorts = ongoing
        self._add(rows, Present.of(self._network, context))

    def state_dict(self) -> Tree:
        return {"cohorts": [[rows, imagination.state_dict()] for rows, imagination in self._cohorts]}

    def load_state_dict(self, state: Tree) -> None:
        self._cohorts = []
        for rows, stored in state["cohorts"]:
            self._add(rows, Present(*stored["present"])).load_state_dict(stored)

    def _join_new_windows(self) -> None:
        """Make one cohort of all those whose next step is the first of a window."""
        starting = [cohort for cohort in self._cohorts if cohort.imagination.is_between_windows]
        if len(starting) > 1:
            self._cohorts = [cohort for cohort in self._cohorts if not cohort.imagination.is_between_windows]
            presents = [cohort.imagination.present for cohort in starting]
            rows = torch.cat([cohort.rows for cohort in starting])
            self._add(rows, Present(*map(torch.cat, zip(*presents, strict=True))))

    def _add(self, rows: Tensor, present: Present) -> Imagination:
        imagination = Imagination(self._network, present, with_outcomes=True)
        self._cohorts.append(_Cohort(rows, imagination))
        return imagination
