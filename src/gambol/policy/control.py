"""What lies between a policy's draw and the env: the limit on an action's change, the last actions, and the hold."""

import numpy as np
import torch
from torch import Tensor, nn

from gambol.config.options import ControlOptions
from gambol.errors import InputError
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import MAX_FEATURES, Field

State = dict[str, Tensor]  # each (envs, ...), and zero at the start of an episode

LAST_ACTIONS = "last_actions"  # a part of the state, and the key under which it travels among the observations
HELD_ACTION = "held_action"
HELD_STEPS = "held_steps"  # for which the held action is still to be sent

_ROW_ROUNDING = 1e-6  # a few roundings of a float32 in [-1, 1]
_STOP_TOLERANCE = 0.01  # of the reach, or without a limit of half the range


class ActionControl(nn.Module):
    """Applies `ControlOptions` to rows of actions. It has no weights.

    The last actions are (envs, history, outputs), oldest first: the continuous values, scaled to [-1, 1], and then
    each choice one-hot. They start as zeros, so an episode's first action changes from the middle of the range.

    Args:
        spreads: Whether a draw names a place within the interval that the limit allows. Otherwise it is the action
            that the policy wants, which the limit clips.

    Attributes:
        history: How many last actions the state holds. A limit needs at least one.
        repeat: The env steps for which each action is sent.
        reach: The largest change of each continuous value in a step, in a row's units.
    """

    low: Tensor
    high: Tensor
    reach: Tensor

    def __init__(self, layout: ActionLayout, options: ControlOptions, *, spreads: bool = False) -> None:
        super().__init__()
        self._layout = layout
        self._spreads = spreads
        self.options = options
        self.repeat = options.action_repeat
        self.has_limit = options.max_action_change is not None and layout.dims > 0
        self.history = max(options.action_history, int(self.has_limit))
        if self.history * layout.outputs > MAX_FEATURES:
            raise InputError(
                f"--action-history {self.history} gives {self.history * layout.outputs:_} features; "
                f"the limit is {MAX_FEATURES:_}"
            )
        self.register_buffer("low", torch.tensor(layout.unit_low), persistent=False)
        self.register_buffer("high", torch.tensor(layout.unit_high), persistent=False)
        self.register_buffer("reach", torch.tensor(_reach(layout, options.max_action_change)), persistent=False)

    @property
    def fields(self) -> list[Field]:
        """The last actions as one more array that the networks read, if there are any."""
        if not self.history:
            return []
        return [Field(LAST_ACTIONS, path=(), shape=(self.history, self._layout.outputs), dtype=np.dtype(np.float32))]

    @property
    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {field.name: field.shape for field in self.fields}
        if self.repeat > 1:
            shapes[HELD_ACTION] = (self._layout.width,)
            shapes[HELD_STEPS] = (1,)
        return shapes

    def check_allows_masks(self) -> None:
        if self.repeat > 1:
            raise InputError(
                "--action-repeat cannot follow action masks, since a held action may become illegal. "
                "Train without it, or with --no-action-masks."
            )

    def clip(self, actions: Tensor, last_actions: Tensor) -> Tensor:
        """Move each continuous value of the rows (envs, width) to the nearest one that the limit allows."""
        lowest, highest = self._reachable(last_actions)
        return self._with_values(actions, actions[:, : self._layout.dims].maximum(lowest).minimum(highest))

    def limit(self, draws: Tensor, last_actions: Tensor) -> Tensor:
        """Turn draws (envs, width) into actions that keep to the limit."""
        if not self._spreads:
            return self.clip(draws, last_actions)
        lowest, highest = self._reachable(last_actions)
        shares = (draws[:, : self._layout.dims].clamp(-1, 1) + 1) / 2
        return self._with_values(draws, torch.lerp(lowest, highest, shares))

    def draws_for(self, actions: Tensor, last_actions: Tensor) -> Tensor:
        """Return the draws that come nearest to these actions."""
        if not self._spreads:
            return actions
        lowest, highest = self._reachable(last_actions)
        widths = (highest - lowest).clamp(min=_ROW_ROUNDING)
        draws = (2 * actions[:, : self._layout.dims] - lowest - highest) / widths
        return self._with_values(actions, draws.clamp(-1, 1))

    def find_stops(self, actions: Tensor, last_actions: Tensor | None) -> tuple[Tensor, Tensor]:
        """Flag the values (rows, dims) that lie at the lowest that they could reach, and those at the highest.

        Whoever took such an action may have wanted more than the bounds or the limit on change let through.
        """
        values = actions[:, : self._layout.dims]
        lowest, highest = (self.low, self.high) if last_actions is None else self._reachable(last_actions)
        tolerance = _STOP_TOLERANCE * self.reach.clamp(max=1)
        return (values - lowest).abs() < tolerance, (values - highest).abs() < tolerance

    def remember(self, state: State, actions: Tensor) -> State:
        """Return the state after these actions (envs, width) were sent."""
        if not self.history:
            return state
        newest = self._features(actions)[:, None]
        return state | {LAST_ACTIONS: torch.cat([state[LAST_ACTIONS][:, 1:], newest], dim=1)}

    def episode_history(self, actions: Tensor) -> Tensor:
        """The last actions in each of the N + 1 states of an episode with these N actions."""
        padded = nn.functional.pad(self._features(actions), (0, 0, self.history, 0))
        return padded.unfold(0, self.history, 1).transpose(1, 2).contiguous()

    def is_due(self, state: State) -> Tensor:
        """Flag the envs whose held action has run out, (envs, 1)."""
        return state[HELD_STEPS] < 1

    def hold(self, state: State, actions: Tensor, next_state: State) -> tuple[Tensor, State]:
        """Take the new actions and their `next_state` where they are due, and elsewhere keep the held ones."""
        is_due = self.is_due(state)
        next_state = next_state | {HELD_ACTION: actions}
        kept = {}
        for name, before in state.items():
            kept[name] = torch.where(is_due.reshape(-1, *[1] * (before.ndim - 1)), next_state[name], before)
        kept[HELD_STEPS] = torch.where(is_due, float(self.repeat), state[HELD_STEPS]) - 1
        return kept[HELD_ACTION], kept

    def _reachable(self, last_actions: Tensor) -> tuple[Tensor, Tensor]:
        last = last_actions[:, -1, : self._layout.dims].clamp(self.low, self.high)
        return (last - self.reach).maximum(self.low), (last + self.reach).minimum(self.high)

    def _with_values(self, rows: Tensor, values: Tensor) -> Tensor:
        """Replace the continuous values of rows, and keep their choices."""
        return torch.cat([values, rows[:, self._layout.dims :]], dim=1) if self._layout.branches else values

    def _features(self, actions: Tensor) -> Tensor:
        """Turn rows into (rows, outputs): the continuous values as the env gets them, and each choice one-hot."""
        layout = self._layout
        parts = [actions[:, : layout.dims].clamp(self.low, self.high)] if layout.dims else []
        for column, count in enumerate(layout.branches, start=layout.dims):
            parts.append((actions[:, column, None] == torch.arange(count, device=actions.device)).float())
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def _reach(layout: ActionLayout, share: float | None) -> np.ndarray:
    """Turn a share of the range into a row's units, less what rounding could add on the way to the env."""
    reach = np.full(layout.dims, np.inf, np.float32)
    if share is None:
        return reach
    for part, columns in zip(layout.parts, layout.columns, strict=True):
        if part.is_choice:
            continue
        if part.dtype.kind != "f" or not layout.bounded[columns].all():
            raise InputError(
                f"--max-action-change needs floats with finite bounds, and {part.name} is {part.space}. "
                "Change the space, or give --max-action-change none."
            )
        largest = np.maximum(np.abs(layout.low[columns]), np.abs(layout.high[columns])) * layout.varies[columns]
        rounding = _ROW_ROUNDING + np.finfo(part.dtype).eps * largest / layout.scale[columns]
        reach[columns] = 2 * share - rounding
        if (reach[columns] <= 0).any():
            raise InputError(
                f"--max-action-change {share:g} is finer than the {part.dtype} of {part.name} can represent. Raise it."
            )
    return reach
