"""A trained world model as its users hold it."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Env, Space
from torch import Tensor

from gambol.config import values
from gambol.config.data import Size
from gambol.config.memory import memory_advice
from gambol.config.resolve import parse_group, parse_value
from gambol.config.world import MachineOptions, PlanOptions, WorldDataOptions
from gambol.config.world_resolve import SourceModel, stored_group
from gambol.errors import InputError
from gambol.runs.checkpoint import Checkpoint, Header
from gambol.runs.saved import find_checkpoint, save_alone
from gambol.spaces.flat import unflatten_action
from gambol.world import fsq
from gambol.world.env import WorldEnv
from gambol.world.files import rebuild_world, world_state
from gambol.world.imagination import Futures, imagine
from gambol.world.inputs import FRAME_AXES, FrameFormat, read_action_rows, read_actions, read_context, read_frames
from gambol.world.network import Context, VideoNetwork
from gambol.world.planning import plan_actions
from gambol.world.provenance import Provenance
from gambol.world.sampling import SEED_LIMIT, Sampler
from gambol.world.search import CRITERIA, search
from gambol.world.task import ImaginedTask

PathLike = str | os.PathLike[str]
_MAX_CANDIDATES = 4096
_MAX_PLAN_STEPS = 1024
_MAX_TEMPERATURE = 100


class Prediction(NamedTuple):
    """An imagined future, with a row for each step. What the training data lacked is None."""

    frames: Any
    states: np.ndarray | None
    rewards: np.ndarray | None
    ends: np.ndarray | None  # the probability that the episode ends at this step
    log_likelihood: np.ndarray


class WorldModel:
    """What `gambol.train_world`, `gambol.tune_world` and `gambol.load` return.

    Frames are uint8 (..., H, W, 3) or floats (..., 3, H, W) in [0, 1], as arrays or tensors, and for several cameras a
    dict of those. They are resized to `size`, and come back at that size in the form given.

    `network`, `provenance` and `header` are for gambol's own modules, and their contents may change.
    """

    def __init__(self, network: VideoNetwork, origin: Provenance, header: Header, steps: int) -> None:
        self.network = network
        self.provenance = origin
        self.header = header
        self.steps = steps
        self.results: dict[str, Any] = {}

    @property
    def size(self) -> Size:
        """The frames' (height, width)."""
        return self.network.layout.size

    @property
    def cameras(self) -> list[str]:
        return list(self.network.layout.cameras)

    @property
    def horizon(self) -> int:
        """How many frames it has learnt to predict from one context."""
        return self.network.options.horizon

    @property
    def action_space(self) -> Space | None:
        """The space of one step's action, or None if the data had no actions."""
        return self.network.layout.actions.space

    def predict(self, context: Any, actions: Any = None, **options: Any) -> Any:
        """Predict a frame for each action. The first action is the one taken at the context's last frame.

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
            top_k: Sample each digit (a quantised channel of an FSQ token) from this many of its likeliest levels.
        """
        sampler = _make_sampler(temperature, top_k, seed)
        predictor = partial(imagine, self.network, sampler=sampler, with_outcomes=True)
        return self._predict_with(predictor, context, actions, steps=steps, state=state, copies=1)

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
        candidates = parse_value(values.whole(1, _MAX_CANDIDATES), candidates, "candidates")
        predictor = partial(
            search,
            self.network,
            sampler=_make_sampler(temperature, top_k, seed),
            candidates=candidates,
            by=parse_value(values.choice(*CRITERIA), by, "by"),
            beam=parse_value(values.optional(values.whole(1, candidates)), beam, "beam"),
        )
        return self._predict_with(predictor, context, actions, steps=steps, state=state, copies=candidates).frames

    @memory_advice("world plan")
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
        """Plan `steps` actions that lead from the context towards the `goal` frame; twice the horizon if unset.

        Args:
            last_action: The one that led to the context's last frame. Without it the model infers one.
            guess: Actions to start the search from, such as the rest of the last plan.
            options: `population`, `iterations`, `elites`, `noise` and `seed`, as for `gambol world plan`.
        """
        network = self.network
        space = self.action_space
        if space is None:
            raise InputError("planning needs actions, and this model's data had none")
        start, frame_format = read_context(network, context, state)
        goal_frame, _ = read_frames(network, goal, "goal")
        if frame_format.is_batch or goal_frame.ndim != FRAME_AXES:
            raise InputError("plan takes one context and one goal frame, not a batch")
        rows = plan_actions(
            network,
            start,
            goal_frame,
            parse_group(PlanOptions, options),
            steps=parse_value(values.whole(1, _MAX_PLAN_STEPS), 2 * self.horizon if steps is None else steps, "steps"),
            last_action=None if last_action is None else read_action_rows(network, [last_action], "last_action")[0],
            warm_start=None if guess is None or len(guess) == 0 else read_action_rows(network, guess, "guess"),
        )
        actions = [unflatten_action(space, row) for row in rows]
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
        starts = self.provenance.starts
        task = ImaginedTask(self.network, starts, reward=reward, terminated=terminated, max_steps=max_steps)
        return WorldEnv(task, temperature=_checked_temperature(temperature), render_mode=render_mode)

    @torch.no_grad()
    def encode(self, frames: Any) -> torch.Tensor:
        """The frames' codes from 0 to 4,374, as (..., cameras, rows, columns, tokens)."""
        tensor, _ = read_frames(self.network, frames, "frames")
        return fsq.to_codes(self.network.tokenizer.encode(tensor))

    @torch.no_grad()
    def decode(self, codes: Any, context: Any) -> Any:
        """The frames of `codes`, painted over the one frame `context`."""
        network = self.network
        frame, frame_format = read_frames(network, context, "context")
        codes = torch.as_tensor(codes, device=network.device)
        shape = (*network.grid, network.options.tokens)
        if codes.shape[-len(shape) :] != shape or frame.ndim != FRAME_AXES:
            raise InputError(f"expected one context frame, and codes that end in {shape}; got {tuple(codes.shape)}")
        decoder_context = network.tokenizer.context(frame, network.tokenizer.encode(frame))
        return frame_format.convert(network.tokenizer.decode(fsq.to_digits(codes), decoder_context).clamp_(0, 1))

    def save(self, path: PathLike) -> None:
        """Write the model into the folder `path`, or as that file if it ends in .safetensors."""
        facts = {
            "frames": "×".join(map(str, self.size)),
            "cameras": ", ".join(self.cameras),
            "actions": self.action_space,
        }
        components = {"world": world_state(self.network, self.provenance)}
        save_alone(path, Checkpoint(self.header, self.steps, components), facts)

    def _predict_with(
        self,
        predictor: Callable[[Context, Tensor], Futures],
        context: Any,
        actions: Any,
        *,
        steps: int | None,
        state: Any,
        copies: int,
    ) -> Prediction:
        """Check a user's inputs, and predict a large batch in parts. `predictor` imagines `copies` for each clip."""
        contexts, frame_format = read_context(self.network, context, state)
        clips = len(contexts.frames)
        features = read_actions(self.network, actions, steps, clips=clips, is_batch=frame_format.is_batch)
        size = max(1, self.network.frames_at_once // copies)
        futures = []
        for start in range(0, clips, size):
            part = slice(start, start + size)
            futures.append(predictor(Context(contexts.frames[part], contexts.states[part]), features[part]))
        return self._prediction(Futures(*map(torch.cat, zip(*futures, strict=True))), frame_format)

    def _prediction(self, futures: Futures, frame_format: FrameFormat) -> Prediction:
        layout = self.network.layout

        def array(tensor: Tensor) -> np.ndarray:
            return (tensor if frame_format.is_batch else tensor[0]).cpu().numpy()

        return Prediction(
            frames=frame_format.convert(futures.frames),
            states=layout.state.restore(array(futures.states)) if layout.state_dim else None,
            rewards=None if layout.rewards is None else layout.rewards.restore(array(futures.rewards)),
            ends=array(futures.ends) if layout.has_ends else None,
            log_likelihood=array(futures.log_likelihood),
        )


def rebuild_model(path: Path, stored: Checkpoint) -> WorldModel:
    """The model of a checkpoint, on the CPU."""
    network, provenance = rebuild_world(path, stored)
    return WorldModel(network, provenance, stored.header, stored.step)


def load_model(path: PathLike, checkpoint: str | None = None) -> WorldModel:
    """A saved model or a run's, on the CPU."""
    return rebuild_model(*find_checkpoint(path, checkpoint))


def describe_source(model: WorldModel) -> SourceModel:
    """What the model decides for a command that starts from it."""
    provenance = model.provenance
    return SourceModel(
        options=model.network.options,
        preset=provenance.preset,
        held_out=provenance.held_out,
        data=Path(provenance.data),
        reading=stored_group(WorldDataOptions, provenance.reading),
    )


def make_env(model: PathLike, device: str = "cpu", **options: Any) -> Env:
    """A saved model or a run's as an env, with the options of `as_env`."""
    world = load_model(model)
    world.network.place(parse_group(MachineOptions, {"device": device}))
    return world.as_env(**options)


def _make_sampler(temperature: float, top_k: int | None, seed: int | None) -> Sampler:
    return Sampler.seeded(
        int(np.random.default_rng(seed).integers(SEED_LIMIT)),
        temperature=_checked_temperature(temperature),
        top_k=parse_value(values.optional(values.whole(1, max(fsq.LEVELS))), top_k, "top_k"),
    )


def _checked_temperature(temperature: float) -> float:
    return parse_value(values.real(0, _MAX_TEMPERATURE), temperature, "temperature")
