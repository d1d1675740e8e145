"""The action distribution as an object, for training loops other than gambol's."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gambol.errors import InputError
from gambol.explore.gaussian import color, fuse, is_full, log_prob_and_entropy, whiten
from gambol.explore.prior import Prior, broadcast_std
from gambol.explore.roots import symmetrize


class Gaussian(NamedTuple):
    """`mean` is (..., dims). `std` has that shape, or is a root (..., dims, dims) of the covariance."""

    mean: Tensor
    std: Tensor

    def sample(self, eps: Tensor) -> Tensor:
        return self.mean + color(self.std, eps.to(self.mean))

    def log_prob(self, action: Tensor) -> Tensor:
        mean, action = torch.broadcast_tensors(self.mean, action)
        std = self.std.expand(*mean.shape, -1) if is_full(self.mean, self.std) else self.std
        return log_prob_and_entropy(mean, std, action)[0]

    def entropy(self) -> Tensor:
        return log_prob_and_entropy(self.mean, self.std, self.mean)[1]

    def mode(self) -> Tensor:
        return self.mean


class SmoothGaussian:
    """The policy's Gaussian `pi`, and `rho`, its product with the action prior, from which actions come.

    `rho.std` includes `f_sigma`, so that `log_prob` is the density of the actions really taken.
    Without a prior and with `f_sigma` 1, `rho` is `pi`.
    """

    def __init__(
        self,
        mean: Tensor,
        std: Any,
        prior: Prior | None = None,
        history: Tensor | None = None,
        *,
        f_sigma: float = 1.0,
        temporal_gradient_emission: bool = False,
        msqrt_induces_full: bool = False,
    ) -> None:
        if (prior is None) != (history is None):
            raise InputError("a prior and a history go together: give both or neither")
        if temporal_gradient_emission and prior is None:
            raise InputError("temporal_gradient_emission needs a prior")
        if not f_sigma > 0:
            raise InputError(f"f_sigma must be above 0, got {f_sigma}; mode() gives the action without noise")
        self.pi = Gaussian(mean, broadcast_std(mean, std))
        if msqrt_induces_full and not is_full(*self.pi):
            raise InputError("msqrt_induces_full needs a full covariance")
        mean, std = self.pi if prior is None or history is None else prior.condition(history, *self.pi)
        self.rho = Gaussian(mean, f_sigma * (symmetrize(std) if msqrt_induces_full else std))
        self._prior, self._history, self._emits = prior, history, temporal_gradient_emission

    def sample(self, eps: Tensor) -> Tensor:
        """mean(ρ) + std(ρ)·ε, without gradients."""
        return self.rho.sample(eps).detach()

    def rsample(self, eps: Tensor) -> Tensor:
        """The same action, written μ + σ·η so that gradients reach μ and σ.

        η is detached. With `temporal_gradient_emission`, gradients also pass through mean(ρ) into μ and the
        history, with the prior's weight held constant.
        """
        mean, std = self.pi
        centre = self.rho.mean.detach()
        if self._emits and self._prior is not None and self._history is not None:
            centre, _ = fuse(mean, std.detach(), self._prior.predict(self._history).to(mean), self._prior.variance)
        offset = centre - mean.detach() + color(self.rho.std, eps.to(mean)).detach()
        return mean + color(std, whiten(std.detach(), offset))

    def log_prob(self, action: Tensor) -> Tensor:
        return self.rho.log_prob(action)

    def entropy(self) -> Tensor:
        return self.rho.entropy()

    def mode(self) -> Tensor:
        return self.rho.mean
