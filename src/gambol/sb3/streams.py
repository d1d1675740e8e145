"""What runs on from step to step in a batch of envs: the noise, and the past actions that the prior reads."""

from typing import Any

import numpy as np
import torch

from gambol.explore import Noise, Prior, make_noise

SEED_LIMIT = 2**31


class Stream:
    """The noise and the `history` (envs, window, dims) of some envs. A change of their number starts both anew."""

    def __init__(self, noise: Any, prior: Prior | None, dims: int, seed: int | None) -> None:
        self._spec = noise
        self._prior = prior
        self._dims = dims
        self.history = np.zeros((0, 0 if prior is None else prior.window, dims), np.float32)
        self.seed(seed)

    def seed(self, seed: int | None) -> None:
        """Restart the noise. The history belongs to the episodes under way, so it stays."""
        self._seeds = np.random.default_rng(seed)
        self._noise: Noise | None = None

    def fit(self, envs: int) -> Noise:
        """Return the noise for this many envs."""
        if self._noise is None or self._noise.shape[0] != envs:
            self._noise = make_noise(self._spec, (envs, self._dims), seed=int(self._seeds.integers(SEED_LIMIT)))
        if len(self.history) != envs:
            self.history = np.zeros((envs, *self.history.shape[1:]), np.float32)
        return self._noise

    def restart(self, starts: np.ndarray) -> None:
        """Begin new episodes in the envs of a boolean mask."""
        noise = self.fit(len(starts))
        if starts.any():
            noise.reset(starts)
            self.history[starts] = 0

    def prior_mean(self) -> np.ndarray:
        """Return the action that the prior expects next, (envs, dims)."""
        assert self._prior is not None
        return self._prior.predict(torch.from_numpy(self.history)).numpy()

    def record(self, actions: np.ndarray) -> None:
        """Append actions (envs, dims), in the prior's units, to the history."""
        if self._prior is not None:
            self.history = np.concatenate([self.history[:, 1:], actions[:, None]], axis=1, dtype=np.float32)
