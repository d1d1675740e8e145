"""The policy's step, on the CPU without torch's dispatch."""

from collections.abc import Callable

import numpy as np

from gambol.algorithms.sac.compiled.passes import ActorPass
from gambol.algorithms.sac.networks import ActorNetwork
from gambol.explore import StdHead


class ActingKernel:
    """Acts for a fixed number of envs, with the actor's current weights.

    Build it after the `Learner`, if there is one, because that moves the weights into a flat vector.
    """

    def __init__(self, actor: ActorNetwork, std: StdHead, envs: int, *, prior_variance: float | None = None) -> None:
        self._pass = ActorPass(actor, std, envs, prior_variance, optimizer=None)
        self._noise = np.zeros((envs, std.dims), np.float32)

    def act(self, features: np.ndarray, noise: Callable[[np.ndarray], np.ndarray] | None = None) -> np.ndarray:
        """Map standardised features (envs, features) to actions (envs, dims) in [-1, 1].

        `noise` maps the last hidden features to ε (envs, dims), as `Noise.sample_array` does. Without it, ε is 0.
        """
        self._pass.features[:] = features.T
        self._pass.forward()
        self._noise[:] = 0 if noise is None else noise(self._pass.hidden_features.T)
        self._pass.sample(self._noise)
        return self._pass.actions.T.copy()
