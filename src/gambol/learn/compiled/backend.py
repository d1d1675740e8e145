"""Hands the kernels numpy views of torch's memory."""

import math

import numpy as np

from gambol.errors import log
from gambol.explore import Noise, make_noise
from gambol.learn.compiled import acting
from gambol.learn.compiled.advantages import gae
from gambol.learn.compiled.model import describe_model
from gambol.learn.compiled.update import update
from gambol.learn.losses import Objective, Samples
from gambol.nets.adam import FlatAdam
from gambol.nets.jit import cache_folder
from gambol.nets.moments import CLIP
from gambol.nets.quick_start import blas_without_scipy_linalg
from gambol.nets.tensors import to_tensors
from gambol.policy.network import Policy, State
from gambol.spaces.observations import Observations
from gambol.storage import writing


class CompiledBackend:
    name = "compiled"
    advantages = staticmethod(gae)

    def __init__(self, policy: Policy, adam: FlatAdam) -> None:
        """The policy's prior must be loaded by now. Its weights and moments may change later, in place."""
        self._policy, self._adam, self._model = policy, adam, describe_model(policy)
        self._weights = adam.weights.numpy()
        self.gradient = np.zeros_like(self._weights)
        encoder = policy.encoder
        self._standardize = encoder.mean.numpy(), encoder.scale.numpy(), CLIP if encoder.normalize else math.inf
        self._bounds, self._prior_weights = (policy.low.numpy(), policy.high.numpy()), policy.prior_weights.numpy()
        first, *others = policy.observations.fields
        self._only_vector = first.name if first.counts is None and not others else None
        self._load_kernels()

    def act(self, observations: Observations, state: State, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
        model = self._model
        if self._only_vector is None:
            raw = self._policy.encoder.flatten(to_tensors(observations, self._policy.device)).numpy()
        else:
            raw = observations[self._only_vector]
            raw = np.ascontiguousarray(raw.reshape(len(raw), -1), np.float32)
        history = state["history"].numpy() if state else np.empty((len(raw), 0, 0), np.float32)
        prior_mean = np.empty((len(raw), history.shape[2]), np.float32)
        prior = self._prior_weights, history, prior_mean
        features, outputs = acting.think(self._weights, model.actor, model.activation, raw, *self._standardize, *prior)
        eps = noise.sample_array(features)
        actions = acting.sample(self._weights, model, features, outputs, eps, prior_mean, *self._bounds, history)
        return actions, prior_mean

    def whole_gradient(
        self, samples: Samples, order: np.ndarray, objective: Objective
    ) -> tuple[np.ndarray, list[float]]:
        # A KL limit below 0 ends the update before its step.
        rows = self.update(samples, order[None], objective._replace(stop_kl=-1.0))
        return self.gradient.copy(), rows[0, :-1].tolist()

    def update(self, samples: Samples, orders: np.ndarray, objective: Objective) -> np.ndarray:
        adam, arrays = self._adam, Samples(*(column.contiguous().numpy() for column in samples))
        state = self._weights, adam.mean.numpy(), adam.square.numpy(), self.gradient, adam.steps
        rows, adam.steps = update(*state, self._model, arrays, np.ascontiguousarray(orders), objective)
        return rows

    def _load_kernels(self) -> None:
        """Call each kernel on zeros, so that compiling or loading it is not timed as training."""
        marker = cache_folder() / "complete"
        if marker.exists():
            with blas_without_scipy_linalg():
                self._call_on_zeros()
        else:
            log.warning("Compiling the training kernels. This takes about 20 seconds, once.")
            with writing(marker.parent):
                self._call_on_zeros()
                marker.touch()

    def _call_on_zeros(self) -> None:
        policy, count = self._policy, 3
        observations = policy.observations.empty(count)
        for field in policy.observations.fields:
            observations[field.name][:] = 0 if field.starts is None else field.starts.reshape(field.shape)
        self.act(observations, policy.initial_state(count), make_noise("WHITE", (count, policy.actions.outputs), 0))
        zeros = np.zeros((1, 1, 1))
        gae(zeros, zeros, zeros, np.zeros((1, 1), bool), np.ones(1), 1.0)
        inputs, signals = policy.observations.features + policy.prior_dims, (count, policy.signals)
        shapes = (count, inputs), (count, policy.actions.width), count, count, signals, signals
        samples = Samples(*(np.zeros(shape, np.float32) for shape in shapes))
        weights, mean, square, gradient = np.zeros((4, len(self._weights)), np.float32)
        # Minibatches of two rows and of one reach different BLAS routines.
        objective = Objective(True, 2, True, *[1.0] * 7)._replace(stop_kl=math.inf)
        update(weights, mean, square, gradient, 0, self._model, samples, np.arange(count)[None], objective)
