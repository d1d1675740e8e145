"""Muon (Jordan et al. 2024) for a module's hidden matrices, and Adam for its other weights."""

import math

import torch
from torch import Tensor, nn

from gambol.nets.tensors import to_arrays
from gambol.storage import Tree

_BETA1, _BETA2, _EPSILON, _DECAY, _ADAM_SHARE = 0.9, 0.99, 1e-8, 0.02, 0.6
_LEAST_SIDE = 32


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring all singular values of each matrix near 1, by five steps of Newton and Schulz."""
    is_tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if is_tall else matrices
    x = x / (torch.linalg.vector_norm(x, dim=(-2, -1), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if is_tall else x


class Muon:
    """Weights and `gradient` are flat vectors, whose parts are the parameters and their `grad`.

    Matrices of one shape lie together, and are orthogonalised as one batch. torch's own Muon works in bfloat16, which
    most CPUs lack. Without `matrices`, Adam takes all weights.
    """

    def __init__(self, module: nn.Module, matrices: bool = True) -> None:
        by_shape: dict[torch.Size, list[nn.Parameter]] = {}
        others = []
        for name, parameter in module.named_parameters():
            if not parameter.requires_grad:
                continue
            is_hidden = matrices and name.endswith("weight") and parameter.ndim == 2
            if is_hidden and min(parameter.shape) >= _LEAST_SIDE:
                by_shape.setdefault(parameter.shape, []).append(parameter)
            else:
                others.append(parameter)
        parameters = [*others, *(parameter for group in by_shape.values() for parameter in group)]
        self.weights = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
        self.gradient, self._mean = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        sizes = [parameter.numel() for parameter in parameters]
        for parameter, weight, gradient in zip(
            parameters, self.weights.split(sizes), self.gradient.split(sizes), strict=True
        ):
            parameter.data, parameter.grad = weight.view_as(parameter), gradient.view_as(parameter)
        self._shapes = [(len(group), *shape) for shape, group in by_shape.items()]
        self._sizes = [sum(parameter.numel() for parameter in others), *map(math.prod, self._shapes)]
        self._square, self.steps = self.weights.new_zeros(self._sizes[0]), 0

    def step(self, learning_rate: float, max_norm: float = 1.0) -> float:
        """Clip the gradient, take a step and clear it. Returns its norm; if that is not finite, nothing moves."""
        norm = torch.linalg.vector_norm(self.gradient).item()
        if math.isfinite(norm):
            self.steps += 1
            self._mean.lerp_(self.gradient.mul_(min(1.0, max_norm / (norm + 1e-12))), 1 - _BETA1)
            flat, *groups = zip(*(x.split(self._sizes) for x in (self.weights, self.gradient, self._mean)), strict=True)
            self._adam(flat[0], flat[1], flat[2], rate=learning_rate * (_ADAM_SHARE if groups else 1))
            for shape, (weights, gradient, mean) in zip(self._shapes, groups, strict=True):
                direction = orthogonalize(gradient.lerp(mean, _BETA1).view(shape))
                size = learning_rate * max(1, shape[1] / shape[2]) ** 0.5
                weights.view(shape).mul_(1 - learning_rate * _DECAY).sub_(direction, alpha=size)
        self.gradient.zero_()
        return norm

    def _adam(self, weights: Tensor, gradient: Tensor, mean: Tensor, rate: float) -> None:
        self._square.mul_(_BETA2).addcmul_(gradient, gradient, value=1 - _BETA2)
        spread = (self._square / (1 - _BETA2**self.steps)).sqrt_().add_(_EPSILON)
        weights.addcdiv_(mean, spread, value=-rate / (1 - _BETA1**self.steps))

    def state_dict(self) -> Tree:
        return to_arrays({"mean": self._mean, "square": self._square}) | {"steps": self.steps}

    def load_state_dict(self, state: Tree) -> None:
        self._mean.copy_(torch.from_numpy(state["mean"]))
        self._square.copy_(torch.from_numpy(state["square"]))
        self.steps = int(state["steps"])
