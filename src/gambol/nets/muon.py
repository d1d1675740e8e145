"""Muon (Jordan et al. 2024) for a module's hidden matrices, and Adam for its other weights."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gambol.nets.adam import AdamUpdate, flatten_parameters, views_like
from gambol.nets.tensors import to_arrays
from gambol.storage import Tree

_MOMENTUM = 0.9
_WEIGHT_DECAY = 0.02
_ADAM = AdamUpdate(beta1=_MOMENTUM, beta2=0.99, epsilon=1e-8, debias_before_root=True)
_ADAM_RATE_SHARE = 0.6  # of the matrices' learning rate
_MIN_MATRIX_SIDE = 32  # Adam takes thinner matrices, such as input and output layers.
_NORM_EPSILON = 1e-12
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring all singular values of each matrix in (count, rows, columns) near 1.

    Each Newton–Schulz step is X ← a·X + (b·G + c·G²)·X, with G = X·Xᵀ.
    """
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    is_tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if is_tall else matrices
    x = x / (torch.linalg.vector_norm(x, dim=(-2, -1), keepdim=True) + _NORM_EPSILON)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, polynomial, x, beta=a)
    return x.mT if is_tall else x


class _MatrixGroup(NamedTuple):
    """The matrices of one shape: where they lie in the flat vectors, and their (count, rows, columns)."""

    span: slice
    shape: tuple[int, int, int]


class Muon:
    """An optimiser whose `weights` and `gradient` are flat vectors. The parameters and their `grad` are views of them.

    Adam's weights come first. Then matrices of one shape lie together, and are orthogonalised as one batch. torch's own
    Muon works in bfloat16, which most CPUs lack. Without `matrices`, Adam takes all weights.
    """

    def __init__(self, module: nn.Module, matrices: bool = True) -> None:
        by_shape: dict[torch.Size, list[nn.Parameter]] = {}
        parameters = []
        for name, parameter in module.named_parameters():
            if not parameter.requires_grad:
                continue
            if matrices and _is_hidden_matrix(name, parameter):
                by_shape.setdefault(parameter.shape, []).append(parameter)
            else:
                parameters.append(parameter)

        adam_size = sum(parameter.numel() for parameter in parameters)
        self._adam_span = slice(0, adam_size)
        self._groups = []
        start = adam_size
        for (rows, columns), group in by_shape.items():
            stop = start + len(group) * rows * columns
            self._groups.append(_MatrixGroup(slice(start, stop), (len(group), rows, columns)))
            parameters += group
            start = stop

        self.weights = flatten_parameters(parameters)
        self.gradient = torch.zeros_like(self.weights)
        for parameter, view in zip(parameters, views_like(parameters, self.gradient), strict=True):
            parameter.grad = view
        self._mean = torch.zeros_like(self.weights)
        self._square = self.weights.new_zeros(adam_size)
        self.steps = 0

    def step(self, learning_rate: float, max_norm: float = 1.0) -> float:
        """Clip the gradient, take a step and clear it. Returns its norm; if that is not finite, nothing moves."""
        norm = torch.linalg.vector_norm(self.gradient).item()
        if math.isfinite(norm):
            self.steps += 1
            self.gradient.mul_(min(1.0, max_norm / (norm + _NORM_EPSILON)))
            _ADAM.update_mean(self._mean, self.gradient)
            self._step_adam(learning_rate * _ADAM_RATE_SHARE if self._groups else learning_rate)
            for group in self._groups:
                self._step_matrices(group, learning_rate)
        self.gradient.zero_()
        return norm

    def _step_adam(self, learning_rate: float) -> None:
        span = self._adam_span
        _ADAM.update_weights(
            self.weights[span],
            self.gradient[span],
            self._mean[span],
            self._square,
            step=self.steps,
            learning_rate=learning_rate,
        )

    def _step_matrices(self, group: _MatrixGroup, learning_rate: float) -> None:
        """Decay the matrices, and step along their orthogonalised Nesterov momentum."""
        _, rows, columns = group.shape
        nesterov = self.gradient[group.span].lerp(self._mean[group.span], _MOMENTUM)
        direction = orthogonalize(nesterov.view(group.shape))
        step_size = learning_rate * max(1, rows / columns) ** 0.5
        weights = self.weights[group.span].view(group.shape)
        weights.mul_(1 - learning_rate * _WEIGHT_DECAY).sub_(direction, alpha=step_size)

    def state_dict(self) -> Tree:
        return to_arrays({"mean": self._mean, "square": self._square}) | {"steps": self.steps}

    def load_state_dict(self, state: Tree) -> None:
        self._mean.copy_(torch.from_numpy(state["mean"]))
        self._square.copy_(torch.from_numpy(state["square"]))
        self.steps = int(state["steps"])


def _is_hidden_matrix(name: str, parameter: nn.Parameter) -> bool:
    return name.endswith("weight") and parameter.ndim == 2 and min(parameter.shape) >= _MIN_MATRIX_SIDE
