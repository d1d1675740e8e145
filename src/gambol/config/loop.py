"""The options of `gambol world loop`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from gambol.config import data, values
from gambol.config.declare import option
from gambol.config.files import read_config_file
from gambol.config.objects import OBJECT_SETTINGS, ONLINE
from gambol.config.options import MAX_STEPS, OPTIONS
from gambol.config.resolve import Setting, Settings, given_values
from gambol.config.values import automatic, optional, real, switch, whole
from gambol.config.world import CONTROL, TRAIN_GROUPS, MachineOptions, OutOptions, table_of
from gambol.config.world_resolve import flat, group_from, parse_changeable, parse_given
from gambol.errors import InputError

_HELD_OUT = 0.03


@dataclass(frozen=True)
class LoopOptions:
    """The loop"""

    steps: int = option(150_000, whole(1, MAX_STEPS), "total env steps to collect over all rounds")
    minutes: float = option(
        30,
        real(0, 1e6, above=True),
        "time budget for the whole run, in minutes; at most half goes to acting in the env, so a slow env collects "
        "fewer steps",
    )
    updates: int | None = option(
        None,
        optional(whole(1, MAX_STEPS)),
        "total gradient updates of the model, as a budget in place of --minutes; this makes a run repeatable",
    )
    rounds: int = option(
        4, whole(1, 1000), "number of rounds; each one explores, trains the model, and practises reaching goals"
    )
    noise: str | None = option(
        None,
        automatic(values.spec),
        "the exploration noise of the first round, before there is a model, such as pink or PERLIN_0.1 (default: "
        "Perlin noise of another speed in each episode)",
    )
    paste: bool = option(
        True,
        switch,
        "teach the model to ignore distractors by pasting moving objects and random shapes onto the last "
        "round's training frames",
    )
    seed: int = option(0, OPTIONS["seed"].parse, OPTIONS["seed"].help)


@dataclass(frozen=True)
class SceneOptions:
    """The env"""

    env_kwargs: dict[str, Any] = option({}, values.keywords, OPTIONS["env_kwargs"].help)
    wrappers: tuple[str, ...] = option((), values.names, OPTIONS["wrappers"].help)
    camera: tuple[str, ...] | None = option(
        None,
        data.keys,
        "keys of the observation's images that the model sees, or render for the env's rendered frame (default: all "
        "images, or the rendered frame if there are none)",
    )
    state: tuple[str, ...] | None = option(
        None,
        data.keys,
        "keys of the observation's vectors that the model sees, or none (default: all if the observation also has an "
        "image, otherwise none)",
    )
    size: data.Size = option(
        (64, 64), data.size, "size of the model's frames in pixels: one number for a square, or HEIGHTxWIDTH"
    )
    stride: int = option(
        5,
        whole(1, 100),
        "number of env steps in one step of the model; things should move by a few pixels in that time",
    )
    episode_steps: int = option(60, whole(2, 10**6), "cut each episode off after this many steps of the model")


GROUPS = (LoopOptions, SceneOptions, MachineOptions)
# The options of `world train` that each round's fitting takes.
MODEL = {
    name: table_of(*TRAIN_GROUPS)[name]
    for name in (
        *("preset", "points", "horizon", "width", "layers", "tokenizer_width", "tokenizer_layers"),
        *("batch_size", "tokenizer_batch", "learning_rate", "clips", "objects", *OBJECT_SETTINGS),
    )
}
TABLE = table_of(OutOptions, *GROUPS) | MODEL
CHANGEABLE = {
    name: TABLE[name] for name in ("steps", "minutes", "device", "threads", "precision", "env_kwargs", "wrappers")
}


@dataclass(frozen=True, kw_only=True)
class LoopConfig:
    """All options of a loop. `model` holds only those of `MODEL` that were given."""

    loop: LoopOptions
    scene: SceneOptions
    machine: MachineOptions
    model: Mapping[str, Any]

    @classmethod
    def from_flat(cls, given: Mapping[str, Any]) -> Self:
        """Group values that are already parsed."""
        model = {name: given[name] for name in MODEL if name in given}
        return cls(
            loop=group_from(LoopOptions, given),
            scene=group_from(SceneOptions, given),
            machine=group_from(MachineOptions, given),
            model=model,
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], changes: Mapping[str, Any]) -> Self:
        """Read stored options through the same checks as a user's."""
        known = {name: Setting(value, name) for name, value in stored.items() if name in TABLE and value is not None}
        return cls.from_flat(parse_given(known, TABLE) | dict(changes))

    def to_json(self) -> dict[str, Any]:
        return values.options_to_json(flat(self.loop, self.scene, self.machine) | dict(self.model))

    def fitting_options(self, *, is_last: bool) -> dict[str, Any]:
        """The options of `world train` for a round. Only the last round's model needs to ignore objects."""
        options = {"kind": CONTROL, "held_out": _HELD_OUT, **self.model, **self.machine_options()}
        if is_last and self.loop.paste:
            return {"objects": ONLINE} | options
        return {name: value for name, value in options.items() if name not in ("objects", *OBJECT_SETTINGS)}

    def machine_options(self) -> dict[str, Any]:
        return {name: value for name, value in flat(self.machine).items() if value is not None}


def gather_options(settings: Settings, file: Any) -> dict[str, Any]:
    """The parsed options of a config file, and over them those of flags or keywords."""
    from_file = {} if file is None else given_values(read_config_file(file, TABLE))
    given = {name: value for name, value in from_file.items() if value is not None} | parse_given(settings, TABLE)
    if {"minutes", "updates"} <= given.keys():
        raise InputError("give --minutes or --updates, and not both")
    for name in ("objects", *OBJECT_SETTINGS):
        if name in given and not given.get("paste", True):
            raise InputError(f"--{name.replace('_', '-')} has no effect with --no-paste")
    return given


def parse_changes(settings: Settings) -> dict[str, Any]:
    """Parse what a user gave to `resume`."""
    return parse_changeable(settings, CHANGEABLE, kind="loop")
