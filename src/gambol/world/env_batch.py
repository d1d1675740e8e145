"""A world model as a batch of envs, which are imagined together."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gambol.envs import TensorEnv, TensorStep
from gambol.nets.tensors import to_nested_tensors, to_plain, to_tensor
from gambol.spaces.flat import action_parts
from gambol.spaces.tree import pick
from gambol.world.base import BatchStepper
from gambol.world.sampling import SEED_LIMIT, Sampler
from gambol.world.task import ImaginedTask


class WorldEnvs(TensorEnv):
    """Imagined episodes, as tensors on the model's device. Each env plays what a `WorldEnv` would.

    An env whose episode ends starts the next from a recorded context.
    """

    # What belongs to the episodes under way.
    _imagination: BatchStepper
    _frames: Tensor
    _states: Tensor
    _lengths: Tensor

    def __init__(self, task: ImaginedTask, count: int, *, temperature: float = 0.0) -> None:
        self.num_envs = count
        self.model_view = task.view
        self.observation_space = task.view.observation_space
        self.action_space = task.view.action_space
        self.device = task.network.device
        self.max_episode_steps = task.max_steps
        self.render_fps = task.fps
        self._task = task
        self._action_parts = action_parts(self.action_space)
        self._generator = torch.Generator()
        self._sampler = Sampler(temperature=temperature, generator=self._generator)

    def reset(self, seed: int) -> Any:
        self._random = np.random.default_rng(seed)
        self._generator.manual_seed(int(self._random.integers(SEED_LIMIT)))
        context = self._task.draw_starts(self._random, count=self.num_envs)
        self._imagination = self._task.network.batch_stepper(context)
        self._frames = context.frames[:, -1]
        self._states = context.states[:, -1]
        self._lengths = torch.zeros(self.num_envs, dtype=torch.long, device=self.device)
        self._observe()
        return self._observations

    def step(self, actions: Any) -> TensorStep:
        task = self._task
        futures = self._imagination.step(self._features(actions), self._sampler)
        before = self._observations
        self._frames = futures.frames
        self._states = futures.states
        self._observe()
        after = self._observations
        rewards = task.rewards(before, actions, after, futures.rewards)
        terminated = task.are_terminal(before, actions, after, futures.ends)
        self._lengths += 1
        truncated = self._lengths >= task.max_steps
        self._restart((terminated | truncated).nonzero()[:, 0])
        return TensorStep(
            observations=self._observations,
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            final_observations=after,
        )

    def render(self) -> Tensor:
        """The first env's cameras, side by side."""
        if not self.model_view.cameras:
            raise NotImplementedError("a model of the state alone has no frames")
        return (255 * torch.cat(list(self._frames[0]), dim=2)).round_().to(torch.uint8).movedim(0, -1)

    def state_dict(self) -> dict[str, Any]:
        return {
            "imagination": self._imagination.state_dict(),
            "present": [self._frames, self._states, self._lengths],
            "random": self._random.bit_generator.state,
            "generator": self._generator.get_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        tensors = to_nested_tensors(to_plain([state["imagination"], state["present"]]), self._task.network.device)
        imagination, (self._frames, self._states, self._lengths) = tensors
        self._imagination.load_state_dict(imagination)
        self._random.bit_generator.state = state["random"]
        self._generator.set_state(state["generator"])
        self._observe()

    def _features(self, actions: Any) -> Tensor:
        network = self._task.network
        columns = [pick(actions, part.path).reshape(self.num_envs, -1).float() for part in self._action_parts]
        return to_tensor(network.layout.actions.encode(torch.cat(columns, dim=1).cpu().numpy()), network.device)

    def _observe(self) -> None:
        self._observations = self._task.observations(self._frames, self._states)

    def _restart(self, rows: Tensor) -> None:
        if len(rows) == 0:
            return
        context = self._task.draw_starts(self._random, count=len(rows))
        self._imagination.restart(rows, context)
        self._frames = self._frames.index_copy(0, rows, context.frames[:, -1])
        self._states = self._states.index_copy(0, rows, context.states[:, -1])
        self._lengths[rows] = 0
        self._observe()
