"""gambol's action distribution as Stable-Baselines3's `Distribution`."""

from typing import Any, Self

import numpy as np
import torch
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution
from torch import Tensor, nn
from torch.nn import functional

from gambol.explore import Gaussian, Noise, Prior, StdHead, choose, make_noise
from gambol.explore.gaussian import fuse, is_full, whiten

_WIDEST = 0.995  # a squashed action enters the history as at most atanh of this, which is 3


class Stream:
    """The noise and the past actions of some envs. A change of their number starts both anew."""

    def __init__(self, noise: Any, prior: Prior | None, dims: int, seed: int | None) -> None:
        self._spec, self._prior, self._dims, self._seeds = noise, prior, dims, np.random.default_rng(seed)
        self._noise: Noise | None = None
        self.history = np.zeros((0, 0 if prior is None else prior.window, dims), np.float32)

    def fit(self, envs: int) -> Noise:
        if self._noise is None or self._noise.shape[0] != envs:
            self._noise = make_noise(self._spec, (envs, self._dims), int(self._seeds.integers(2**31)))
            self.history = np.zeros((envs, *self.history.shape[1:]), np.float32)
        return self._noise

    def restart(self, starts: np.ndarray) -> None:
        noise = self.fit(len(starts))
        if starts.any():
            noise.reset(starts)
            self.history[starts] = 0

    def prior_mean(self) -> np.ndarray:
        assert self._prior is not None
        return self._prior.predict(torch.from_numpy(self.history)).numpy()

    def record(self, actions: np.ndarray) -> None:
        if self._prior is not None:
            self.history = np.concatenate([self.history[:, 1:], actions[:, None]], axis=1, dtype=np.float32)


class _Smooth:
    """`stream` gives the noise of `sample`, which is white while it is None."""

    stream: Stream | None = None
    _features: Tensor | None = None

    def watch(self, action_net: nn.Module) -> None:
        """Keep what this layer reads, which a std head and the SDE noise need."""
        action_net.register_forward_pre_hook(self._keep_features)

    def _keep_features(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._features = inputs[0]

    def _eps(self, like: Tensor) -> Tensor:
        if self.stream is None:
            return torch.randn_like(like)
        return self.stream.fit(len(like)).sample(self._features).to(like)


class SmoothDistribution(_Smooth, DiagGaussianDistribution):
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
        self.prior, self.head = prior, std
        self.stream = None if noise is None else Stream(noise, prior, action_dim, seed)
        self.prior_mean: Any = 0.0
        low, high = (np.ravel(bound).astype(np.float32) for bound in bounds or (-1, 1))
        self._centre, self._scale = (high + low) / 2, np.where(high > low, (high - low) / 2, np.float32(1))

    def proba_distribution(self, mean_actions: Tensor, log_std: Tensor) -> Self:
        std = log_std.exp().expand_as(mean_actions) if self.head is None else self.head(self._features)
        self.pi = Gaussian(mean_actions, std)
        return self

    @property
    def distribution(self) -> Any:
        """ρ as torch's own, which Stable-Baselines3's `kl_divergence` reads."""
        mean, std = self._rho()
        normal = torch.distributions
        return normal.MultivariateNormal(mean, std @ std.mT) if is_full(mean, std) else normal.Normal(mean, std)

    @distribution.setter
    def distribution(self, _: Any) -> None:
        pass

    def sample(self) -> Tensor:
        """Written μ + σ·η with η detached, so that gradients reach μ and σ."""
        eps = self._eps(self.pi.mean)
        if self.prior is not None:
            eps = whiten(self.pi.std, self._rho().sample(eps) - self.pi.mean).detach()
        return self.pi.sample(eps)

    def mode(self) -> Tensor:
        return self._rho().mean

    def log_prob(self, actions: Tensor) -> Tensor:
        actions = actions.reshape(len(actions), -1)
        if actions.shape[1] > self.action_dim:
            actions, self.prior_mean = actions.chunk(2, dim=1)
        return self._rho().log_prob(actions)

    def entropy(self) -> Tensor | None:
        return self._rho().entropy()

    def for_history(self, actions: np.ndarray) -> np.ndarray:
        """Actions of the env in the prior's units."""
        return ((actions.reshape(len(actions), -1) - self._centre) / self._scale).clip(-1, 1)

    def _rho(self) -> Gaussian:
        if self.prior is None:
            return self.pi
        mean, std = self.pi
        centre, scale, prior_mean = (torch.as_tensor(x).to(mean) for x in (self._centre, self._scale, self.prior_mean))
        rows = scale[:, None] if is_full(mean, std) else scale
        mean, std = fuse((mean - centre) / scale, std / rows, prior_mean.expand_as(mean), self.prior.variance)
        return Gaussian(centre + scale * mean, rows * std)


class SquashedSmoothDistribution(SmoothDistribution):
    """The same under a tanh, as SAC needs. The prior acts before the tanh."""

    def sample(self) -> Tensor:
        return super().sample().tanh()

    def mode(self) -> Tensor:
        return super().mode().tanh()

    def log_prob(self, actions: Tensor) -> Tensor:
        limit = 1 - torch.finfo(actions.dtype).eps
        return self._log_prob_before(actions.clamp(-limit, limit).atanh())

    def log_prob_from_params(self, mean_actions: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
        before = SmoothDistribution.sample(self.proba_distribution(mean_actions, log_std))
        return before.tanh(), self._log_prob_before(before)

    def entropy(self) -> None:
        """It has no closed form."""

    def for_history(self, actions: np.ndarray) -> np.ndarray:
        return np.arctanh(super().for_history(actions).clip(-_WIDEST, _WIDEST))

    def _log_prob_before(self, before: Tensor) -> Tensor:
        slopes = 2 * (np.log(2) - before - functional.softplus(-2 * before))  # log(1 − tanh²), without cancellation
        return self._rho().log_prob(before) - slopes.sum(dim=1)


class SmoothCategorical(_Smooth, CategoricalDistribution):
    """Each choice keeps its probability, and follows the last as the noise does."""

    def sample(self) -> Tensor:
        return choose(self.distribution.logits, self._eps(self.distribution.logits))
