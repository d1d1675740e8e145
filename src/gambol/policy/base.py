"""What every kind of policy has: its spaces, its state, and the one step function that all its users share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from gymnasium import Space
from torch import Tensor, nn

from gambol.config.options import ControlOptions
from gambol.policy.control import LAST_ACTIONS, ActionControl, State
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import Field, ObservationLayout

SampleNoise = Callable[[Tensor], Tensor]  # maps the actor's last hidden layer to ε (envs, outputs)


class Step(NamedTuple):
    """What a policy returns for one step of a batch of envs."""

    actions: Tensor  # (envs, width), not yet clipped to their bounds
    state: State
    prior_mean: Tensor  # (envs, prior_dims), as the actor saw it


class BasePolicy(nn.Module, ABC):
    """A subclass defines `draw`. `step` then keeps to the limit on change, and holds each action for its steps.

    Attributes:
        control: The limit, the last actions and the hold.
        spreads_draws: How a limit on change reads a draw, as `ActionControl`'s `spreads`.
        prior_dims: The number of values that an action prior works on.
        has_seen_masks: Whether it was trained with action masks, and so needs them to act.
    """

    spreads_draws = False
    low: Tensor  # `low` and `high` bound the continuous values of an action row.
    high: Tensor

    def __init__(self, observation_space: Space, action_space: Space, control: ControlOptions | None = None) -> None:
        super().__init__()
        self.observations = ObservationLayout(observation_space)
        self.actions = ActionLayout(action_space)
        self.control = ActionControl(self.actions, control or ControlOptions(), spreads=self.spreads_draws)
        self.prior_dims = 0
        self.has_seen_masks = False
        self.register_buffer("low", torch.tensor(self.actions.unit_low), persistent=False)
        self.register_buffer("high", torch.tensor(self.actions.unit_high), persistent=False)

    @abstractmethod
    def draw(self, observations: Mapping[str, Tensor], state: State, noise: SampleNoise | None = None) -> Step:
        """Choose rows for `limit` to turn into actions, and move on the subclass's own parts of the state.

        `observations` also hold the last actions, if the state does, and any action masks.
        """

    @abstractmethod
    def stand_in(self, field: Field) -> Tensor:
        """Return an ordinary value of an observation's field, with which an exported graph replaces a bad one."""

    @property
    def device(self) -> torch.device:
        return self.low.device

    @property
    def follows_masks(self) -> bool:
        """Whether it asks an env for its action masks."""
        return bool(self.actions.branches) and self.control.options.action_masks

    @property
    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each part of one env's state. A subclass adds its own parts."""
        return self.control.state_shapes

    def initial_state(self, envs: int) -> State:
        return {name: self.low.new_zeros(envs, *shape) for name, shape in self.state_shapes.items()}

    def check_start(self, observations: Mapping[str, Tensor], state: State) -> None:
        """Refuse, or warn of, an observation from which `predict` cannot begin an episode safely."""

    def limit(self, draws: Tensor, last_actions: Tensor) -> Tensor:
        """Turn draws into actions within the limit on change."""
        return self.control.limit(draws, last_actions)

    def send(self, draws: Tensor, state: State) -> tuple[Tensor, State]:
        """Return the actions that these draws stand for, and the state that remembers them."""
        actions = self.limit(draws, state[LAST_ACTIONS]) if self.control.has_limit else draws
        return actions, self.control.remember(state, actions)

    def step(self, observations: Mapping[str, Tensor], state: State, noise: SampleNoise | None = None) -> Step:
        """Act for one step of the env. Without `noise`, the action is the most likely one."""
        control = self.control
        if control.history:
            observations = {**observations, LAST_ACTIONS: state[LAST_ACTIONS]}
        if control.repeat > 1 and noise is not None and not control.is_due(state).any():
            noise = None  # It runs on once for each new action, as it does in training.
        drawn = self.draw(observations, state, noise)
        actions, next_state = self.send(drawn.actions, drawn.state)
        if control.repeat > 1:
            actions, next_state = control.hold(state, actions, next_state)
        return Step(actions, next_state, drawn.prior_mean)
