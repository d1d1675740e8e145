"""Rolling the video model forward, step by step. Nothing here is given a future frame.

A digit is one quantised channel of an FSQ token (see `world/fsq.py`).
"""

from typing import TYPE_CHECKING, NamedTuple, Self

import torch
from torch import Tensor

from gambol.storage import Tree
from gambol.world.base import Context, Futures, stack_steps
from gambol.world.dynamics import Prefix
from gambol.world.layers import Attention
from gambol.world.sampling import MEAN, Sampler
from gambol.world.tokenizer import DecoderContext

if TYPE_CHECKING:
    from gambol.world.network import VideoNetwork


class Present(NamedTuple):
    """Where N futures stand. It is all that passes from one window of the model's horizon to the next."""

    digits: Tensor  # of the last two frames
    states: Tensor  # at the last two frames
    frame: Tensor  # the last one

    @classmethod
    @torch.no_grad()
    def of(cls, network: "VideoNetwork", context: Context) -> Self:
        return cls(network.tokenizer.encode(context.frames), context.states, context.frames[:, -1])


class Imagination:
    """A batch of futures that are being imagined. Past the model's horizon, the last two frames become the context.

    Without `with_outcomes`, rewards and ends are left at 0, which saves time.
    """

    # What belongs to the present window.
    _prefix: Prefix
    _decoder_context: DecoderContext
    _actions: Tensor  # its last two, or fewer at its start

    @torch.no_grad()
    def __init__(self, network: "VideoNetwork", present: Present, *, with_outcomes: bool = False) -> None:
        self.present = present
        self._network = network
        self._uses_readout = with_outcomes or network.layout.state_dim > 0
        self._start_window()

    @property
    def is_between_windows(self) -> bool:
        """Whether the next step is the first of a window."""
        return self._prefix.steps in (0, self._network.options.horizon)

    @torch.no_grad()
    def step(self, actions: Tensor, sampler: Sampler, *, copies: int = 1) -> Futures:
        """Each future takes its action, and splits into `copies`, which share the transformer's work so far."""
        if self._prefix.steps == self._network.options.horizon:
            self._start_window()
        with self._network.autocast():
            hidden = self._advance(actions)
            if copies > 1:
                rows = torch.arange(len(hidden), device=hidden.device).repeat_interleave(copies)
                self.select(rows)
                hidden = hidden[rows]
            return self._sample(hidden, sampler)

    def select(self, rows: Tensor) -> None:
        """Go on with these futures. One may be named several times."""
        self.present = Present(*(part[rows] for part in self.present))
        self._prefix = self._prefix.select(rows)
        self._decoder_context = DecoderContext(*(part[rows] for part in self._decoder_context))
        self._actions = self._actions[rows]

    def state_dict(self) -> Tree:
        """A tree of tensors, from which `load_state_dict` goes on in mid-window."""
        return {
            "present": list(self.present),
            "decoder_context": list(self._decoder_context),
            "actions": self._actions,
            "context": self._prefix.context,
            "cache": [[keys.float(), values.float()] for keys, values in self._prefix.cache.values()],
            "steps": self._prefix.steps,
        }

    def load_state_dict(self, state: Tree) -> None:
        """Restore what `state_dict` gave, with the keys and values of each attention layer."""
        self.present = Present(*state["present"])
        layers = [layer for layer in self._network.dynamics.layers if isinstance(layer, Attention)]
        self._prefix = Prefix(state["context"], cache={}, steps=state["steps"])
        for layer, (keys, values) in zip(layers, state["cache"], strict=True):
            self._prefix.cache[layer] = (keys, values)
        self._decoder_context = DecoderContext(*state["decoder_context"])
        self._actions = state["actions"]

    def _start_window(self) -> None:
        """Take the last two frames as the context."""
        network = self._network
        digits, states, frame = self.present
        with network.autocast():
            self._prefix = network.dynamics.start(digits)
            self._decoder_context = network.tokenizer.context(frame, digits[:, -1])
        self._actions = states.new_empty(len(states), 0, network.layout.actions.features)

    def _advance(self, actions: Tensor) -> Tensor:
        self._actions = torch.cat([self._actions[:, -1:], actions[:, None]], dim=1)
        # `controls` takes one state more than actions. Only its last step is used, so the older state may repeat.
        states = self.present.states[:, [0] * self._actions.shape[1] + [1]]
        controls = self._network.controls(self._actions, states)[:, -1]
        return self._network.dynamics.advance(self._prefix, self.present.digits, controls)

    def _sample(self, hidden: Tensor, sampler: Sampler) -> Futures:
        network = self._network
        last_digits = self.present.digits[:, -1]
        last_state = self.present.states[:, -1]
        if sampler.temperature == 0 and network.options.greedy == "mean":
            sampler = MEAN
        digits, likelihood = network.dynamics.sample(hidden, last_digits, sampler)
        if self._uses_readout:
            state_features = network.state_features(self.present.states)[:, 0]
            outcome = network.readout(last_digits, digits, self._actions[:, -1], state_features)
            state = last_state + outcome.state_change * network.typical_state_change
            rewards = outcome.reward
            ends = outcome.end_logit.sigmoid()
        else:
            state = last_state
            rewards = torch.zeros_like(likelihood)
            ends = torch.zeros_like(likelihood)
        frame = network.tokenizer.decode(digits, self._decoder_context).clamp_(0, 1)
        self.present = Present(
            digits=torch.stack([last_digits, digits], dim=1),
            states=torch.stack([last_state, state], dim=1),
            frame=frame,
        )
        return Futures(frame, digits, likelihood, state, rewards, ends)


def imagine(
    network: "VideoNetwork",
    context: Context,
    actions: Tensor,
    sampler: Sampler,
    *,
    copies: int = 1,
    with_outcomes: bool = False,
) -> Futures:
    """Imagine `copies` futures for each context and its (B, T, features) actions. A context's copies are adjacent."""
    imagination = Imagination(network, Present.of(network, context), with_outcomes=with_outcomes)
    steps = [imagination.step(actions[:, 0], sampler, copies=copies)]
    for action in actions[:, 1:].repeat_interleave(copies, dim=0).unbind(dim=1):
        steps.append(imagination.step(action, sampler))
    return stack_steps(steps)
