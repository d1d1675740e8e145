"""The second stage of the control model: the dynamics and the proposal learn from the frozen encoder's latents."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.world import TrainOptions
from gambol.nets.tensors import to_tensor
from gambol.objects.gliding import Distractors
from gambol.runs.job import Metrics
from gambol.world.control.dynamics import Goal, Moment
from gambol.world.control.network import ControlNetwork
from gambol.world.control.table import Table, find_all_points, read_table
from gambol.world.metrics import accumulate
from gambol.world.process_group import SINGLE_PROCESS, ProcessGroup
from gambol.world.splits import Split
from gambol.world.stages.base import Stage

_ROLLOUT_STEPS = 2  # the second starts from the model's own prediction, so that it learns to correct itself
_FORGETS_LAST_ACTION = 0.25  # the share of the samples in which it is unknown, as it may be at a user's context
_FORGETS_PART_OF_GOAL = 0.1  # the share of the goals that give only their points, and as many only their state
_HORIZONS_OF_REACH = 5  # how far ahead a goal may lie
_UNRELATED_GOALS = 0.15  # the share that is drawn from anywhere, and counts as out of reach
_HUBER_BETA = 0.02
_OUTCOME_WEIGHT = 0.5
_PROPOSAL_WEIGHT = 0.5
_VALIDATION_ROWS_PER_CLIP = 16
_VALIDATION_SEED = 0
_PASTING_SEED = 0


class LatentStage(Stage):
    """Regression with an absolute error, which lets a thing that was not touched stay exactly where it is.

    With distractors, half of the samples start from the points of pasted frames, and still lead to the clean ones. So
    the networks learn to put right the points that an object has drawn away or hidden.
    """

    name = "latent"

    def __init__(
        self,
        network: ControlNetwork,
        split: Split,
        options: TrainOptions,
        *,
        distractors: Distractors | None = None,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        trained = nn.ModuleList([network.dynamics, network.proposal])
        super().__init__(
            trained, learning_rate=options.learning_rate, distractors=distractors, process_group=process_group
        )
        self.network = network
        self._options = options
        train = read_table(network, split.train)
        if not network.units.is_fitted:  # otherwise the weights already depend on the units
            has_next = to_tensor(train.has_next, network.device)
            network.units.fit(train.points, train.states, train.actions, has_next=has_next)
        pasted_points = None
        if distractors is not None:
            paste = partial(distractors.glide_over, random=np.random.default_rng(_PASTING_SEED))
            pasted_points = find_all_points(network, split.train, paste)
        self._train = _Source(network, train, pasted_points)
        self._validation = _Source(network, read_table(network, split.validation))

    def update(self, random: np.random.Generator, progress: float) -> Metrics:
        passes = self._options.accumulate
        totals: Metrics = {}
        for _ in range(passes):
            losses = self._train.losses(self._options.batch_size, random, self.process_group)
            (losses["loss"] / passes).backward()
            accumulate(totals, losses, weight=1 / passes)
        return totals | self._optimizer_step(progress)

    @torch.no_grad()
    def validate(self, count: int) -> Metrics:
        random = np.random.default_rng(_VALIDATION_SEED)
        totals: Metrics = {}
        accumulate(totals, self._validation.losses(count * _VALIDATION_ROWS_PER_CLIP, random, SINGLE_PROCESS), weight=1)
        return totals


class _Source:
    """The losses on moments that are drawn from one table."""

    def __init__(self, network: ControlNetwork, table: Table, pasted_points: Tensor | None = None) -> None:
        self._network = network
        self._table = table
        self._latents = network.units.join(table.points, table.states)
        self._pasted = None if pasted_points is None else network.units.join(pasted_points, table.states)
        self._starts = np.flatnonzero(table.has_next)

    def losses(self, count: int, random: np.random.Generator, group: ProcessGroup) -> dict[str, Tensor]:
        rows = self._starts[group.integers(random, 0, len(self._starts), count)]
        draws = group.shard(random.random((count * group.size, 6))).T
        moment = self._moment(rows, forgets_last_action=draws[0] < _FORGETS_LAST_ACTION)
        losses = self._dynamics_losses(rows, moment)
        total = losses["dynamics_loss"] + _OUTCOME_WEIGHT * (losses.get("reward_loss", 0) + losses.get("end_loss", 0))
        if self._network.layout.actions.features:
            losses |= self._proposal_losses(rows, moment, draws[1:])
            total = total + _PROPOSAL_WEIGHT * (losses["action_loss"] + losses["distance_loss"])
        return {"loss": total} | losses

    def _tensor(self, array: np.ndarray) -> Tensor:
        return to_tensor(array, self._network.device)

    def _seen(self, rows: np.ndarray) -> Tensor:
        """The latents of these rows. With distractors, every second one is that of its pasted frame."""
        index = self._tensor(rows)
        latents = self._latents[index]
        if self._pasted is not None:
            latents[1::2] = self._pasted[index[1::2]]
        return latents

    def _moment(self, rows: np.ndarray, *, forgets_last_action: np.ndarray) -> Moment:
        """An episode's first moment follows itself, as a scene at rest does."""
        before = np.maximum(rows - 1, self._table.firsts[rows])
        return Moment(
            latent=self._seen(rows),
            previous=self._seen(before),
            last_action=self._table.actions[self._tensor(before)],
            knows_last_action=self._tensor((before < rows) & ~forgets_last_action)[:, None].float(),
        )

    def _dynamics_losses(self, rows: np.ndarray, moment: Moment) -> dict[str, Tensor]:
        table = self._table
        lasts = table.lasts[rows]
        losses: dict[str, Tensor] = {}
        for step in range(_ROLLOUT_STEPS):
            present = self._tensor(np.minimum(rows + step, lasts - 1))
            outcome = self._network.step(moment, table.actions[present])
            moment = outcome.moment
            own = {"dynamics_loss": _huber((moment.latent - self._latents[present + 1]) / self._network.units.change)}
            if table.rewards is not None:  # The error is squared, so that rare rewards count.
                own["reward_loss"] = (outcome.reward - table.rewards[present]).square()
            if table.ends is not None:
                own["end_loss"] = functional.binary_cross_entropy_with_logits(
                    outcome.end_logit, table.ends[present], reduction="none"
                )
            weights = self._tensor(rows + step < lasts) / _ROLLOUT_STEPS
            for name, loss in own.items():
                losses[name] = losses.get(name, 0) + (weights * loss).mean()
        return losses

    def _proposal_losses(self, rows: np.ndarray, moment: Moment, draws: np.ndarray) -> dict[str, Tensor]:
        """Half of the goals lie within the horizon. `draws` are five rows of uniform numbers."""
        network = self._network
        horizon = network.options.horizon
        reach = _HORIZONS_OF_REACH * horizon
        furthest = np.minimum(np.where(draws[0] < 0.5, horizon, reach), self._table.lasts[rows] - rows)
        steps = 1 + (draws[1] * furthest).astype(np.int64)
        is_unrelated = draws[2] < _UNRELATED_GOALS
        goal_rows = np.where(is_unrelated, (draws[3] * len(self._latents)).astype(np.int64), rows + steps)
        goal = Goal(self._latents[self._tensor(goal_rows)], self._given_parts(draws[4]))
        advice = network.proposal.forward(network.units, moment, goal)

        taken = network.units.offsets_of(self._table.actions[self._tensor(rows)], moment.latent)
        log_steps = self._tensor(np.log1p(np.where(is_unrelated, reach, steps)).astype(np.float32))
        return {
            "action_loss": (_huber(advice.offset - taken) * self._tensor(~is_unrelated)).mean(),
            "distance_loss": (advice.log_steps - log_steps).square().mean(),
        }

    def _given_parts(self, draws: np.ndarray) -> Tensor:
        units = self._network.units
        is_given = np.ones((len(draws), units.size), np.float32)
        if 0 < units.point_values < units.size:
            is_given[draws < _FORGETS_PART_OF_GOAL, : units.point_values] = 0
            is_given[draws > 1 - _FORGETS_PART_OF_GOAL, units.point_values :] = 0
        return self._tensor(is_given)


def _huber(gaps: Tensor) -> Tensor:
    """The mean over the last axis."""
    return functional.smooth_l1_loss(gaps, torch.zeros_like(gaps), reduction="none", beta=_HUBER_BETA).mean(dim=-1)
