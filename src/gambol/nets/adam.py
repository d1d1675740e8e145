"""Adam on one flat vector that holds all of a module's weights."""

import math

import torch
from torch import Tensor, nn

from gambol.nets.tensors import to_arrays
from gambol.storage import Tree

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-5


class FlatAdam:
    """Makes the module's parameters views of `weights`, so that a step is a few operations however many layers.

    It matches `torch.optim.Adam(eps=1e-5)`, whose first use alone imports for over a second.
    """

    def __init__(self, module: nn.Module) -> None:
        self.parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.weights = torch.cat([parameter.detach().reshape(-1) for parameter in self.parameters])
        sizes = [parameter.numel() for parameter in self.parameters]
        for parameter, view in zip(self.parameters, self.weights.split(sizes), strict=True):
            parameter.data = view.view_as(parameter)
        self.mean, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.steps = 0

    def gradient(self, loss: Tensor) -> Tensor:
        return torch.cat([part.reshape(-1) for part in torch.autograd.grad(loss, self.parameters)])

    def apply(self, gradient: Tensor, learning_rate: float, max_norm: float) -> Tensor:
        """Clip by the global norm, and take one step. Returns the norm before clipping."""
        norm = torch.linalg.vector_norm(gradient)
        if max_norm != math.inf:
            gradient = gradient * (max_norm / (norm + 1e-6)).clamp_(max=1.0)
        self.steps += 1
        self.mean.lerp_(gradient, 1 - BETA1)
        self.square.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
        spread = self.square.sqrt().div_(math.sqrt(1 - BETA2**self.steps)).add_(EPSILON)
        self.weights.addcdiv_(self.mean, spread, value=-learning_rate / (1 - BETA1**self.steps))
        return norm

    def state_dict(self) -> Tree:
        return to_arrays({"mean": self.mean, "square": self.square}) | {"steps": self.steps}

    def load_state_dict(self, state: Tree) -> None:
        self.mean.copy_(torch.from_numpy(state["mean"]))
        self.square.copy_(torch.from_numpy(state["square"]))
        self.steps = int(state["steps"])
