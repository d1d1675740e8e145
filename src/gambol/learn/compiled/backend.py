"""Hands the kernels numpy views of torch's memory."""

import math

import numpy as np
import torch

from gambol.errors import log
from gambol.explore import Noise, make_noise
from gambol.learn.adam import FlatAdam
from gambol.learn.compiled import acting
from gambol.learn.compiled.advantages import gae
from gambol.learn.compiled.jit import cache_folder
from gambol.learn.compiled.model import describe_model
from gambol.learn.compiled.update import update
from gambol.learn.losses import Objective, Samples
from gambol.nets.encoder import CLIP
from gambol.nets.tensors import to_tensors
from gambol.policy.network import Policy, State
from gambol.spaces.observations import Observations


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

    def update(self, samples: Samples, orders: np.ndarray, objective: Objective) -> np.ndarray:
        adam, arrays = self._adam, Samples(*(column.contiguous().numpy() for column in samples))
        state = self._weights, adam.mean.numpy(), adam.square.numpy(), self.gradient, adam.steps
        rows, adam.steps = update(*state, self._model, arrays, np.ascontiguousarray(orders), objective)
        return rows

    def _load_kernels(self) -> None:
        """Call each kernel on nothing, so that compiling or loading it is not timed as training."""
        policy, marker = self._policy, cache_folder() / "complete"
        if not (was_cached := marker.exists()):
            log.warning("Compiling the training kernels. This takes about 15 seconds, once.")
        observations = {name: np.zeros_like(array) for name, array in policy.observations.empty(1).items()}
        for field in policy.observations.fields:
            if field.starts is not None:
                observations[field.name][:] = field.starts.reshape(field.shape)
        self.act(observations, policy.initial_state(1), make_noise("WHITE", (1, policy.actions.outputs), 0))
        nothing = np.empty((0, 1, 1))
        gae(nothing, nothing, nothing, np.empty((0, 1), bool), np.ones(1), 1.0)
        table, column = torch.empty(0, 1), torch.empty(0)
        objective = Objective(True, 1, True, *[1.0] * 7)
        self.update(Samples(table, table, column, column, table, table), np.empty((0, 0), np.int64), objective)
        if not was_cached:
            marker.touch()
