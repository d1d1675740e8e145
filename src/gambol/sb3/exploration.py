"""How one Stable-Baselines3 policy explores: its settings, its distribution, and its streams of noise."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gambol.errors import InputError
from gambol.explore import Prior
from gambol.policy.dropped_state import DroppedStateCheck
from gambol.sb3.streams import SEED_LIMIT, Stream


class Settings(NamedTuple):
    """The arguments that `SmoothPPO` and `SmoothSAC` add, with the default noise filled in."""

    noise: Any
    std: str | None
    prior: Any
    cond_noise: float
    window: int

    @property
    def changes_the_policy(self) -> bool:
        """Whether the weights mean something else without gambol. A noise alone only changes how they are sampled."""
        return self.std is not None or self.prior is not None

    def make_prior(self) -> Prior | None:
        return None if self.prior is None else Prior(self.prior, self.window, self.cond_noise)


class Exploration:
    """Chooses which stream a policy's `distribution` samples with.

    Collecting and `predict` each have their own, so that evaluating disturbs no episode of training. At all other times
    there is none and samples are white, since the rows of a training batch have no order in time.
    """

    def __init__(self, settings: Settings, distribution: Any, prior: Prior | None, dims: int) -> None:
        self.settings = settings
        self.distribution = distribution
        self.has_prior = prior is not None
        self.collecting = Stream(settings.noise, prior, dims, seed=None)
        self.predicting = Stream(settings.noise, prior, dims, seed=None)
        self._dropped_state = DroppedStateCheck()
        self.seed(np.random.randint(SEED_LIMIT))  # noqa: NPY002 (Stable-Baselines3 seeds the global generator)

    def seed(self, seed: int) -> None:
        """Restart both noises."""
        collecting_seed, predicting_seed = np.random.default_rng(seed).integers(SEED_LIMIT, size=2)
        self.collecting.seed(collecting_seed)
        self.predicting.seed(predicting_seed)
        self.predicting.fit(envs=1)  # This refuses a misspelt noise at once.

    @property
    def is_acting(self) -> bool:
        return self.distribution.stream is not None

    @contextmanager
    def acting(self, stream: Stream) -> Iterator[None]:
        """Within the block, a sample is the next step of the stream's envs."""
        self.distribution.stream = stream
        if self.has_prior:
            self.distribution.prior_mean = stream.prior_mean()
        try:
            yield
        finally:
            self.distribution.stream = None
            self.forget_prior_mean()

    def forget_prior_mean(self) -> None:
        """Go back to the mean at the start of an episode, which fits a batch of any size."""
        self.distribution.prior_mean = 0.0

    def record(self, stream: Stream, actions: np.ndarray) -> None:
        """Append actions, in the policy's units, to a stream's history."""
        if self.has_prior:
            stream.record(self.distribution.for_history(actions))

    def load_history(self, state: Any, *, has_episode_start: bool) -> None:
        """Set the history of `predict` from a user's state, which is None or a tuple of one array."""
        self._dropped_state.update(is_dropped=state is None and not has_episode_start)
        shape = self.predicting.history.shape
        if state is None:
            self.predicting.history = np.zeros(shape, np.float32)
        elif np.shape(state) == (1, *shape):
            self.predicting.history = np.array(state[0], np.float32)
        else:
            raise InputError(f"state must be what predict returned for as many observations: one array of {shape}")
