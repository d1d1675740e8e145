"""Playing chunks one action at a time, in the spaces of an env."""

import math
from collections.abc import Mapping

import torch
from gymnasium import Space
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.options import ControlOptions
from gambol.errors import InputError, log
from gambol.policy.base import BasePolicy, SampleNoise, Step
from gambol.policy.chunks.keypoints import CameraReader
from gambol.policy.chunks.network import NOISES, ChunkNetwork
from gambol.policy.chunks.routes import Routes
from gambol.policy.control import LAST_ACTIONS, State
from gambol.spaces.masks import ACTION_MASKS
from gambol.spaces.observations import Field

_PLAN = "plan"  # the actions that are still to come, in the data's units, with the next one first
_FEATURES = "last_features"
_CLOCK = "clock"  # 0 at an episode's first step. From then on it counts from 1 to a whole round of the noises.

_NEVER_SHOWN = -1e4  # the score of a choice that the demonstrations never make
_FORBIDDEN = -1e8
_LARGE_JUMP = 0.25  # as a share of a range, for a policy without a limit on change


class ChunkPolicy(BasePolicy):
    """Predicts a new chunk every few steps, and fades from the rest of the old one into it.

    Without `noise`, chunks start from a fixed series of noises. The policy is then a function of the observation and
    the state, and yet does not repeat one mistake for ever where nothing moves.
    """

    centre: Tensor
    scale: Tensor
    old_shares: Tensor  # (chunk, code_width): how much of the old plan remains in a new one. Choices are not blended.

    def __init__(self, network: ChunkNetwork, observation_space: Space, action_space: Space, routes: Routes) -> None:
        options = network.options
        super().__init__(observation_space, action_space, ControlOptions(max_action_change=options.max_action_change))
        self.network = network
        self.routes = routes
        self._has_warned_of_start = False
        fields = {field.name: field for field in self.observations.fields}
        layout = network.layout
        self._readers = [CameraReader(fields[routes[camera].field], layout.size) for camera in layout.cameras]
        self.readers = nn.ModuleList(self._readers)
        self._first_choices = [int(low) for part in self.actions.parts if part.is_choice for low in part.low]
        old_shares = (1 - torch.arange(1, options.chunk + 1) / (options.blend_steps + 1)).clamp(min=0)
        is_continuous = torch.arange(layout.code_width) < len(layout.continuous)
        self.register_buffer("old_shares", old_shares[:, None] * is_continuous, persistent=False)
        # Chunks that follow each other closely share a noise, so that they agree on a way.
        self._steps_per_noise = options.period * math.ceil(options.quarter / options.period)
        self.register_buffer("centre", torch.tensor(self.actions.centre).float(), persistent=False)
        self.register_buffer("scale", torch.tensor(self.actions.scale).float(), persistent=False)
        self.to(network.noises.device)

    @property
    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        network = self.network
        plan = (network.options.chunk, network.layout.code_width)
        return {_PLAN: plan, _FEATURES: (network.feature_width,), _CLOCK: (1,)} | super().state_shapes

    def stand_in(self, field: Field) -> Tensor:
        """Return the first category, black in an image, or else the mean of the demonstrations."""
        if field.starts is not None:
            return torch.from_numpy(field.starts).reshape(field.shape)
        if any(field is reader.field for reader in self._readers):
            return torch.tensor(field.bounds[0])
        values = torch.zeros(field.features)
        first = 0
        for column in self.network.layout.states:
            name, start = self.routes[column.name]
            if name == field.name:
                values[start : start + column.width] = self.network.states.mean[first : first + column.width]
            first += column.width
        return values.reshape(field.shape)

    def draw(self, observations: Mapping[str, Tensor], state: State, noise: SampleNoise | None = None) -> Step:
        """`noise` gives the noise (envs, code_width) from which a new chunk starts."""
        states, features = self._read(observations)
        period = self.network.options.period
        clock = state[_CLOCK].long()
        is_first = clock == 0
        is_due = clock % period == 0

        plan = state[_PLAN]
        if torch.compiler.is_exporting() or is_due.any():  # A graph has no branch, so it predicts at every step.
            motion = torch.where(is_first, 0.0, features - state[_FEATURES])
            start = (
                self.network.noises[(clock[:, 0] // self._steps_per_noise) % NOISES]
                if noise is None
                else noise(features)
            )
            new_plan = self._plan(states, features, motion, start, steps=self.network.options.flow_steps)
            old_shares = torch.where(is_first[:, None], 0.0, self.old_shares)
            plan = torch.where(is_due[:, None], new_plan + old_shares * (plan - new_plan), plan)

        next_state = state | {
            _PLAN: torch.cat([plan[:, 1:], plan[:, -1:]], dim=1),
            _FEATURES: features,
            _CLOCK: (clock % (self._steps_per_noise * NOISES) + 1).float(),
        }
        if self.control.has_limit and self.network.layout.has_position_targets:
            next_state[LAST_ACTIONS] = self._starting_at_anchors(state[LAST_ACTIONS], states, is_first)
        rows = self._rows(plan[:, 0], observations.get(ACTION_MASKS))
        return Step(rows, next_state, prior_mean=rows[:, :0])

    def check_start(self, observations: Mapping[str, Tensor], state: State) -> None:
        """Position targets stay within the demonstrated range, so a robot that starts far outside it would jump.

        Far is a share of the widest target's range, since an idle joint's own range is less than its sensor's error.
        """
        layout = self.network.layout
        if not layout.has_position_targets or not (is_first := state[_CLOCK][:, 0] == 0).any():
            return
        coder = self.network.actions
        positions = coder.origins(self._read_states(observations))[is_first, 0]
        gaps = (positions - positions.clamp(coder.low, coder.high)).abs() * coder.is_anchored
        limit = self.network.options.max_action_change
        if gaps.max() <= (limit or _LARGE_JUMP) * (coder.high - coder.low)[coder.is_anchored].max():
            return
        row, place = divmod(int(gaps.argmax()), gaps.shape[1])
        problem = (
            f"{layout.state_names[int(coder.anchors[place])]} starts at {positions[row, place]:.4g}, but its "
            f"demonstrated targets lie between {coder.low[place]:.4g} and {coder.high[place]:.4g}"
        )
        cure = "Check its units, and move the robot to where a demonstration starts."
        if limit is not None:
            raise InputError(f"{problem}, so the first action would break --max-action-change. {cure}")
        if not self._has_warned_of_start:
            self._has_warned_of_start = True
            log.warning(f"{problem}, so the first action jumps. {cure}")

    def mean_rows(self, observations: Mapping[str, Tensor]) -> Tensor:
        """Return the mean of the next action, given these observations and nothing of the past."""
        states, features = self._read(observations)
        no_noise = features.new_zeros(len(features), self.network.code_width)
        plan = self._plan(states, features, torch.zeros_like(features), no_noise, steps=1)
        return self._rows(plan[:, 0], masks=None)

    def _read(self, observations: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the state in the data's units, and the network's features."""
        frames = [reader.forward(observations[reader.field.name]) for reader in self._readers]
        has_state = bool(self.network.layout.states)
        states = self._read_states(observations) if has_state else frames[0].new_zeros(frames[0].shape[0], 0)
        return states, self.network.features(states, frames)

    def _read_states(self, observations: Mapping[str, Tensor]) -> Tensor:
        parts = []
        for column in self.network.layout.states:
            field, start = self.routes[column.name]
            values = observations[field]
            parts.append(values.reshape(values.shape[0], -1)[:, start : start + column.width].float())
        return torch.cat(parts, dim=1)

    def _plan(self, states: Tensor, features: Tensor, motion: Tensor, start: Tensor, *, steps: int) -> Tensor:
        network = self.network
        return network.actions.decode(network.sample(network.context(features, motion), start, steps), states)

    def _rows(self, planned: Tensor, masks: Tensor | None) -> Tensor:
        """Turn one step of a plan into rows of the env's space. Of the legal choices, the best scored is taken."""
        layout = self.actions
        parts = [(planned[:, : layout.dims] - self.centre) / self.scale] if layout.dims else []
        start = layout.dims
        shown = self.network.layout.choices.values()
        branches = zip(shown, self._first_choices, layout.branches, layout.mask_columns, strict=True)
        for values, first, count, mask_columns in branches:
            padding = (values.start - first, first + count - values.stop)
            scores = functional.pad(planned[:, start : start + len(values)], padding, value=_NEVER_SHOWN)
            if masks is not None:
                scores = torch.where(masks[:, mask_columns], scores, _FORBIDDEN)
            parts.append(scores.argmax(dim=1, keepdim=True).float())
            start += len(values)
        return torch.cat(parts, dim=1)

    def _starting_at_anchors(self, last_actions: Tensor, states: Tensor, is_first: Tensor) -> Tensor:
        """Let an episode's first position target change from where the robot is, and not from the range's middle."""
        dims = self.actions.dims
        coder = self.network.actions
        positions = (coder.origins(states)[..., :dims] - self.centre) / self.scale
        values = torch.where(is_first[:, None] & coder.is_anchored[:dims], positions, last_actions[..., :dims])
        return torch.cat([values, last_actions[..., dims:]], dim=2) if self.actions.branches else values
