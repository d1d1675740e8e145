"""A trained world model as its users hold it."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Env, Space

from gambol.config import values
from gambol.config.data import Size
from gambol.config.resolve import parse_group, parse_value
from gambol.config.world import MachineOptions, PlanOptions
from gambol.errors import InputError
from gambol.nets.tensors import checked_device
from gambol.runs.checkpoint import Checkpoint, Header
from gambol.runs.saved import find_checkpoint, save_alone
from gambol.world import fsq, planning, search
from gambol.world.actions import from_row
from gambol.world.env import WorldEnv
from gambol.world.files import Origin, rebuild_world, world_state
from gambol.world.inputs import Form, read_actions, read_frames, read_past, read_rows
from gambol.world.network import Network, Past
from gambol.world.rollout import Imagined, imagine
from gambol.world.sampling import Sampler

PathLike = str | os.PathLike[str]


class Prediction(NamedTuple):
    """A row for each step. What the training data lacked is None."""

    frames: Any
    states: np.ndarray | None
    rewards: np.ndarray | None
    ends: np.ndarray | None  # the probability that the episode ends at this step
    log_likelihood: np.ndarray


class WorldModel:
    """What `gambol.train_world`, `gambol.tune_world` and `gambol.load` return.

    Frames are uint8 (..., H, W, 3) or floats (..., 3, H, W) in [0, 1], as arrays or tensors, and for several cameras a
    dict of those. They are resized to `size`, and come back at that size in the form given.
    """

    def __init__(self, network: Network, origin: Origin, header: Header, steps: int) -> None:
        self._network, self._origin, self._header, self.steps = network, origin, header, steps
        self.results: dict[str, Any] = {}

    @property
    def size(self) -> Size:
        """(height, width)"""
        return self._network.layout.size

    @property
    def cameras(self) -> list[str]:
        return list(self._network.layout.cameras)

    @property
    def horizon(self) -> int:
        return self._network.options.horizon

    @property
    def action_space(self) -> Space | None:
        return self._network.layout.actions.space

    def predict(self, context: Any, actions: Any = None, **options: Any) -> Any:
        """A frame for each action. The first action is the one taken at the context's last frame.

        `context` is two frames, or a batch of such. `options` are those of `imagine`.
        """
        return self.imagine(context, actions, **options).frames

    def imagine(
        self,
        context: Any,
        actions: Any = None,
        *,
        steps: int | None = None,
        state: Any = None,
        temperature: float = 0.0,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> Prediction:
        """As `predict`, with the states, rewards and ends.

        Args:
            steps: For a model without actions, how many frames to predict; its horizon if unset.
            state: For a model with a state, that of each context frame.
            temperature: 0 is greedy, and 1 samples from the model as it is.
            top_k: Sample each digit from this many of its likeliest levels.
        """
        network, sampler = self._network, make_sampler(temperature, top_k, seed)
        return self._each(
            lambda past, some: imagine(network, past, some, sampler, reads=True), 1, context, actions, steps, state
        )

    def search(
        self,
        context: Any,
        actions: Any = None,
        *,
        candidates: int = 16,
        by: str = "agreement",
        beam: int | None = None,
        steps: int | None = None,
        state: Any = None,
        temperature: float = 1.0,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> Any:
        """The frames of the best of some sampled futures, by "agreement" with the others or by "likelihood".

        With `beam`, only that many futures go on after each frame, and branch again.
        """
        count = parse_value(values.whole(1, 4096), candidates, "candidates")
        how = (
            make_sampler(temperature, top_k, seed),
            count,
            parse_value(values.choice(*search.CRITERIA), by, "by"),
            parse_value(values.optional(values.whole(1, count)), beam, "beam"),
        )
        found = self._each(
            lambda past, some: search.search(self._network, past, some, *how), count, context, actions, steps, state
        )
        return found.frames

    def plan(
        self,
        context: Any,
        goal: Any,
        *,
        steps: int | None = None,
        state: Any = None,
        last_action: Any = None,
        guess: Any = None,
        **options: Any,
    ) -> Any:
        """`steps` actions that lead from the context towards the `goal` frame; twice the horizon if unset.

        Args:
            last_action: The one that led to the context's last frame. Without it the model guesses.
            guess: Actions to start the search from, such as the rest of the last plan.
            options: `population`, `iterations`, `elites`, `noise` and `seed`, as for `gambol world plan`.
        """
        network, space = self._network, self.action_space
        if space is None:
            raise InputError("planning needs actions, and this model's data had none")
        (past, form), target = read_past(network, context, state), read_frames(network, goal, "goal")[0]
        if form.is_batch or target.ndim != 4:
            raise InputError("plan takes one context and one goal frame, not a batch")
        count = parse_value(values.whole(1, 1024), 2 * self.horizon if steps is None else steps, "steps")
        last = None if last_action is None else read_rows(network, [last_action], (), "last_action")[0]
        first = None if guess is None or not len(guess) else read_rows(network, guess, (), "guess")
        rows = planning.plan(network, past, target, count, parse_group(PlanOptions, options), last, first)
        actions = [from_row(space, row) for row in rows]
        return actions if space.shape is None else np.array(actions)

    def as_env(
        self,
        reward: Callable[..., float] | None = None,
        terminated: Callable[..., bool] | None = None,
        *,
        max_steps: int | None = None,
        temperature: float = 0.0,
        render_mode: str | None = "rgb_array",
    ) -> Env:
        """A Gymnasium env that starts from recorded contexts, and imagines the rest.

        `reward` and `terminated` replace what the model learnt from the recorded ones. Each is a function of
        (observation), of (observation, action) or of (previous observation, action, observation).
        `max_steps` is the time limit; if unset, the length of the longest recorded episode.
        """
        sampler = make_sampler(temperature, None, 0)
        return WorldEnv(self._network, self._origin.starts, sampler, reward, terminated, max_steps, render_mode)

    @torch.no_grad()
    def encode(self, frames: Any) -> torch.Tensor:
        """Codes from 0 to 4,374, as (..., cameras, rows, columns, tokens)."""
        return fsq.to_codes(self._network.tokenizer.encode(read_frames(self._network, frames, "frames")[0][None]))[0]

    @torch.no_grad()
    def decode(self, codes: Any, context: Any) -> Any:
        """The frames of `codes`, painted over the one frame `context`."""
        network, tokenizer = self._network, self._network.tokenizer
        (frame, form), codes = read_frames(network, context, "context"), torch.as_tensor(codes, device=network.device)
        if codes.shape[-4:] != (shape := (*network.grid, network.options.tokens)) or frame.ndim != 4:
            raise InputError(f"expected one context frame, and codes that end in {shape}; got {tuple(codes.shape)}")
        frames = tokenizer.decode(fsq.to_digits(codes), tokenizer.scene(frame, tokenizer.encode(frame)))
        return form.give(frames.clamp_(0, 1))

    def save(self, path: PathLike) -> None:
        """Write the model into the folder `path`, or as that file if it ends in .safetensors."""
        facts = {
            "frames": "×".join(map(str, self.size)),
            "cameras": ", ".join(self.cameras),
            "actions": self.action_space,
        }
        save_alone(
            path, Checkpoint(self._header, self.steps, {"world": world_state(self._network, self._origin)}), facts
        )

    def _each(
        self, run: Callable[..., Imagined], copies: int, context: Any, actions: Any, steps: int | None, state: Any
    ) -> Prediction:
        """A large batch goes in parts."""
        past, form = read_past(self._network, context, state)
        features = read_actions(self._network, actions, steps, len(past.frames), form.is_batch)
        parts = zip(*(x.split(max(1, self._network.frames_at_once // copies)) for x in (*past, features)), strict=True)
        futures = [run(Past(frames, states), some) for frames, states, some in parts]
        return self._prediction(Imagined(*map(torch.cat, zip(*futures, strict=True))), form)

    def _prediction(self, futures: Imagined, form: Form) -> Prediction:
        layout = self._network.layout
        likelihood, states, rewards, ends = ((x if form.is_batch else x[0]).cpu().numpy() for x in futures[2:])
        return Prediction(
            form.give(futures.frames),
            layout.state.restore(states) if layout.state_dim else None,
            None if layout.rewards is None else layout.rewards.restore(rewards),
            ends if layout.has_ends else None,
            likelihood,
        )


def make_sampler(temperature: float, top_k: int | None, seed: int | None) -> Sampler:
    temperature = parse_value(values.real(0, 100), temperature, "temperature")
    top_k = parse_value(values.optional(values.whole(1, max(fsq.LEVELS))), top_k, "top_k")
    return Sampler(temperature, top_k, torch.Generator().manual_seed(int(np.random.default_rng(seed).integers(2**62))))


def place(network: Network, machine: MachineOptions) -> Network:
    device = checked_device(machine.device)
    is_worthwhile = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    network.mixes_precision = machine.precision == "bfloat16" or (machine.precision == "auto" and is_worthwhile)
    return network.to(device)


def rebuild_model(source: Any, stored: Checkpoint, machine: MachineOptions) -> WorldModel:
    network, origin = rebuild_world(source, stored)
    return WorldModel(place(network, machine), origin, stored.header, stored.step)


def make_env(model: PathLike, device: str = "cpu", **options: Any) -> Env:
    """A saved model or a run's as an env, with the options of `as_env`."""
    return rebuild_model(*find_checkpoint(model), parse_group(MachineOptions, {"device": device})).as_env(**options)
