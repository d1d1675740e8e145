"""The action distribution: the policy's Gaussian π, and ρ, its product with the action prior."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gambol.errors import InputError
from gambol.explore.gaussian import color, fuse, is_full, log_prob_and_entropy, whiten
from gambol.explore.prior import Prior, broadcast_std, prior_mean_like
from gambol.explore.roots import symmetrize


class Gaussian(NamedTuple):
    """A batch of Gaussians. `mean` is (..., dims). `std` has that shape, or is a covariance root (..., dims, dims)."""

    mean: Tensor
    std: Tensor

    def sample(self, eps: Tensor) -> Tensor:
        """Return mean + std·ε, for standard normal ε."""
        return self.mean + color(self.std, eps.to(self.mean))

    def log_prob(self, action: Tensor) -> Tensor:
        """Return the log-density, summed over dims. `action` may have further leading axes."""
        mean, action = torch.broadcast_tensors(self.mean, action)
        std = self.std.expand(*mean.shape, -1) if is_full(self.mean, self.std) else self.std
        return log_prob_and_entropy(mean, std, action)[0]

    def entropy(self) -> Tensor:
        return log_prob_and_entropy(self.mean, self.std, self.mean)[1]

    def mode(self) -> Tensor:
        return self.mean


class ConditionedGaussian:
    """The one definition of ρ, for callers that already hold the prior's mean and variance.

    gambol's `Policy` and its classes for Stable-Baselines3 use it as it is, since they store that mean with each step.
    `SmoothGaussian` adds checks, and computes the mean from a history. Without a `prior_mean`, there is no prior.
    """

    def __init__(
        self,
        pi: Gaussian,
        prior_mean: Tensor | None = None,
        prior_variance: float | Tensor = 1.0,
        *,
        f_sigma: float = 1.0,
        symmetric_root: bool = False,
    ) -> None:
        mean, std = pi
        if prior_mean is not None:
            mean, std = fuse(mean, std, prior_mean, prior_variance)
        if f_sigma != 1:
            std = std * f_sigma
        if symmetric_root:
            std = symmetrize(std)
        self.pi = pi
        self.rho = Gaussian(mean, std)

    def sample(self, eps: Tensor) -> Tensor:
        """Return mean(ρ) + std(ρ)·ε, without gradients."""
        return self.rho.sample(eps).detach()

    def log_prob(self, action: Tensor) -> Tensor:
        return self.rho.log_prob(action)

    def entropy(self) -> Tensor:
        return self.rho.entropy()

    def mode(self) -> Tensor:
        return self.rho.mean


class SmoothGaussian(ConditionedGaussian):
    """The policy's Gaussian `pi`, and `rho`, its product with the action prior, from which actions come.

    `rho.std` includes `f_sigma`, so that `log_prob` is the density of the actions really taken.
    Without a prior and with `f_sigma` 1, `rho` equals `pi`.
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
        pi = Gaussian(mean, broadcast_std(mean, std))
        if msqrt_induces_full and not is_full(pi.mean, pi.std):
            raise InputError("msqrt_induces_full needs a full covariance")
        self._prior_mean = None if prior is None or history is None else prior_mean_like(mean, prior, history)
        self._prior_variance = 1.0 if prior is None else prior.variance
        self._temporal_gradient_emission = temporal_gradient_emission
        super().__init__(pi, self._prior_mean, self._prior_variance, f_sigma=f_sigma, symmetric_root=msqrt_induces_full)

    def rsample(self, eps: Tensor) -> Tensor:
        """Return the same action as `sample`, written μ + σ·η so that gradients reach μ and σ.

        η is detached. With `temporal_gradient_emission`, gradients also pass through mean(ρ) into μ and the
        history, with the prior's weight held constant.
        """
        mean, std = self.pi
        rho_mean = self.rho.mean.detach()
        if self._temporal_gradient_emission and self._prior_mean is not None:
            rho_mean, _ = fuse(mean, std.detach(), self._prior_mean, self._prior_variance)
        offset = rho_mean - mean.detach() + color(self.rho.std, eps.to(mean)).detach()
        return mean + color(std, whiten(std.detach(), offset))
