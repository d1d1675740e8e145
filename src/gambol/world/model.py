"""A trained world model as its users hold it."""

import os
from collections.abc import Callable
from dataclasses import replace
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
from gambol.config.options import OPTIONS
from gambol.config.resolve import parse_group, parse_value
from gambol.config.world import CONTROL, ControlOptions, MachineOptions, WorldDataOptions
from gambol.config.world_resolve import SourceModel, parse_search, stored_group
from gambol.envs import TensorEnv
from gambol.envs.viewer import SeenByModel
from gambol.errors import InputError
from gambol.nets.tensors import frames_to_tensor
from gambol.runs.checkpoint import Checkpoint, Header, parse_header
from gambol.runs.saved import find_checkpoint, save_alone
from gambol.spaces.flat import unflatten_action
from gambol.world import fsq
from gambol.world.base import Context, Futures, WorldNetwork
from gambol.world.control.network import ControlNetwork
from gambol.world.control.tracking import Tracker
from gambol.world.env import WorldEnv
from gambol.world.env_batch import WorldEnvs
from gambol.world.files import rebuild_world, world_state
from gambol.world.inputs import (
    FRAME_AXES,
    FrameFormat,
    read_action_rows,
    read_actions,
    read_context,
    read_frames,
    read_goal,
)
from gambol.world.mpc import Planner
from gambol.world.network import VideoNetwork
from gambol.world.objective import Objective, UserCost, to_pixel_places
from gambol.world.planner import ModelPlanner
from gambol.world.provenance import Provenance
from gambol.world.sampling import SEED_LIMIT, Sampler
from gambol.world.search import CRITERIA, search
from gambol.world.task import ImaginedTask

PathLike = str | os.PathLike[str]
TRAINED_AS = "trained_as"  # in a loop's checkpoint: the header and the step of the run that fitted its model
_MAX_CANDIDATES = 4096
_MAX_PLAN_STEPS = 1024
_MAX_TEMPERATURE = 100


class Prediction(NamedTuple):
    """An imagined future, with a row for each step. What the training data lacked is None."""

    frames: Any
    states: np.ndarray | None
    rewards: np.ndarray | None
    ends: np.ndarray | None  # the probability that the episode ends at this step
    log_likelihood: np.ndarray  # 0 for a control model, which does not sample


class WorldModel:
    """What `gambol.train_world`, `gambol.tune_world` and `gambol.load` return.

    Frames are uint8 (..., H, W, 3) or floats (..., 3, H, W) in [0, 1], as arrays or tensors, and for several cameras a
    dict of those. They are resized to `size`, and come back at that size in the form given. A model of the state alone
    takes None for frames, and returns None.

    `network`, `provenance` and `header` are for gambol's own modules, and their contents may change.
    """

    def __init__(self, network: WorldNetwork, origin: Provenance, header: Header, steps: int) -> None:
        self.network = network
        self.provenance = origin
        self.header = header
        self.steps = steps
        self.results: dict[str, Any] = {}

    @property
    def kind(self) -> str:
        """Either video or control."""
        return self.network.options.kind

    @property
    def size(self) -> Size:
        """The frames' (height, width), or (0, 0) without a camera."""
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
        if sampler.temperature or top_k is not None:
            self._video_network("sampling")
        predictor = partial(self.network.imagine, sampler=sampler, with_outcomes=True)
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
            self._video_network("search"),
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
        goal: Any = None,
        *,
        steps: int | None = None,
        state: Any = None,
        goal_state: Any = None,
        cost: UserCost | None = None,
        last_action: Any = None,
        guess: Any = None,
        **options: Any,
    ) -> Any:
        """Plan actions from one context, or from each of a batch. With no goal or cost, they seek the learnt reward.

        Args:
            goal: A frame to reach, or one for each context.
            steps: How many actions to plan. If unset, as many as `gambol world plan` looks ahead.
            state: For a model with a state, that of each context frame.
            goal_state: A state to reach, with or without a frame. NaN marks a value that does not matter.
            cost: A function from `Candidates` to a cost for each. It is added to the distance from any goal.
            last_action: The one that led to the context's last frame. Without it the model infers one.
            guess: Actions to start the search from, such as the rest of the last plan.
            options: `population`, `iterations`, `elites`, `noise` and `seed`, as for `gambol world plan`.
        """
        network = self.network
        start, frame_format = read_context(network, context, state)
        count = len(start.frames)
        planner = self._model_planner(goal, goal_state, cost, options, count=count)
        leading = (count,) if frame_format.is_batch else ()

        def rows_of(actions: Any, name: str) -> np.ndarray:
            return read_action_rows(network, actions, name, leading=leading).reshape(
                count, -1, network.layout.actions.width
            )

        last_actions = None
        if last_action is not None:
            last_actions = rows_of([[action] for action in last_action] if leading else [last_action], "last_action")[
                :, 0
            ]
        plans = planner.plan_batch(
            start,
            steps=parse_value(
                values.whole(1, _MAX_PLAN_STEPS), planner.default_horizon if steps is None else steps, "steps"
            ),
            last_actions=last_actions,
            warm_starts=None
            if guess is None or len(guess) == 0 or (leading and len(guess[0]) == 0)
            else rows_of(guess, "guess"),
        )
        space = self.action_space
        assert space is not None
        actions = [[unflatten_action(space, row) for row in rows] for rows in plans]
        chosen = actions if leading else actions[0]
        return chosen if space.shape is None else np.array(chosen)

    def planner(
        self,
        goal: Any = None,
        *,
        goal_state: Any = None,
        cost: UserCost | None = None,
        horizon: int | None = None,
        replan_every: int | None = None,
        track: bool = False,
        **options: Any,
    ) -> Planner:
        """An actor that plans as it goes, for `gambol.evaluate`, `gambol.record` and your own control loop.

        It takes the arguments of `plan`. It looks `horizon` steps ahead, and plans again every `replan_every` steps.
        With `track`, a control model remembers where its points were, which helps when things get in the way.
        """
        acting = parse_group(ControlOptions, {"horizon": horizon, "replan_every": replan_every, "track": track})
        planner = self._model_planner(goal, goal_state, cost, options, count=1)
        if acting.track:
            planner = replace(planner, tracker=self._tracker())
        return Planner(planner, horizon=acting.horizon, replan_every=acting.replan_every)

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
        task = self._task(reward, terminated, max_steps=max_steps, temperature=temperature)
        return WorldEnv(task, temperature=_checked_temperature(temperature), render_mode=render_mode)

    def as_envs(
        self,
        num_envs: int,
        reward: Callable[..., Tensor] | None = None,
        terminated: Callable[..., Tensor] | None = None,
        *,
        max_steps: int | None = None,
        temperature: float = 0.0,
    ) -> TensorEnv:
        """As `as_env`, for many envs that are imagined together. The two functions work on batches of tensors."""
        task = self._task(reward, terminated, max_steps=max_steps, temperature=temperature)
        count = parse_value(OPTIONS["envs"].parse, num_envs, "num_envs")
        return WorldEnvs(task, count, temperature=_checked_temperature(temperature))

    def view(self, env: Env) -> Env:
        """A real env with the spaces of `as_env`, for a policy that another library has trained inside the model."""
        return SeenByModel(env, getattr(env.spec, "id", type(env.unwrapped).__name__), self.network.layout.view)

    @torch.no_grad()
    def encode(self, frames: Any) -> torch.Tensor:
        """The frames' codes from 0 to 4,374, as (..., cameras, rows, columns, tokens)."""
        network = self._video_network("encode")
        tensor, _ = read_frames(network, frames, "frames")
        return fsq.to_codes(network.tokenizer.encode(tensor))

    @torch.no_grad()
    def points(self, frames: Any) -> np.ndarray:
        """A control model's points, as (..., cameras, points, 2) rows and columns in frames of the model's size."""
        network = self.network
        if not isinstance(network, ControlNetwork):
            raise InputError(
                "points needs a control model, and this is a video model, whose `encode` gives tokens instead."
            )
        tensor, _ = read_frames(network, frames, "frames")
        return to_pixel_places(network.find_points(tensor), network.layout)

    @torch.no_grad()
    def decode(self, codes: Any, context: Any) -> Any:
        """The frames of `codes`, painted over the one frame `context`."""
        network = self._video_network("decode")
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
            "kind": self.kind,
            "frames": "×".join(map(str, self.size)) if self.cameras else "none",
            "cameras": ", ".join(self.cameras) or "none",
            "actions": self.action_space,
        }
        components = {"world": world_state(self.network, self.provenance)}
        save_alone(path, Checkpoint(self.header, self.steps, components), facts)

    def _model_planner(
        self, goal: Any, goal_state: Any, cost: UserCost | None, options: dict[str, Any], *, count: int
    ) -> ModelPlanner:
        objective = Objective(goal=read_goal(self.network, goal, goal_state, count=count), cost=cost)
        return ModelPlanner(self.network, objective, parse_search(options, self.kind))

    def _tracker(self) -> Tracker:
        if not (isinstance(self.network, ControlNetwork) and self.cameras):
            raise InputError("track follows the points of a control model with a camera, and this model has none")
        return Tracker(self.network, frames_to_tensor(self.provenance.starts["frames"][:, -1], self.network.device))

    def _task(self, reward: Any, terminated: Any, *, max_steps: int | None, temperature: float) -> ImaginedTask:
        if temperature:
            self._video_network("sampling")
        starts = self.provenance.starts
        return ImaginedTask(self.network, starts, reward=reward, terminated=terminated, max_steps=max_steps)

    def _video_network(self, purpose: str) -> VideoNetwork:
        if not isinstance(self.network, VideoNetwork):
            raise InputError(
                f"{purpose} needs a video model's tokens. A control model has keypoints instead, and cannot sample "
                "several futures."
            )
        return self.network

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
    if TRAINED_AS in stored.components:
        trained_as = stored.components[TRAINED_AS]
        return WorldModel(network, provenance, parse_header(trained_as, path), trained_as["step"])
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


def make_env(model: PathLike, device: str = "cpu", *, num_envs: int = 1, **options: Any) -> Any:
    """A saved model or a run's as an env, with the options of `as_env`.

    If `num_envs` is above 1, a control model gives that many as one batch, as `as_envs` does.
    """
    world = load_model(model)
    world.network.place(parse_group(MachineOptions, {"device": device}))
    return imagined_env(world, num_envs=num_envs, **options)


def imagined_env(world: WorldModel, *, num_envs: int = 1, **options: Any) -> Any:
    """What a training run makes of a model. A video model gives single envs, since stored runs in it hold those."""
    if world.kind == CONTROL and num_envs > 1:
        options.pop("render_mode", None)  # a batch draws whenever it is asked to
        return world.as_envs(num_envs, **options)
    return world.as_env(**options)


def _make_sampler(temperature: float, top_k: int | None, seed: int | None) -> Sampler:
    return Sampler.seeded(
        int(np.random.default_rng(seed).integers(SEED_LIMIT)),
        temperature=_checked_temperature(temperature),
        top_k=parse_value(values.optional(values.whole(1, max(fsq.LEVELS))), top_k, "top_k"),
    )


def _checked_temperature(temperature: float) -> float:
    return parse_value(values.real(0, _MAX_TEMPERATURE), temperature, "temperature")
