"""Layers on grids of cells, (..., rows, columns, features). A cell is one patch of a frame."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.nets.mlp import Dense, initialize_layer

KeyValueCache = dict[nn.Module, tuple[Tensor, Tensor]]  # each attention layer's keys and values so far


class Linear(Dense):
    """A linear layer whose initial weights are scaled by `gain`."""

    def __init__(self, inputs: int, outputs: int, *, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs)
        self.gain = gain


class DepthwiseConv(nn.Module):
    """A convolution of each feature over 3×3 cells."""

    gain = 1.0

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width, 1, 3, 3))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, cells: Tensor) -> Tensor:
        images = cells.flatten(0, -4).permute(0, 3, 1, 2)
        mixed = functional.conv2d(images, self.weight, self.bias, padding=1, groups=len(self.bias))
        return mixed.permute(0, 2, 3, 1).unflatten(0, cells.shape[:-3])


class FeedForward(nn.Module):
    """A residual MLP. If `local`, each feature first mixes with the same feature of the cells around."""

    def __init__(self, width: int, *, local: bool = True) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mix = DepthwiseConv(width) if local else None
        self.up = Linear(width, 2 * width)
        self.down = Linear(2 * width, width)

    def forward(self, cells: Tensor) -> Tensor:
        normed = self.norm(cells)
        hidden = self.up(normed if self.mix is None else normed + self.mix(normed))
        return cells + self.down(hidden.relu_())


class Attention(nn.Module):
    """Residual block-causal attention along axis 1: a step attends to all cells of itself and of earlier steps.

    With a `pool`, each square of pool × pool cells has one key. With a cache that already holds steps, it takes one
    step at a time.
    """

    def __init__(self, width: int, heads: int, *, pool: int = 1) -> None:
        super().__init__()
        self._heads = heads
        self._pool = pool
        self.norm = nn.LayerNorm(width)
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width)
        self.out = Linear(width, width, gain=0)

    def forward(self, steps: Tensor, cache: KeyValueCache | None = None) -> Tensor:
        """Attend over (B, steps, ..., width) features. It adds their keys and values to the `cache`."""
        count = steps.shape[1]
        normed = self.norm(steps)
        queries = self.query(normed).flatten(1, -2).unflatten(-1, (self._heads, -1)).transpose(1, 2)
        if self._pool > 1:
            images = normed.flatten(0, -4).permute(0, 3, 1, 2)
            pooled = functional.avg_pool2d(images, self._pool, ceil_mode=True)
            normed = pooled.permute(0, 2, 3, 1).unflatten(0, steps.shape[:-3])
        pairs = self.key_value(normed).flatten(1, -2).unflatten(-1, (2, self._heads, -1))
        keys, values = pairs.permute(2, 0, 3, 1, 4)
        if cache is not None:
            if self in cache:
                assert count == 1
                earlier_keys, earlier_values = cache[self]
                keys = torch.cat([earlier_keys, keys], dim=2)
                values = torch.cat([earlier_values, values], dim=2)
            cache[self] = (keys, values)
        mask = None
        if count > 1:
            times = torch.arange(count, device=steps.device)
            query_times = times.repeat_interleave(queries.shape[2] // count)
            key_times = times.repeat_interleave(keys.shape[2] // count)
            mask = query_times[:, None] >= key_times
        attended = functional.scaled_dot_product_attention(queries, keys, values, mask)
        return steps + self.out(attended.transpose(1, 2).reshape(steps.shape))


def cell_centres(rows: int, columns: int, device: torch.device) -> Tensor:
    """The (y, x) of each cell, as (rows, columns, 2). They run from −2 to 2 along the longer side."""
    axes = [
        (torch.arange(count, device=device) - (count - 1) / 2) * 4 / max(rows, columns) for count in (rows, columns)
    ]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)


@torch.no_grad()
def initialize(network: nn.Module, generator: torch.Generator) -> None:
    """Draw the initial weights of all layers, in the order in which they were added to the network."""
    for layer in network.modules():
        if isinstance(layer, Linear | DepthwiseConv):
            initialize_layer(layer.weight, layer.bias, generator, orthogonal_gain=None)
            layer.weight.mul_(layer.gain)
            layer.bias.mul_(layer.gain)
