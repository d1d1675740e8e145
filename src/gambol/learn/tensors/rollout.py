"""A rollout that lies on a device. The host reads only its summaries, whose size does not grow with the envs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gambol.envs.info import NOT_A_NUMBER
from gambol.learn.rollout import InfoSummary, LastEpisodes


class States(NamedTuple):
    """What a policy reads. All tensors share their leading axes."""

    observations: dict[str, Tensor]  # with any last actions and masks
    prior_means: Tensor
    memories: Tensor

    def empty_steps(self, steps: int) -> "States":
        """Allocate room for that many states like these, along a new first axis."""
        observations = {name: rows.new_empty(steps, *rows.shape) for name, rows in self.observations.items()}
        return States(observations, *(rows.new_empty(steps, *rows.shape) for rows in self[1:]))

    def put(self, t: int, states: "States") -> None:
        for name, rows in states.observations.items():
            self.observations[name][t] = rows
        self.prior_means[t] = states.prior_means
        self.memories[t] = states.memories

    def flatten(self) -> "States":
        """Join the first two axes."""
        observations = {name: rows.flatten(0, 1) for name, rows in self.observations.items()}
        return States(observations, self.prior_means.flatten(0, 1), self.memories.flatten(0, 1))


@dataclass(kw_only=True)
class TensorRollout:
    """T steps of N envs. Every env acts in every step, and every tensor starts with the axes (T, N).

    Picking out the episodes that ended would make the host wait at each step. So each step has a row for its outcome.
    """

    states: States
    next_states: States  # what each action led to, which at an episode's end is its final state
    actions: Tensor  # as drawn: not clipped
    sent_actions: Tensor  # what a limit on change made of the draws
    rewards: Tensor
    terminated: Tensor
    ended: Tensor
    returns: Tensor  # of the episode, up to and including each step
    lengths: Tensor
    successes: Tensor  # 1 or 0, or NaN where the env does not say
    jitter: Tensor  # of each action against the one before; NaN where there is none
    infos: Tensor  # (T, N, keys), as `EnvStep.infos`

    @property
    def steps(self) -> int:
        return self.rewards.numel()

    def actions_of_env(self, env: int) -> np.ndarray:
        return self.sent_actions[:, env].cpu().numpy()

    def jitter_total(self) -> tuple[float, int]:
        total, count = torch.stack([self.jitter.nansum(), (~self.jitter.isnan()).sum()]).tolist()
        return total, int(count)

    def last_episodes(self, most: int) -> LastEpisodes:
        ends = self.ended.flatten().nonzero()[:, 0]
        columns = (self.returns, self.lengths, self.successes)
        return LastEpisodes(len(ends), *(column.flatten()[ends[-most:]].cpu().numpy() for column in columns))

    def info_summary(self, index: int, *, most_finals: int) -> InfoSummary:
        values = self.infos[..., index]
        is_number = values.isfinite()
        sums = [values.where(is_number, 0).sum(), is_number.sum(), (values == NOT_A_NUMBER).sum()]
        total, numbers, non_numbers = torch.stack(sums).tolist()
        finals = values[self.ended & is_number][-most_finals:].tolist()
        return InfoSummary(total, int(numbers), int(non_numbers), finals)
