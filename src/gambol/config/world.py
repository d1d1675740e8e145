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
    """Output folder"""

    out: str | None = option(None, values.output_path, LAUNCH["out"].help)


@dataclass(frozen=True)
class JobOptions:
    """The run"""

    minutes: float | None = option(
        None,
        optional(real(0, 1e6, above=True)),
        "train for this many minutes (default: 15 for `world train`, and 3 for `world tune`)",
    )
    steps: int | None = option(
        None, optional(whole(1, MAX_STEPS)), "total gradient updates, as a budget in place of --minutes"
    )
    seed: int = option(0, OPTIONS["seed"].parse, OPTIONS["seed"].help)
    checkpoint_every: int | None = option(
        None, automatic(whole(1, MAX_STEPS)), "gradient updates between checkpoints (default: one checkpoint a minute)"
    )
    validations: int = option(
        12, whole(1, 10**5), "number of times that each stage of training is measured on the validation episodes"
    )

    def __post_init__(self) -> None:
        if self.minutes is not None and self.steps is not None:
            raise InputError("give minutes or steps, not both")


@dataclass(frozen=True)
class MachineOptions:
    """The machine"""

    device: str = option("cpu", values.device, OPTIONS["device"].help)
    threads: int | None = option(
        None, automatic(whole(1, 1024)), "CPU threads for the networks (default: one per core, up to 8)"
    )
    precision: str = option(
        "auto",
        choice("auto", "float32", "bfloat16"),
        "the number format to compute in: float32, bfloat16, or auto for bfloat16 on a CUDA GPU that supports it",
    )


@dataclass(frozen=True)
class ModelOptions:
    """The model (the preset sets what is not given)"""

    kind: str = option(
        VIDEO,
        choice(VIDEO, CONTROL),
        "video predicts whole frames of any scene; control tracks a few keypoints, and is the one for planning and "
        "for training a policy",
    )
    horizon: int = option(
        5, whole(1, 64), "number of future frames that the model predicts from the two that it is given"
    )
    points: int = option(16, whole(1, 256), "number of keypoints that a control model tracks in each frame")
    # A stored model that does not say takes the likeliest levels. The presets give new ones the mean.
    greedy: str = option(
        "likeliest",
        choice("likeliest", "mean"),
        "how a video model predicts without sampling: likeliest takes the most probable value of each digit of a "
        "token, and mean its expected value (default: mean for a new model)",
    )
    order: str = option(
        "parallel",
        choice("parallel", "sequential"),
        "whether a video model predicts a frame's patches all at once (parallel) or one by one (sequential)",
    )
    patch: int = option(
        8,
        whole(2, 64),
        "side in pixels of the square patches that a frame is cut into; it must be even for a video model",
    )
    tokens: int = option(2, whole(1, 16), "number of tokens that encode each patch in a video model")
    tokenizer_width: int = option(
        64,
        whole(8, 2048),
        "width of the image encoder, which is a video model's tokenizer or a control model's keypoint detector",
    )
    tokenizer_layers: int = option(2, whole(1, 48), "number of layers in the image encoder, and in its decoder")
    width: int = option(
        64,
        whole(8, 4096),
        "width of the dynamics network, which is a video model's transformer or a control model's MLPs",
    )
    layers: int = option(4, whole(1, 96), "number of layers in the dynamics network")
    heads: int = option(2, whole(1, 64), "number of attention heads in a video model's transformer")
    attend_every: int = option(4, whole(1, 96), "only every Nth layer of a video model's transformer has attention")
    key_pool: int = option(
        2, whole(1, 16), "make a video model's attention cheaper by pooling its keys over squares of N by N patches"
    )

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
        None,
        automatic(choice("tiny", "small", "base")),
        "the model's size: tiny, small or base (default: tiny on a CPU, and small on a GPU)",
    )
    init: str | None = option(
        None, optional(values.lasting_place), "fine-tune: start from the weights of this run's folder or saved model"
    )
    held_out: float = option(
        0.05,
        real(0, 0.4, above=True),
        "fraction of the episodes to keep for validation; as many again are kept for the final evaluation",
    )
    tokenizer_share: float = option(
        0.25,
        real(0, 0.95),
        "fraction of the budget that trains the image encoder, before the dynamics get the rest; 0 keeps the encoder "
        "of --init",
    )
    batch_size: int = option(
        8, whole(1, 2**16), "number of clips (short stretches of an episode) in each minibatch of the dynamics network"
    )
    tokenizer_batch: int = option(48, whole(1, 2**16), "number of images in each minibatch of the image encoder")
    loss: str = option(
        "motion",
        choice("motion", "global"),
        "the loss that trains a control model's keypoints: motion gives extra weight to what moves, and global "
        "weighs all pixels alike",
    )
    accumulate: int = option(
        1, whole(1, 2**12), "number of minibatches whose gradients are accumulated for each update"
    )
    learning_rate: float = option(0.02, real(0, 1, above=True), "peak learning rate of the Muon optimiser")


@dataclass(frozen=True)
class TuneOptions:
    """Tuning (the model's preset sets the group and the learning rate)"""

    method: str = option(
        "grpo",
        choice("grpo", "gradient"),
        "grpo samples several predictions and reinforces the better ones; gradient backpropagates the reward through "
        "the greedy prediction",
    )
    reward: str = option(
        "motion",
        choice("motion", "global"),
        "motion gives extra weight to errors in what moves, and global weighs all pixels alike",
    )
    credit: str = option(
        "cell",
        choice("cell", "rollout"),
        "cell gives each token its own advantage, from the error near its patch; rollout gives one to a whole "
        "prediction",
    )
    alpha: float = option(0.5, real(0), "weight in the reward of the error within the region that moves")
    beta: float = option(0.25, real(0), "weight in the reward of the error in the change from frame to frame")
    keep_motion: bool = option(
        True, switch, "add a bonus for motion whenever the model predicts less of it than it did before tuning"
    )
    group: int = option(8, whole(2, 1024), "number of predictions that GRPO samples and compares for each clip")
    batch_size: int = option(2, whole(1, 2**12), "number of clips (short stretches of an episode) in each update")
    epochs: int = option(1, whole(1, 64), "number of gradient steps on each batch of sampled predictions")
    clip: float = option(
        0.2, real(0, 1, above=True), "clipping range, as in PPO: how far a token's probability ratio may move from 1"
    )
    dual_clip: float = option(
        3, real(1, above=True), "upper bound on the probability ratio of a token whose advantage is negative"
    )
    kl: float = option(0.001, real(0), "weight of the penalty on the KL divergence from the untuned model")
    learning_rate: float = option(3e-4, real(0, 1, above=True), "peak learning rate of the Muon optimiser")


@dataclass(frozen=True)
class MetricOptions:
    """Evaluation"""

    clips: int | None = option(
        None,
        automatic(whole(2, 10**7)),
        "number of held-out clips to evaluate on (default: 256, or 64 for the preset base)",
    )
    perceptual: str = option(
        "ssim",
        choice(*DISTANCES),
        f"the perceptual distance between a predicted and a true frame: {', '.join(DISTANCES)}",
    )
    weights: str | None = option(
        None,
        optional(values.text),
        "pretrained weights for the perceptual distance: a .safetensors file, its folder, or hf://OWNER/NAME",
    )


@dataclass(frozen=True)
class WorldEvalOptions:
    """What to evaluate"""

    checkpoint: str | None = option(
        None, choice("best", "latest"), "which of a run's checkpoints to evaluate: best or latest (default: best)"
    )
    seed: int = option(0, OPTIONS["seed"].parse, "seed for sampling predictions")
    temperature: float = option(
        0.5,
        real(0, 100, above=True),
        "the lower sampling temperature that is evaluated beside greedy prediction and temperature 1",
    )
    top_k: int | None = option(
        None,
        optional(whole(1, 7)),
        "sample each digit of a token from only its K most probable values (default: from all)",
    )
    search: int | None = option(
        None,
        optional(whole(2, 1024)),
        "also evaluate sampling this many predictions and picking the best (default: no search)",
    )
    video: str | None = option(
        None, values.output_path, "write a video of true and predicted frames to this .mp4, .webm or .gif file"
    )
    report: str | None = option(
        None, values.output_path, "write an HTML page with the results and animated predictions to this file"
    )


@dataclass(frozen=True)
class PlanOptions:
    """The search for actions"""

    population: int = option(
        64,
        whole(2, 2**16),
        "number of action sequences that are tried in the model in each iteration (default: 64 for a video model, "
        "and 256 for a control model)",
    )
    iterations: int = option(
        3,
        whole(1, 1000),
        "number of iterations of the cross-entropy method for each plan (default: 3 for a video model, and 4 for a "
        "control model)",
    )
    elites: int = option(
        8,
        whole(1, 2**16),
        "number of best sequences to which the next iteration's distribution is fitted (default: 8 for a video "
        "model, and 24 in every 256 for a control model)",
    )
    noise: float = option(
        2,
        real(0, 4),
        "how smooth the tried sequences are, as the exponent of their coloured noise: 0 is white, 1 pink and 2 red "
        "(default: 2 for a video model, and 1 for a control model)",
    )
    seed: int = option(0, OPTIONS["seed"].parse, "seed for the search and for the episodes' starts")

    def __post_init__(self) -> None:
        if self.elites >= self.population:
            raise InputError(f"elites ({self.elites}) must be fewer than the population ({self.population})")


LATENT_SEARCH = {"population": 256, "iterations": 4, "elites": 24, "noise": 1.0}


@dataclass(frozen=True)
class GoalOptions:
    """The goal, for a world model's planner"""

    goal: tuple[str, ...] = option(
        (),
        values.names,
        "an image file that shows the scene to reach, or one file for each camera; without any goal, the planner "
        "seeks the reward that the model has learnt",
    )
    goal_state: tuple[float, ...] = option((), values.reals, "the values of the state vector to reach")

    @property
    def is_given(self) -> bool:
        return bool(self.goal or self.goal_state)


@dataclass(frozen=True)
class ControlOptions(GoalOptions):
    """Acting"""

    episodes: int = option(1, whole(1, 10**6), "number of episodes to play")
    steps: int | None = option(
        None,
        whole(1, 10**6),
        "length of an episode, in steps of the model (default: 50 with a goal, otherwise until the env ends it)",
    )
    horizon: int | None = option(
        None,
        whole(1, 1024),
        "number of the model's steps that each plan looks ahead (default: it depends on the model and the goal)",
    )
    replan_every: int | None = option(
        None,
        whole(1, 1024),
        "number of the model's steps to carry out before planning again (default: 1 or 2, depending on the model and "
        "the goal)",
    )
    track: bool = option(
        False, switch, "let a control model remember where its points were, for when things get in the camera's way"
    )
    video: str | None = option(
        None, values.output_path, "write a video of the episodes to this .mp4, .webm or .gif file"
    )
    env_kwargs: dict[str, Any] = option({}, values.keywords, OPTIONS["env_kwargs"].help)


@dataclass(frozen=True)
class WorldDataOptions(DataOptions):
    """Reading the data"""

    state: tuple[str, ...] | None = option(
        None,
        keys,
        "names of the columns, such as joint angles, that the model sees and predicts beside the frames (default: "
        "none)",
    )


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
