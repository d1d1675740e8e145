"""Adam (Kingma and Ba 2015): its update, and an optimiser that applies it to one flat vector of weights."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gambol.nets.tensors import to_arrays
from gambol.storage import Tree

BETA1 = 0.9
BETA2 = 0.999
EPSILON = 1e-5
NORM_EPSILON = 1e-6  # as in torch's `clip_grad_norm_`


class AdamUpdate(NamedTuple):
    """The update that every optimiser here shares. At step t, with gradient g:

        m ← β₁·m + (1 − β₁)·g        v ← β₂·v + (1 − β₂)·g²
        w ← w − rate · m / (1 − β₁ᵗ) / (√(v / (1 − β₂ᵗ)) + ε)

    `debias_before_root` chooses between √(v / c) and torch's √v / √c. They differ only in rounding, but a stored run
    must go on rounding as it began.
    """

    beta1: float
    beta2: float
    epsilon: float
    debias_before_root: bool = False

    def update_mean(self, mean: Tensor, gradient: Tensor) -> None:
        """Update m in place. This is a step of its own, because Muon uses m as the momentum of its matrices too."""
        mean.lerp_(gradient, 1 - self.beta1)

    def update_weights(
        self, weights: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, *, step: int, learning_rate: float
    ) -> None:
        """Update v (`square`) and then w in place. `mean` must already include this gradient."""
        square.mul_(self.beta2).addcmul_(gradient, gradient, value=1 - self.beta2)
        correction = 1 - self.beta2**step
        root = (square / correction).sqrt_() if self.debias_before_root else square.sqrt().div_(math.sqrt(correction))
        weights.addcdiv_(mean, root.add_(self.epsilon), value=-learning_rate / (1 - self.beta1**step))


_UPDATE = AdamUpdate(beta1=BETA1, beta2=BETA2, epsilon=EPSILON)


def flatten_parameters(parameters: Sequence[nn.Parameter]) -> Tensor:
    """Copy the parameters into one vector, and make each of them a view of its part."""
    weights = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    for parameter, view in zip(parameters, views_like(parameters, weights), strict=True):
        parameter.data = view
    return weights


def views_like(parameters: Sequence[nn.Parameter], vector: Tensor) -> list[Tensor]:
    """Cut a flat vector into views with the shapes of the parameters."""
    parts = vector.split([parameter.numel() for parameter in parameters])
    return [part.view_as(parameter) for part, parameter in zip(parts, parameters, strict=True)]


class FlatAdam:
    """Makes a module's parameters views of `weights`, so that a step is a few operations however many layers it has.

    It matches `torch.optim.Adam(eps=1e-5)`, whose first use alone imports for over a second.
    """

    def __init__(self, module: nn.Module) -> None:
        self.parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.weights = flatten_parameters(self.parameters)
        self.mean = torch.zeros_like(self.weights)
        self.square = torch.zeros_like(self.weights)
        self.steps = 0

    def gradient(self, loss: Tensor) -> Tensor:
        """Return the gradient of `loss`, laid out like `weights`. It is 0 for parameters that the loss does not use."""
        parts = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in parts])

    def apply(self, gradient: Tensor, learning_rate: float, max_norm: float) -> Tensor:
        """Clip by the global norm, and take one step. Returns the norm before clipping."""
        norm = torch.linalg.vector_norm(gradient)
        if max_norm != math.inf:
            gradient = gradient * (max_norm / (norm + NORM_EPSILON)).clamp_(max=1.0)
        self.steps += 1
        _UPDATE.update_mean(self.mean, gradient)
        _UPDATE.update_weights(
            self.weights, gradient, self.mean, self.square, step=self.steps, learning_rate=learning_rate
        )
        return norm

    def state_dict(self) -> Tree:
        return to_arrays({"mean": self.mean, "square": self.square}) | {"steps": self.steps}

    def load_state_dict(self, state: Tree) -> None:
        self.mean.copy_(torch.from_numpy(state["mean"]))
        self.square.copy_(torch.from_numpy(state["square"]))
        self.steps = int(state["steps"])
