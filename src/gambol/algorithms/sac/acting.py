"""SAC's policy as an actor on the compiled path."""

from typing import cast

import numpy as np

from gambol.actors.policy import PolicyActor
from gambol.algorithms.sac.compiled.acting import ActingKernel
from gambol.algorithms.sac.features import vector_features
from gambol.algorithms.sac.networks import ActorNetwork
from gambol.algorithms.sac.policy import LARGEST_ACTION
from gambol.explore import Noise
from gambol.learn.replay.transitions import States
from gambol.policy.control import State
from gambol.policy.network import Policy
from gambol.spaces.observations import Observations


class CompiledSACActor(PolicyActor[Policy]):
    """It reads the policy's weights in place, so build it after whatever moves them into a flat vector."""

    noise: Noise

    def __init__(self, policy: Policy, noise: Noise) -> None:
        super().__init__(policy, noise)
        assert policy.std is not None
        envs = noise.shape[0]
        prior_variance = float(policy.prior_variance) if policy.prior_dims else None
        self._kernel = ActingKernel(cast(ActorNetwork, policy.actor), policy.std, envs, prior_variance=prior_variance)
        self._kernel.act(np.zeros((envs, policy.actor_inputs), np.float32))  # Loading kernels must delay no step.
        self._prior_weights = policy.prior_weights.numpy()
        self.prior_means = np.zeros((envs, policy.prior_dims), np.float32)

    def draw(self, observations: Observations, state: State) -> tuple[np.ndarray, State]:
        history = state["history"].numpy() if "history" in state else None
        if history is not None:
            self.prior_means = self._prior_weights @ history
        features = vector_features(self.policy, States(observations, self.prior_means))
        actions = self._kernel.act(features, self._sample_noise)
        if history is not None:
            history[:, :-1] = history[:, 1:]
            history[:, -1] = np.arctanh(actions.clip(-LARGEST_ACTION, LARGEST_ACTION))
        return actions, state

    def _sample_noise(self, hidden: np.ndarray) -> np.ndarray:
        return self.policy.explore.f_sigma * self.noise.sample_array(hidden)
