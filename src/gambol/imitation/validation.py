"""How far a policy's chunks lie from the demonstrated ones, beside the error of repeating the last action."""

from typing import NamedTuple

import numpy as np
import torch

from gambol.imitation.steps import Steps
from gambol.nets.tensors import to_tensor
from gambol.policy.chunks.network import NOISES, ChunkNetwork

ERROR_FIGURES = ("validation_error", "repeat_last_error", "first_action_error", "repeat_last_first_error")
_STEPS_PER_PASS = 128


class ActionErrors(NamedTuple):
    """Mean absolute errors in the data's units, where a wrong choice counts 1.

    Each array has a value for each step of a chunk that any episode is long enough for.
    """

    policy: np.ndarray
    repeat_last: np.ndarray

    def figures(self) -> dict[str, float]:
        errors = (self.policy.mean(), self.repeat_last.mean(), self.policy[0], self.repeat_last[0])
        return {name: float(error) for name, error in zip(ERROR_FIGURES, errors, strict=True)}


@torch.no_grad()
def predict_chunks(network: ChunkNetwork, steps: Steps, numbers: np.ndarray) -> np.ndarray:
    """Sample a chunk (chunk, action width) at each of these steps, as the deterministic policy does."""
    device = network.noises.device

    def features(states: np.ndarray, frames: list[np.ndarray]) -> torch.Tensor:
        return network.features(to_tensor(states, device), [to_tensor(each, device).float() for each in frames])

    chunks = []
    for start in range(0, len(numbers), _STEPS_PER_PASS):
        batch = steps.take(numbers[start : start + _STEPS_PER_PASS], chunk=1)
        present = features(batch.states, batch.frames)
        context = network.context(present, present - features(batch.previous_states, batch.previous_frames))
        noise = network.noises[torch.arange(len(present)) % NOISES]
        codes = network.sample(context, noise, network.options.flow_steps)
        plans = network.actions.decode(codes, to_tensor(batch.states, device))
        chunks.append(network.actions.actions(plans).cpu().numpy())
    return np.concatenate(chunks)


def action_errors(network: ChunkNetwork, steps: Steps, *, count: int) -> ActionErrors:
    """Measure at up to `count` steps. An episode's first step has no last action, so it counts only if no other is."""
    numbers = steps.spread(count)
    has_last_action = numbers > steps.firsts[numbers]
    if has_last_action.any():
        numbers = numbers[has_last_action]
    chunk = network.options.chunk
    truth = steps.chunks(numbers, chunk)
    is_shown = numbers[:, None] + np.arange(chunk) <= steps.lasts[numbers, None]
    counts = is_shown.sum(axis=0)

    def mean_errors(actions: np.ndarray) -> np.ndarray:
        errors = np.where(network.layout.is_choice, actions != truth, np.abs(actions - truth)).mean(axis=2)
        return (errors * is_shown).sum(axis=0)[counts > 0] / counts[counts > 0]

    last_actions = steps.actions[steps.previous(numbers), None]
    return ActionErrors(mean_errors(predict_chunks(network, steps, numbers)), mean_errors(last_actions))
