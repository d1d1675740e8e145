"""Forward and backward passes through the networks, on arrays that are allocated once.

Activations are float32 (units, batch). Weights are views of torch's, so a pass always sees the current ones.
"""

import numpy as np

from gambol.algorithms.sac.compiled import actions, layers, returns
from gambol.algorithms.sac.compiled.optimizer import view
from gambol.algorithms.sac.compiled.products import multiply, multiply_transposed
from gambol.algorithms.sac.networks import ActorNetwork, Critic, RenormalizedLayer
from gambol.explore import StdHead
from gambol.nets.compiled.adam import CompiledAdam
from gambol.nets.compiled.aligned import aligned_zeros
from gambol.nets.mlp import Dense


class _Linear:
    """A layer's weights, its input and its result, with the gradients of each if an optimiser trains it."""

    def __init__(
        self, layer: Dense | RenormalizedLayer | StdHead, inputs: np.ndarray, optimizer: CompiledAdam | None
    ) -> None:
        assert layer.weight is not None
        assert layer.bias is not None
        self.weight = view(layer.weight)
        self.bias = view(layer.bias)
        self.inputs = inputs
        self.values = aligned_zeros(len(self.weight), inputs.shape[1])
        if optimizer is not None:
            self.d_values = aligned_zeros(*self.values.shape)
            self.d_weight = optimizer.gradient_of(layer.weight)
            self.d_bias = optimizer.gradient_of(layer.bias)

    def multiply(self) -> None:
        multiply(self.weight, self.inputs, self.values)

    def weight_gradient(self) -> None:
        multiply_transposed(self.d_values, self.inputs, self.d_weight)

    def input_gradient(self, d_inputs: np.ndarray) -> None:
        multiply(self.weight.T, self.d_values, d_inputs)


class _Head(_Linear):
    """A linear map with a bias."""

    def forward(self) -> None:
        self.multiply()
        layers.add_bias(self.values, self.bias)

    def backward(self) -> None:
        layers.bias_gradient(self.d_values, self.d_bias)
        self.weight_gradient()


class _ActorLayer(_Linear):
    """A linear map, layer normalisation and a ReLU."""

    def __init__(self, layer: Dense, inputs: np.ndarray, optimizer: CompiledAdam | None) -> None:
        super().__init__(layer, inputs, optimizer)
        self.outputs = aligned_zeros(*self.values.shape)
        self._inverse_stds = aligned_zeros(inputs.shape[1])
        self._scratch = aligned_zeros(2, inputs.shape[1])

    def forward(self) -> None:
        self.multiply()
        layers.layer_norm(self.values, self.bias, self._inverse_stds, self.outputs)

    def backward(self) -> None:
        layers.layer_norm_backward(self.d_values, self.values, self._inverse_stds, self._scratch, self.d_bias)
        self.weight_gradient()


class _CriticLayer(_Linear):
    """A `RenormalizedLayer`."""

    def __init__(self, layer: RenormalizedLayer, inputs: np.ndarray, optimizer: CompiledAdam | None) -> None:
        super().__init__(layer, inputs, optimizer)
        self.outputs = self.values if optimizer is None else aligned_zeros(*self.values.shape)
        self._gain = view(layer.gain)
        self._statistics = view(layer.statistics)
        if optimizer is not None:
            self._batch_statistics = np.zeros_like(self._statistics)
            self._d_gain = optimizer.gradient_of(layer.gain)

    def forward_frozen(self) -> None:
        multiply(self.weight, self.inputs, self.outputs)
        layers.frozen_norm(self.outputs, self._gain, self.bias, self._statistics)

    def backward_frozen(self) -> None:
        layers.frozen_norm_backward(self.d_values, self.outputs, self._gain, self._statistics)

    def forward(self, statistics_rate: float) -> None:
        self.multiply()
        layers.batch_renorm(
            self.values, self._gain, self.bias, self._statistics, statistics_rate, self._batch_statistics, self.outputs
        )

    def backward(self) -> None:
        layers.batch_renorm_backward(
            self.d_values,
            self.values,
            self.outputs,
            self._gain,
            self._statistics,
            self._batch_statistics,
            self._d_gain,
            self.d_bias,
        )
        self.weight_gradient()


class CriticPass:
    """One critic on `inputs` (features + dims, batch). Only with an optimiser can it go backward."""

    def __init__(
        self, critic: Critic, inputs: np.ndarray, dims: int, support: np.ndarray, optimizer: CompiledAdam | None
    ) -> None:
        self._hidden = []
        for layer in critic.hidden:
            self._hidden.append(_CriticLayer(layer, inputs, optimizer))
            inputs = self._hidden[-1].outputs
        self._head = _Head(critic.head, inputs, optimizer)
        self._support = support
        self._action_weights = aligned_zeros(dims, len(self._hidden[0].weight))
        self._totals = aligned_zeros(inputs.shape[1])
        self.probabilities = aligned_zeros(*self._head.values.shape)
        self.means = aligned_zeros(inputs.shape[1])

    def evaluate(self) -> None:
        """Fill `probabilities` (bins, batch) and `means` (batch,), and leave the running statistics alone."""
        for layer in self._hidden:
            layer.forward_frozen()
        self._predict()

    def fit(self, target: np.ndarray, statistics_rate: float) -> float:
        """Write the weights' gradient of the cross-entropy with `target` (bins, batch), and return the mean loss."""
        for layer in self._hidden:
            layer.forward(statistics_rate)
        self._predict()
        loss = returns.cross_entropy(self._head.values, self.probabilities, self._totals, target, self._head.d_values)
        self._head.backward()
        above: _Linear = self._head
        for layer in reversed(self._hidden):
            above.input_gradient(layer.d_values)
            layer.backward()
            above = layer
        return loss

    def action_gradient(self, weights: np.ndarray, d_actions: np.ndarray) -> None:
        """After `evaluate`, write the gradient of −Σ weight·Q with respect to the actions (dims, batch)."""
        returns.negative_value_gradient(self.probabilities, self.means, weights, self._support, self._head.d_values)
        above: _Linear = self._head
        for layer in reversed(self._hidden):
            above.input_gradient(layer.d_values)
            layer.backward_frozen()
            above = layer
        self._action_weights[:] = above.weight[:, -len(d_actions) :].T
        multiply(self._action_weights, above.d_values, d_actions)

    def _predict(self) -> None:
        self._head.forward()
        returns.softmax(self._head.values, self._support, self.probabilities, self._totals, self.means)


class ActorPass:
    """The policy on a batch. Only with an optimiser can it go backward.

    `features` and `actions` are the two parts of `critic_inputs` (features + dims, batch), so nothing is copied
    between the actor and the critics.
    """

    def __init__(
        self,
        actor: ActorNetwork,
        std: StdHead,
        batch: int,
        prior_variance: float | None,
        optimizer: CompiledAdam | None,
    ) -> None:
        width = actor.hidden[0].weight.shape[1]
        self.critic_inputs = aligned_zeros(width + std.dims, batch)
        self.features = self.critic_inputs[:width]
        self.actions = self.critic_inputs[width:]
        self.log_probs = aligned_zeros(batch)
        self.hidden_features = self.features
        self._hidden = []
        for layer in actor.hidden:
            self._hidden.append(_ActorLayer(layer, self.hidden_features, optimizer))
            self.hidden_features = self._hidden[-1].outputs
        self._mean = _Head(actor.head, self.hidden_features, optimizer)
        self._std = _Head(std, self.hidden_features, optimizer)
        self._d_hidden_features = aligned_zeros(*self.hidden_features.shape)
        prior_precision = 0.0 if prior_variance is None else 1 / prior_variance
        prior_means = self.features[-std.dims :]
        self._gaussian = (self._mean.values, self._std.values, float(std.min_std), prior_means, prior_precision)

    def forward(self) -> None:
        """From `features`, fill `hidden_features` and compute the Gaussian."""
        for layer in self._hidden:
            layer.forward()
        self._mean.forward()
        self._std.forward()

    def sample(self, noise: np.ndarray) -> None:
        """After `forward`, fill `actions` and `log_probs` for `noise` (batch, dims)."""
        actions.squashed_sample(*self._gaussian, noise, self.actions, self.log_probs)

    def backward(self, noise: np.ndarray, d_actions: np.ndarray, temperature: float) -> None:
        """After `sample`, write the weights' gradient of α·Σ log π plus the loss that gave `d_actions`."""
        actions.squashed_sample_backward(
            *self._gaussian, noise, self.actions, d_actions, temperature, self._mean.d_values, self._std.d_values
        )
        self._mean.backward()
        self._std.backward()
        above = self._hidden[-1]
        self._mean.input_gradient(above.d_values)
        self._std.input_gradient(self._d_hidden_features)
        above.d_values += self._d_hidden_features
        above.backward()
        for layer in reversed(self._hidden[:-1]):
            above.input_gradient(layer.d_values)
            layer.backward()
            above = layer
