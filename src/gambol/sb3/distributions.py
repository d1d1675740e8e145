"""gambol's action distribution as Stable-Baselines3's `Distribution`."""

from typing import Any, Self

import numpy as np
import torch
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution
from torch import Tensor, nn
from torch.nn import functional

from gambol.explore import Gaussian, Prior, StdHead, choose
from gambol.explore.distribution import ConditionedGaussian
from gambol.explore.gaussian import is_full, whiten
from gambol.sb3.streams import Stream

_MAX_SQUASHED = 0.995  # A squashed action enters the history as at most atanh of this, which is 3.
_OF_THE_LAST_BATCH = ("pi", "distribution", "_features")


class CorrelatedSampling:
    """What all the distributions share. `stream` gives the noise of `sample`, which is white while it is None."""

    stream: Stream | None = None
    _features: Tensor | None = None

    def watch(self, action_net: nn.Module) -> None:
        """Keep what this layer reads in each call, since a std head and the SDE noise need those features."""
        action_net.register_forward_pre_hook(self._keep_features)

    def _keep_features(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._features = inputs[0]

    def _eps(self, like: Tensor) -> Tensor:
        if self.stream is None:
            return torch.randn_like(like)
        return self.stream.fit(len(like)).sample(self._features).to(like)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the last batch's tensors, which cannot be copied while they belong to a graph."""
        return {name: value for name, value in vars(self).items() if name not in _OF_THE_LAST_BATCH}


class SmoothDistribution(CorrelatedSampling, DiagGaussianDistribution):
    """A Gaussian whose samples carry correlated noise, times an action prior if one is given.

    Each `sample` is the next step of every env of the batch. With a `prior`, set `prior_mean` (batch, dims) first, on
    actions scaled by their `bounds` to [−1, 1], or append it to the actions that `log_prob` is given.
    """

    def __init__(
        self,
        action_dim: int,
        noise: Any = "COLOR_0.5",
        *,
        prior: Prior | None = None,
        std: StdHead | None = None,
        bounds: tuple[np.ndarray, np.ndarray] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(action_dim)
        self.prior = prior
        self.head = std
        self.stream = None if noise is None else Stream(noise, prior, action_dim, seed)
        self.prior_mean: Any = 0.0
        low, high = (np.ravel(bound).astype(np.float32) for bound in bounds or (-1, 1))
        self._centre = (high + low) / 2
        self._scale = np.where(high > low, (high - low) / 2, np.float32(1))

    def proba_distribution(self, mean_actions: Tensor, log_std: Tensor) -> Self:
        """Set π for a batch. A std head takes the place of `log_std`."""
        std = log_std.exp().expand_as(mean_actions) if self.head is None else self.head(self._features)
        self.pi = Gaussian(mean_actions, std)
        return self

    @property
    def distribution(self) -> Any:
        """ρ as one of torch's distributions, which Stable-Baselines3's `kl_divergence` reads."""
        mean, std = self._rho()
        if is_full(mean, std):
            return torch.distributions.MultivariateNormal(mean, covariance_matrix=std @ std.mT)
        return torch.distributions.Normal(mean, std)

    @distribution.setter
    def distribution(self, _: Any) -> None:
        """Ignore the placeholder that the base class assigns."""

    def sample(self) -> Tensor:
        """Sample from ρ, written as μ + σ·η with η detached, so that gradients reach μ and σ."""
        eps = self._eps(self.pi.mean)
        if self.prior is not None:
            eps = whiten(self.pi.std, self._rho().sample(eps) - self.pi.mean).detach()
        return self.pi.sample(eps)

    def mode(self) -> Tensor:
        return self._rho().mean

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return ρ's log-density. Columns beyond the action's own are taken as the prior's mean."""
        actions = actions.reshape(len(actions), -1)
        if actions.shape[1] > self.action_dim:
            actions, self.prior_mean = actions.chunk(2, dim=1)
        return self._rho().log_prob(actions)

    def entropy(self) -> Tensor | None:
        return self._rho().entropy()

    def for_history(self, actions: np.ndarray) -> np.ndarray:
        """Turn the policy's actions into the prior's units, (envs, dims)."""
        return ((actions.reshape(len(actions), -1) - self._centre) / self._scale).clip(-1, 1)

    def _rho(self) -> Gaussian:
        """Scale π to the prior's units, multiply it by the prior there, and scale the product back."""
        if self.prior is None:
            return self.pi
        mean, std = self.pi
        centre = torch.as_tensor(self._centre).to(mean)
        scale = torch.as_tensor(self._scale).to(mean)
        std_scale = scale[:, None] if is_full(mean, std) else scale
        prior_mean = torch.as_tensor(self.prior_mean).to(mean).expand_as(mean)
        scaled_pi = Gaussian((mean - centre) / scale, std / std_scale)
        scaled_rho = ConditionedGaussian(scaled_pi, prior_mean, self.prior.variance).rho
        return Gaussian(centre + scale * scaled_rho.mean, std_scale * scaled_rho.std)


class SquashedSmoothDistribution(SmoothDistribution):
    """The same distribution under a tanh, as SAC needs. The prior acts before the tanh."""

    def sample(self) -> Tensor:
        return super().sample().tanh()

    def mode(self) -> Tensor:
        return super().mode().tanh()

    def log_prob(self, actions: Tensor) -> Tensor:
        limit = 1 - torch.finfo(actions.dtype).eps
        return self._squashed_log_prob(actions.clamp(-limit, limit).atanh())

    def log_prob_from_params(self, mean_actions: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
        """Return a sample and its log-density, which is exact even where the tanh saturates."""
        self.proba_distribution(mean_actions, log_std)
        unsquashed = super().sample()
        return unsquashed.tanh(), self._squashed_log_prob(unsquashed)

    def entropy(self) -> None:
        """Return None, which tells Stable-Baselines3 that the entropy has no closed form."""

    def for_history(self, actions: np.ndarray) -> np.ndarray:
        return np.arctanh(super().for_history(actions).clip(-_MAX_SQUASHED, _MAX_SQUASHED))

    def _squashed_log_prob(self, unsquashed: Tensor) -> Tensor:
        """Return log ρ(u) − Σ log(1 − tanh²u), with the second term in a form that does not cancel."""
        log_slopes = 2 * (np.log(2) - unsquashed - functional.softplus(-2 * unsquashed))
        return self._rho().log_prob(unsquashed) - log_slopes.sum(dim=1)


class SmoothCategorical(CorrelatedSampling, CategoricalDistribution):
    """A categorical distribution whose choices keep their probabilities, but persist in time as the noise does."""

    def sample(self) -> Tensor:
        return choose(self.distribution.logits, self._eps(self.distribution.logits))
