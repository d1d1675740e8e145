"""A frame as a few points, and frames painted from points (after Jakab et al. 2018).

A place in a frame is (y, x), from the frame's centre. The longer side runs from −1 to 1.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.data import Size
from gambol.config.world import ModelOptions
from gambol.world.layers import Linear

_KERNEL = 3
_CONTRAST = 4.0  # brings a typical object's difference from the background to about 1
_SHARPNESS = 3.0  # of the heat maps, so that even the first points lie on things, and not in the middle of the frame
_REACH = 0.15  # the distance at which a point's influence on a pixel has halved
_COLOURS = 3


def places(size: Size, *, cell: int = 1) -> Tensor:
    """The centres of the cells that cover a frame, row by row, as (cells, 2)."""
    axes = [(2 * torch.arange(0, side, cell) + cell - side) / max(size) for side in size]
    return torch.cartesian_prod(*axes)


class PointEncoder(nn.Module):
    """Convolutions give a heat map for each point, whose mean place is the point (the soft arg-max).

    Each convolution's weights are a matrix, as Muon takes them.
    """

    cells: Tensor

    def __init__(self, options: ModelOptions, size: Size) -> None:
        super().__init__()
        width = options.tokenizer_width
        self._patch = options.patch
        self._padding = (0, -size[1] % options.patch, 0, -size[0] % options.patch)
        self.patches = Linear(options.patch**2 * _COLOURS, width, gain=2.0)
        self.convolutions = nn.ModuleList(Linear(_KERNEL**2 * width, width) for _ in range(options.tokenizer_layers))
        self.heat = Linear(width, options.points, gain=2.0)
        self.register_buffer("cells", places(size, cell=options.patch), persistent=False)

    def forward(self, foreground: Tensor) -> Tensor:
        """Return the (N, points, 2) points of (N, 3, H, W) frames, from which the background has been subtracted."""
        return self.points_of(self.heat_maps(foreground))

    def heat_maps(self, foreground: Tensor) -> Tensor:
        """Return the logits (N, points, cells) of the same frames."""
        if any(self._padding):
            foreground = functional.pad(foreground, self._padding)
        weight = _as_filters(self.patches, self._patch) * _CONTRAST
        maps = functional.conv2d(foreground, weight, self.patches.bias, stride=self._patch).relu_()
        for layer in self.convolutions:
            assert isinstance(layer, Linear)
            maps = maps + functional.conv2d(maps, _as_filters(layer, _KERNEL), layer.bias, padding=_KERNEL // 2).relu_()
        heat = _SHARPNESS * self.heat.forward(maps.permute(0, 2, 3, 1).flatten(1, 2))
        return heat.float().transpose(1, 2)

    def points_of(self, heat_maps: Tensor) -> Tensor:
        with torch.autocast(heat_maps.device.type, enabled=False):  # bfloat16 would round to a quarter of a pixel
            return heat_maps.softmax(dim=2) @ self.cells


class PointDecoder(nn.Module):
    """Gives each pixel by itself a mix of the context frame's colour, and of the background's with paint added.

    Of the points, a pixel knows only how far away each is. A thing can therefore turn only if its points turn with it,
    and it keeps its shape as long as they keep theirs. Since pixels are independent, learning needs only a few of them.
    """

    def __init__(self, options: ModelOptions) -> None:
        super().__init__()
        width = 3 * options.tokenizer_width // 2
        self.first = Linear(3 * options.points + 2 * _COLOURS, width, gain=4.0)
        self.hidden = Linear(width, width, gain=2.0)
        self.last = Linear(width, 1 + _COLOURS, gain=0.1)

    def forward(
        self, at: Tensor, points: Tensor, context_points: Tensor, context: Tensor, background: Tensor
    ) -> Tensor:
        """Return the (N, pixels, 3) colours at (N, pixels, 2) places, given the two frames' own colours there."""
        nearness = _nearness(at, points)
        colours = [_CONTRAST * (context - background), 2 * background - 1]
        inputs = torch.cat([nearness, nearness.pow(3), _nearness(at, context_points), *colours], dim=-1)
        outputs = self.last.forward(self.hidden.forward(self.first.forward(inputs).relu_()).relu_()).float()
        copies, paint = outputs.split([1, _COLOURS], dim=-1)
        return (background + paint).lerp(context, copies.sigmoid())


def _nearness(at: Tensor, points: Tensor) -> Tensor:
    """1 / (1 + (distance / reach)²), as (N, pixels, points). Its long tail lets a far point find what nothing explains.

    The denominator is one product of matrices, which is several times quicker than subtracting each pair.
    """
    with torch.autocast(at.device.type, enabled=False):
        at = at / _REACH
        points = points / _REACH
        left = torch.cat([at, 1 + at.square().sum(dim=-1, keepdim=True), torch.ones_like(at[..., :1])], dim=-1)
        right = torch.cat([-2 * points, torch.ones_like(points[..., :1]), points.square().sum(-1, keepdim=True)], -1)
        return (left @ right.transpose(1, 2)).reciprocal()


def _as_filters(layer: Linear, side: int) -> Tensor:
    return layer.weight.view(len(layer.weight), side, side, -1).permute(0, 3, 1, 2)
