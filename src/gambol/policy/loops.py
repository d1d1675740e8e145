"""Deterministic choices that do not go round in a loop.

A policy that always takes its likeliest choice never leaves a loop in a deterministic env, though it soon would if it
sampled. So where a policy meets the same logits again, its choices take turns, in proportion to their probabilities.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from gambol.policy.control import State

PAST_LOGITS = "past_logits"
PAST_CHOICES = "past_choices"  # counted from 1, so that the zeros of a new episode stand for no choice
REMEMBERED_STEPS = 256

_COMPARED_LOGITS = 8  # This many tell two observations apart, however many choices there are.
_SAME_LOGIT = 1e-5  # a few roundings of a float32


def state_shapes(branches: Sequence[int]) -> dict[str, tuple[int, ...]]:
    """The shapes of one env's state, given each branch's number of choices. The oldest step comes first."""
    return {
        PAST_LOGITS: (REMEMBERED_STEPS, min(sum(branches), _COMPARED_LOGITS)),
        PAST_CHOICES: (REMEMBERED_STEPS, len(branches)),
    }


def discount_repeats(logits: Tensor, state: State, branches: Sequence[int]) -> Tensor:
    """Return logits − log(1 + 2n), where n counts how often a choice was taken at these logits, as (envs, choices).

    Taking the largest is the Sainte-Laguë method: it starts with the likeliest choice, and over many visits each
    choice gets the share that is its probability.
    """
    distances = (state[PAST_LOGITS] - logits[:, None, :_COMPARED_LOGITS]).abs().amax(dim=2, keepdim=True)
    taken_here = state[PAST_CHOICES] * (distances <= _SAME_LOGIT)
    counts = []
    for branch, choices in enumerate(branches):
        numbers = torch.arange(1, choices + 1, device=logits.device)
        counts.append((taken_here[:, :, branch, None] == numbers).float().sum(dim=1))
    return logits - (1 + 2 * torch.cat(counts, dim=1)).log()


def remember(state: State, logits: Tensor, choices: Tensor) -> State:
    """Return the state after a step that took `choices` (envs, branches) at these logits."""
    newest = {PAST_LOGITS: logits[:, :_COMPARED_LOGITS], PAST_CHOICES: choices + 1}
    return state | {name: torch.cat([state[name][:, 1:], row[:, None]], dim=1) for name, row in newest.items()}
