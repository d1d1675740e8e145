"""Several steps of a batch of envs with the same actions, as one step for a learner."""

from typing import Protocol, cast

import numpy as np

from gambol.envs.batch import EnvBatch, EnvStep


class CanRest(Protocol):
    """A batch whose envs need not all step together."""

    def step_without(self, actions: np.ndarray, resting: np.ndarray) -> EnvStep:
        """As `step`, but the envs of the mask `resting` take no action."""


def hold_actions(envs: EnvBatch, actions: np.ndarray, steps: int) -> tuple[EnvStep, np.ndarray]:
    """Send the actions `steps` times, and sum their rewards. Also returns how many steps each env took.

    An env whose episode ends rests for the remaining steps, so that its next episode begins with a new action.
    """
    step = envs.step(actions)
    durations = step.valid.astype(np.int64)
    for _ in range(steps - 1):
        resting = step.ended | ~step.valid
        if resting.all():
            break
        later = cast(CanRest, envs).step_without(actions, resting) if resting.any() else envs.step(actions)
        durations += later.valid
        step = _joined(step, later)
    return step, durations


def _joined(earlier: EnvStep, later: EnvStep) -> EnvStep:
    """Two steps in a row as one. An env that rested in the later one keeps the ending of the earlier.

    Of each value in the info, the latest counts.
    """
    rewards = earlier.rewards + later.rewards
    infos = later.infos
    if infos is not None and earlier.infos is not None:
        infos = np.where(np.isnan(infos), earlier.infos, infos)
    if earlier.is_ongoing and later.is_ongoing:
        return EnvStep.ongoing(later.observations, rewards, infos)
    finals = {name: rows.copy() for name, rows in later.final_observations.items()}
    for name, rows in finals.items():
        rows[~later.valid] = earlier.final_observations[name][~later.valid]
    return EnvStep(
        observations=later.observations,
        rewards=rewards,
        terminated=earlier.terminated | later.terminated,
        truncated=earlier.truncated | later.truncated,
        valid=earlier.valid,
        final_observations=finals,
        successes=np.where(later.valid, later.successes, earlier.successes),
        infos=infos,
    )
