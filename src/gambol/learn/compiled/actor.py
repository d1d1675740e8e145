"""A `PolicyActor` that draws through the kernels, on numpy views of torch's memory."""

import math

import numpy as np

from gambol.actors.policy import PolicyActor
from gambol.explore import Noise, make_noise
from gambol.explore.discrete import LARGEST_EPS, MASKED_LOGIT
from gambol.learn.compiled import acting
from gambol.learn.compiled.model import describe_model
from gambol.learn.compiled.trunk import CompiledTrunk
from gambol.nets.moments import CLIP
from gambol.nets.tensors import to_tensors
from gambol.policy.control import State
from gambol.policy.network import Policy
from gambol.spaces.masks import ACTION_MASKS
from gambol.spaces.observations import Observations

KERNELS = (acting.read_inputs, acting.run_actor, acting.sample)
_WARM_UP_ENVS = 3


class CompiledActor(PolicyActor[Policy]):
    """`weights` is the flat vector of which the policy's parameters are views.

    The policy's prior must be loaded by now. Its weights and moments may change later, in place.
    """

    noise: Noise

    def __init__(self, policy: Policy, noise: Noise, weights: np.ndarray) -> None:
        super().__init__(policy, noise)
        encoder = policy.encoder
        self._weights = weights
        self._model = describe_model(policy)
        self._centre = encoder.mean.numpy()
        self._scale = encoder.scale.numpy()
        self._clip = CLIP if encoder.normalize else math.inf
        self._low = policy.low.numpy()
        self._high = policy.high.numpy()
        self._prior_weights = policy.prior_weights.numpy()
        self._trunk = None if policy.trunk is None else CompiledTrunk(policy.trunk, weights)

    def draw(self, observations: Observations, state: State) -> tuple[np.ndarray, State]:
        model = self._model
        raw = self._flatten(observations)
        history = state["history"].numpy() if "history" in state else np.empty((len(raw), 0, 0), np.float32)
        self.prior_means = np.empty((len(raw), history.shape[2]), np.float32)
        # The arguments are positional because numba's dispatch of keywords is slow, and this runs at every step.
        inputs = acting.read_inputs(
            raw, self._centre, self._scale, self._clip, self._prior_weights, history, self.prior_means
        )
        if self._trunk is not None:
            inputs = self._step_trunk(self._trunk, inputs, observations, state)
        features, outputs = acting.run_actor(self._weights, model.actor, model.activation, inputs)
        eps = self.noise.sample_array(features)
        if ACTION_MASKS in observations:
            outputs[:, model.dims :][~observations[ACTION_MASKS]] = MASKED_LOGIT
            eps = eps.copy()
            eps[:, model.dims :] = eps[:, model.dims :].clip(-LARGEST_EPS, LARGEST_EPS)
        actions = acting.sample(
            self._weights, model, features, outputs, eps, self.prior_means, self._low, self._high, history
        )
        return actions, state

    def _flatten(self, observations: Observations) -> np.ndarray:
        """As `VectorEncoder.flatten`. The usual observation, which is one array of numbers, needs no torch."""
        fields = self.policy.encoder.fields
        if len(fields) != 1 or fields[0].counts is not None:
            return self.policy.encoder.flatten(to_tensors(observations, self.policy.device)).numpy()
        rows = observations[fields[0].name]
        return np.ascontiguousarray(rows.reshape(len(rows), -1), np.float32)

    @staticmethod
    def _step_trunk(trunk: CompiledTrunk, vectors: np.ndarray, observations: Observations, state: State) -> np.ndarray:
        """Return the trunk's features, and move any memory on in place."""
        memories = state["memory"].numpy() if "memory" in state else np.empty((len(vectors), 0), np.float32)
        features, memories[:] = trunk.step(vectors, observations, memories, rows=np.arange(len(vectors)))
        return features


def warm_up_acting(policy: Policy, weights: np.ndarray) -> None:
    """Act once on zeros, so that compiling or loading the kernels is not timed as training."""
    observations = {field.name: field.example(_WARM_UP_ENVS) for field in (*policy.encoder.fields, *policy.cameras)}
    noise = make_noise("WHITE", shape=(_WARM_UP_ENVS, policy.actions.outputs), seed=0)
    CompiledActor(policy, noise, weights).draw(observations, policy.initial_state(_WARM_UP_ENVS))
