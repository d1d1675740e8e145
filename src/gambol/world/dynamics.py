"""The causal transformer: from the context's digits and the actions to the logits of each next frame's digits.

B clips, T steps, C cameras, R rows, K columns of cells, D digits of a cell, L levels of a digit.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gambol.config.world import CONTEXT, ModelOptions
from gambol.world import fsq
from gambol.world.layers import Attention, FeedForward, Linear, Memory
from gambol.world.readout import cell_centres
from gambol.world.sampling import MIDDLE, Sampler, log_likelihood

_POINTERS = 4
_LEVELS = 2 * MIDDLE + 1
_IMPOSSIBLE = -1e4
_KNOB_SPEED = 100  # a number that acts on every digit has a far cleaner gradient than any weight, so it may move faster


@dataclass
class Prefix:
    """What the steps so far leave for the next."""

    context: Tensor  # (B, 1, C, R, K, width)
    memory: Memory
    steps: int = 0

    def select(self, rows: Tensor) -> "Prefix":
        memory = {layer: (keys[rows], values[rows]) for layer, (keys, values) in self.memory.items()}
        return Prefix(self.context[rows], memory, self.steps)


class Dynamics(nn.Module):
    """The sequence has a position for each cell of the context, and then of each step.

    A step's position holds its cell's last digits and the controls: the action, the state, and their last changes.
    """

    centres: Tensor

    def __init__(self, options: ModelOptions, grid: tuple[int, int, int], actions: int, state: int) -> None:
        super().__init__()
        width, digits, self._actions = options.width, options.tokens * len(fsq.LEVELS), actions
        self.register_buffer("centres", cell_centres(*grid[1:], torch.device("cpu"))[:, :, None], persistent=False)
        self.places = nn.Parameter(torch.zeros(*grid, width))
        self.times = nn.Parameter(torch.zeros(options.horizon, 1, 1, 1, width))
        self.from_context = nn.Sequential(Linear(CONTEXT * digits, width), FeedForward(width, local=False))
        self.from_digits = Linear(2 * digits, width)
        self.from_controls = Linear(2 * (actions + state), width, 0.5) if actions + state else None
        if actions:
            self.pointers, self.from_pointers = Linear(actions, 2 * _POINTERS), Linear(6 * _POINTERS, width)
        self.layers = nn.ModuleList()
        for depth in range(options.layers):
            if depth % options.attend_every == min(1, options.attend_every - 1):
                self.layers.append(Attention(width, options.heads, options.key_pool))
                self._attending = len(self.layers)  # later layers have no use for the context's positions
            self.layers.append(FeedForward(width))
        self.sequencer = _Sequencer(options, digits, grid[2]) if options.order == "sequential" else None
        self.norm, self.head = nn.LayerNorm(width), Linear(width, (_LEVELS + 3) * digits, 0.1)
        # Only tuning learns these: how cool the logits are, and how much less a digit stays.
        self.knobs = nn.Parameter(torch.zeros(2), requires_grad=False)

    def forward(self, digits_BTCRKD: Tensor, controls: Tensor) -> Tensor:
        """Log-probabilities (B, T, C, R, K, L, D) of the T frames after the context, each given those before it."""
        last, following = digits_BTCRKD[:, CONTEXT - 1 : -1], digits_BTCRKD[:, CONTEXT:]
        hidden = self.hidden(digits_BTCRKD[:, :-1], controls)
        if self.sequencer is not None:
            hidden = self.sequencer(hidden, following, last)
        return self._logits(hidden, last).log_softmax(dim=-2)

    def hidden(self, digits_BTCRKD: Tensor, controls: Tensor) -> Tensor:
        """The features that each next frame is drawn from, with no cache."""
        context = self._embed_context(digits_BTCRKD[:, :CONTEXT])
        cells = torch.cat([context, self._embed_steps(context, digits_BTCRKD, controls, 0)], dim=1)
        return self._through(self._through(cells, None, None, self._attending)[:, 1:], None, self._attending, None)

    def start(self, context_BTCRKD: Tensor) -> Prefix:
        prefix = Prefix(self._embed_context(context_BTCRKD), {})
        self._through(prefix.context, prefix.memory, None, self._attending)
        return prefix

    def advance(self, prefix: Prefix, recent_BTCRKD: Tensor, controls: Tensor) -> Tensor:
        """One more step of `hidden`, from the last two frames. It extends the prefix."""
        cells = self._embed_steps(prefix.context, recent_BTCRKD, controls[:, None], prefix.steps)
        prefix.steps += 1
        return self._through(cells, prefix.memory, None, None)[:, 0]

    def draw(self, hidden: Tensor, last_BCRKD: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor]:
        """A frame's digits, and its log-likelihood (B,) at temperature 1."""
        if self.sequencer is None:
            logits = self._logits(hidden, last_BCRKD)
            digits = sampler(logits)
        else:
            hidden, last, memory, drawn = hidden.flatten(1, 3), last_BCRKD.flatten(1, 3), Memory(), []
            digits = torch.zeros_like(last)
            for cell in range(last.shape[1]):
                features = self.sequencer.cell(cell, hidden, digits, last, memory)
                drawn.append(self._logits(features, last[:, cell]))
                digits[:, cell] = sampler(drawn[-1])
            logits = torch.stack(drawn, dim=1)
        return digits.view_as(last_BCRKD), log_likelihood(logits.log_softmax(dim=-2), digits).flatten(1).sum(dim=1)

    def _embed_context(self, digits: Tensor) -> Tensor:
        return (self.from_context((2 * digits / fsq.reach(digits)).movedim(1, -2).flatten(-2)) + self.places)[:, None]

    def _embed_steps(self, context: Tensor, digits: Tensor, controls: Tensor, first: int) -> Tensor:
        digits = 2 * digits / fsq.reach(digits)
        cells = self.from_digits(torch.cat([digits[:, 1:], digits.diff(dim=1)], dim=-1)) + context
        shared = self.times[first : first + cells.shape[1]]
        if self.from_controls is not None:
            shared = shared + self.from_controls(controls)[:, :, None, None, None]
        return cells + (shared + self._point(controls[..., : self._actions]) if self._actions else shared)

    def _point(self, actions: Tensor) -> Tensor:
        """Learnt linear maps take an action to places in the picture, and each cell sees the way to them.

        That makes position targets quick to learn, and does no harm to other actions.
        """
        ways = self.pointers(actions).float().unflatten(-1, (_POINTERS, 2))[:, :, None, None] - self.centres
        squares = ways.square().sum(dim=-1, keepdim=True)
        near, far = (-2 * squares).clamp(min=-30).exp(), (-0.4 * squares).clamp(min=-30).exp()
        features = torch.cat([(2 * ways).tanh(), 4 * ways * near, near, far], dim=-1)
        return self.from_pointers(features.flatten(-2))[:, :, None]

    def _through(self, cells: Tensor, memory: Memory | None, first: int | None, stop: int | None) -> Tensor:
        for layer in list(self.layers)[first:stop]:
            cells = layer(cells, memory) if isinstance(layer, Attention) else layer(cells)
        return cells

    def _logits(self, hidden: Tensor, last: Tensor) -> Tensor:
        """Free logits, a bonus for staying, and a parabola around a move from the last digit: levels are ordered."""
        outputs = self.head(self.norm(hidden)).float().unflatten(-1, (_LEVELS + 3, -1))
        free, stay, sharpness, move = outputs.split([_LEVELS, 1, 1, 1], dim=-2)
        levels = torch.arange(-MIDDLE, MIDDLE + 1, device=last.device, dtype=last.dtype)[:, None]
        steps, (coolness, unrest) = levels - last.unsqueeze(-2), _KNOB_SPEED * self.knobs
        logits = torch.addcmul(
            free + _IMPOSSIBLE * (levels.abs() > fsq.reach(last)), 2 * stay + 2 - unrest, (steps == 0).float()
        )
        logits = torch.addcmul(logits, functional.softplus(2 * sharpness), (steps - 2 * move).square(), value=-0.5)
        return logits * coolness.exp()


class _Sequencer(nn.Module):
    """Lets each cell depend on the cells of its frame that are drawn before it, row by row."""

    def __init__(self, options: ModelOptions, digits: int, columns: int) -> None:
        super().__init__()
        self._lags = (1, columns)  # the cells to the left and above
        self.from_digits = Linear(2 * digits * len(self._lags), options.width)
        self.attention, self.mlp = Attention(options.width, options.heads), FeedForward(options.width, local=False)

    def forward(self, hidden_BTCRKW: Tensor, digits: Tensor, last: Tensor) -> Tensor:
        hidden, digits, last = (x.flatten(0, 1).flatten(1, 3) for x in (hidden_BTCRKW, digits, last))
        drawn, count = self._describe(digits, last), hidden.shape[1]
        earlier = torch.cat([functional.pad(drawn, (0, 0, lag, 0))[:, :count] for lag in self._lags], dim=-1)
        return self.mlp(self.attention(hidden + self.from_digits(earlier))).view_as(hidden_BTCRKW)

    def cell(self, at: int, hidden: Tensor, digits: Tensor, last: Tensor, memory: Memory) -> Tensor:
        earlier = [self._describe(digits[:, at - lag], last[:, at - lag]) * (at >= lag) for lag in self._lags]
        return self.mlp(self.attention((hidden[:, at] + self.from_digits(torch.cat(earlier, -1)))[:, None], memory))[
            :, 0
        ]

    @staticmethod
    def _describe(digits: Tensor, last: Tensor) -> Tensor:
        return torch.cat([digits, digits - last], dim=-1)
