"""The one loop that plays whole episodes, for evaluation, recording and planning."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gambol.actors.masks import MaskReader
from gambol.envs.batch import EnvBatch, EnvStep, success_flags
from gambol.spaces.observations import Observations


class Actor(Protocol):
    """Chooses actions for a batch of envs. What it remembers of an episode is in a state that its caller carries.

    An actor with a true attribute `follows_masks` finds any action masks of the envs among its observations.
    """

    def initial_state(self, envs: int) -> Any:
        """The state at the start of an episode in every env."""

    def act(self, observations: Observations, state: Any) -> tuple[Any, Any]:
        """Return the actions, as `EnvBatch.step` takes them, and the next state. The old state may be overwritten."""


class Observer:
    """Watches episodes as they are played, to measure, film or record them. Override what you need."""

    def on_reset(self, observations: Observations) -> None:
        """The episodes have begun."""

    def on_step(self, actions: Any, step: EnvStep, playing: np.ndarray) -> None:
        """The envs have stepped. `playing` marks those whose episode this step belongs to."""


class EpisodeOutcome(NamedTuple):
    """How one episode went."""

    total_reward: float
    length: int
    success: bool | None  # None if the env does not say, or if the episode was cut short
    is_cut_short: bool  # by the step limit, before the env ended it


def play(
    actor: Actor, envs: EnvBatch, seeds: Sequence[int], *, step_limit: int, observers: Sequence[Observer] = ()
) -> list[EpisodeOutcome]:
    """Play one episode from each seed, side by side. There may be fewer seeds than envs."""
    observations = envs.reset(seeds)
    state = actor.initial_state(envs.count)
    masks = MaskReader(envs, is_wanted=getattr(actor, "follows_masks", False))
    for observer in observers:
        observer.on_reset(observations)

    playing = np.arange(envs.count) < len(seeds)
    returns = np.zeros(envs.count)
    lengths = np.zeros(envs.count, np.int64)
    successes = np.full(envs.count, np.nan)
    for _ in range(step_limit):
        actions, state = actor.act(masks.add_to(observations), state)
        step = envs.step(actions)
        for observer in observers:
            observer.on_step(actions, step, playing)
        observations = step.observations
        returns += playing * step.rewards
        lengths += playing
        if not step.is_ongoing:
            ended = playing & step.ended
            successes[ended] = step.successes[ended]
            playing = playing & ~ended
            if not playing.any():
                break

    columns = zip(returns.tolist(), lengths.tolist(), success_flags(successes), playing.tolist(), strict=True)
    return [EpisodeOutcome(*column) for column in columns][: len(seeds)]


def success_rate(successes: Sequence[bool | None]) -> float | None:
    """The share of episodes that succeeded, or None if no episode says.

    Some envs set their flag only when they succeed, so once any episode says, silence counts as failure.
    """
    if all(flag is None for flag in successes):
        return None
    return sum(map(bool, successes)) / len(successes)
