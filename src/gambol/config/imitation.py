"""The options of `gambol imitate`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from gambol.config import data, values
from gambol.config.data import DataOptions
from gambol.config.declare import option, options_of
from gambol.config.objects import OBJECT_SETTINGS, ONLINE, ObjectOptions
from gambol.config.options import MAX_STEPS, OPTIONS, Config
from gambol.config.resolve import Settings, parse_value
from gambol.config.values import automatic, optional, real, switch, whole
from gambol.config.world import OutOptions, table_of
from gambol.config.world_resolve import (
    BUDGET_OPTIONS,
    flat,
    gather,
    group_from,
    parse_changeable,
    parse_stored,
)
from gambol.errors import InputError

LONGEST_SIDE = 96  # to which larger frames shrink, unless --size says otherwise
_MAX_CHUNK = 256
_PLANS_PER_CHUNK = 4
_TARGET_INPUT_NOISE = 0.2
_NEEDS_ENV = ("env_kwargs", "wrappers", "pixels", "real_time", "episodes")


def _as_in_every_command(name: str) -> Any:
    """Declare an option of reading data again, since an imitation takes only some of them."""
    declared = options_of(DataOptions)[name]
    return option(declared.default, declared.parse, declared.help)


@dataclass(frozen=True)
class TrainingOptions:
    """The run"""

    minutes: float | None = option(
        None, optional(real(0, 1e6, above=True)), "train for this many minutes, in place of a number of --steps"
    )
    steps: int | None = option(
        None,
        optional(whole(1, MAX_STEPS)),
        "total gradient updates (default: 600 to 20,000, depending on the amount of data)",
    )
    seed: int = option(0, OPTIONS["seed"].parse, OPTIONS["seed"].help)
    held_out: float = option(
        0.05, real(0, 0.9), "fraction of the episodes to keep for validation; at least one is kept, unless this is 0"
    )
    batch_size: int | None = option(
        None,
        automatic(whole(2, 2**16)),
        "number of demonstrated steps in each minibatch (default: 512, or 128 with cameras)",
    )
    learning_rate: float = option(0.02, real(0, 1, above=True), "peak learning rate of the Muon optimiser")
    input_noise: float | None = option(
        None,
        automatic(real(0, 10)),
        "the most noise to add to the state in training, in standard deviations of the data, so that the policy "
        f"learns to recover (default: {_TARGET_INPUT_NOISE} if actions are position targets, otherwise 0)",
    )
    checkpoint_every: int | None = option(
        None, automatic(whole(1, MAX_STEPS)), "gradient updates between checkpoints (default: one checkpoint a minute)"
    )
    device: str = option("cpu", values.device, OPTIONS["device"].help)
    threads: int = option(1, OPTIONS["threads"].parse, OPTIONS["threads"].help)


@dataclass(frozen=True)
class ChunkOptions:
    """The policy"""

    chunk: int = option(
        16, whole(1, _MAX_CHUNK), "number of future actions that the policy predicts at once (an action chunk)"
    )
    replan_every: int | None = option(
        None,
        automatic(whole(1, _MAX_CHUNK)),
        "env steps until the policy predicts a new chunk (default: a quarter of --chunk if actions are position "
        "targets, otherwise 1)",
    )
    blend: int | None = option(
        None,
        automatic(whole(0, _MAX_CHUNK)),
        "env steps over which the old chunk fades into the new one (default: half of --replan-every)",
    )
    flow_steps: int = option(
        6,
        whole(1, 64),
        "number of flow-matching steps that turn noise into a chunk; 1 gives the mean of the demonstrated actions",
    )
    width: int = option(128, whole(8, 4096), "width of the network's hidden layers")
    max_action_change: float | None = option(
        None, OPTIONS["max_action_change"].parse, OPTIONS["max_action_change"].help
    )

    @property
    def quarter(self) -> int:
        """A quarter of a chunk, in steps."""
        return max(1, self.chunk // _PLANS_PER_CHUNK)

    @property
    def period(self) -> int:
        """The steps from one chunk to the next."""
        return self.replan_every or 1

    @property
    def blend_steps(self) -> int:
        return min(self.period // 2, self.chunk - self.period) if self.blend is None else self.blend

    def __post_init__(self) -> None:
        overlap = self.chunk - self.period
        if overlap < 0:
            raise InputError(f"--replan-every is {self.period}, but a chunk has only {self.chunk} actions")
        if self.blend_steps > overlap:
            raise InputError(
                f"--blend is {self.blend}, but two chunks overlap by only {overlap} steps. Lower it or --replan-every."
            )


@dataclass(frozen=True)
class ColumnOptions:
    """Reading the data"""

    camera: tuple[str, ...] | None = option(
        None,
        data.keys,
        "names of the cameras that the policy sees, or none; `gambol inspect` lists them (default: those that the "
        "env observes, or else the first)",
    )
    state: tuple[str, ...] | None = option(
        None,
        data.keys,
        "columns that form the policy's state vector, each as NAME or NAME[START:STOP], or none (default: the "
        "format's usual ones)",
    )
    action: tuple[str, ...] | None = option(
        None, data.keys, "names of the columns that form the action vector (default: the format's usual ones)"
    )
    size: data.Size | None = option(
        None,
        optional(data.size),
        "resize frames to this size in pixels: one number for a square, or HEIGHTxWIDTH (default: at most "
        f"{LONGEST_SIDE} a side)",
    )
    actions_lead: str | None = _as_in_every_command("actions_lead")
    pixel_range: tuple[float, float] | None = _as_in_every_command("pixel_range")
    max_pixels: int = _as_in_every_command("max_pixels")
    max_gb: float = _as_in_every_command("max_gb")


@dataclass(frozen=True)
class PlayOptions:
    """Evaluating in an env (with --env)"""

    env_keys: dict[str, str] = option(
        {},
        data.pairs,
        "which key of the env's observation holds which column of the data, where their names do not match",
    )
    env_kwargs: dict[str, Any] = option({}, values.keywords, OPTIONS["env_kwargs"].help)
    wrappers: tuple[str, ...] = option((), values.names, OPTIONS["wrappers"].help)
    pixels: bool = option(False, switch, OPTIONS["pixels"].help)
    real_time: float | None = option(
        None, OPTIONS["real_time"].parse, "step the env at this rate in Hz, here and in a later `gambol eval`"
    )
    episodes: int = option(
        20,
        whole(0, 10**6),
        "number of episodes to play after training; with 0 the env only supplies its observation and action spaces",
    )


GROUPS = (TrainingOptions, ChunkOptions, ColumnOptions, ObjectOptions, PlayOptions)
TABLE = table_of(OutOptions, *GROUPS)
# What a resumed run may change: its length, where it runs, and how the env is reached.
CHANGEABLE = {
    name: TABLE[name]
    for name in ("minutes", "steps", "device", "threads", "checkpoint_every", "env_kwargs", "wrappers")
}


@dataclass(frozen=True)
class ImitationConfig:
    """All options of an imitation, resolved. `env` is the name of the env to play in, and empty without one."""

    training: TrainingOptions
    policy: ChunkOptions
    columns: ColumnOptions
    objects: ObjectOptions
    play: PlayOptions
    env: str

    @classmethod
    def from_flat(cls, given: Mapping[str, Any], env: str) -> Self:
        """Group values that are already parsed, and refuse those that contradict each other."""
        if given.keys() >= BUDGET_OPTIONS:
            raise InputError("give --minutes or --steps, and not both")
        return cls(
            training=group_from(TrainingOptions, given),
            policy=group_from(ChunkOptions, given),
            columns=group_from(ColumnOptions, given),
            objects=group_from(ObjectOptions, given),
            play=group_from(PlayOptions, given),
            env=env,
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], changes: Mapping[str, Any] | None = None) -> Self:
        """Read stored options through the same checks as a user's. A budget among the `changes` replaces theirs."""
        given = parse_stored(GROUPS, stored)
        changes = changes or {}
        if BUDGET_OPTIONS & changes.keys():
            given = {name: value for name, value in given.items() if name not in BUDGET_OPTIONS}
        env = stored.get("env")
        return cls.from_flat(given | dict(changes), parse_value(values.text, env, "env") if env else "")

    def settled(self, *, has_position_targets: bool) -> Self:
        """Choose the options that depend on the kind of action.

        A servo holds a robot to position targets, so those can run for a while without feedback, and a disturbed state
        with an unchanged target shows how to recover. With speeds or forces the policy is itself the feedback loop. It
        must then act on every step's observation at once, and noise would teach it to ignore small errors.
        """
        policy = self.policy
        training = self.training
        if policy.replan_every is None:
            policy = replace(policy, replan_every=policy.quarter if has_position_targets else 1)
        if training.input_noise is None:
            training = replace(training, input_noise=_TARGET_INPUT_NOISE if has_position_targets else 0.0)
        return replace(self, policy=replace(policy, blend=policy.blend_steps), training=training)

    def flat(self) -> dict[str, Any]:
        """Every option by its flag's name."""
        return flat(self.training, self.policy, self.columns, self.objects, self.play) | {"env": self.env or None}

    def to_json(self) -> dict[str, Any]:
        return values.options_to_json(self.flat())

    def agent_config(self) -> Config:
        """The options by which `eval`, `record` and `predict` treat any agent. One env is played at a time."""
        play = self.play
        return Config.from_flat(
            {
                "seed": self.training.seed,
                "threads": self.training.threads,
                "envs": 1,
                "env_kwargs": play.env_kwargs,
                "wrappers": play.wrappers,
                "pixels": play.pixels,
                "real_time": play.real_time,
                "image_size": LONGEST_SIDE if self.columns.size is None else max(self.columns.size),
                "frame_stack": 1,
                "max_action_change": self.policy.max_action_change,
            }
        )


def gather_options(settings: Settings, file: Any, *, has_env: bool) -> dict[str, Any]:
    """The parsed options of a config file, and over them those of flags or keywords."""
    given = gather((OutOptions, *GROUPS), settings, file)
    for name in _NEEDS_ENV:
        if given.get(name) and not has_env:
            raise InputError(f"--{name.replace('_', '-')} has no effect without --env")
    for name in OBJECT_SETTINGS:
        if name in given and "objects" not in given:
            raise InputError(f"--{name.replace('_', '-')} has no effect without --objects")
    if given.get("objects") == ONLINE:
        raise InputError(
            "imitate does not mine objects from its data, so --objects cannot be online. Give --objects a file from "
            "`gambol objects mine`, or shapes."
        )
    return given


def parse_changes(settings: Settings) -> dict[str, Any]:
    """Parse what a user gave to `resume`."""
    return parse_changeable(settings, CHANGEABLE, kind="imitation")
