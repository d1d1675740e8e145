"""Step a policy through envs, and keep what happened."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch

from gambol.envs.batch import EnvBatch
from gambol.errors import GambolError, InputError, log
from gambol.explore import Noise
from gambol.learn.rollout import Final, Rollout
from gambol.nets.tensors import to_arrays, to_plain, to_tensors
from gambol.policy.network import Policy, State
from gambol.spaces.observations import Observations
from gambol.storage import Tree

# Returns new actions and the prior's mean that they were drawn with, and moves the state on in place.
Act = Callable[[Observations, State, Noise], tuple[np.ndarray, np.ndarray]]
MAX_ROLLOUT_BYTES = 16 * 2**30


def check_rollout_size(policy: Policy, envs: int, n_steps: int) -> None:
    # An observation is held about three times: a vector as float32, and an image in its own dtype.
    images = sum(math.prod(field.shape) * field.dtype.itemsize for field in policy.cameras)
    floats = 3 * (policy.encoder.features + policy.memory_width) + policy.actions.outputs + 16
    size = envs * (n_steps + 1) * (3 * images + 4 * floats)
    if size > MAX_ROLLOUT_BYTES:
        raise InputError(
            f"{envs:,} envs × {n_steps:,} steps need about {size / 2**30:,.0f} GB, and the limit is "
            f"{MAX_ROLLOUT_BYTES >> 30} GB. Lower envs or n_steps."
        )


class Collector:
    """Episodes, the policy's state and the noise all run on from one rollout to the next."""

    def __init__(self, envs: EnvBatch, policy: Policy, act: Act, noise: Noise) -> None:
        self._envs, self._policy, self._act, self._noise = envs, policy, act, noise
        self._state = policy.initial_state(envs.count)
        self._observations: Observations = {}
        self._last_actions = np.full((envs.count, policy.actions.dims), np.nan, np.float32)
        self.env_seconds = 0.0  # of the last rollout
        self.steps_done = 0  # within the rollout under way

    def start(self, seeds: Sequence[int]) -> None:
        self._observations = self._envs.reset(seeds)

    @torch.no_grad()
    def collect(self, n_steps: int) -> Rollout:
        rollout = self._empty_rollout(n_steps)
        self.env_seconds, self.steps_done = 0.0, 0
        for t in range(n_steps):
            for name, values in self._observations.items():
                rollout.observations[name][t] = values
            if self._policy.memory_width:
                rollout.memories[t] = self._memories()
            actions, rollout.prior_means[t] = self._act(self._observations, self._state, self._noise)
            rollout.actions[t] = actions
            self.steps_done += self._envs.count
            start = time.perf_counter()
            self._observations, rewards, endings, idle = self._envs.step(actions)
            self.env_seconds += time.perf_counter() - start
            rollout.rewards[t] = rewards
            if endings or idle:
                prior_means, memories = self._prior_means(), self._memories()
                for ending in endings:
                    env = ending.env
                    rollout.terminated[t, env], rollout.truncated[t, env] = ending.terminated, ending.truncated
                    rollout.finals.append(Final(t, ending, prior_means[env : env + 1], memories[env : env + 1].copy()))
                rollout.valid[t, idle] = False
                self._restart([ending.env for ending in endings] + idle)
        for name, values in self._observations.items():
            rollout.observations[name][n_steps] = values
        rollout.prior_means[n_steps], rollout.memories[n_steps] = self._prior_means(), self._memories()
        self._measure_jitter(rollout)
        return rollout

    def state_dict(self) -> Tree:
        return {
            "envs": self._envs.snapshots(),
            "state": to_arrays(self._state),
            "last_actions": self._last_actions,
            "noise": to_plain(self._noise.state_dict()),
        }

    def load_state_dict(self, state: Tree, seeds: Sequence[int]) -> np.ndarray:
        """Replay the envs' episodes. Returns a mask of those that had to start anew, from their `seeds`."""
        if len(state["envs"]) != self._envs.count:
            raise GambolError(f"the checkpoint holds {len(state['envs'])} envs, and the config {self._envs.count}")
        for name, tensor in to_tensors(state["state"], self._policy.device).items():
            self._state[name].copy_(tensor)
        self._last_actions[:] = state["last_actions"]
        self._noise.load_state_dict(state["noise"])
        self._observations, reasons = self._envs.restore(state["envs"], seeds)
        lost = np.array([reason is not None for reason in reasons])
        for reason, count in Counter(filter(None, reasons)).items():
            log.warning(
                f"Starting new episodes in {count} of {len(reasons)} envs: {reason}. "
                "The run goes on, but not bit for bit as if it had never stopped."
            )
        if lost.any():
            self._restart(np.flatnonzero(lost).tolist())
            self._last_actions[lost] = np.nan
        return lost

    def _restart(self, envs: list[int]) -> None:
        for tensor in self._state.values():
            for env in envs:
                tensor[env] = 0
        mask = np.zeros(self._envs.count, bool)
        mask[envs] = True
        self._noise.reset(mask)

    def _prior_means(self) -> np.ndarray:
        return self._policy.prior_mean(self._state, self._envs.count).cpu().numpy()

    def _memories(self) -> np.ndarray:
        memory = self._state.get("memory")
        return np.empty((self._envs.count, 0), np.float32) if memory is None else memory.cpu().numpy()

    def _measure_jitter(self, rollout: Rollout) -> None:
        layout = self._policy.actions
        if not layout.dims:
            return
        actions = rollout.actions[..., : layout.dims]
        carried = np.where(rollout.cuts[..., None], np.float32(np.nan), actions)
        rollout.jitter[:] = layout.jitter(actions, np.concatenate([self._last_actions[None], carried[:-1]]))
        self._last_actions = carried[-1].copy()

    def _empty_rollout(self, n_steps: int) -> Rollout:
        policy, envs = self._policy, self._envs.count
        return Rollout(
            observations=policy.observations.empty(n_steps + 1, envs),
            prior_means=np.empty((n_steps + 1, envs, policy.prior_dims), np.float32),
            memories=np.empty((n_steps + 1, envs, policy.memory_width), np.float32),
            actions=np.empty((n_steps, envs, policy.actions.width), np.float32),
            rewards=np.zeros((n_steps, envs)),
            terminated=np.zeros((n_steps, envs), bool),
            truncated=np.zeros((n_steps, envs), bool),
            valid=np.ones((n_steps, envs), bool),
            jitter=np.full((n_steps, envs), np.nan),
            finals=[],
        )
