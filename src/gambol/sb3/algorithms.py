"""Stable-Baselines3's own PPO and SAC, with smooth policies. Any policy class serves."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import PPO, SAC

from gambol.errors import InputError
from gambol.explore.gaussian import marginal_std
from gambol.explore.noise_table import is_factory
from gambol.sb3 import buffers
from gambol.sb3.exploration import Exploration, Settings
from gambol.sb3.policies import SmoothPolicyFactory, make_smooth
from gambol.sb3.std_heads import fit_std_head

_DEFAULT_WINDOW = 64


class _SmoothAlgorithm:
    """What both algorithms share: the added arguments, their checks, and seeding."""

    _default_noise: str
    _exploration: Exploration | None = None  # None where Stable-Baselines3's own exploration stays
    action_space: Any
    observation_space: Any
    policy: Any
    policy_class: Any
    seed: int | None
    use_sde: bool

    def __init__(
        self,
        *arguments: Any,
        noise: Any = None,
        std: str | None = None,
        prior: Any = None,
        cond_noise: float = 0.0,
        window: int = _DEFAULT_WINDOW,
        **settings: Any,
    ) -> None:
        if prior is None and (cond_noise != 0 or window != _DEFAULT_WINDOW):
            raise InputError("cond_noise and window have no effect without a prior; name one")
        self.noise = noise
        self.std = std
        self.prior = prior
        self.cond_noise = cond_noise
        self.window = window
        super().__init__(*arguments, **settings)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the correlated noises too, which do not draw from the global generators."""
        super().set_random_seed(seed)  # type: ignore[misc]
        if seed is not None and self._exploration is not None:
            self._exploration.seed(seed)

    def _setup_model(self) -> None:
        """Build the plain model, and make its policy smooth. `load` calls this too, after it has set the arguments."""
        if isinstance(self.prior, str) and self.prior.strip().lower() == "none":
            self.prior = None
        settings = self._checked_settings()
        self._choose_buffer()
        if isinstance(self.policy_class, SmoothPolicyFactory):
            self.policy_class = self.policy_class.plain_class
        self._exploration = None
        super()._setup_model()  # type: ignore[misc]
        if settings is not None:
            self._exploration = make_smooth(self.policy, settings)
            if settings.changes_the_policy:
                self.policy_class = SmoothPolicyFactory(self.policy_class, settings)

    def _checked_settings(self) -> Settings | None:
        """Refuse what cannot apply. Return None for gSDE or discrete actions, unless the user asked for more."""
        asked = [name for name in ("noise", "std", "prior") if getattr(self, name) is not None]
        if not (self.noise is None or isinstance(self.noise, str) or is_factory(self.noise)):
            raise InputError("noise is a name, or a factory: training and predict each need a noise of their own")
        if self.use_sde and asked:
            raise InputError(f"use_sde and {asked[0]} both say how to explore; take noise='SDE', or leave one out")
        is_continuous = isinstance(self.action_space, spaces.Box)
        if self.use_sde or not (is_continuous or asked):
            return None
        if not is_continuous and (asked != ["noise"] or not isinstance(self.action_space, spaces.Discrete)):
            raise InputError(f"{asked[-1]} cannot apply to actions of {self.action_space}")
        if self.prior is not None and not self.action_space.is_bounded():
            raise InputError("the prior works on actions scaled to [-1, 1], and these have an infinite bound")
        return Settings(self.noise or self._default_noise, self.std, self.prior, self.cond_noise, self.window)

    def _choose_buffer(self) -> None:
        raise NotImplementedError

    def _fit_std_head(self, parameters: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        """Set the parameters as usual. Those of a plain model get a new std head, as in `load(path, std=...)`."""
        if exact_match and isinstance(load_path_or_dict, dict) and "policy" in load_path_or_dict:
            load_path_or_dict = self._fit_std_head(load_path_or_dict)
        super().set_parameters(load_path_or_dict, exact_match=exact_match, device=device)  # type: ignore[misc]

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_exploration"]  # type: ignore[misc]


class _StepAnnouncer:
    """Wraps the callback of PPO's collection loop, to tell the policy which calls of `forward` are steps of the envs.

    The loop calls the user's callback between any two steps, and that may call the policy with other observations.
    """

    def __init__(self, callback: Any, policy: Any, buffer: Any, episode_starts: Any) -> None:
        self._callback = callback
        self._policy = policy
        self._buffer = buffer
        self._episode_starts = episode_starts

    def on_rollout_start(self) -> None:
        self._callback.on_rollout_start()
        self._policy.expect_step(self._episode_starts)

    def update_locals(self, loop_locals: dict[str, Any]) -> None:
        self._episode_starts = loop_locals["dones"]
        self._callback.update_locals(loop_locals | {"callback": self._callback})

    def on_step(self) -> bool:
        goes_on = self._callback.on_step()
        if isinstance(self._buffer, buffers.PriorBuffer):
            self._buffer.prior_means = [self._policy.step_prior_mean]
        self._policy.expect_step(self._episode_starts)
        return goes_on

    def on_rollout_end(self) -> None:
        self._policy.expect_step(None)
        self._callback.on_rollout_end()


class SmoothPPO(_SmoothAlgorithm, PPO):
    """PPO, with `noise` (COLOR_0.5 if unset), `std`, `prior`, `cond_noise` and `window` as in `gambol.train`."""

    _default_noise = "COLOR_0.5"
    rollout_buffer_class: Any

    def _choose_buffer(self) -> None:
        with_prior = buffers.DictRollouts if isinstance(self.observation_space, spaces.Dict) else buffers.Rollouts
        has_prior = self.prior is not None
        self.rollout_buffer_class = buffers.choose_buffer_class(
            self.rollout_buffer_class, with_prior, has_prior=has_prior
        )

    def _fit_std_head(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return fit_std_head(parameters, self.policy, prefix="", optimizer_name="policy.optimizer")

    def collect_rollouts(self, env: Any, callback: Any, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        if self._exploration is None:
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        announcer: Any = _StepAnnouncer(callback, self.policy, rollout_buffer, self._last_episode_starts)
        try:
            return super().collect_rollouts(env, announcer, rollout_buffer, n_rollout_steps)
        finally:
            self.policy.expect_step(None)

    def train(self) -> None:
        super().train()
        if self._exploration is None:
            return
        self._exploration.forget_prior_mean()
        if self.std is not None:
            pi = self._exploration.distribution.pi
            self.logger.record("train/std", marginal_std(pi.mean, pi.std).mean().item())


class SmoothSAC(_SmoothAlgorithm, SAC):
    """SAC, with `noise` (pink if unset), `std`, `prior`, `cond_noise` and `window` as in `gambol.train`.

    Only acting carries the noise. The rows of a replayed batch are unrelated, so their samples are white.
    """

    _default_noise = "PINK"
    replay_buffer_class: Any
    actor: Any

    def _choose_buffer(self) -> None:
        has_prior = self.prior is not None
        if has_prior and self.n_steps > 1:
            raise InputError("a prior cannot apply with n_steps above 1, which asks SAC for n-step returns")
        with_prior = buffers.DictReplays if isinstance(self.observation_space, spaces.Dict) else buffers.Replays
        self.replay_buffer_class = buffers.choose_buffer_class(
            self.replay_buffer_class, with_prior, has_prior=has_prior
        )

    def _fit_std_head(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return fit_std_head(parameters, self.actor, prefix="actor.", optimizer_name="actor.optimizer")

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Load a buffer as usual. Refuse one that was filled with a prior if this model has none, or the reverse."""
        before = self.replay_buffer
        super().load_replay_buffer(path, truncate_last_traj)
        stored_with_prior = isinstance(self.replay_buffer, buffers.PriorBuffer)
        if stored_with_prior != (self.prior is not None):
            self.replay_buffer = before
            mismatch = "with a prior, and this model has none" if stored_with_prior else "without this model's prior"
            raise InputError(f"the replay buffer {path} was filled {mismatch}")

    def _setup_learn(
        self, total_timesteps: int, callback: Any = None, reset_num_timesteps: bool = True, *more: Any, **keywords: Any
    ) -> Any:
        if self._exploration is not None:
            resets_envs = reset_num_timesteps or self._last_obs is None
            self._exploration.collecting.restart(np.full(self.n_envs, resets_envs))
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *more, **keywords)

    def _sample_action(self, *arguments: Any, **keywords: Any) -> tuple[np.ndarray, np.ndarray]:
        if self._exploration is None:
            return super()._sample_action(*arguments, **keywords)
        with self._exploration.acting(self._exploration.collecting):
            return super()._sample_action(*arguments, **keywords)

    def _store_transition(
        self, replay_buffer: Any, buffer_action: np.ndarray, new_obs: Any, reward: Any, dones: np.ndarray, infos: Any
    ) -> None:
        exploration = self._exploration
        if exploration is not None:
            stream = exploration.collecting
            if exploration.has_prior:
                mean_before = stream.prior_mean()
                exploration.record(stream, buffer_action)
                replay_buffer.prior_means = [mean_before, stream.prior_mean()]
            stream.restart(np.asarray(dones, bool))
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        if self.prior is None:
            super().train(gradient_steps, batch_size)
            return
        self.actor.replay_buffer = self.replay_buffer
        try:
            super().train(gradient_steps, batch_size)
        finally:
            self.actor.replay_buffer = None
