"""The control model's networks, and the way from frames to latents and back."""

import math

import torch
from torch import Tensor, nn

from gambol.config.world import ModelOptions
from gambol.world.base import Context, Futures, WorldNetwork
from gambol.world.control.dynamics import LatentDynamics, Moment, Outcome, Proposal
from gambol.world.control.imagination import LatentImagination
from gambol.world.control.latent import LatentUnits
from gambol.world.control.points import PointDecoder, PointEncoder, places
from gambol.world.layout import Layout
from gambol.world.sampling import Sampler

_CPU_BATCH_PIXELS = 2**17
_GPU_BATCH_PIXELS = 2**22
_CPU_DECODED_PIXELS = 2**13  # the decoder's activations then stay in the cache
_MAX_FRAMES_AT_ONCE = 1024


class Camera(nn.Module):
    """One camera's encoder and decoder. Its background is the median of the training frames."""

    background: Tensor  # (3, H, W)

    def __init__(self, options: ModelOptions, layout: Layout) -> None:
        super().__init__()
        self.encoder = PointEncoder(options, layout.size)
        self.decoder = PointDecoder(options)
        self.register_buffer("background", torch.zeros(3, *layout.size))

    def encode(self, frames: Tensor) -> Tensor:
        """The (N, points, 2) points of (N, 3, H, W) frames."""
        return self.encoder.forward(frames - self.background)


class ControlNetwork(WorldNetwork):
    """Points for each camera and the state make a compact latent, in which it predicts and plans."""

    can_sample = False
    pixels: Tensor  # (H × W, 2): the place of each

    def __init__(self, options: ModelOptions, layout: Layout) -> None:
        super().__init__(options, layout)
        self.cameras = [Camera(options, layout) for _ in layout.cameras]
        self.camera_networks = nn.ModuleList(self.cameras)  # This registers the weights.
        self.units = LatentUnits(
            point_values=2 * options.points * len(self.cameras), state=layout.state_dim, actions=layout.actions
        )
        self.dynamics = LatentDynamics(options, latent=self.units.size, actions=layout.actions.features)
        self.proposal = Proposal(options, latent=self.units.size, actions=layout.actions.features)
        self.register_buffer("pixels", places(layout.size) if self.cameras else torch.empty(0, 2), persistent=False)

    @property
    def frames_at_once(self) -> int:
        budget = _CPU_BATCH_PIXELS if self.device.type == "cpu" else _GPU_BATCH_PIXELS
        return max(4, min(_MAX_FRAMES_AT_ONCE, budget // max(1, len(self.pixels))))

    def describe_latent(self) -> str:
        points = f"{self.options.points} points a frame, " if self.cameras else ""
        return f"{points}a latent of {self.units.size} values"

    def find_points(self, frames: Tensor) -> Tensor:
        """The (..., cameras, points, 2) points of (..., cameras, 3, H, W) frames."""
        leading = frames.shape[:-4]
        points = frames.new_empty(math.prod(leading), len(self.cameras), self.options.points, 2)
        frames = frames.reshape(len(points), *frames.shape[-4:])
        with self.autocast():
            for index, camera in enumerate(self.cameras):
                points[:, index] = torch.cat(
                    [camera.encode(part) for part in frames[:, index].split(self.frames_at_once)]
                )
        return points.view(*leading, *points.shape[1:])

    def encode(self, frames: Tensor, states: Tensor) -> Tensor:
        """The latents of frames and of their states, which are in standard units."""
        return self.units.join(self.find_points(frames), states)

    def points_of(self, latents: Tensor) -> Tensor:
        """The (..., cameras, points, 2) points that latents hold."""
        return self.units.point_values_of(latents).unflatten(-1, (len(self.cameras), self.options.points, 2))

    def decode(self, points: Tensor, context: Tensor, context_points: Tensor) -> Tensor:
        """Paint (B, T, cameras, points, 2) points over (B, cameras, 3, H, W) frames, whose own points are given too."""
        clips, steps = points.shape[:2]
        frames = context.new_empty(clips * steps, *context.shape[1:])
        budget = _CPU_DECODED_PIXELS if self.device.type == "cpu" else _GPU_BATCH_PIXELS
        for rows in torch.arange(len(frames), device=self.device).split(max(1, budget // max(1, len(self.pixels)))):
            own_clips = rows // steps
            for index, camera in enumerate(self.cameras):
                below = context[own_clips, index].flatten(2).transpose(1, 2)
                with self.autocast():
                    colours = camera.decoder.forward(
                        self.pixels.expand(len(rows), -1, -1),
                        points[own_clips, rows % steps, index],
                        context_points[own_clips, index],
                        context=below,
                        background=camera.background.flatten(1).T.expand_as(below),
                    )
                frames[rows, index] = colours.transpose(1, 2).unflatten(2, self.layout.size)
        return frames.clamp_(0, 1).unflatten(0, (clips, steps))

    def start(self, context: Context, last_action: Tensor | None = None) -> Moment:
        """The moment at which a context ends."""
        return Moment.of(self.encode(*context), features=self.layout.actions.features, last_action=last_action)

    def step(self, moment: Moment, actions: Tensor) -> Outcome:
        return self.dynamics.forward(self.units, moment, actions)

    @torch.no_grad()
    def imagine(
        self, context: Context, actions: Tensor, sampler: Sampler, *, copies: int = 1, with_outcomes: bool = False
    ) -> Futures:
        assert copies == 1, "it has only one future"
        start = self.start(context)
        moment = start
        outcomes = []
        for action in actions.unbind(dim=1):
            outcomes.append(self.step(moment, action))
            moment = outcomes[-1].moment
        latents = torch.stack([outcome.moment.latent for outcome in outcomes], dim=1)
        return Futures(
            frames=self.decode(self.points_of(latents), context.frames[:, -1], self.points_of(start.latent)),
            codes=latents,
            log_likelihood=latents.new_zeros(latents.shape[:2]),
            states=self.units.states_of(latents),
            rewards=torch.stack([outcome.reward for outcome in outcomes], dim=1),
            ends=torch.stack([outcome.end_logit for outcome in outcomes], dim=1).sigmoid(),
        )

    def stepper(self, context: Context) -> LatentImagination:
        return LatentImagination(self, context)

    def batch_stepper(self, context: Context) -> LatentImagination:
        return self.stepper(context)

    def reconstruct(self, frames: Tensor) -> Tensor:
        points = self.find_points(frames)
        return self.decode(points[:, 1:], frames[:, 0], points[:, 0])
