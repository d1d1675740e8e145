"""Choosing among sampled futures, by the model's own lights. Nothing here is given a future frame."""

import torch
from torch import Tensor

from gambol.world.network import Network, Past
from gambol.world.rollout import Imagined, Rollout, imagine, join
from gambol.world.sampling import Sampler

CRITERIA = ("agreement", "likelihood")


def search(
    network: Network, past: Past, actions: Tensor, sampler: Sampler, candidates: int, by: str, beam: int | None = None
) -> Imagined:
    """The best future of each context: of whole ones, or with a `beam` that is cut to that many after each frame."""
    if beam is None:
        futures = imagine(network, past, actions, sampler, candidates)
        return futures.select(best(scores(futures, candidates, by), 1))
    rollout, steps = Rollout(network, past), list[Imagined]()
    totals, width = actions.new_zeros(len(actions), 1), 1
    for at, action in enumerate(actions.unbind(dim=1), 1):
        copies = -(-candidates // width)
        step = rollout.step(action.repeat_interleave(width, dim=0), sampler, copies)
        totals = totals.repeat_interleave(copies, dim=1) + scores(step, width * copies, by)
        rows = best(totals, width := 1 if at == actions.shape[1] else beam)
        rollout.select(rows)
        steps = [*(earlier.select(rows // copies) for earlier in steps), step.select(rows)]
        totals = totals.flatten()[rows].view(-1, width)
    return join(steps)


def scores(futures: Imagined, count: int, by: str) -> Tensor:
    """(contexts, count). Agreement is the nearness to the median of a context's futures, pixel by pixel."""
    if by == "likelihood":
        return futures.log_likelihood.reshape(len(futures.frames), -1).sum(dim=1).view(-1, count)
    frames = futures.frames.flatten(1).unflatten(0, (-1, count))
    return -(frames - frames.median(dim=1, keepdim=True).values).abs_().mean(dim=2)


def best(scores: Tensor, keep: int) -> Tensor:
    """The rows, among all futures, of each context's best."""
    firsts = torch.arange(len(scores), device=scores.device)[:, None] * scores.shape[1]
    return (firsts + scores.topk(keep, dim=1).indices).flatten()
