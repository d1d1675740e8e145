"""Step a policy through envs, and keep what happened."""

import math
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gambol.actors.masks import MaskReader
from gambol.actors.policy import PolicyActor
from gambol.envs.batch import EnvBatch, EnvStep
from gambol.errors import GambolError, InputError, log
from gambol.learn.repeat import hold_actions
from gambol.learn.rollout import EpisodeEnds, Rollout, join_ends
from gambol.nets.tensors import to_arrays, to_plain, to_tensor, to_tensors
from gambol.policy.control import LAST_ACTIONS
from gambol.policy.network import Policy
from gambol.spaces.masks import ACTION_MASKS
from gambol.spaces.observations import Observations
from gambol.storage import Tree

MAX_ROLLOUT_BYTES = 16 * 2**30
_COPIES_OF_AN_OBSERVATION = 3  # about as many are held at once during an update
_OTHER_FLOATS_OF_A_STEP = 16
_FLOAT_BYTES = 4


def check_rollout_size(policy: Policy, *, envs: int, n_steps: int) -> None:
    """Refuse a rollout that would need too much memory. Vectors are held as float32, and images in their own dtype."""
    image_bytes = sum(math.prod(field.shape) * field.dtype.itemsize for field in policy.cameras)
    vector_bytes = _FLOAT_BYTES * (policy.encoder.features + policy.memory_width)
    step_bytes = _COPIES_OF_AN_OBSERVATION * (image_bytes + vector_bytes)
    step_bytes += _FLOAT_BYTES * (policy.actions.outputs + _OTHER_FLOATS_OF_A_STEP)
    size = envs * (n_steps + 1) * step_bytes
    if size > MAX_ROLLOUT_BYTES:
        raise InputError(
            f"{envs:,} envs × {n_steps:,} steps need about {size / 2**30:,.0f} GB, and the limit is "
            f"{MAX_ROLLOUT_BYTES >> 30} GB. Lower envs or n_steps."
        )


class Collector:
    """Fills rollouts for training. Episodes, the policy's state and the noise all run on from one to the next."""

    def __init__(self, envs: EnvBatch, actor: PolicyActor[Policy], *, info_keys: int = 0) -> None:
        assert actor.noise is not None, "training samples its actions"
        self.env_seconds = 0.0  # that the envs took in the last rollout
        self.steps_done = 0  # within the rollout under way
        self._envs = envs
        self._actor = actor
        self._info_keys = info_keys
        self._noise = actor.noise
        self._policy = actor.policy
        self._state = actor.policy.initial_state(envs.count)
        self._masks = MaskReader(envs, is_wanted=actor.follows_masks)
        self._observations: Observations = {}  # with any masks
        self._returns = np.zeros(envs.count)  # of the episodes under way
        self._lengths = np.zeros(envs.count, np.int64)
        self._last_actions = np.full((envs.count, actor.policy.actions.dims), np.nan, np.float32)

    def start(self, seeds: Sequence[int]) -> None:
        """Begin the first episodes."""
        self._begin_with(self._envs.reset(seeds))

    def collect(self, n_steps: int) -> Rollout:
        """Take `n_steps` actions in every env."""
        rollout = self._empty_rollout(n_steps)
        repeat = self._policy.control.repeat
        ends = [rollout.ends]
        self.env_seconds = 0.0
        self.steps_done = 0
        for t in range(n_steps):
            actions = self._act(rollout, t)
            self.steps_done += self._envs.count * repeat

            started = time.perf_counter()
            if repeat == 1:
                step = self._envs.step(actions)
                durations = step.valid
            else:
                step, durations = hold_actions(self._envs, actions, repeat)
            self._observations = self._masks.add_to(step.observations)
            self.env_seconds += time.perf_counter() - started

            rollout.rewards[t] = step.rewards
            if step.infos is not None:
                rollout.infos[t] = step.infos
            self._returns += step.rewards
            self._lengths += durations
            if not step.is_ongoing:
                rollout.terminated[t] = step.terminated
                rollout.truncated[t] = step.truncated
                rollout.valid[t] = step.valid
                rollout.durations[t] = durations
                ended = step.ended
                ends.append(self._close_episodes(t, step, ended.nonzero()[0]))
                self._actor.restart(self._state, ended | ~step.valid)
        self._store_inputs(rollout, n_steps)
        rollout.prior_means[n_steps] = self._prior_means()
        if len(ends) > 1:
            rollout.ends = join_ends(ends)
        self._measure_jitter(rollout)
        return rollout

    def state_dict(self) -> Tree:
        return self._envs.state_dict() | {
            "state": to_arrays(self._state),
            "last_actions": self._last_actions,
            "noise": to_plain(self._noise.state_dict()),
        }

    def load_state_dict(self, state: Tree, seeds: Sequence[int]) -> np.ndarray:
        """Replay the envs' episodes. Returns a mask of those that had to start anew, from their `seeds`."""
        if len(state["last_actions"]) != self._envs.count:
            stored = len(state["last_actions"])
            raise GambolError(f"the checkpoint holds {stored} envs, and the config {self._envs.count}")
        for name, tensor in to_tensors(state["state"], self._policy.device).items():
            self._state[name].copy_(tensor)
        self._last_actions[:] = state["last_actions"]
        self._noise.load_state_dict(state["noise"])
        restored = self._envs.load_state_dict(state, seeds)
        self._begin_with(restored.observations)
        self._returns[:] = restored.returns
        self._lengths[:] = restored.lengths
        for reason, count in Counter(filter(None, restored.reasons)).items():
            log.warning(
                f"Starting new episodes in {count} of {self._envs.count} envs: {reason}. "
                "The run goes on, but not bit for bit as if it had never stopped."
            )
        lost = np.array([reason is not None for reason in restored.reasons])
        if lost.any():
            self._actor.restart(self._state, lost)
            self._last_actions[lost] = np.nan
        return lost

    def _begin_with(self, observations: Observations) -> None:
        self._observations = self._masks.add_to(observations)
        if self._masks.has_masks:
            self._policy.control.check_allows_masks()

    def _act(self, rollout: Rollout, t: int) -> np.ndarray:
        """Choose the actions of step `t`, and store them with what the policy saw."""
        policy = self._policy
        actions, self._state = self._actor.draw(self._store_inputs(rollout, t), self._state)
        rollout.actions[t] = actions
        rollout.prior_means[t] = self._actor.prior_means
        if policy.control.history:
            sent, self._state = policy.send(to_tensor(actions, policy.device), self._state)
            actions = sent.cpu().numpy()
            rollout.sent_actions[t] = actions
        return actions

    def _store_inputs(self, rollout: Rollout, t: int) -> Observations:
        """Store what the policy sees before step `t`, and return its observations."""
        observations = self._with_last_actions(self._observations)
        for name, rows in observations.items():
            rollout.observations[name][t] = rows
        if self._policy.memory_width:
            rollout.memories[t] = self._memories()
        return observations

    def _with_last_actions(self, observations: Observations) -> Observations:
        if not self._policy.control.history:
            return observations
        return observations | {LAST_ACTIONS: self._state[LAST_ACTIONS].cpu().numpy()}

    def _close_episodes(self, t: int, step: EnvStep, envs: np.ndarray) -> EpisodeEnds:
        """Describe the episodes of these envs, which ended at step `t`, before the policy's state is cleared."""
        finals = self._with_last_actions(step.final_observations)
        if self._masks.has_masks:  # No action follows a final observation, so any mask will do.
            finals = finals | {ACTION_MASKS: np.ones_like(self._observations[ACTION_MASKS])}
        ends = EpisodeEnds(
            steps=np.full(len(envs), t),
            envs=envs,
            observations={name: rows[envs] for name, rows in finals.items()},
            prior_means=self._prior_means()[envs],
            memories=self._memories()[envs],
            returns=self._returns[envs],
            lengths=self._lengths[envs],
            successes=step.successes[envs],
        )
        self._returns[envs] = 0
        self._lengths[envs] = 0
        return ends

    def _prior_means(self) -> np.ndarray:
        if not self._policy.prior_dims:
            return np.empty((self._envs.count, 0), np.float32)
        return self._policy.prior_mean(self._state, self._envs.count).cpu().numpy()

    def _memories(self) -> np.ndarray:
        if not self._policy.memory_width:
            return np.empty((self._envs.count, 0), np.float32)
        return self._state["memory"].cpu().numpy()

    def _measure_jitter(self, rollout: Rollout) -> None:
        layout = self._policy.actions
        if not layout.dims:
            return
        actions = rollout.sent_actions[..., : layout.dims]
        carried = np.where(rollout.cuts[..., None], np.float32(np.nan), actions)
        previous = np.concatenate([self._last_actions[None], carried[:-1]])
        rollout.jitter[:] = layout.jitter(actions, previous)
        self._last_actions = carried[-1].copy()

    def _empty_rollout(self, n_steps: int) -> Rollout:
        policy = self._policy
        envs = self._envs.count
        seen = self._with_last_actions(self._observations)
        actions = np.empty((n_steps, envs, policy.actions.width), np.float32)
        return Rollout(
            observations={name: np.empty((n_steps + 1, *rows.shape), rows.dtype) for name, rows in seen.items()},
            prior_means=np.empty((n_steps + 1, envs, policy.prior_dims), np.float32),
            memories=np.empty((n_steps + 1, envs, policy.memory_width), np.float32),
            actions=actions,
            sent_actions=np.empty_like(actions) if policy.control.has_limit else actions,
            durations=np.full((n_steps, envs), policy.control.repeat),
            rewards=np.zeros((n_steps, envs)),
            terminated=np.zeros((n_steps, envs), bool),
            truncated=np.zeros((n_steps, envs), bool),
            valid=np.ones((n_steps, envs), bool),
            jitter=np.full((n_steps, envs), np.nan),
            infos=np.full((n_steps, envs, self._info_keys), np.nan),
            ends=EpisodeEnds(
                steps=np.empty(0, np.int64),
                envs=np.empty(0, np.int64),
                observations={name: rows[:0].copy() for name, rows in seen.items()},
                prior_means=np.empty((0, policy.prior_dims), np.float32),
                memories=np.empty((0, policy.memory_width), np.float32),
                returns=np.empty(0),
                lengths=np.empty(0, np.int64),
                successes=np.empty(0),
            ),
        )
