"""A user's `TensorEnv` as gambol steps it. Nothing in a step reads a tensor's values, so it never waits for a GPU."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from gambol.envs.faults import call_failed
from gambol.envs.stacking import stacked_space
from gambol.envs.tensor_env import TensorEnv, TensorStep
from gambol.errors import EnvError, InputError
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import BadObservationError, ObservationLayout, pick_field
from gambol.spaces.tree import map_values
from gambol.storage import Tree

Tensors = dict[str, Tensor]  # observations by the names of their fields
_WHERE = "as a TensorEnv"


class SimulatorStep(NamedTuple):
    """A checked `TensorStep`. Its tensors may be the simulator's own, which its next step may overwrite."""

    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    final_observations: Tensors  # what each action led to, in every row
    info: Mapping[str, Any]
    returns: Tensor  # of each env's episode, up to and including this step
    lengths: Tensor


class Simulator:
    """Checks the shapes, types and devices of what a `TensorEnv` gives, stacks its frames, and adds up its episodes.

    Attributes:
        layout: That of the observations, with any stack of frames.
        observations: The present ones.
        wide: The widest type of float that the device has.
    """

    def __init__(self, env: TensorEnv, name: str, *, frame_stack: int = 1) -> None:
        _check_attributes(env, name)
        self.env = env
        self.name = name
        self.count = env.num_envs
        self.frame_stack = frame_stack
        self.device = torch.empty(0, device=env.device).device  # This gives "cuda" its index.
        self.wide = torch.float32 if self.device.type == "mps" else torch.float64
        self._frame_layout = ObservationLayout(env.observation_space)
        self._dtypes = {field.name: _torch_dtype(field.dtype) for field in self._frame_layout.fields}
        self._choices = sum(ActionLayout(env.action_space).branches)
        space = env.observation_space
        self.layout = ObservationLayout(space if frame_stack == 1 else stacked_space(space, frame_stack))
        self.observations: Tensors = {}
        self.returns = torch.zeros(self.count, dtype=self.wide, device=self.device)
        self.lengths = torch.zeros(self.count, dtype=torch.int64, device=self.device)

    def with_frame_stack(self, count: int) -> "Simulator":
        return Simulator(self.env, self.name, frame_stack=count)

    def reset(self, seed: int) -> None:
        self.observations = self._first_stacks(self._read(self._call("reset", seed), "reset"))
        self.returns = torch.zeros_like(self.returns)
        self.lengths = torch.zeros_like(self.lengths)

    def step(self, actions: Any) -> SimulatorStep:
        """Take actions as the `TensorEnv` does."""
        step = self._call("step", actions)
        if not isinstance(step, TensorStep):
            raise EnvError(f"{self.name}: step gave {type(step).__name__}, not a gambol.envs.TensorStep")
        rewards = self._checked(step.rewards, "rewards", shape=()).to(self.wide)
        terminated = self._checked(step.terminated, "terminated", shape=()).bool()
        truncated = self._checked(step.truncated, "truncated", shape=()).bool()
        ended = terminated | truncated

        newest = self._read(step.observations, "step")
        finals = _select(ended, self._read(step.final_observations, "final_observations"), newest)
        if self.frame_stack > 1:
            finals = {name: torch.cat([self.observations[name][:, 1:], finals[name][:, None]], 1) for name in finals}
            newest = _select(ended, self._first_stacks(newest), finals)
        self.observations = newest

        returns = self.returns + rewards
        lengths = self.lengths + 1
        self.returns = returns.masked_fill(ended, 0)
        self.lengths = lengths.masked_fill(ended, 0)
        return SimulatorStep(rewards, terminated, truncated, finals, step.info, returns, lengths)

    def action_masks(self) -> Tensor | None:
        masks = self._call("action_masks")
        return None if masks is None else self._checked(masks, "the action mask", shape=(self._choices,)).bool()

    def checked_flags(self, flags: Any) -> Tensor:
        """Whether each env reports success, from the flags in a step's info."""
        return self._checked(flags, "the info's success flag", shape=()) != 0

    def state_dict(self) -> Tree | None:
        """The episodes under way as arrays, or None if the env cannot store them."""
        state = self._call("state_dict")
        if state is None:
            return None
        own = {"observations": list(self.observations.values()), "returns": self.returns, "lengths": self.lengths}
        return self.to_host(own | {"env": state})

    def load_state_dict(self, state: Tree) -> None:
        self._call("load_state_dict", _to_cpu_tensors(state["env"]))
        self.observations = dict(zip(self._dtypes, map(self.to_device, state["observations"]), strict=True))
        self.returns = torch.tensor(state["returns"], dtype=self.wide, device=self.device)
        self.lengths = self.to_device(state["lengths"])

    def to_host(self, tree: Any) -> Any:
        """Copy the tensors in nested mappings and sequences into arrays."""
        if isinstance(tree, Mapping):
            return {key: self.to_host(value) for key, value in tree.items()}
        if isinstance(tree, list | tuple):
            return [self.to_host(value) for value in tree]
        if not isinstance(tree, Tensor):
            return tree
        dtype = torch.float32 if tree.dtype == torch.bfloat16 else tree.dtype  # numpy has no bfloat16
        return tree.detach().to("cpu", dtype, copy=True).numpy()

    def to_device(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=self.wide if array.dtype == np.float64 else None, device=self.device)

    def actions_on_device(self, actions: Any) -> Any:
        """Turn a vector env's batch of actions into tensors."""
        return map_values(self.env.action_space, lambda values: self.to_device(np.asarray(values)), actions)

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            with torch.no_grad():
                return getattr(self.env, method)(*arguments)
        except Exception as error:
            raise call_failed(self.name, method, _WHERE, error) from error

    def _read(self, observations: Any, origin: str) -> Tensors:
        """Name each field's tensor. Floats become float32, and whole numbers take the type of their space."""
        tensors = {}
        for field in self._frame_layout.fields:
            what = f"{field.name} of {origin}"
            try:
                values = self._checked(pick_field(observations, field), what, shape=field.shape)
            except BadObservationError:
                raise EnvError(f"{self.name}: {what} is missing") from None
            if values.is_floating_point() and field.dtype.kind != "f":
                raise EnvError(f"{self.name}: {what} is of {values.dtype}, but its space is of {field.dtype}")
            tensors[field.name] = values.to(self._dtypes[field.name])
        return tensors

    def _checked(self, values: Any, what: str, *, shape: tuple[int, ...]) -> Tensor:
        """Refuse anything but a tensor on the env's device, with a row of this shape for each env."""
        if not isinstance(values, Tensor):
            raise EnvError(f"{self.name}: {what} is {type(values).__name__}, not a tensor")
        if values.shape != (self.count, *shape):
            raise EnvError(f"{self.name}: {what} has shape {tuple(values.shape)}, not {(self.count, *shape)}")
        if values.device != self.device:
            raise EnvError(f"{self.name}: {what} is on {values.device}, but the env's device is {self.device}")
        return values.detach()

    def _first_stacks(self, observations: Tensors) -> Tensors:
        if self.frame_stack == 1:
            return observations
        return {name: torch.stack([rows] * self.frame_stack, dim=1) for name, rows in observations.items()}


def _to_cpu_tensors(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: _to_cpu_tensors(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_to_cpu_tensors(value) for value in tree]
    return torch.tensor(tree) if isinstance(tree, np.ndarray) else tree


def _select(mask: Tensor, chosen: Tensors, others: Tensors) -> Tensors:
    """Take the rows of a mask from `chosen`, and the rest from `others`."""
    return {name: rows.where(mask.view(-1, *[1] * (rows.ndim - 1)), others[name]) for name, rows in chosen.items()}


def _torch_dtype(dtype: np.dtype) -> torch.dtype:
    return torch.float32 if dtype.kind == "f" else torch.from_numpy(np.empty(0, dtype)).dtype


def _check_attributes(env: TensorEnv, name: str) -> None:
    for attribute in ("observation_space", "action_space"):
        if not isinstance(getattr(env, attribute, None), Space):
            raise InputError(f"{name} must set its {attribute} to the Gymnasium space of one env")
    count = getattr(env, "num_envs", None)
    if not isinstance(count, int) or count < 1:
        raise InputError(f"{name} must set its num_envs to a whole number above 0, and has {count!r}")
