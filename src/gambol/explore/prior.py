"""A Gaussian-process prior on each action dimension over time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gambol.config.options import OPTIONS
from gambol.config.resolve import parse_value
from gambol.errors import InputError
from gambol.explore.gaussian import fuse
from gambol.explore.kernels import Kernel, covariance

MAX_WEIGHT_SUM = 10.0
_MIN_VARIANCE_SHARE = 1e-9  # of the kernel's own variance; any less is rounding error
_NEGLIGIBLE_WEIGHT = 1e-20  # Far weights underflow in float32, and subnormal numbers are slow to multiply.


class Prior:
    """Predicts the next action from the last `window`, as N(weights · history, variance).

    With K the kernel over past times, k its column towards the present, and c the `cond_noise`:

        weights = (K + c²I)⁻¹ k        variance = k(now, now) − weights · k

    Actions are taken to be scaled to [−1, 1]. `kernel` is a spec such as "RBF_1", or a function k(s, t).
    """

    def __init__(self, kernel: Kernel = "SE", window: int = 64, cond_noise: float = 0.0) -> None:
        self.window: int = parse_value(OPTIONS["window"].parse, window, "window")
        self.cond_noise: float = parse_value(OPTIONS["cond_noise"].parse, cond_noise, "cond_noise")
        matrix = covariance(kernel, self.window + 1)
        past = matrix[:-1, :-1] + self.cond_noise**2 * np.eye(self.window)
        towards_now = matrix[:-1, -1]
        now = matrix[-1, -1]
        try:
            weights = np.linalg.solve(past, towards_now)
        except np.linalg.LinAlgError:
            weights = np.full(self.window, np.inf)

        name = kernel if isinstance(kernel, str) else getattr(kernel, "__name__", "kernel")
        cure = f"Raise cond_noise (--cond-noise, now {self.cond_noise:g}); 0.3 is a good start."
        weight_sum = np.abs(weights).sum()
        if not weight_sum <= MAX_WEIGHT_SUM:
            raise InputError(
                f"the prior {name} would extrapolate wildly: its weights' absolute sum is {weight_sum:.3g}, "
                f"and the limit is {MAX_WEIGHT_SUM:g}. {cure}"
            )
        self.variance = float(now - weights @ towards_now)
        if not self.variance > _MIN_VARIANCE_SHARE * abs(now):
            raise InputError(
                f"the prior {name} leaves the next action a variance of {self.variance:.3g}, which is too little to "
                f"explore. {cure}"
            )
        self.weights = torch.from_numpy(np.where(np.abs(weights) < _NEGLIGIBLE_WEIGHT, 0.0, weights))

    def predict(self, history: Tensor) -> Tensor:
        """Return the prior's mean (envs, dims), from a history (envs, steps, dims) of any length, oldest first."""
        if history.ndim < 2:
            raise InputError(f"a history is (envs, steps, dims), got shape {tuple(history.shape)}")
        if not history.is_floating_point():
            history = history.float()
        length = history.shape[-2]
        used = min(length, self.window)
        return self.weights[self.window - used :].to(history) @ history[..., length - used :, :]

    def condition(self, history: Tensor, mean: Tensor, std: Any) -> tuple[Tensor, Tensor]:
        """Turn the policy's Gaussian π into ρ, its product with the prior, and return ρ's mean and std.

        `mean` is (envs, dims). `std` broadcasts to that, or is a root (envs, dims, dims) of a full covariance.
        """
        prior_mean = prior_mean_like(mean, self, history)
        return fuse(mean, broadcast_std(mean, std), prior_mean, self.variance)


def prior_mean_like(mean: Tensor, prior: Prior, history: Tensor) -> Tensor:
    """Return the prior's mean in the dtype and on the device of the policy's `mean`, whose shape it must have."""
    prior_mean = prior.predict(history).to(mean)
    if prior_mean.shape != mean.shape:
        raise InputError(
            f"a history (envs, steps, dims) of shape {tuple(history.shape)} does not fit "
            f"a mean (envs, dims) of shape {tuple(mean.shape)}"
        )
    return prior_mean


def broadcast_std(mean: Tensor, std: Any) -> Tensor:
    """Expand a number or a tensor to the mean's shape, or if it has more axes than the mean, to a covariance root's."""
    std = torch.as_tensor(std, dtype=mean.dtype, device=mean.device)
    shape = (*mean.shape, mean.shape[-1]) if std.ndim > mean.ndim else mean.shape
    try:
        return std.expand(shape)
    except RuntimeError:
        raise InputError(f"a std of shape {tuple(std.shape)} does not fit a mean of {tuple(mean.shape)}") from None
