"""One update of a chunk network: the flow-matching loss, on observations that are disturbed a little."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.imitation.steps import StepBatch
from gambol.nets.invariance import heat_map_loss
from gambol.nets.mlp import MLP
from gambol.nets.muon import Muon
from gambol.nets.tensors import to_arrays, to_tensor, to_tensors
from gambol.objects.gliding import Distractors
from gambol.objects.painting import draw
from gambol.policy.chunks.keypoints import POINT_SCALE, POINTS
from gambol.policy.chunks.network import ChunkNetwork
from gambol.storage import Tree

_NOISY_CHUNKS_PER_BATCH = 1024  # Observations cost more than noisy chunks, so each is used with several.
_MOST_DRAWS = 4
_LATEST_TIME = 0.9
_LEAST_NOISE_IN_WEIGHT = 0.3
_HUBER_FLOOR = 0.01
_WEIGHT_FACTOR_PER_STEP = 0.7
_LEAST_WEIGHT = 0.03
_NOISE_SKEW = 3  # The input noise's size is a uniform number to this power, so it is small in most steps.
_POINT_NOISE = 0.25  # beside the state's
_LARGEST_SHIFT = 4  # pixels
_LARGEST_GAIN_CHANGE = 0.1
_THUMBNAIL_SIDE = 24
_DECODER_WIDTH = 128
_REBUILDING_WEIGHT = 1.0
_INVARIANCE_WEIGHT = 1.0
_LEAST_THUMBNAIL_STD = 1.0


def flow_loss(predicted: Tensor, codes: Tensor, times: Tensor, weights: Tensor) -> Tensor:
    """Return the mean of √(‖v̂ − v‖² + c), where a velocity is (code − x) / (1 − t), with a floor under 1 − t.

    The root keeps the steps at which a demonstrator hesitates or slips from outweighing the precise ones. `weights`
    has one factor for each value of a code.
    """
    errors = (weights * (predicted - codes).square()).mean(dim=-1, keepdim=True)
    return (errors / (1 - times).clamp(min=_LEAST_NOISE_IN_WEIGHT).square() + _HUBER_FLOOR).sqrt().mean()


class FrameDecoder(nn.Module):
    """Rebuilds a thumbnail of a frame from its points, so that they come to follow whatever moves (Finn et al. 2016).

    It is only a loss for learning, and no part of the policy.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, examples: Tensor, generator: torch.Generator) -> None:
        super().__init__()
        thumbnails = _thumbnails(examples)
        self.layers = MLP(2 * POINTS, [_DECODER_WIDTH, _DECODER_WIDTH], thumbnails.shape[1], "swish")
        self.layers.initialize(generator, orthogonal=True, head_gain=0.1)
        self.register_buffer("mean", thumbnails.mean(dim=0))
        self.register_buffer("std", (thumbnails - self.mean).std().clamp(min=_LEAST_THUMBNAIL_STD))

    def loss(self, points: Tensor, frames: Tensor) -> Tensor:
        """Return the share of the thumbnails' variance that the points leave unexplained."""
        _, rebuilt = self.layers.forward(points)
        return functional.mse_loss(rebuilt, (_thumbnails(frames) - self.mean) / self.std)


class Learner:
    """Holds the optimiser, and the decoders of the cameras. `examples` are some frames of each camera."""

    def __init__(
        self,
        network: ChunkNetwork,
        examples: list[np.ndarray],
        generator: torch.Generator,
        *,
        input_noise: float,
        distractors: Distractors | None = None,
    ) -> None:
        self._distractors = distractors
        self._network = network
        self._device = network.noises.device
        self._input_noise = input_noise
        self._weights = _code_weights(network).to(self._device)
        self._decoders = [FrameDecoder(torch.from_numpy(frames), generator) for frames in examples]
        self._decoder_modules = nn.ModuleList(self._decoders).to(self._device)
        self._optimizer = Muon(nn.ModuleList([network, self._decoder_modules]))

    def update(self, batch: StepBatch, generator: np.random.Generator, learning_rate: float) -> dict[str, float]:
        """Take one gradient step, and return its metrics.

        The state is disturbed while the demonstrated actions stay as they were, which teaches the policy to come back
        to what it was shown. Half of the steps are given no motion, so that it cannot just carry on as it is moving.
        """
        network = self._network
        size = len(batch.chunks)
        moving = size // 2
        noise_sizes = self._tensor(self._input_noise * generator.random((size, 1)) ** _NOISE_SKEW)

        states = self._tensor(batch.states)
        spread = torch.where(network.states.is_angle, 1.0, network.states.std[: states.shape[1]])
        disturbed = states + noise_sizes * spread * self._normal(generator, states.shape)
        features = [network.states.forward(disturbed)]
        previous_states = self._tensor(batch.previous_states[:moving])
        motions = [network.states.forward(states[:moving]) - network.states.forward(previous_states)]

        rebuilding_losses = []
        invariance_losses = []
        for camera, decoder in enumerate(self._decoders):
            points, motion = self._see(camera, batch, moving, generator)
            if self._distractors is not None:
                invariance_losses.append(self._invariance_loss(camera, batch.frames[camera], generator))
            features.append(points + _POINT_NOISE * noise_sizes * self._normal(generator, points.shape))
            motions.append(motion)
            rebuilding_losses.append(decoder.loss(points, to_tensor(batch.frames[camera], self._device)))
        motion = functional.pad(torch.cat(motions, dim=1), (0, 0, 0, size - moving))
        context = network.context(torch.cat(features, dim=1), motion)

        codes = network.actions.encode(self._tensor(batch.chunks), disturbed)
        draws = min(_MOST_DRAWS, max(1, _NOISY_CHUNKS_PER_BATCH // size))
        times = self._tensor(_LATEST_TIME * generator.random((draws, size, 1)))
        noisy = times * codes + (1 - times) * self._normal(generator, (draws, *codes.shape))
        loss = flow_loss(network.denoise(context, noisy, times), codes, times, self._weights)

        metrics = {"loss": loss.item()}
        if rebuilding_losses:
            rebuilding_loss = torch.stack(rebuilding_losses).mean()
            metrics["rebuilding_loss"] = rebuilding_loss.item()
            loss = loss + _REBUILDING_WEIGHT * rebuilding_loss
        if invariance_losses:
            invariance_loss = torch.stack(invariance_losses).mean()
            metrics["invariance_loss"] = invariance_loss.item()
            loss = loss + _INVARIANCE_WEIGHT * invariance_loss
        loss.backward()
        return metrics | {"grad_norm": self._optimizer.step(learning_rate)}

    def state_dict(self) -> Tree:
        return {"optimizer": self._optimizer.state_dict(), "decoders": to_arrays(self._decoder_modules.state_dict())}

    def load_state_dict(self, state: Tree) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        self._decoder_modules.load_state_dict(to_tensors(state["decoders"], self._device))

    def _see(self, camera: int, batch: StepBatch, moving: int, generator: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return a camera's points, and the motion of the first `moving` rows, from frames that are shifted and dimmed.

        The shift is taken out of the points again. So it varies the pixels, and costs no precision.
        """
        encoder = self._network.encoders[camera]
        frames = batch.frames[camera]
        shifts = generator.integers(-_LARGEST_SHIFT, _LARGEST_SHIFT + 1, (len(frames), 2))
        gains = self._tensor(1 + _LARGEST_GAIN_CHANGE * generator.uniform(-1, 1, (len(frames), 1, 1, 1)))
        offsets = self._tensor(2 * POINT_SCALE * shifts[:, None] / frames.shape[1:3])

        def points_of(frames: np.ndarray) -> Tensor:
            count = len(frames)
            pixels = self._tensor(shift_frames(frames, shifts[:count])).mul_(gains[:count])
            return (encoder.forward(pixels) - offsets[:count]).flatten(1)

        points = points_of(frames)
        with torch.no_grad():
            return points, points[:moving] - points_of(batch.previous_frames[camera][:moving])

    def _invariance_loss(self, camera: int, frames: np.ndarray, generator: np.random.Generator) -> Tensor:
        """How far objects that are pasted on half of the frames move their heat maps and their points."""
        assert self._distractors is not None
        encoder = self._network.encoders[camera]
        clean = frames[: (len(frames) + 1) // 2]
        pasted = clean.copy()
        draw(self._distractors.launch(pasted.shape[1:3], generator, rows=len(pasted)), pasted, time=0)
        with torch.no_grad():
            targets = encoder.heat_maps(self._tensor(clean))
        heat_maps = encoder.heat_maps(self._tensor(pasted))
        gaps = encoder.points_of(heat_maps) - encoder.points_of(targets)
        return heat_map_loss(heat_maps, targets) + gaps.abs().mean()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return to_tensor(array, self._device).float()

    def _normal(self, generator: np.random.Generator, shape: tuple[int, ...]) -> Tensor:
        return self._tensor(generator.standard_normal(shape, np.float32))


def _code_weights(network: ChunkNetwork) -> Tensor:
    """Where only a chunk's first action is ever played, the later ones count for less. The weights' mean is 1."""
    options = network.options
    weights = torch.ones(options.chunk)
    if options.period == 1:
        weights = _WEIGHT_FACTOR_PER_STEP ** torch.arange(options.chunk) + _LEAST_WEIGHT
    return (weights / weights.mean()).repeat_interleave(network.layout.code_width)


def shift_frames(frames: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Move each frame (H, W, 3) down and right by its (y, x) pixels. The edges fill what is laid bare."""
    margin = _LARGEST_SHIFT
    _, height, width, _ = frames.shape
    padded = np.pad(frames, ((0, 0), (margin, margin), (margin, margin), (0, 0)), mode="edge")
    corners = (margin - shifts).tolist()
    return np.stack([frame[y : y + height, x : x + width] for frame, (y, x) in zip(padded, corners, strict=True)])


def _thumbnails(frames: Tensor) -> Tensor:
    """Shrink uint8 frames (batch, H, W, 3), and flatten each."""
    factor = max(1, max(frames.shape[1:3]) // _THUMBNAIL_SIDE)
    pooled = functional.avg_pool2d(frames.permute(0, 3, 1, 2).float(), factor, ceil_mode=True)
    return pooled.permute(0, 2, 3, 1).flatten(1)
