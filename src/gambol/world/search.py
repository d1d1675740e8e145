"""Choosing among sampled futures, by the model's own criteria. Nothing here is given a future frame."""

import math

import torch
from torch import Tensor

from gambol.world.base import Context, Futures, stack_steps
from gambol.world.imagination import Imagination, Present, imagine
from gambol.world.network import VideoNetwork
from gambol.world.sampling import Sampler

CRITERIA = ("agreement", "likelihood")


def search(
    network: VideoNetwork,
    context: Context,
    actions: Tensor,
    sampler: Sampler,
    *,
    candidates: int,
    by: str,
    beam: int | None = None,
) -> Futures:
    """The best future of each context: of whole ones, or of a `beam` that is cut to that many after each frame."""
    if beam is None:
        futures = imagine(network, context, actions, sampler, copies=candidates)
        return futures.select(best_rows(score_futures(futures, candidates, by)))
    imagination = Imagination(network, Present.of(network, context))
    steps: list[Futures] = []
    width = 1  # futures of each context that are still alive
    totals = actions.new_zeros(len(actions), width)
    for number, action in enumerate(actions.unbind(dim=1), start=1):
        copies = math.ceil(candidates / width)
        step = imagination.step(action.repeat_interleave(width, dim=0), sampler, copies=copies)
        totals = totals.repeat_interleave(copies, dim=1) + score_futures(step, width * copies, by)
        width = 1 if number == actions.shape[1] else beam
        rows = best_rows(totals, keep=width)
        imagination.select(rows)
        steps = [earlier.select(rows // copies) for earlier in steps]
        steps.append(step.select(rows))
        totals = totals.flatten()[rows].view(-1, width)
    return stack_steps(steps)


def score_futures(futures: Futures, count: int, by: str) -> Tensor:
    """Scores as (contexts, count). Agreement is the nearness to the median of a context's futures, pixel by pixel."""
    if by == "likelihood":
        return futures.log_likelihood.reshape(len(futures.frames), -1).sum(dim=1).view(-1, count)
    frames = futures.frames.flatten(1).unflatten(0, (-1, count))
    return -(frames - frames.median(dim=1, keepdim=True).values).abs_().mean(dim=2)


def best_rows(scores: Tensor, *, keep: int = 1) -> Tensor:
    """The rows, among the futures of all contexts, of each context's `keep` best."""
    first_rows = torch.arange(len(scores), device=scores.device)[:, None] * scores.shape[1]
    return (first_rows + scores.topk(keep, dim=1).indices).flatten()
