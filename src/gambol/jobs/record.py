"""`record`: write episodes of a trained policy, of a function or of bare noise."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from gambol.config.data import RecordOptions
from gambol.config.values import to_json
from gambol.envs.batch import episode_success
from gambol.envs.local import observe
from gambol.envs.rendering import check_it_draws, frames_per_second, prepare_rendering, render_frame
from gambol.envs.replay import ReplayableEnv
from gambol.envs.source import EnvSource, Wrapper
from gambol.envs.stored import stored_source
from gambol.episodes.npz import IMAGE
from gambol.episodes.source import ACTION, OBSERVATION
from gambol.episodes.writer import Recording
from gambol.errors import GambolError, InputError, Interrupted
from gambol.explore import choose, make_noise
from gambol.frames import resize
from gambol.jobs.seeds import derive_seed, derive_seeds
from gambol.learn.evaluation import success_rate
from gambol.nets.tensors import torch_threads
from gambol.policy.agent import Agent
from gambol.policy.files import check_spaces
from gambol.progress import progress
from gambol.spaces.actions import ActionLayout
from gambol.spaces.description import describe
from gambol.spaces.observations import ObservationLayout
from gambol.spaces.tree import leaves, pick, stored_name

_DEFAULT_STEPS = 10_000
_LONGEST_EPISODE = 1_000_000  # when only episodes are counted, and the env may never end one
Actor = Callable[[Any, bool], Any]  # from an observation, and whether it starts an episode, to an action


def record(
    who: Agent | Callable[[Any], Any] | None,
    env: Any,
    options: RecordOptions,
    wrappers: Sequence[Wrapper] | None,
    folder: Path,
    quiet: bool,
) -> dict[str, Any]:
    _refuse_what_cannot_apply(who, env, options)
    if isinstance(who, Agent):
        source = stored_source(who._env_name, who._config.env, env, options.env_kwargs, wrappers)
    else:
        source = EnvSource.find(env, options.env_kwargs, wrappers or ())
    with ExitStack() as stack:
        made = (source.rendering() if options.frames else source).make()
        if not source.is_instance:
            stack.enter_context(closing(made))
        player = _Player(made, source.name, options)
        actor = _make_actor(who, player, options)
        recording = Recording(folder, player.description() | {"env_kwargs": to_json(source.kwargs)})
        stack.enter_context(recording.claimed())
        stack.enter_context(torch_threads(1))
        try:
            return {"out": str(folder)} | player.play(actor, recording, quiet)
        except (KeyboardInterrupt, GambolError) as error:
            if not recording.episodes:
                raise
            kept = f"The {recording.episodes:,} finished episodes are kept in {folder}."
            if isinstance(error, KeyboardInterrupt):
                raise Interrupted(f"Stopped. {kept}") from None
            raise type(error)(f"{error}\n{kept}") from error.__cause__


def _refuse_what_cannot_apply(who: Any, env: Any, options: RecordOptions) -> None:
    if env is None and not isinstance(who, Agent):
        raise InputError("name an env to record")
    if options.noise_std is not None and who is not None:
        raise InputError("noise_std applies only to bare noise; a policy has its own σ")
    if options.stochastic and not isinstance(who, Agent):
        raise InputError("stochastic applies only to a trained policy")
    if options.noise is not None and who is not None and not isinstance(who, Agent):
        raise InputError("noise cannot apply to a function's actions")


class _Player:
    def __init__(self, env: Any, name: str, options: RecordOptions) -> None:
        if isinstance(env, VectorEnv):
            raise InputError(f"recording needs a single env, and {name} is a vector env")
        self.observations, self.actions = ObservationLayout(env.observation_space), ActionLayout(env.action_space)
        self.name, self._env, self._options = name, ReplayableEnv(env, name, 0, 0), options
        self._size = options.size
        if options.frames:
            try:
                prepare_rendering(env, name, "recording frames")
                check_it_draws(env, name)
            except InputError as error:
                raise InputError(f"{error}\nOr record with --no-frames.") from error

    def description(self) -> dict[str, Any]:
        cameras = [
            stored_name(OBSERVATION, field.path)
            for field in self.observations.fields
            if field.image and field.image.channels in (1, 3) and field.counts is None
        ]
        return {
            "env": self.name,
            "fps": frames_per_second(self._env.env),
            "cameras": [IMAGE] * self._options.frames + cameras,
            "observation_space": describe(self.observations.space),
            "action_space": describe(self.actions.space),
        }

    def play(self, actor: Actor, recording: Recording, quiet: bool) -> dict[str, Any]:
        options, env, steps, returns, successes = self._options, self._env, 0, [], []
        budget = options.steps or (math.inf if options.episodes else _DEFAULT_STEPS)
        by_steps = options.episodes is None
        total, unit = options.episodes or int(budget), "steps" if by_steps else "episodes"
        with progress("Recording", total, unit, quiet) as advance:
            while steps < budget and recording.episodes != options.episodes:
                longest = min(budget - steps, options.steps or _LONGEST_EPISODE)
                is_whole, info = self._play_episode(actor, recording, longest, lambda: advance(by_steps))
                steps += env.length
                advance(not by_steps)
                if is_whole:
                    returns.append(env.total_reward)
                    successes.append(episode_success(info))
        figures = {"return_mean": float(np.mean(returns)) if returns else None, "success_rate": success_rate(successes)}
        return {"episodes": recording.episodes, "frames": steps + recording.episodes, "steps": steps} | figures

    def _play_episode(
        self, actor: Actor, recording: Recording, longest: float, on_step: Callable[[], None]
    ) -> tuple[bool, Any]:
        """Whether the env ended the episode itself, and its last info."""
        env, (seed,) = self._env, derive_seeds(self._options.seed, "recording", 1, recording.episodes)
        with recording.episode(seed) as add:
            env.reset(seed)
            add(self._seen())
            while True:
                acted = self._acted(action := actor(env.observation, env.length == 0))
                reward, terminated, truncated, info = env.step(action, np.empty(0))
                is_cut = env.length == longest and not terminated
                outcome = {"reward": reward, "terminated": bool(terminated), "truncated": bool(truncated or is_cut)}
                add(acted | self._seen() | {name: np.array(value) for name, value in outcome.items()})
                on_step()
                if terminated or truncated or is_cut:
                    return bool(terminated or truncated), info

    def _seen(self) -> dict[str, np.ndarray]:
        arrays = observe([self._env], self.observations)
        rows = {stored_name(OBSERVATION, field.path): arrays[field.name][0, ...] for field in self.observations.fields}
        if not self._options.frames:
            return rows
        frame = render_frame(self._env.env, self.name)
        self._size = self._size or (frame.shape[0], frame.shape[1])
        return {IMAGE: frame if frame.shape[:2] == self._size else resize(frame, *self._size)} | rows

    def _acted(self, action: Any) -> dict[str, np.ndarray]:
        if not np.isfinite(self.actions.to_rows(action, ())).all():
            raise InputError(f"the action {action} is not finite")
        return {
            stored_name(ACTION, path): np.array(pick(action, path), leaf.dtype)
            for path, leaf in leaves(self.actions.space)
        }


def _make_actor(who: Agent | Callable[[Any], Any] | None, player: _Player, options: RecordOptions) -> Actor:
    seed = derive_seed(options.seed, "recording noise")
    if who is None:
        return _noise_actor(player.actions, options, seed)
    if not isinstance(who, Agent):
        return lambda observation, is_start: who(observation)
    check_spaces(who._policy, player.observations.space, player.actions.space, player.name)
    config, factory = (
        (who._config.replace(noise=options.noise), None) if options.noise else (who._config, who._noise_factory)
    )
    agent, state = Agent(who._policy, config, who._env_name, who.steps, factory), None
    agent.seed(seed)

    def act(observation: Any, is_start: bool) -> Any:
        nonlocal state
        action, state = agent.predict(observation, state, is_start, not (options.noise or options.stochastic))
        return action

    return act


def _noise_actor(layout: ActionLayout, options: RecordOptions, seed: int) -> Actor:
    if options.noise_std is not None and not layout.dims:
        raise InputError("noise_std needs continuous actions, and this env's are discrete")
    noise = make_noise(options.noise or "PINK", (1, layout.outputs), seed)
    std = 0.5 if options.noise_std is None else options.noise_std

    def act(observation: Any, is_start: bool) -> Any:
        if is_start:
            noise.reset()
        values, *branches = noise.sample().split([layout.dims, *layout.branches], dim=1)
        choices = (choose(torch.zeros_like(eps), eps)[:, None] for eps in branches)
        return layout.to_list(torch.cat([std * values, *choices], dim=1).numpy())[0]

    return act
