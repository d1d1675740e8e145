"""Envs stepped one after another in this process."""

from collections.abc import Sequence

import gymnasium
import numpy as np

from gambol.envs.batch import Ending, EnvStep, episode_success
from gambol.envs.replay import ReplayableEnv
from gambol.errors import EnvError, InputError
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import BadObservationError, ObservationLayout, Observations
from gambol.storage import Tree


class LocalEnvs:
    """An `EnvBatch`. Unlike Gymnasium's SyncVectorEnv it merges no infos, and copies a final observation at once.

    With `one_episode`, an env whose episode has ended stays idle until the next `reset`.
    Only envs that it `owns` are closed.
    """

    def __init__(
        self,
        envs: Sequence[gymnasium.Env],
        name: str,
        *,
        replay_cap: int = 0,
        first_index: int = 0,
        one_episode: bool = False,
        owns: bool = True,
    ) -> None:
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise InputError(f"{name} returned the same env twice; it must make a new one at each call")
        self.count, self.description = len(envs), "in this process"
        self._envs = [ReplayableEnv(env, name, index, replay_cap) for index, env in enumerate(envs, first_index)]
        self._observations = ObservationLayout(envs[0].observation_space)
        self._actions = ActionLayout(envs[0].action_space)
        self._one_episode, self._owns = one_episode, owns
        self._idle: set[int] = set()

    def reset(self, seeds: Sequence[int]) -> Observations:
        """Envs beyond the last seed stay idle."""
        for index, env in enumerate(self._envs):
            env.reset(seeds[min(index, len(seeds) - 1)])
        self._idle = {env.index for env in self._envs[len(seeds) :]}
        return observe(self._envs, self._observations)

    def step(self, actions: np.ndarray) -> EnvStep:
        rewards, endings, idle = [], [], sorted(self._idle)
        for env, action, row in zip(self._envs, self._actions.to_list(actions), actions, strict=True):
            if idle and env.index in self._idle:
                rewards.append(0.0)
                continue
            reward, terminated, truncated, info = env.step(action, row)
            rewards.append(reward)
            if terminated or truncated:
                flags = bool(terminated), bool(truncated), episode_success(info)
                final = observe([env], self._observations)
                endings.append(Ending(env.index, final, env.total_reward, env.length, *flags))
                if self._one_episode:
                    self._idle.add(env.index)
                else:
                    env.reset()
        return EnvStep(observe(self._envs, self._observations), rewards, endings, idle)

    def snapshots(self) -> list[Tree]:
        return [env.snapshot(self._observations) for env in self._envs]

    def restore(self, snapshots: Sequence[Tree], seeds: Sequence[int]) -> tuple[Observations, list[str | None]]:
        reasons = [
            env.restore(snapshot, seed, self._observations, self._actions)
            for env, snapshot, seed in zip(self._envs, snapshots, seeds, strict=True)
        ]
        return observe(self._envs, self._observations), reasons

    def close(self) -> None:
        for env in self._envs if self._owns else ():
            env.env.close()


def observe(envs: Sequence[ReplayableEnv], layout: ObservationLayout) -> Observations:
    """Their current observations, copied and checked."""
    try:
        return layout.stack([env.observation for env in envs])
    except BadObservationError as error:
        if len(envs) > 1:  # find the env at fault
            for env in envs:
                observe([env], layout)
        raise EnvError(f"{envs[0].name}, {envs[0].where}: {error}") from None
