"""The tokenizer: frames to digits, and digits back to frames that are painted over a context frame.

A digit is one quantised channel of an FSQ token (see `world/fsq.py`).
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.world import ModelOptions
from gambol.world import fsq
from gambol.world.layers import FeedForward, Linear

_CONTRAST = 4  # brings the differences within a picture to about 1
_OVERSHOOT = 0.01  # colours go this far past 0 and 1, so that a sigmoid can reach black and white


class DecoderContext(NamedTuple):
    """What the decoder knows of the last context frame."""

    frame: Tensor  # (..., 3, H, W)
    digits: Tensor  # (..., rows, columns, digits)
    features: Tensor  # (..., rows, columns, width)


class Tokenizer(nn.Module):
    """An autoencoder of frames, which are (..., cameras, 3, H, W) in [0, 1] and of any size.

    The encoder sees one cell of one frame, so a frame is tokenised once, and a still cell keeps its token. The decoder
    sees the context frame, and paints over it through a mask. Trained together, they spend the digits on what changes.
    """

    grey: Tensor  # the data's mean pixel value

    def __init__(self, options: ModelOptions, grid: tuple[int, int, int]) -> None:
        super().__init__()
        self.patch = options.patch
        self.digits = options.tokens * len(fsq.LEVELS)
        width = options.tokenizer_width
        fine_width = width // 2
        pixels = options.patch**2
        self.register_buffer("grey", torch.tensor(0.5))
        self.places = nn.Parameter(torch.zeros(*grid, width))  # the position embedding
        self.encoder = nn.Sequential(
            Linear(3 * pixels, width),
            *(FeedForward(width, local=False) for _ in range(options.tokenizer_layers)),
            Linear(width, self.digits),
        )
        self.from_context = Linear(3 * pixels, width)
        self.from_digits = Linear(3 * self.digits, width)
        self.coarse = nn.Sequential(
            *(FeedForward(width) for _ in range(options.tokenizer_layers + 1)), Linear(width, 4 * fine_width)
        )
        # It works on quarters of cells, and gives each of their pixels three colours and a mask.
        self.fine = nn.Sequential(FeedForward(fine_width), Linear(fine_width, pixels))

    def encode(self, frames: Tensor) -> Tensor:
        """The frames' digits, as (..., cameras, rows, columns, digits)."""
        return fsq.quantize(self.encoder(self._cells(frames)))

    def context(self, frame: Tensor, digits: Tensor, positions: Tensor | None = None) -> DecoderContext:
        """Prepare a frame to be painted over. For a crop, `positions` is its part of the position embedding."""
        if positions is None:
            positions = self.places
        return DecoderContext(frame, digits, self.from_context(self._cells(frame)) + positions)

    def decode(self, digits: Tensor, context: DecoderContext) -> Tensor:
        """The frames of these digits. The context's leading axes broadcast."""
        largest = fsq.largest_digits(digits)
        now, before = torch.broadcast_tensors(digits / largest, context.digits / largest)
        inputs = torch.cat([now, before, (now - before).abs()], dim=-1)
        cells = self.coarse(2 * self.from_digits(inputs) + context.features)
        height, width = context.frame.shape[-2:]
        colours, mask = self._paint(cells)[..., :height, :width].split([3, 1], dim=-3)
        colours = torch.sigmoid(2 * colours + self.grey.clamp(0.25, 0.75).logit())
        colours = colours * (1 + 2 * _OVERSHOOT) - _OVERSHOOT
        return torch.lerp(context.frame, colours, torch.sigmoid(4 * mask))

    def _paint(self, cells: Tensor) -> Tensor:
        """From the cells' features to the logits of three colours and a mask: (..., 4, H, W), with the padding."""
        *leading, rows, columns, features = cells.shape
        quarters = cells.view(-1, rows, columns, 2, features // 2).transpose(2, 3)
        painted = self.fine(quarters.reshape(len(quarters), 2 * rows, 2 * columns, -1)).float()
        side = self.patch // 2
        painted = painted.view(-1, 2 * rows, 2 * columns, 4, side, side).permute(0, 3, 1, 4, 2, 5)
        return painted.reshape(*leading, 4, rows * self.patch, columns * self.patch)

    def _cells(self, frames: Tensor) -> Tensor:
        """Cut frames into cells of normalised pixels, (..., rows, columns, 3 · patch²). Edges are padded to fit."""
        images = frames.flatten(0, -4)
        extra_rows = -frames.shape[-2] % self.patch
        extra_columns = -frames.shape[-1] % self.patch
        if extra_rows or extra_columns:
            images = functional.pad(images, (0, extra_columns, 0, extra_rows), mode="replicate")
        cells = images.unflatten(3, (-1, self.patch)).unflatten(2, (-1, self.patch))
        cells = cells.permute(0, 2, 4, 1, 3, 5).flatten(3)
        return ((cells - self.grey) * _CONTRAST).unflatten(0, frames.shape[:-3])
