"""The control model's two networks on latents: what an action does, and which action leads to a goal."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.world import ModelOptions
from gambol.world.control.latent import LatentUnits
from gambol.world.layers import Linear

_MAX_INPUT = 20.0  # standard deviations; an imagined future that leaves the data behind must not overflow


class Moment(NamedTuple):
    """All that the future depends on, for each of N rows."""

    latent: Tensor
    previous: Tensor  # the latent one step earlier
    last_action: Tensor  # the features of the action between the two
    knows_last_action: Tensor  # (N, 1), 1 or 0

    @classmethod
    def of(cls, latents: Tensor, *, features: int, last_action: Tensor | None = None) -> Self:
        """The moment at the end of (N, 2, latent) contexts. `features` is the width of an action."""
        rows = len(latents)
        return cls(
            latent=latents[:, -1],
            previous=latents[:, -2],
            last_action=latents.new_zeros(rows, features) if last_action is None else last_action,
            knows_last_action=latents.new_full((rows, 1), last_action is not None),
        )

    def select(self, rows: Tensor) -> "Moment":
        return Moment(*(part[rows] for part in self))


class Goal(NamedTuple):
    """Where N rows should get to. A goal may give only the points, or only the state."""

    latent: Tensor
    is_given: Tensor  # (N, latent), 1 or 0

    def select(self, rows: Tensor) -> "Goal":
        return Goal(*(part[rows] for part in self))


class Outcome(NamedTuple):
    """What one step brings. The reward is in standard units."""

    moment: Moment
    reward: Tensor
    end_logit: Tensor


class Advice(NamedTuple):
    """What the training data says of reaching a goal."""

    offset: Tensor  # of the next action
    log_steps: Tensor  # log(1 + the steps that it takes)


class GatedMLP(nn.Module):
    """Residual blocks in which half of the hidden values gate the other half. Products suit turns and contacts."""

    def __init__(self, inputs: int, outputs: int, options: ModelOptions) -> None:
        super().__init__()
        width = options.width
        self.first = Linear(inputs, width, gain=1.5)
        self.ups = nn.ModuleList(Linear(width, 2 * width, gain=1.5) for _ in range(options.layers))
        self.downs = nn.ModuleList(Linear(width, width) for _ in range(options.layers))
        self.last = Linear(width, outputs, gain=0.1)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.first.forward(inputs.clamp(-_MAX_INPUT, _MAX_INPUT))
        for up, down in zip(self.ups, self.downs, strict=True):
            gates, values = up.forward(functional.layer_norm(hidden, hidden.shape[-1:])).chunk(2, dim=-1)
            hidden = hidden + down.forward(functional.silu(gates) * values)
        return self.last.forward(hidden)


class LatentDynamics(nn.Module):
    """Predicts the latent's change, the reward and the episode's end."""

    def __init__(self, options: ModelOptions, *, latent: int, actions: int) -> None:
        super().__init__()
        self.mlp = GatedMLP(2 * latent + 2 * actions + 1, latent + 2, options)

    def forward(self, units: LatentUnits, moment: Moment, actions: Tensor) -> Outcome:
        inputs = torch.cat([*_describe(units, moment), units.offsets_of(actions, moment.latent)], dim=-1)
        outputs = self.mlp.forward(inputs)
        latent = moment.latent + outputs[:, :-2] * units.change
        following = Moment(
            latent=latent.clamp(-_MAX_INPUT * _MAX_INPUT, _MAX_INPUT * _MAX_INPUT),
            previous=moment.latent,
            last_action=actions,
            knows_last_action=torch.ones_like(moment.knows_last_action),
        )
        return Outcome(following, reward=outputs[:, -2], end_logit=outputs[:, -1])


class Proposal(nn.Module):
    """Learns by hindsight which action led towards a later moment, and how many steps that took."""

    def __init__(self, options: ModelOptions, *, latent: int, actions: int) -> None:
        super().__init__()
        self.mlp = GatedMLP(4 * latent + actions + 3, actions + 1, options)

    def forward(self, units: LatentUnits, moment: Moment, goal: Goal) -> Advice:
        way = torch.asinh((goal.latent - moment.latent) / units.change)  # fine near the goal, and coarse far from it
        is_given = goal.is_given
        goal_inputs = [goal.latent * is_given, way * is_given, is_given[:, :1], is_given[:, -1:]]
        outputs = self.mlp.forward(torch.cat([*_describe(units, moment), *goal_inputs], dim=-1))
        return Advice(offset=outputs[:, :-1], log_steps=outputs[:, -1])


def _describe(units: LatentUnits, moment: Moment) -> list[Tensor]:
    motion = (moment.latent - moment.previous) / units.change
    last_offset = units.offsets_of(moment.last_action, moment.latent) * moment.knows_last_action
    return [moment.latent, motion, last_offset, moment.knows_last_action]
