"""Run whole episodes without learning."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from gambol.envs.batch import EnvBatch
from gambol.errors import log
from gambol.explore import Noise
from gambol.nets.tensors import to_tensors
from gambol.policy.network import Policy

TRACE_STEPS = 200


@dataclass
class Evaluation:
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    successes: list[bool | None] = field(default_factory=list)
    jitter_sum: float = 0.0
    jitter_count: int = 0
    cut_short: int = 0
    trace: list[np.ndarray] = field(default_factory=list)  # the first episode's first actions

    def summary(self) -> dict[str, Any]:
        return {
            "return_mean": float(np.mean(self.returns)),
            "return_std": float(np.std(self.returns)),
            "success_rate": success_rate(self.successes),
            "jitter": self.jitter_sum / self.jitter_count if self.jitter_count else None,
            "episodes": len(self.returns),
            "length_mean": float(np.mean(self.lengths)),
            "episodes_cut_short": self.cut_short,
        }

    def warn_if_cut_short(self, step_limit: int) -> None:
        if self.cut_short:
            log.warning(
                f"{self.cut_short} of {len(self.returns)} evaluation episodes hit the step limit of {step_limit:,}, "
                "and were cut there. --eval-step-limit changes it."
            )


def success_rate(successes: Any) -> float | None:
    """None if no episode says. Some envs set the key only when they succeed, so silence then counts as failure."""
    return sum(map(bool, successes)) / len(successes) if any(flag is not None for flag in successes) else None


def default_step_limit(time_limit: int | None) -> int:
    return max(5000, time_limit or 0)


@torch.no_grad()
def evaluate(
    policy: Policy,
    envs: EnvBatch,
    episodes: int,
    seed: int,
    step_limit: int,
    noise: Noise | None = None,
    on_step: Callable[[], None] | None = None,
) -> Evaluation:
    """Episode i starts from `seed + i`. Each env plays one episode a round, so short ones are not favoured.

    `on_step` is called after each reset and each step.
    """
    result, layout = Evaluation(), policy.actions
    for first in range(0, episodes, envs.count):
        wanted = min(envs.count, episodes - first)
        observations, state = envs.reset(range(seed + first, seed + first + wanted)), policy.initial_state(envs.count)
        running = np.arange(envs.count) < wanted
        totals, lengths, previous = np.zeros(envs.count), np.zeros(envs.count, np.int64), None
        successes: list[bool | None] = [None] * wanted
        if noise is not None:
            noise.reset()
        for _ in range(step_limit):
            if on_step is not None:
                on_step()
            step = policy.step(to_tensors(observations, policy.device), state, None if noise is None else noise.sample)
            actions, state = step.actions.cpu().numpy(), step.state
            if layout.dims and previous is not None:
                result.jitter_sum += float(layout.jitter(actions, previous)[running].sum())
                result.jitter_count += int(running.sum())
            if first == 0 and running[0] and len(result.trace) < TRACE_STEPS:
                result.trace.append(actions[0])
            observations, rewards, endings, _ = envs.step(previous := actions)
            totals += running * np.array(rewards)
            lengths += running
            for ending in endings:
                if running[ending.env]:
                    running[ending.env], successes[ending.env] = False, ending.success
            if not running.any():
                break
        if on_step is not None:
            on_step()
        result.cut_short += int(running.sum())
        result.returns += totals[:wanted].tolist()
        result.lengths += lengths[:wanted].tolist()
        result.successes += successes
    return result
