"""Subclasses of Stable-Baselines3's policies, or of a user's own, that explore smoothly.

The class to extend is only known once a model is built, so each subclass is made from a mixin at that time.
"""

import math
from functools import cache
from typing import Any

import cloudpickle
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.utils import get_device
from stable_baselines3.sac.policies import Actor, SACPolicy
from torch import Tensor

from gambol.errors import InputError
from gambol.explore import StdHead
from gambol.policy.agent import episode_start_flags
from gambol.sb3.distributions import SmoothCategorical, SmoothDistribution, SquashedSmoothDistribution
from gambol.sb3.exploration import Exploration, Settings

# A plain class would load such a file without its prior or std head. This argument makes it fail, and names the cure.
_REFUSED_BY_PLAIN_CLASSES = "load_this_file_with_gambol_sb3_load_policy"


class SmoothPolicy:
    """What every smooth policy adds to its `plain_class`: a `predict` that carries the prior's history, and files."""

    plain_class: type
    exploration: Exploration | None = None
    action_space: Any

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """Act. With a prior, the state holds the past actions: pass it back in, as for a recurrent policy."""
        plain: Any = super()
        exploration = self.exploration
        if exploration is None or exploration.is_acting:
            return self._plain_predict(observation, state, episode_start, deterministic=deterministic)
        envs = _batch_size(plain.obs_to_tensor(observation)[0])
        stream = exploration.predicting
        stream.fit(envs)
        if exploration.has_prior:
            exploration.load_history(state, has_episode_start=episode_start is not None)
        if episode_start is not None:
            stream.restart(episode_start_flags(np.squeeze(episode_start), envs))
        with exploration.acting(stream):
            if not exploration.has_prior:
                return self._plain_predict(observation, state, episode_start, deterministic=deterministic)
            actions, _ = self._plain_predict(observation, state=None, episode_start=None, deterministic=deterministic)
        batch = actions.reshape(envs, *self.action_space.shape)
        exploration.record(stream, plain.scale_action(batch) if plain.squash_output else batch)
        return actions, (stream.history,)

    def _plain_predict(self, observation: Any, state: Any, episode_start: Any, *, deterministic: bool) -> Any:
        actions, state = super().predict(observation, state, episode_start, deterministic)  # type: ignore[misc]
        _check_finite(actions)
        return actions, state

    def save(self, path: Any) -> None:
        """Write Stable-Baselines3's file for a policy, with the plain class and gambol's settings beside it."""
        policy: Any = self
        saved = {"state_dict": policy.state_dict(), "data": self._plain_arguments()}
        if self.exploration is not None:
            saved["policy_class"] = self.plain_class
            saved["exploration"] = self.exploration.settings._asdict()
            if self.exploration.settings.changes_the_policy:
                saved["data"][_REFUSED_BY_PLAIN_CLASSES] = True
        torch.save(saved, path, pickle_module=cloudpickle)  # A kernel or a noise's factory may be a lambda.

    def _plain_arguments(self) -> dict[str, Any]:
        return super()._get_constructor_parameters()  # type: ignore[misc]

    @classmethod
    def load(cls, path: Any, device: Any = "auto") -> Any:
        """Load a policy with the settings that its file holds."""
        return _load(path, device, cls.plain_class)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by the plain class, since the subclass has no name that could be imported."""
        return _blank_policy, (self.plain_class,), self.__getstate__()


class SmoothActorCritic(SmoothPolicy):
    """PPO's policy. Callbacks call `forward` too, so it is a step of the training envs only after `expect_step`."""

    step_prior_mean: np.ndarray | None = None  # what the last step of the training envs was drawn with
    _episode_starts: np.ndarray | None = None

    def expect_step(self, episode_starts: np.ndarray | None) -> None:
        """Say that the next `forward` acts in the training envs, and in which of them episodes begin. None cancels."""
        self._episode_starts = episode_starts

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        plain: Any = super()
        exploration = self.exploration
        if exploration is None or self._episode_starts is None:
            return plain.forward(*arguments, **keywords)
        stream = exploration.collecting
        stream.restart(np.asarray(self._episode_starts, bool))
        self._episode_starts = None
        with exploration.acting(stream):
            actions, *rest = plain.forward(*arguments, **keywords)
            rows = actions.cpu().numpy()
            _check_finite(rows)
            if exploration.has_prior:
                self.step_prior_mean = exploration.distribution.prior_mean
                exploration.record(stream, rows)
        return actions, *rest


class SmoothActor(SmoothPolicy):
    """SAC's actor. While it learns with a prior, `replay_buffer` knows the prior's mean for each sampled row."""

    replay_buffer: Any = None

    def action_log_prob(self, obs: Any) -> tuple[Tensor, Tensor]:
        plain: Any = super()
        if self.exploration is None or self.replay_buffer is None:
            return plain.action_log_prob(obs)
        self.exploration.distribution.prior_mean = self.replay_buffer.sampled_prior_mean(obs)
        try:
            return plain.action_log_prob(obs)
        finally:
            self.exploration.forget_prior_mean()


class SmoothPolicyFactory:
    """The `policy_class` of a saved model with a prior or a std head, so that plain `PPO.load` rebuilds those too."""

    def __init__(self, plain_class: Any, settings: Settings) -> None:
        self.plain_class = plain_class
        self.settings = settings
        self.__name__ = getattr(plain_class, "__name__", "Policy")  # PPO reads its policy class's name.

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        policy = self.plain_class(*arguments, **keywords)
        make_smooth(policy, self.settings)
        return policy


def make_smooth(policy: Any, settings: Settings) -> Exploration:
    """Turn a newly built policy into its smooth subclass, with gambol's distribution. Its weights stay as they are."""
    if isinstance(policy, SACPolicy):
        exploration = make_smooth(policy.actor, settings)
    else:
        exploration = _replace_distribution(policy, settings)
    if not isinstance(policy, SmoothPolicy):
        plain_class: type = type(policy)
        policy.__class__ = _smooth_subclass(plain_class)
    policy.exploration = exploration
    return exploration


def load_policy(path: Any, device: Any = "auto") -> Any:
    """Load what `model.policy.save` or `model.actor.save` of a `SmoothPPO` or a `SmoothSAC` wrote.

    Like all of Stable-Baselines3's files it is a pickle, so load only those that you trust.
    """
    return _load(path, device, plain_class=None)


def _load(path: Any, device: Any, plain_class: type | None) -> Any:
    device = get_device(device)
    saved = torch.load(path, map_location=device, weights_only=False)
    plain_class = saved.get("policy_class", plain_class)
    if plain_class is None:
        raise InputError(f"{path} holds no policy of gambol.sb3. Load it with its own class, as in MlpPolicy.load.")
    saved["data"].pop(_REFUSED_BY_PLAIN_CLASSES, None)
    policy = plain_class(**saved["data"])
    if "exploration" in saved:
        make_smooth(policy, Settings(**saved["exploration"]))
    policy.load_state_dict(saved["state_dict"])
    return policy.to(device)


def _replace_distribution(policy: Any, settings: Settings) -> Exploration:
    """Give PPO's policy or SAC's actor gambol's distribution, and the std head if one is asked for."""
    is_actor = isinstance(policy, Actor)
    layer = policy.mu if is_actor else policy.action_net  # It gives the means or the logits.
    dims = layer.out_features
    prior = settings.make_prior()
    head = None
    if settings.std is not None:
        init_std = 1.0 if is_actor else math.exp(policy.log_std_init)
        head = StdHead(settings.std, layer.in_features, dims, init_std=init_std).to(layer.weight.device)
        policy.std_head = head
        if hasattr(policy, "optimizer"):  # An actor that was loaded alone has none.
            policy.optimizer.add_param_group({"params": head.parameters()})

    space = policy.action_space
    distribution: Any
    if is_actor:
        distribution = SquashedSmoothDistribution(dims, noise=None, prior=prior, std=head)
    elif isinstance(space, spaces.Box):
        bounds = None if prior is None else (space.low, space.high)
        distribution = SmoothDistribution(dims, noise=None, prior=prior, std=head, bounds=bounds)
    else:
        distribution = SmoothCategorical(dims)
    distribution.watch(layer)
    policy.action_dist = distribution
    return Exploration(settings, distribution, prior, dims)


@cache
def _smooth_subclass(plain_class: type) -> type:
    mixin: type = SmoothActorCritic
    if issubclass(plain_class, SACPolicy):
        mixin = SmoothPolicy
    elif issubclass(plain_class, Actor):
        mixin = SmoothActor
    return type(
        f"Smooth{plain_class.__name__}", (mixin, plain_class), {"plain_class": plain_class, "__module__": __name__}
    )


def _blank_policy(plain_class: type) -> Any:
    return object.__new__(_smooth_subclass(plain_class))


def _check_finite(actions: np.ndarray) -> None:
    """Stop where torch's own distributions would, before a NaN reaches the env or the prior's history."""
    if not np.isfinite(actions).all():
        raise InputError("the policy's action is not finite: the observation holds NaN, or training has diverged")


def _batch_size(observations: Tensor | dict[str, Tensor]) -> int:
    return len(next(iter(observations.values())) if isinstance(observations, dict) else observations)
