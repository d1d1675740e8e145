"""Layers on grids of cells, (..., rows, columns, features)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.nets.mlp import Dense, initialize_layer

Memory = dict[nn.Module, tuple[Tensor, Tensor]]  # each attention layer's keys and values so far


class Linear(Dense):
    """`gain` scales its first weights."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs)
        self.gain = gain


class Neighbours(nn.Module):
    """A convolution of each feature over 3×3 cells."""

    gain = 1.0

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(width, 1, 3, 3)), nn.Parameter(torch.zeros(width))

    def forward(self, cells: Tensor) -> Tensor:
        images = cells.flatten(0, -4).permute(0, 3, 1, 2)
        mixed = functional.conv2d(images, self.weight, self.bias, padding=1, groups=len(self.bias))
        return mixed.permute(0, 2, 3, 1).unflatten(0, cells.shape[:-3])


class FeedForward(nn.Module):
    """A residual MLP. If `local`, each feature first mixes with the same feature of the cells around."""

    def __init__(self, width: int, local: bool = True) -> None:
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(width), Neighbours(width) if local else None
        self.up, self.down = Linear(width, 2 * width), Linear(2 * width, width)

    def forward(self, cells: Tensor) -> Tensor:
        normed = self.norm(cells)
        hidden = self.up(normed if self.mix is None else normed + self.mix(normed))
        return cells + self.down(hidden.relu_())


class Attention(nn.Module):
    """Residual attention along axis 1, whose entries are steps. A step sees all of itself and of those before it.

    With a `pool`, each square of pool × pool cells has one key.
    """

    def __init__(self, width: int, heads: int, pool: int = 1) -> None:
        super().__init__()
        self.norm, self._heads, self._pool = nn.LayerNorm(width), heads, pool
        self.query, self.key_value, self.out = Linear(width, width), Linear(width, 2 * width), Linear(width, width, 0)

    def forward(self, steps: Tensor, memory: Memory | None = None) -> Tensor:
        normed, count = self.norm(steps), steps.shape[1]
        queries = self.query(normed).flatten(1, -2).unflatten(-1, (self._heads, -1)).transpose(1, 2)
        if self._pool > 1:
            images = normed.flatten(0, -4).permute(0, 3, 1, 2)
            pooled = functional.avg_pool2d(images, self._pool, ceil_mode=True)
            normed = pooled.permute(0, 2, 3, 1).unflatten(0, steps.shape[:-3])
        pairs = self.key_value(normed).flatten(1, -2).unflatten(-1, (2, self._heads, -1))
        keys, values = pairs.permute(2, 0, 3, 1, 4)
        if memory is not None:
            if self in memory:
                assert count == 1
                keys, values = (torch.cat(pair, dim=2) for pair in zip(memory[self], (keys, values), strict=True))
            memory[self] = keys, values
        mask = None
        if count > 1:
            times = torch.arange(count, device=steps.device)
            asking, asked = (times.repeat_interleave(part.shape[2] // count) for part in (queries, keys))
            mask = asking[:, None] >= asked
        seen = functional.scaled_dot_product_attention(queries, keys, values, mask)
        return steps + self.out(seen.transpose(1, 2).reshape(steps.shape))


@torch.no_grad()
def initialize(network: nn.Module, generator: torch.Generator) -> None:
    for layer in network.modules():
        if isinstance(layer, Linear | Neighbours):
            initialize_layer(layer.weight, layer.bias, generator, None)
            layer.weight.mul_(layer.gain)
            layer.bias.mul_(layer.gain)
