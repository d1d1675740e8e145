"""Stable-Baselines3's own PPO and SAC, with their policy's distribution exchanged. Any policy class serves."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import PPO, SAC
from torch import Tensor

from gambol.errors import InputError
from gambol.explore import Prior, StdHead
from gambol.explore.gaussian import marginal_std
from gambol.explore.noise_table import is_factory
from gambol.policy.dropped_state import DroppedStateCheck
from gambol.sb3 import buffers
from gambol.sb3.distributions import SmoothCategorical, SmoothDistribution, SquashedSmoothDistribution, Stream


class _Smoothing:
    """What both algorithms share. Collecting and `predict` each have a stream, so evaluating disturbs no episode."""

    _default_noise: str
    action_space: Any
    observation_space: Any
    policy: Any
    seed: int | None
    use_sde: bool

    def __init__(
        self,
        *arguments: Any,
        noise: Any = None,
        std: str | None = None,
        prior: Any = None,
        cond_noise: float = 0.0,
        window: int = 64,
        **settings: Any,
    ) -> None:
        if prior is None and (cond_noise, window) != (0, 64):
            raise InputError("cond_noise and window have no effect without a prior; name one")
        if not (noise is None or isinstance(noise, str) or is_factory(noise)):
            raise InputError("noise is a name, or a factory: training and predict each need a noise of their own")
        self.noise, self.std, self.cond_noise, self.window = noise, std, cond_noise, window
        self.prior = None if isinstance(prior, str) and prior.strip().lower() == "none" else prior
        super().__init__(*arguments, **settings)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """With a prior, the state holds the past actions: pass it back in, as for a recurrent policy."""
        if self._smooth is None or self._smooth.stream is self._collecting:
            return self.policy.predict(observation, state, episode_start, deterministic)
        stream, seen = self._predicting, self.policy.obs_to_tensor(observation)[0]
        stream.fit(envs := len(next(iter(seen.values())) if isinstance(seen, dict) else seen))
        if self.prior is not None:
            stream.history = self._history(state, envs, said_start=episode_start is not None)
        stream.restart(np.broadcast_to(np.asarray(False if episode_start is None else episode_start, bool), envs))
        with self._acting(stream):
            actions = self.policy.predict(observation, None, None, deterministic)[0]
        if self.prior is None:
            return actions, state
        stream.record(self._smooth.for_history(self._in_policy_units(actions.reshape(envs, *self.action_space.shape))))
        return actions, (stream.history,)

    def _history(self, state: Any, envs: int, said_start: bool) -> np.ndarray:
        self._reminder.update(is_dropped=state is None and not said_start)
        shape = envs, self.window, self.action_space.low.size
        if state is not None and np.shape(state) != (1, *shape):
            raise InputError(f"state must be what predict returned for as many observations: one array of {shape}")
        return np.zeros(shape, np.float32) if state is None else np.array(state[0], np.float32)

    def _in_policy_units(self, actions: np.ndarray) -> np.ndarray:
        return actions

    @contextmanager
    def _acting(self, stream: Stream) -> Iterator[None]:
        smooth = self._smooth
        before, smooth.stream = smooth.stream, stream
        if self.prior is not None:
            smooth.prior_mean = stream.prior_mean()
        try:
            yield
        finally:
            smooth.stream, smooth.prior_mean = before, 0.0

    def _can_smooth(self) -> bool:
        """False where Stable-Baselines3's own exploration stays, since nothing else was asked for."""
        asked = [name for name in ("noise", "std", "prior") if getattr(self, name) is not None]
        self._smooth: Any = None
        if self.use_sde and asked:
            raise InputError(f"use_sde and {asked[0]} both say how to explore; take noise='SDE', or leave one out")
        if isinstance(self.action_space, spaces.Box):
            if self.prior is not None and not self.action_space.is_bounded():
                raise InputError("the prior works on actions scaled to [-1, 1], and these have an infinite bound")
            return not self.use_sde
        if asked and (asked != ["noise"] or not isinstance(self.action_space, spaces.Discrete)):
            raise InputError(f"{asked[-1]} cannot apply to actions of {self.action_space}")
        return bool(asked)

    def _install(self, owner: Any, layer: Any, kind: Any, init_std: float, **more: Any) -> None:
        """`owner` holds the distribution and the optimiser, and `layer` gives the means or the logits."""
        dims, prior = (
            layer.out_features,
            None if self.prior is None else Prior(self.prior, self.window, self.cond_noise),
        )
        if kind is SmoothCategorical:
            self._smooth = kind(dims)
        else:
            head = None if self.std is None else StdHead(self.std, layer.in_features, dims, init_std=init_std)
            if head is not None:
                owner.std_head = head.to(layer.weight.device)
                owner.optimizer.add_param_group({"params": head.parameters()})
            self._smooth = kind(dims, None, prior=prior, std=head, **more)
        self._smooth.watch(layer)
        owner.action_dist, self._reminder = self._smooth, DroppedStateCheck()
        seeds = np.random.default_rng(np.random.randint(2**31)).integers(2**31, size=2)  # noqa: NPY002 (as SB3 seeds it)
        self._collecting, self._predicting = (
            Stream(self.noise or self._default_noise, prior, dims, seed) for seed in seeds
        )
        self._predicting.fit(1)  # so that a misspelt noise is refused now

    def _buffer_for_prior(self, own: type | None, plain: type, of_dicts: type) -> type:
        if own not in (None, plain, of_dicts):
            raise InputError(f"a prior needs a buffer of gambol's, which keeps its mean, and not {own}")
        return of_dicts if isinstance(self.observation_space, spaces.Dict) else plain

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_smooth", "_collecting", "_predicting", "_reminder"]  # type: ignore[misc]


class SmoothPPO(_Smoothing, PPO):
    """PPO, with `noise` (COLOR_0.5 if unset), `std`, `prior`, `cond_noise` and `window` as in `gambol.train`."""

    _default_noise = "COLOR_0.5"

    def _setup_model(self) -> None:
        can_smooth = self._can_smooth()
        if self.prior is not None:
            kinds = buffers.Rollouts, buffers.DictRollouts
            self.rollout_buffer_class: Any = self._buffer_for_prior(self.rollout_buffer_class, *kinds)
        super()._setup_model()
        policy, space = self.policy, self.action_space
        if can_smooth and isinstance(space, spaces.Box):
            bounds = None if self.prior is None else (space.low, space.high)
            self._install(policy, policy.action_net, SmoothDistribution, math.exp(policy.log_std_init), bounds=bounds)
        elif can_smooth:
            self._install(policy, policy.action_net, SmoothCategorical, 1.0)

    def collect_rollouts(self, env: Any, callback: Any, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        if self._smooth is None:
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        stream, forward, means = self._collecting, self.policy.forward, list[np.ndarray]()

        def step(observations: Any) -> Any:
            """A callback may call the policy too, with other observations."""
            del self.policy.forward
            stream.restart(np.asarray(self._last_episode_starts, bool))
            with self._acting(stream):
                actions, *rest = forward(observations)
                if self.prior is not None:
                    means[:] = [self._smooth.prior_mean]
                    stream.record(self._smooth.for_history(actions.cpu().numpy()))
            return actions, *rest

        def add(*arguments: Any) -> None:
            type(rollout_buffer).add(rollout_buffer, *arguments)
            self.policy.forward = step

        rollout_buffer.prior_means, rollout_buffer.add, self.policy.forward = lambda: means, add, step
        try:
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        finally:
            vars(self.policy).pop("forward", None)
            del rollout_buffer.add

    def train(self) -> None:
        super().train()
        if self.std is not None:
            self.logger.record("train/std", marginal_std(*self._smooth.pi).mean().item())


class SmoothSAC(_Smoothing, SAC):
    """SAC, with `noise` (pink if unset), `std`, `prior`, `cond_noise` and `window` as in `gambol.train`.

    Only acting carries the noise: the rows of a replayed batch are unrelated, so their samples are white.
    """

    _default_noise = "PINK"

    def _setup_model(self) -> None:
        can_smooth = self._can_smooth()
        if self.prior is not None:
            if self.n_steps > 1:
                raise InputError("a prior cannot apply with n_steps above 1")
            kinds = buffers.Replays, buffers.DictReplays
            self.replay_buffer_class: Any = self._buffer_for_prior(self.replay_buffer_class, *kinds)
        super()._setup_model()
        if can_smooth:
            self._install(self.actor, self.actor.mu, SquashedSmoothDistribution, 1.0)

    def _setup_learn(
        self, total_timesteps: int, callback: Any = None, reset_num_timesteps: bool = True, *more: Any
    ) -> Any:
        if self._smooth is not None:
            self._collecting.restart(np.full(self.n_envs, reset_num_timesteps or self._last_obs is None))
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *more)

    def _sample_action(self, *arguments: Any, **settings: Any) -> tuple[np.ndarray, np.ndarray]:
        if self._smooth is None:
            return super()._sample_action(*arguments, **settings)
        with self._acting(self._collecting):
            return super()._sample_action(*arguments, **settings)

    def _store_transition(
        self, replay_buffer: Any, buffer_action: np.ndarray, new_obs: Any, reward: Any, dones: np.ndarray, infos: Any
    ) -> None:
        if self.prior is not None:
            now = self._collecting.prior_mean()
            self._collecting.record(self._smooth.for_history(buffer_action))
            replay_buffer.prior_means = lambda: [now, self._collecting.prior_mean()]
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        if self._smooth is not None:
            self._collecting.restart(np.asarray(dones, bool))

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        if self.prior is None:
            return super().train(gradient_steps, batch_size)
        means: dict[int, Tensor] = {}

        def on_sample(batch: Any, now: Tensor, then: Tensor) -> None:
            means.clear()
            means.update({id(batch.observations): now, id(batch.next_observations): then})

        def action_log_prob(observations: Any) -> tuple[Tensor, Tensor]:
            self._smooth.prior_mean = means[id(observations)]
            return type(self.actor).action_log_prob(self.actor, observations)

        vars(self.replay_buffer)["on_sample"], vars(self.actor)["action_log_prob"] = on_sample, action_log_prob
        try:
            return super().train(gradient_steps, batch_size)
        finally:
            del vars(self.actor)["action_log_prob"]
            self._smooth.prior_mean = 0.0

    def _in_policy_units(self, actions: np.ndarray) -> np.ndarray:
        return self.policy.scale_action(actions)
