"""The protocol of a simulator that steps a batch of envs as torch tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gymnasium import Space

if TYPE_CHECKING:  # Processes that step plain envs start without torch.
    import torch


@dataclass(frozen=True, kw_only=True)
class TensorStep:
    """What one step of all envs gave. Each tensor has a row for each env, and lies on the env's device.

    Attributes:
        observations: To act on next. Where an episode has ended, the row is the first of the next episode.
        rewards: Of shape (num_envs,).
        terminated: Whether the episode ended for good, so that no value follows.
        truncated: Whether a time limit cut it, so that the value of its final observation is bootstrapped.
        final_observations: What each action led to, before any reset. Only the rows of ended episodes are read.
        info: Values of this step, from before any reset: `is_success`, and whatever `--log-info` names.
    """

    observations: Any
    rewards: "torch.Tensor"
    terminated: "torch.Tensor"
    truncated: "torch.Tensor"
    final_observations: Any
    info: Mapping[str, Any] = field(default_factory=dict)


class TensorEnv(ABC):
    """Envs that step together as tensors on one device. An env whose episode ends starts the next in the same step.

    Observations and actions are tensors, nested as their spaces are. gambol copies what it keeps, so a simulator may
    reuse its tensors from step to step.

    Attributes:
        num_envs: How many envs there are.
        observation_space: That of one env.
        action_space: That of one env.
        device: Where the tensors lie.
        max_episode_steps: The time limit, if there is one. The simulator itself must keep to it.
        render_fps: The steps in a second of simulated time, for videos and recordings.
    """

    num_envs: int
    observation_space: Space
    action_space: Space
    device: "torch.device | str" = "cpu"
    max_episode_steps: int | None = None
    render_fps: float = 30

    @abstractmethod
    def reset(self, seed: int) -> Any:
        """Start an episode in every env, and return the observations."""

    @abstractmethod
    def step(self, actions: Any) -> TensorStep:
        """Take one action in every env. Actions lie within their space, and have its units and its type."""

    def action_masks(self) -> "torch.Tensor | None":
        """Return which discrete choices are legal now, as booleans (num_envs, choices), or None if all are."""
        return None

    def render(self) -> "torch.Tensor":
        """Draw the first env, as uint8 (height, width, 3). Only videos and recordings need this."""
        raise NotImplementedError(f"{type(self).__name__} defines no render()")

    def state_dict(self) -> dict[str, Any] | None:
        """Return all that the episodes under way depend on: tensors, numbers and text, in dicts and lists.

        With None, a resumed run starts new episodes.
        """
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` gave. It follows a `reset`, and its tensors are on the CPU."""
        raise NotImplementedError(f"{type(self).__name__} defines no load_state_dict()")

    def close(self) -> None:  # noqa: B027
        """Free whatever the simulator holds."""
