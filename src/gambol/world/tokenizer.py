"""Frames to digits, and back over a context frame."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.world import ModelOptions
from gambol.world import fsq
from gambol.world.layers import FeedForward, Linear

_CONTRAST = 4  # brings the differences within a picture to about 1


class Scene(NamedTuple):
    """What the decoder knows of the last context frame."""

    frame: Tensor  # (..., 3, H, W)
    digits: Tensor  # (..., rows, columns, digits)
    features: Tensor  # (..., rows, columns, width)


class Tokenizer(nn.Module):
    """Frames are (..., cameras, 3, H, W) in [0, 1], of any size.

    The encoder sees one cell of one frame, so a frame is tokenised once, and a still cell keeps its token. The decoder
    sees the context frame, and paints over it through a mask. Trained together, they spend the digits on what changes.
    """

    grey: Tensor

    def __init__(self, options: ModelOptions, grid: tuple[int, int, int]) -> None:
        super().__init__()
        self.patch, self.digits = options.patch, options.tokens * len(fsq.LEVELS)
        width, pixels, fine = options.tokenizer_width, options.patch**2, options.tokenizer_width // 2
        self.register_buffer("grey", torch.tensor(0.5))  # the data's mean value
        self.places = nn.Parameter(torch.zeros(*grid, width))
        self.encoder = nn.Sequential(
            Linear(3 * pixels, width),
            *(FeedForward(width, local=False) for _ in range(options.tokenizer_layers)),
            Linear(width, self.digits),
        )
        self.from_context, self.from_digits = Linear(3 * pixels, width), Linear(3 * self.digits, width)
        self.coarse = nn.Sequential(
            *(FeedForward(width) for _ in range(options.tokenizer_layers + 1)), Linear(width, 4 * fine)
        )
        self.fine = nn.Sequential(FeedForward(fine), Linear(fine, pixels))  # on quarters of cells: colours and a mask

    def encode(self, frames: Tensor) -> Tensor:
        return fsq.quantize(self.encoder(self._cells(frames)))

    def scene(self, frame: Tensor, digits: Tensor, places: Tensor | None = None) -> Scene:
        """`places` is the part of `self.places` that a cropped frame covers."""
        return Scene(frame, digits, self.from_context(self._cells(frame)) + (self.places if places is None else places))

    def decode(self, digits: Tensor, scene: Scene) -> Tensor:
        """The scene's leading axes broadcast."""
        now, before = torch.broadcast_tensors(digits / fsq.reach(digits), scene.digits / fsq.reach(digits))
        cells = self.coarse(2 * self.from_digits(torch.cat([now, before, (now - before).abs()], -1)) + scene.features)
        *leading, rows, columns, _ = cells.shape
        quarters = cells.view(-1, rows, columns, 2, cells.shape[-1] // 2).transpose(2, 3)
        painted = self.fine(quarters.reshape(len(quarters), 2 * rows, 2 * columns, -1)).float()
        side, (height, width) = self.patch // 2, scene.frame.shape[-2:]
        painted = painted.view(-1, 2 * rows, 2 * columns, 4, side, side).permute(0, 3, 1, 4, 2, 5)
        painted = painted.reshape(*leading, 4, rows * self.patch, columns * self.patch)[..., :height, :width]
        colours, mask = painted.split([3, 1], dim=-3)
        # A little past 0 and 1, so that black and white are within reach.
        colours = torch.sigmoid(2 * colours + self.grey.clamp(0.25, 0.75).logit()) * 1.02 - 0.01
        return torch.lerp(scene.frame, colours, torch.sigmoid(4 * mask))

    def _cells(self, frames: Tensor) -> Tensor:
        images, side = frames.flatten(0, -4), self.patch
        if any(extra := (-frames.shape[-1] % side, -frames.shape[-2] % side)):
            images = functional.pad(images, (0, extra[0], 0, extra[1]), mode="replicate")
        cells = images.unflatten(3, (-1, side)).unflatten(2, (-1, side)).permute(0, 2, 4, 1, 3, 5).flatten(3)
        return ((cells - self.grey) * _CONTRAST).unflatten(0, frames.shape[:-3])
