"""The options of the `gambol world` commands, and the presets of a model's size."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gambol.config import values
from gambol.config.data import DISTANCES, DataOptions, Size, keys
from gambol.config.declare import Option, option, options_of
from gambol.config.objects import DistractorOptions, ObjectOptions
from gambol.config.options import LAUNCH, MAX_STEPS, OPTIONS
from gambol.config.values import automatic, choice, optional, real, switch, whole
from gambol.errors import InputError

CONTEXT = 2  # the number of frames that a prediction starts from
VIDEO = "video"
CONTROL = "control"


# The docstring of each group of options is its title in `--help`.


@dataclass(frozen=True)
class OutOptions:
    """Where the run goes"""

    out: str | None = option(None, values.output_path, LAUNCH["out"].help)


@dataclass(frozen=True)
class JobOptions:
    """The run"""

    minutes: float | None = option(None, optional(real(0, 1e6, above=True)), "of learning; 15, or 3 to tune, if unset")
    steps: int | None = option(None, optional(whole(1, MAX_STEPS)), "updates in all, in place of --minutes")
    seed: int = option(0, OPTIONS["seed"].parse, OPTIONS["seed"].help)
    checkpoint_every: int | None = option(
        None, automatic(whole(1, MAX_STEPS)), "updates between checkpoints; each minute if unset"
    )
    validations: int = option(12, whole(1, 10**5), "times that each stage is measured on the validation episodes")

    def __post_init__(self) -> None:
        if self.minutes is not None and self.steps is not None:
            raise InputError("give minutes or steps, not both")


@dataclass(frozen=True)
class MachineOptions:
    """The machine"""

    device: str = option("cpu", values.device, OPTIONS["device"].help)
    threads: int | None = option(None, automatic(whole(1, 1024)), "CPU threads; one per core, up to 8, if unset")
    precision: str = option("auto", choice("auto", "float32", "bfloat16"), "auto takes bfloat16 where CUDA has it")


@dataclass(frozen=True)
class ModelOptions:
    """The model (the preset sets what is not given)"""

    kind: str = option(VIDEO, choice(VIDEO, CONTROL), "video predicts any picture; control is compact, for planning")
    horizon: int = option(5, whole(1, 64), "frames to predict from one context")
    points: int = option(16, whole(1, 256), "points that a control model finds in each frame")
    # A stored model that does not say takes the likeliest levels. The presets give new ones the mean.
    greedy: str = option(
        "likeliest", choice("likeliest", "mean"), "a greedy digit is its likeliest level, or the mean of its levels"
    )
    order: str = option("parallel", choice("parallel", "sequential"), "a frame's cells at once, or one by one")
    patch: int = option(8, whole(2, 64), "side of a cell, in pixels; even")
    tokens: int = option(2, whole(1, 16), "tokens for each cell")
    tokenizer_width: int = option(64, whole(8, 2048), "features of a cell in the tokenizer, or the point encoder")
    tokenizer_layers: int = option(2, whole(1, 48), "layers of the encoder, and of the decoder")
    width: int = option(64, whole(8, 4096), "features in the transformer, or the networks on latents")
    layers: int = option(4, whole(1, 96), "layers of the transformer, or of the networks on latents")
    heads: int = option(2, whole(1, 64), "heads of attention")
    attend_every: int = option(4, whole(1, 96), "one layer in this many has attention")
    key_pool: int = option(2, whole(1, 16), "side of the squares of cells that share a key")

    def __post_init__(self) -> None:
        if self.kind == CONTROL:
            return
        if self.patch % 2:
            raise InputError(f"patch must be even, got {self.patch}")
        if self.width % self.heads:
            raise InputError(f"heads must divide width, got {self.heads} and {self.width}")
        if self.attend_every > self.layers:
            raise InputError(f"attend_every ({self.attend_every}) is more than the layers ({self.layers})")


@dataclass(frozen=True)
class TrainOptions:
    """Training (the preset sets what is not given)"""

    preset: str | None = option(
        None, automatic(choice("tiny", "small", "base")), "tiny, small or base; if unset, tiny on a CPU and else small"
    )
    init: str | None = option(None, optional(values.lasting_place), "a world model to fine-tune")
    held_out: float = option(
        0.05, real(0, 0.4, above=True), "share of the episodes for validation, and as many for the evaluation"
    )
    tokenizer_share: float = option(0.25, real(0, 0.95), "of the budget; 0 keeps the tokenizer of --init")
    batch_size: int = option(8, whole(1, 2**16), "clips in a pass of the transformer, or of the networks on latents")
    tokenizer_batch: int = option(48, whole(1, 2**16), "crops in a pass of the tokenizer, or frames of the points")
    loss: str = option(
        "motion", choice("motion", "global"), "of a control model's points; global has no region and delta losses"
    )
    accumulate: int = option(1, whole(1, 2**12), "passes for each update")
    learning_rate: float = option(0.02, real(0, 1, above=True), "of Muon, at its peak")


@dataclass(frozen=True)
class TuneOptions:
    """Tuning (the model's preset sets the group and the learning rate)"""

    method: str = option("grpo", choice("grpo", "gradient"), "grpo tunes samples, and gradient the greedy prediction")
    reward: str = option("motion", choice("motion", "global"), "global leaves out the region and delta losses")
    credit: str = option("cell", choice("cell", "rollout"), "an advantage for each cell, or one for a whole rollout")
    alpha: float = option(0.5, real(0), "weight of the loss in the moving region")
    beta: float = option(0.25, real(0), "weight of the loss in the change between frames")
    keep_motion: bool = option(
        True, switch, "pay for motion as far as it takes to keep the untuned model's share of it"
    )
    group: int = option(8, whole(2, 1024), "rollouts of each clip")
    batch_size: int = option(2, whole(1, 2**12), "clips for each update")
    epochs: int = option(1, whole(1, 64), "steps of the optimiser on each batch of rollouts")
    clip: float = option(0.2, real(0, 1, above=True), "how far a token's ratio may go from 1")
    dual_clip: float = option(3, real(1, above=True), "largest ratio that counts against a negative advantage")
    kl: float = option(0.001, real(0), "weight of the KL from the untuned model")
    learning_rate: float = option(3e-4, real(0, 1, above=True), "of Muon, at its peak")


@dataclass(frozen=True)
class MetricOptions:
    """Evaluation"""

    clips: int | None = option(None, automatic(whole(2, 10**7)), "clips to evaluate on; the preset's if unset")
    perceptual: str = option("ssim", choice(*DISTANCES), ", ".join(DISTANCES))
    weights: str | None = option(None, optional(values.text), "the distance's: a folder, a file or hf://OWNER/NAME")


@dataclass(frozen=True)
class WorldEvalOptions:
    """What to evaluate"""

    checkpoint: str | None = option(None, choice("best", "latest"), "of a run: best or latest (default: best)")
    seed: int = option(0, OPTIONS["seed"].parse, "seed of the samples")
    temperature: float = option(0.5, real(0, 100, above=True), "of cool sampling")
    top_k: int | None = option(None, optional(whole(1, 7)), "sample each digit from its k likeliest levels")
    search: int | None = option(None, optional(whole(2, 1024)), "also search among this many futures")
    video: str | None = option(None, values.output_path, "draw predictions into this .mp4, .webm or .gif file")
    report: str | None = option(None, values.output_path, "write a page with the table and moving pictures")


@dataclass(frozen=True)
class PlanOptions:
    """Planning (these defaults are a video model's; a control model tries 256 sequences, 4 times, with 24 elites)"""

    population: int = option(64, whole(2, 2**16), "sequences of actions tried in each iteration")
    iterations: int = option(3, whole(1, 1000), "of the cross-entropy method")
    elites: int = option(8, whole(1, 2**16), "best sequences that the next iteration starts from")
    noise: float = option(2, real(0, 4), "β of the coloured noise that varies the actions")
    seed: int = option(0, OPTIONS["seed"].parse, "seed of the noise, and of the episodes")

    def __post_init__(self) -> None:
        if self.elites >= self.population:
            raise InputError(f"elites ({self.elites}) must be fewer than the population ({self.population})")


LATENT_SEARCH = {"population": 256, "iterations": 4, "elites": 24, "noise": 1.0}


@dataclass(frozen=True)
class GoalOptions:
    """The goal, for a world model"""

    goal: tuple[str, ...] = option((), values.names, "a picture of the goal, or one for each camera")
    goal_state: tuple[float, ...] = option((), values.reals, "the state to reach; with no goal it plans for the reward")

    @property
    def is_given(self) -> bool:
        return bool(self.goal or self.goal_state)


@dataclass(frozen=True)
class ControlOptions(GoalOptions):
    """Acting"""

    episodes: int = option(1, whole(1, 10**6), "episodes to play")
    steps: int | None = option(
        None, whole(1, 10**6), "steps of the model in an episode; if unset, 50 towards a goal, and else the env's own"
    )
    horizon: int | None = option(None, whole(1, 1024), "steps to look ahead; it depends on the model if unset")
    replan_every: int | None = option(None, whole(1, 1024), "steps between plans; 1 or 2 if unset")
    video: str | None = option(None, values.output_path, "film into this .mp4, .webm or .gif file")
    env_kwargs: dict[str, Any] = option({}, values.keywords, OPTIONS["env_kwargs"].help)


@dataclass(frozen=True)
class WorldDataOptions(DataOptions):
    """Reading the data"""

    state: tuple[str, ...] | None = option(None, keys, "vectors that the model also sees and predicts; none if unset")


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A size of model, with the options that suit it."""

    side: int | Size  # the longest that larger frames are shrunk to, or the size of all frames
    clips: int  # for an evaluation
    training: Mapping[str, Any] = field(default_factory=dict)
    tuning: Mapping[str, Any] = field(default_factory=dict)
    control: Mapping[str, Any] = field(default_factory=dict)  # in place of `training`, for a control model

    def options_for(self, kind: str) -> Mapping[str, Any]:
        """The options of training a new model of this kind."""
        return {**_CONTROL_TRAINING, **self.control} if kind == CONTROL else {"greedy": "mean", **self.training}

    def size_for(self, size: Size) -> Size:
        """The size at which the model sees frames that are stored at this size."""
        if not isinstance(self.side, int):
            return self.side
        scale = min(1, self.side / max(size))
        return max(1, round(scale * size[0])), max(1, round(scale * size[1]))


_CONTROL_TRAINING = {
    "patch": 4,
    "tokenizer_width": 32,
    "tokenizer_layers": 3,
    "width": 128,
    "layers": 3,
    "tokenizer_share": 0.45,
    "batch_size": 256,
    "learning_rate": 0.01,
}
# Options that only one kind of model has.
KIND_OF_OPTION = dict.fromkeys(("order", "tokens", "heads", "attend_every", "key_pool", "greedy"), VIDEO) | {
    "points": CONTROL,
    "loss": CONTROL,
}

PRESETS = {
    "tiny": Preset(side=64, clips=256),
    "small": Preset(
        side=128,
        clips=256,
        training={
            "tokens": 3,
            "tokenizer_width": 192,
            "tokenizer_layers": 4,
            "width": 256,
            "layers": 8,
            "heads": 4,
            "attend_every": 2,
            "batch_size": 16,
            "tokenizer_batch": 128,
            "learning_rate": 0.01,
        },
        tuning={"group": 16, "learning_rate": 1.5e-4},
        control={
            "points": 24,
            "tokenizer_width": 64,
            "tokenizer_layers": 6,
            "width": 256,
            "layers": 4,
            "batch_size": 1024,
            "tokenizer_batch": 192,
        },
    ),
    "base": Preset(
        side=(256, 320),
        clips=64,
        training={
            "horizon": 7,
            "order": "sequential",
            "patch": 32,
            "tokens": 4,
            "tokenizer_width": 768,
            "tokenizer_layers": 4,
            "width": 1152,
            "layers": 12,
            "heads": 18,
            "attend_every": 1,
            "key_pool": 1,
            "batch_size": 4,
            "tokenizer_batch": 32,
            "accumulate": 8,
            "learning_rate": 0.003,
        },
        tuning={"group": 16, "learning_rate": 5e-5},
        control={
            "points": 32,
            "patch": 8,
            "tokenizer_width": 128,
            "tokenizer_layers": 8,
            "width": 512,
            "layers": 6,
            "batch_size": 2048,
            "tokenizer_batch": 192,
            "learning_rate": 0.005,
        },
    ),
}


def table_of(*groups: Any) -> dict[str, Option]:
    """The options of all these groups, by name."""
    return {name: entry for group in groups for name, entry in options_of(group).items()}


TRAIN_GROUPS = (
    OutOptions,
    JobOptions,
    TrainOptions,
    ModelOptions,
    WorldDataOptions,
    ObjectOptions,
    MetricOptions,
    MachineOptions,
)
TUNE_GROUPS = (OutOptions, JobOptions, TuneOptions, WorldDataOptions, MetricOptions, MachineOptions)
EVAL_GROUPS = (WorldEvalOptions, MetricOptions, DistractorOptions, WorldDataOptions, MachineOptions)
PLAN_GROUPS = (ControlOptions, PlanOptions, MachineOptions)
# What `resume` may change. None of it changes what an update computes, but for the precision.
CHANGEABLE = {
    name: entry for name, entry in table_of(MachineOptions, MetricOptions, JobOptions).items() if name != "seed"
}
