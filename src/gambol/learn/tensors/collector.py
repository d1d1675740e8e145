"""Step a policy through a tensor simulator. No step copies anything to the host, or waits for the device."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gambol.actors.policy import PolicyActor
from gambol.envs.batch import read_success
from gambol.envs.info import ABSENT, NOT_A_NUMBER, as_number, find_key
from gambol.envs.simulator import SimulatorStep, Tensors
from gambol.envs.simulator_on_host import SimulatorEnvs
from gambol.errors import EnvError
from gambol.explore import Noise
from gambol.learn.collector import Collector
from gambol.learn.tensors.faults import check_rollout
from gambol.learn.tensors.rollout import States, TensorRollout
from gambol.nets.actions import TensorActions
from gambol.nets.tensors import to_tensor
from gambol.policy.control import LAST_ACTIONS
from gambol.policy.network import Policy
from gambol.spaces.masks import ACTION_MASKS
from gambol.storage import Tree


def can_be_drawn_ahead(noise: Noise) -> bool:
    """Whether a noise depends neither on the policy's features nor on where episodes begin."""
    return not noise.needs_features and type(noise).reset is Noise.reset


class TensorCollector(Collector):
    """Starts, stores and restores as any collector does, so a run can resume on the host or on a device.

    The noise of a whole rollout is drawn on the host, and sent to the device at once.
    """

    def __init__(self, envs: SimulatorEnvs, actor: PolicyActor[Policy], *, info_keys: Sequence[str]) -> None:
        super().__init__(envs, actor)
        assert can_be_drawn_ahead(self._noise)
        device = actor.policy.device
        self._simulator = envs.simulator
        self._keys = info_keys
        self._actions = TensorActions(actor.policy.actions, device)
        self._carried_actions = to_tensor(self._last_actions, device)  # from the last rollout, for the jitter
        self._category_ranges = {
            field.name: [to_tensor(ends.reshape(field.shape), device) for ends in (starts, starts + field.counts - 1)]
            for field in actor.policy.observations.fields
            if field.counts is not None and (starts := field.starts) is not None
        }

    @torch.no_grad()
    def collect_on_device(self, n_steps: int) -> TensorRollout:
        """Take `n_steps` actions in every env."""
        noise = to_tensor(np.stack([self._noise.sample_array() for _ in range(n_steps)]), self._policy.device)
        self.env_seconds = 0.0
        self.steps_done = 0
        states = self._present_states()
        rollout = self._allocate(n_steps, like=states)
        for t, eps in enumerate(noise):
            states = self._present_states() if t else states
            self._step(rollout, t, states, eps)
        check_rollout(rollout, self._policy, self._category_ranges, self._simulator.name)
        self._measure_jitter_on_device(rollout)
        return rollout

    def state_dict(self) -> Tree:
        return super().state_dict() | {"last_actions": self._carried_actions.cpu().numpy()}

    def load_state_dict(self, state: Tree, seeds: Sequence[int]) -> np.ndarray:
        lost = super().load_state_dict(state, seeds)
        self._carried_actions = to_tensor(self._last_actions, self._policy.device)
        return lost

    def _step(self, rollout: TensorRollout, t: int, states: States, eps: Tensor) -> None:
        policy = self._policy
        rollout.states.put(t, states)
        drawn = policy.draw(self._within_spaces(states.observations), self._state, lambda _: eps)
        sent, self._state = policy.send(drawn.actions, drawn.state)
        rollout.actions[t] = drawn.actions
        rollout.sent_actions[t] = sent
        actions = self._actions.to_batch(sent)
        self.steps_done += self._envs.count

        started = time.perf_counter()
        step = self._simulator.step(actions)
        self.env_seconds += time.perf_counter() - started

        rollout.next_states.put(t, self._states_of(step.final_observations))
        self._store_outcome(rollout, t, step)
        self._state = {
            name: part.masked_fill(rollout.ended[t].view(-1, *[1] * (part.ndim - 1)), 0)
            for name, part in self._state.items()
        }

    def _present_states(self) -> States:
        states = self._states_of(self._simulator.observations)
        if self._masks.has_masks:
            masks = self._simulator.action_masks()
            if masks is None:
                raise EnvError("the env gave an action mask at first, and then none. It must give one at every step.")
            states.observations[ACTION_MASKS] = masks
        return states

    def _states_of(self, observations: Tensors) -> States:
        """Add to the observations what the policy's state holds now."""
        policy = self._policy
        envs = self._envs.count
        last_actions = {LAST_ACTIONS: self._state[LAST_ACTIONS]} if policy.control.history else {}
        memories = self._state["memory"] if policy.memory_width else policy.low.new_empty(envs, 0)
        return States(observations | last_actions, policy.prior_mean(self._state, envs), memories)

    def _within_spaces(self, observations: Tensors) -> Tensors:
        """A category outside its space would abort a GPU's kernel before `check_rollout` could name it."""
        return observations | {name: observations[name].clamp(*ends) for name, ends in self._category_ranges.items()}

    def _store_outcome(self, rollout: TensorRollout, t: int, step: SimulatorStep) -> None:
        rollout.rewards[t] = step.rewards
        rollout.terminated[t] = step.terminated
        rollout.ended[t] = step.terminated | step.truncated
        rollout.returns[t] = step.returns
        rollout.lengths[t] = step.lengths
        flags = read_success(step.info)
        if flags is not None:
            rollout.successes[t] = self._simulator.checked_flags(flags)
        for index, key in enumerate(self._keys):
            holder, name = find_key(step.info, key)
            if holder is not None:
                rollout.infos[t, :, index] = self._numbers(holder[name])

    def _numbers(self, value: Any) -> Tensor | float:
        """A logged value is a tensor with a number for each env or one for all, or else a plain number."""
        if not isinstance(value, Tensor):
            return as_number(value)
        if value.numel() != 1 and value.shape not in ((self._envs.count,), (self._envs.count, 1)):
            return NOT_A_NUMBER
        numbers = value.flatten().to(self._policy.device, self._simulator.wide)
        return numbers.where(numbers.isfinite(), NOT_A_NUMBER)

    def _measure_jitter_on_device(self, rollout: TensorRollout) -> None:
        dims = self._policy.actions.dims
        if not dims:
            return
        actions = rollout.sent_actions[..., :dims]
        carried = actions.masked_fill(rollout.ended[..., None], math.nan)
        rollout.jitter[:] = self._actions.jitter(actions, torch.cat([self._carried_actions[None], carried[:-1]]))
        self._carried_actions = carried[-1].clone()

    def _allocate(self, n_steps: int, *, like: States) -> TensorRollout:
        def filled(value: float, dtype: torch.dtype, *shape: int) -> Tensor:
            return torch.full((n_steps, self._envs.count, *shape), value, dtype=dtype, device=self._policy.device)

        wide = self._simulator.wide
        width = self._policy.actions.width
        return TensorRollout(
            states=like.empty_steps(n_steps),
            next_states=self._states_of(self._simulator.observations).empty_steps(n_steps),
            actions=filled(0, torch.float32, width),
            sent_actions=filled(0, torch.float32, width),
            rewards=filled(0, wide),
            terminated=filled(0, torch.bool),
            ended=filled(0, torch.bool),
            returns=filled(0, wide),
            lengths=filled(0, torch.int64),
            successes=filled(math.nan, wide),
            jitter=filled(math.nan, wide),
            infos=filled(ABSENT, wide, len(self._keys)),
        )
