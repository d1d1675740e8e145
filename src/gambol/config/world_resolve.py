"""From what a user gave to the typed config of a `gambol world` command.

A flag overrides the config file, which overrides the model that the command starts from, which overrides the preset,
which overrides the defaults. Each value is parsed once, by `gather` or `parse_stored`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from gambol.config.declare import Option, options_of
from gambol.config.files import read_config_file
from gambol.config.objects import OBJECT_SETTINGS, DistractorOptions, ObjectOptions
from gambol.config.resolve import Settings, given_values, parse_value
from gambol.config.world import (
    CONTROL,
    KIND_OF_OPTION,
    LATENT_SEARCH,
    PRESETS,
    TRAIN_GROUPS,
    TUNE_GROUPS,
    VIDEO,
    ControlOptions,
    JobOptions,
    MachineOptions,
    MetricOptions,
    ModelOptions,
    PlanOptions,
    TrainOptions,
    TuneOptions,
    WorldDataOptions,
    WorldEvalOptions,
    table_of,
)
from gambol.errors import InputError, unknown_name

TRAINING_MINUTES = 15
TUNING_MINUTES = 3
BUDGET_OPTIONS = frozenset({"minutes", "steps"})
_VIEW_OPTIONS = ("camera", "state", "action", "size", "stride")  # what a model sees, whichever data it reads
_GRPO_OPTIONS = ("credit", "keep_motion", "group", "epochs", "clip", "dual_clip", "kl")
_GRADIENT_BATCH = 4
_WHERE_NOT_STORED = {"shape_share": 0.0}  # a run that was stored without this option goes on as it was trained

Group = TypeVar("Group")
Parsed = Mapping[str, Any]  # parsed values by option name, without those that are unset


@dataclass(frozen=True, kw_only=True)
class SourceModel:
    """What an existing model decides for a command that starts from it."""

    options: ModelOptions
    preset: str
    held_out: float
    data: Path  # what it last learnt from
    reading: WorldDataOptions  # and how it read that


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    """Which episodes to read, and how."""

    path: Path
    options: WorldDataOptions
    assumed: tuple[str, ...] = ()  # of "camera" and "state", those whose names come from other data, and may be absent


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """What every run that trains or tunes a world model has."""

    data: DataConfig
    job: JobOptions
    metrics: MetricOptions
    machine: MachineOptions

    def stored_options(self) -> dict[str, Any]:
        """The options for config.json, but for those of reading the data, which opening it settles."""
        return flat(self.job, self.metrics, self.machine)


@dataclass(frozen=True, kw_only=True)
class TrainConfig(RunConfig):
    """The config of `world train`."""

    training: TrainOptions
    model: ModelOptions
    objects: ObjectOptions

    @property
    def preset(self) -> str:
        assert self.training.preset is not None  # resolving chooses one
        return self.training.preset

    def stored_options(self) -> dict[str, Any]:
        return flat(self.job, self.training, self.model, self.objects) | super().stored_options()


@dataclass(frozen=True, kw_only=True)
class TuneConfig(RunConfig):
    """The config of `world tune`."""

    tuning: TuneOptions
    init: str | None  # where the untuned model is, or None if it was a Python object

    def stored_options(self) -> dict[str, Any]:
        return flat(self.job, self.tuning) | super().stored_options() | {"init": self.init}


@dataclass(frozen=True, kw_only=True)
class EvalConfig:
    """The config of `world eval`."""

    data: DataConfig
    evaluation: WorldEvalOptions
    metrics: MetricOptions
    distractors: DistractorOptions
    machine: MachineOptions


@dataclass(frozen=True, kw_only=True)
class PlanConfig:
    """The config of `world plan`."""

    control: ControlOptions
    planning: PlanOptions
    machine: MachineOptions


def parse_given(settings: Settings, table: Mapping[str, Option]) -> dict[str, Any]:
    """Parse flags or keywords, so that an error names the one at fault. What is unset is left out."""
    parsed = {name: parse_value(table[name].parse, value, origin) for name, (value, origin) in settings.items()}
    return _without_unset(parsed)


def parse_changeable(settings: Settings, changeable: Mapping[str, Option], *, kind: str) -> dict[str, Any]:
    """Parse what a user gave to `resume`, and refuse any option that this `kind` of run cannot change."""
    for name, setting in settings.items():
        if name not in changeable:
            raise InputError(f"{setting.origin} cannot change in a resumed {kind}")
    return parse_given(settings, changeable)


def gather(groups: tuple[Any, ...], settings: Settings, file: Any = None) -> dict[str, Any]:
    """The parsed options of a config file, and over them those of flags or keywords."""
    table = table_of(*groups)
    from_file = {} if file is None else _without_unset(given_values(read_config_file(file, table)))
    if BUDGET_OPTIONS & settings.keys():
        from_file = _without_budget(from_file)
    return from_file | parse_given(settings, table)


def parse_stored(groups: tuple[Any, ...], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Read the options of these groups from a file of gambol's, through the same checks as a user's."""
    table = table_of(*groups)
    known = {name: value for name, value in _without_unset(stored).items() if name in table}
    return _without_unset({name: parse_value(table[name].parse, value, name) for name, value in known.items()})


def stored_group(kind: type[Group], stored: Mapping[str, Any]) -> Group:
    """One group of options from a file of gambol's."""
    return group_from(kind, parse_stored((kind,), stored))


def flat(*groups: Any) -> dict[str, Any]:
    """The values of all these groups, by name."""
    return {entry.name: getattr(group, entry.name) for group in groups for entry in fields(group)}


def resolve_training(data: Path, given: Parsed, source: SourceModel | None) -> TrainConfig:
    """The config of a new training. `source` is the model that `--init` names."""
    if "objects" not in given:
        _refuse_idle(given, OBJECT_SETTINGS, "without objects")
    if source is None:
        is_on_cpu = group_from(MachineOptions, given).device.startswith("cpu")
        preset = given.get("preset", "tiny" if is_on_cpu else "small")
        inherited = {}
        data_config = DataConfig(path=data, options=group_from(WorldDataOptions, given))
    else:
        preset = given.get("preset", source.preset)
        inherited = flat(source.options) | {"held_out": source.held_out}
        data_config = _data_like(source, data, given)
    kind = given.get("kind", VIDEO if source is None else source.options.kind)
    _refuse_idle(given, tuple(name for name, own in KIND_OF_OPTION.items() if own != kind), f"on a {kind} model")
    config = _train_config(data_config, {**PRESETS[preset].options_for(kind), **inherited, **given, "preset": preset})
    if source is not None:
        _refuse_other_shape(source, config)
    elif config.training.tokenizer_share == 0:
        raise InputError(
            "a tokenizer_share of 0 needs --init: it skips training the image encoder, so that must come from another "
            "model"
        )
    return config


def resolve_tuning(data: Path | None, given: Parsed, source: SourceModel, *, init: str | None) -> TuneConfig:
    """The config of a new tuning, on the model's own data unless `data` names other episodes."""
    if source.options.kind == CONTROL:
        raise InputError(
            "tuning is for a video model. A control model learns from the motion reward in its training, so to "
            "improve one, train it further with `gambol world train --init`."
        )
    if given.get("method") == "gradient":
        _refuse_idle(given, _GRPO_OPTIONS, "with the method gradient")
        given = {"batch_size": _GRADIENT_BATCH, **given}
    if given.get("reward") == "global":
        _refuse_idle(given, ("alpha", "beta"), "with the global reward")
    preset = PRESETS[source.preset]
    return _tune_config(_data_like(source, data, given), {"clips": preset.clips, **preset.tuning, **given}, init)


def resolve_evaluation(data: Path | None, given: Parsed, source: SourceModel) -> EvalConfig:
    """The config of an evaluation, on the model's own data unless `data` names other episodes."""
    DistractorOptions.check(given)
    if source.options.kind == CONTROL:
        _refuse_idle(given, ("seed", "temperature", "top_k", "search"), "on a control model, which does not sample")
    return EvalConfig(
        data=_data_like(source, data, given),
        evaluation=group_from(WorldEvalOptions, given),
        metrics=group_from(MetricOptions, {"clips": PRESETS[source.preset].clips, **given}),
        distractors=group_from(DistractorOptions, given),
        machine=group_from(MachineOptions, given),
    )


def parse_search(keywords: Mapping[str, Any], kind: str) -> PlanOptions:
    """The options of the search, from a user's keywords."""
    table = options_of(PlanOptions)
    for name in keywords.keys() - table.keys():
        raise unknown_name("option", name, table)
    given = {name: parse_value(table[name].parse, value, name) for name, value in _without_unset(keywords).items()}
    return _search_options(given, kind)


def _search_options(given: Parsed, kind: str) -> PlanOptions:
    """The options of the search, with the defaults of this kind of model."""
    if kind != CONTROL:
        return group_from(PlanOptions, given)
    population = given.get("population", LATENT_SEARCH["population"])
    elites = max(1, round(population * LATENT_SEARCH["elites"] / LATENT_SEARCH["population"]))
    return group_from(PlanOptions, {**LATENT_SEARCH, "elites": elites, **given})


def resolve_planning(given: Parsed, kind: str) -> PlanConfig:
    return PlanConfig(
        control=group_from(ControlOptions, given),
        planning=_search_options(given, kind),
        machine=group_from(MachineOptions, given),
    )


def resolve_resumed(
    stored: Mapping[str, Any], changes: Parsed, *, is_tuning: bool, stored_data: str, moved_data: Path | None
) -> TrainConfig | TuneConfig:
    """The config of a run that goes on: its `stored` options, with the user's `changes`."""
    chosen = _WHERE_NOT_STORED | parse_stored(TUNE_GROUPS if is_tuning else TRAIN_GROUPS, stored)
    if BUDGET_OPTIONS & changes.keys():
        chosen = _without_budget(chosen)
    chosen |= changes
    data = DataConfig(
        path=moved_data or _existing_data(Path(stored_data)), options=group_from(WorldDataOptions, chosen)
    )
    return _tune_config(data, chosen, stored.get("init")) if is_tuning else _train_config(data, chosen)


def _train_config(data: DataConfig, chosen: Parsed) -> TrainConfig:
    return TrainConfig(
        data=data,
        job=_job_options(chosen, default_minutes=TRAINING_MINUTES),
        training=group_from(TrainOptions, chosen),
        model=group_from(ModelOptions, chosen),
        objects=group_from(ObjectOptions, chosen),
        metrics=group_from(MetricOptions, {"clips": PRESETS[chosen["preset"]].clips, **chosen}),
        machine=group_from(MachineOptions, chosen),
    )


def _tune_config(data: DataConfig, chosen: Parsed, init: str | None) -> TuneConfig:
    return TuneConfig(
        data=data,
        job=_job_options(chosen, default_minutes=TUNING_MINUTES),
        tuning=group_from(TuneOptions, chosen),
        init=init,
        metrics=group_from(MetricOptions, chosen),
        machine=group_from(MachineOptions, chosen),
    )


def _job_options(chosen: Parsed, *, default_minutes: float) -> JobOptions:
    job = group_from(JobOptions, chosen)
    return replace(job, minutes=default_minutes) if job.minutes is None and job.steps is None else job


def _data_like(source: SourceModel, path: Path | None, given: Parsed) -> DataConfig:
    """Read data the way that an existing model sees it."""
    path = path or _existing_data(source.data)
    reading = flat(source.reading)
    assumed: tuple[str, ...] = ()
    if path.resolve() != source.data:
        reading = {name: value for name, value in reading.items() if name in _VIEW_OPTIONS}
        assumed = tuple(name for name in ("camera", "state") if name not in given)
    options = group_from(WorldDataOptions, {**reading, **given})
    if options.size != source.reading.size:
        own, asked = ("×".join(map(str, size or ())) for size in (source.reading.size, options.size))
        raise InputError(f"the model's frames are {own}, and --size asks for {asked}")
    if options.stride != source.reading.stride:
        raise InputError(f"the model's stride is {source.reading.stride}, and --stride asks for {options.stride}")
    return DataConfig(path=path, options=options, assumed=assumed)


def _existing_data(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"the model's data is no longer at {path}. Name where it is now, or other data.")
    return path


def _refuse_other_shape(source: SourceModel, config: TrainConfig) -> None:
    own = flat(source.options) | {"preset": source.preset}
    asked = flat(config.model) | {"preset": config.preset}
    fixed = [name for name in own if name not in ("horizon", "greedy")]
    differences = [f"{name} is {own[name]}, not {asked[name]}" for name in fixed if own[name] != asked[name]]
    if differences:
        raise InputError(
            f"a fine-tuned model keeps the architecture of the --init model, whose {'; '.join(differences)}"
        )


def _refuse_idle(given: Parsed, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if name in given:
            raise InputError(f"{name} has no effect {reason}")


def group_from(kind: type[Group], chosen: Parsed) -> Group:
    """The group of those of the values that belong to it."""
    return kind(**{name: chosen[name] for name in options_of(kind) if name in chosen})


def _without_unset(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _without_budget(options: Parsed) -> dict[str, Any]:
    """A budget in either unit replaces an earlier one in the other."""
    return {name: value for name, value in options.items() if name not in BUDGET_OPTIONS}
