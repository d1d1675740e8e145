"""The causal transformer: from the context's digits and the actions to the logits of each next frame's digits.

A digit is one quantised channel of an FSQ token (see `world/fsq.py`).
Shapes use B clips, T steps, C cameras, R rows and K columns of cells, D digits of a cell and L levels of a digit.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.world import CONTEXT, ModelOptions
from gambol.world import fsq
from gambol.world.layers import Attention, FeedForward, KeyValueCache, Linear, cell_centres
from gambol.world.sampling import ZERO_LEVEL, Sampler, log_likelihood

_POINTERS = 4  # places in the picture that an action points to
_POINTER_FEATURES = 6
_LEVELS = 2 * ZERO_LEVEL + 1
_HEAD_OUTPUTS = _LEVELS + 3  # for each digit: a logit for each level, a bonus for staying, a precision and a move
_IMPOSSIBLE = -1e4  # the logit of a level that a digit does not have
_MIN_EXPONENT = -30  # keeps exp() out of the denormal numbers, which are slow
_KNOB_GAIN = 100  # a number that acts on every digit has a far cleaner gradient than any weight, so it may move faster


@dataclass
class Prefix:
    """What the transformer keeps of the context and of the steps so far, in order to predict the next."""

    context: Tensor  # (B, 1, C, R, K, width)
    cache: KeyValueCache
    steps: int = 0

    def select(self, rows: Tensor) -> "Prefix":
        """The prefix of these clips. A clip may be named several times."""
        cache = {layer: (keys[rows], values[rows]) for layer, (keys, values) in self.cache.items()}
        return Prefix(self.context[rows], cache, self.steps)


class Dynamics(nn.Module):
    """Predicts each frame's digits. The sequence has a position for each cell of the context, and then of each step.

    A step's position holds its cell's last digits and the controls: the action, the state, and their last changes.
    Training calls `forward` on whole clips. Sampling calls `start` once, and `advance` and `sample` for each frame.
    """

    centres: Tensor

    def __init__(self, options: ModelOptions, grid: tuple[int, int, int], *, actions: int, state: int) -> None:
        super().__init__()
        _, rows, columns = grid
        width = options.width
        digits = options.tokens * len(fsq.LEVELS)
        self._actions = actions
        self.register_buffer("centres", cell_centres(rows, columns, torch.device("cpu"))[:, :, None], persistent=False)
        self.places = nn.Parameter(torch.zeros(*grid, width))  # the embeddings of position and of time
        self.times = nn.Parameter(torch.zeros(options.horizon, 1, 1, 1, width))
        self.from_context = nn.Sequential(Linear(CONTEXT * digits, width), FeedForward(width, local=False))
        self.from_digits = Linear(2 * digits, width)
        self.from_controls = Linear(2 * (actions + state), width, gain=0.5) if actions + state else None
        if actions:
            self.pointers = Linear(actions, 2 * _POINTERS)
            self.from_pointers = Linear(_POINTER_FEATURES * _POINTERS, width)
        self.layers = nn.ModuleList()
        for depth in range(options.layers):
            if depth % options.attend_every == min(1, options.attend_every - 1):
                self.layers.append(Attention(width, options.heads, pool=options.key_pool))
                self._context_depth = len(self.layers)  # later layers have no use for the context's positions
            self.layers.append(FeedForward(width))
        self.sequencer = _CellSequencer(options, digits, columns) if options.order == "sequential" else None
        self.norm = nn.LayerNorm(width)
        self.head = Linear(width, _HEAD_OUTPUTS * digits, gain=0.1)
        # Only tuning learns these two: the log of an inverse temperature, and a penalty on a digit that stays the same.
        self.knobs = nn.Parameter(torch.zeros(2), requires_grad=False)

    def forward(self, digits_BTCRKD: Tensor, controls: Tensor) -> Tensor:
        """Log-probabilities (B, T, C, R, K, L, D) of the T frames after the context, each given those before it."""
        last = digits_BTCRKD[:, CONTEXT - 1 : -1]
        following = digits_BTCRKD[:, CONTEXT:]
        hidden = self.hidden(digits_BTCRKD[:, :-1], controls)
        if self.sequencer is not None:
            hidden = self.sequencer(hidden, following, last)
        return self._logits(hidden, last).log_softmax(dim=-2)

    def hidden(self, digits_BTCRKD: Tensor, controls: Tensor) -> Tensor:
        """The features that each next frame is drawn from, computed with no cache."""
        layers = list(self.layers)
        context = self._embed_context(digits_BTCRKD[:, :CONTEXT])
        steps = self._embed_steps(context, digits_BTCRKD, controls, first_step=0)
        cells = _apply_layers(layers[: self._context_depth], torch.cat([context, steps], dim=1))
        return _apply_layers(layers[self._context_depth :], cells[:, 1:])

    def start(self, context_BTCRKD: Tensor) -> Prefix:
        """Encode the context, and fill the key-value cache with it."""
        prefix = Prefix(self._embed_context(context_BTCRKD), cache={})
        _apply_layers(list(self.layers)[: self._context_depth], prefix.context, prefix.cache)
        return prefix

    def advance(self, prefix: Prefix, recent_BTCRKD: Tensor, controls: Tensor) -> Tensor:
        """One more step of `hidden`, from the last two frames. It extends the prefix."""
        cells = self._embed_steps(prefix.context, recent_BTCRKD, controls[:, None], first_step=prefix.steps)
        prefix.steps += 1
        return _apply_layers(self.layers, cells, prefix.cache)[:, 0]

    def sample(self, hidden: Tensor, last_BCRKD: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor]:
        """Draw the next frame's digits. It returns them with their log-likelihood (B,) at temperature 1."""
        if self.sequencer is None:
            logits = self._logits(hidden, last_BCRKD)
            digits = sampler(logits)
        else:
            logits, digits = self._sample_cell_by_cell(hidden.flatten(1, 3), last_BCRKD.flatten(1, 3), sampler)
        likelihood = log_likelihood(logits.log_softmax(dim=-2), digits).flatten(1).sum(dim=1)
        return digits.view_as(last_BCRKD), likelihood

    def _sample_cell_by_cell(self, hidden: Tensor, last: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor]:
        assert self.sequencer is not None
        cache: KeyValueCache = {}
        digits = torch.zeros_like(last)
        logits = []
        for cell in range(last.shape[1]):
            features = self.sequencer.step(cell, hidden, digits, last, cache)
            logits.append(self._logits(features, last[:, cell]))
            digits[:, cell] = sampler(logits[-1])
        return torch.stack(logits, dim=1), digits

    def _embed_context(self, digits: Tensor) -> Tensor:
        both_frames = (2 * digits / fsq.largest_digits(digits)).movedim(1, -2).flatten(-2)
        return (self.from_context(both_frames) + self.places)[:, None]

    def _embed_steps(self, context: Tensor, digits: Tensor, controls: Tensor, *, first_step: int) -> Tensor:
        digits = 2 * digits / fsq.largest_digits(digits)
        cells = self.from_digits(torch.cat([digits[:, 1:], digits.diff(dim=1)], dim=-1)) + context
        conditioning = self.times[first_step : first_step + cells.shape[1]]
        if self.from_controls is not None:
            conditioning = conditioning + self.from_controls(controls)[:, :, None, None, None]
        if self._actions:
            conditioning = conditioning + self._embed_pointers(controls[..., : self._actions])
        return cells + conditioning

    def _embed_pointers(self, actions: Tensor) -> Tensor:
        """Learnt linear maps take an action to places in the picture, and each cell sees its offsets to them.

        That makes position targets quick to learn, and does no harm to other actions.
        """
        offsets = self.pointers(actions).float().unflatten(-1, (_POINTERS, 2))[:, :, None, None] - self.centres
        squared_distances = offsets.square().sum(dim=-1, keepdim=True)
        narrow_bump = (-2 * squared_distances).clamp(min=_MIN_EXPONENT).exp()
        wide_bump = (-0.4 * squared_distances).clamp(min=_MIN_EXPONENT).exp()
        features = torch.cat([(2 * offsets).tanh(), 4 * offsets * narrow_bump, narrow_bump, wide_bump], dim=-1)
        return self.from_pointers(features.flatten(-2))[:, :, None]

    def _logits(self, hidden: Tensor, last: Tensor) -> Tensor:
        """The logits (..., L, D) of the next digits. Levels are ordered, so they favour those near a predicted move.

        logit(level) = free(level) + stay · [level = last] − precision · (level − last − move)² / 2
        """
        outputs = self.head(self.norm(hidden)).float().unflatten(-1, (_HEAD_OUTPUTS, -1))
        free, stay, precision, move = outputs.split([_LEVELS, 1, 1, 1], dim=-2)
        levels = torch.arange(-ZERO_LEVEL, ZERO_LEVEL + 1, device=last.device, dtype=last.dtype)[:, None]
        changes = levels - last.unsqueeze(-2)
        log_inverse_temperature, stay_penalty = _KNOB_GAIN * self.knobs
        logits = free + _IMPOSSIBLE * (levels.abs() > fsq.largest_digits(last))
        logits = torch.addcmul(logits, 2 * stay + 2 - stay_penalty, (changes == 0).float())
        logits = torch.addcmul(logits, functional.softplus(2 * precision), (changes - 2 * move).square(), value=-0.5)
        return logits * log_inverse_temperature.exp()


def _apply_layers(layers: Iterable[nn.Module], cells: Tensor, cache: KeyValueCache | None = None) -> Tensor:
    for layer in layers:
        cells = layer(cells, cache) if isinstance(layer, Attention) else layer(cells)
    return cells


class _CellSequencer(nn.Module):
    """Makes a frame autoregressive: each cell depends on the cells of its frame that come before it, row by row."""

    def __init__(self, options: ModelOptions, digits: int, columns: int) -> None:
        super().__init__()
        self._lags = (1, columns)  # the cells to the left and above
        self.from_digits = Linear(2 * digits * len(self._lags), options.width)
        self.attention = Attention(options.width, options.heads)
        self.mlp = FeedForward(options.width, local=False)

    def forward(self, hidden_BTCRKW: Tensor, digits: Tensor, last: Tensor) -> Tensor:
        """The features of all cells at once, given the true digits."""
        hidden, digits, last = (part.flatten(0, 1).flatten(1, 3) for part in (hidden_BTCRKW, digits, last))
        cells = hidden.shape[1]
        drawn = _with_changes(digits, last)
        earlier = torch.cat([functional.pad(drawn, (0, 0, lag, 0))[:, :cells] for lag in self._lags], dim=-1)
        return self.mlp(self.attention(hidden + self.from_digits(earlier))).view_as(hidden_BTCRKW)

    def step(self, cell: int, hidden: Tensor, digits: Tensor, last: Tensor, cache: KeyValueCache) -> Tensor:
        """The features of one cell, given the digits that have been drawn so far."""
        earlier = []
        for lag in self._lags:
            neighbour = _with_changes(digits[:, cell - lag], last[:, cell - lag])
            earlier.append(neighbour if cell >= lag else torch.zeros_like(neighbour))
        features = hidden[:, cell] + self.from_digits(torch.cat(earlier, dim=-1))
        return self.mlp(self.attention(features[:, None], cache))[:, 0]


def _with_changes(digits: Tensor, last: Tensor) -> Tensor:
    return torch.cat([digits, digits - last], dim=-1)
