"""Expand --seeds and --sweep into the settings of each run."""

import itertools
import math
import re
from dataclasses import dataclass, replace
from typing import Any, Self

from gambol.config import values
from gambol.config.options import OPTIONS, belongs_to
from gambol.config.resolve import Setting, Settings, given_values, option_name, parse_value
from gambol.errors import InputError

MAX_RUNS = 10_000
LONE_RUN = ""  # the name of a run that is no part of a sweep
_MAX_LABEL_LENGTH = 60
# Other options need these to be on. Each is also the name of that need in `resolve.CONDITIONS`.
_FEATURES = ("prior", "memory", "signals", "pixels", "cnn", "workers")
Axis = dict[str, Setting]  # the values of one swept option, by labels such as "noise=pink"


@dataclass(frozen=True)
class Launch:
    """What one `gambol train` starts: a lone run or a sweep, and where."""

    runs: dict[str, Settings]  # by the names of their folders
    out: str | None
    jobs: int | None

    @property
    def is_sweep(self) -> bool:
        return LONE_RUN not in self.runs

    @property
    def kind(self) -> str:
        """A word for the name of its folder."""
        if self.is_sweep:
            return "sweep"
        return given_values(self.runs[LONE_RUN]).get("algo", OPTIONS["algo"].default)

    def with_env_kwargs(self, kwargs: dict[str, Any], *, origin: str) -> Self:
        """Give every run's env these arguments, under any that the user gave."""
        added = {"env_kwargs": Setting(kwargs, origin)}
        return replace(self, runs={name: _overlay(added, settings) for name, settings in self.runs.items()})


def resolve_launch(from_file: Settings, flags: Settings) -> Launch:
    """Sort the settings of a config file and of the flags, which win, into runs and their placement."""
    runs = expand(from_file, flags)
    is_sweep = LONE_RUN not in runs
    settings = from_file | flags
    jobs = resolve_jobs(settings if is_sweep else flags, is_sweep=is_sweep)
    return Launch(runs, out=given_values(settings).get("out"), jobs=jobs)


def resolve_jobs(settings: Settings, *, is_sweep: bool) -> int | None:
    """How many runs go at a time, or None for gambol to choose."""
    if "jobs" in settings and not is_sweep:
        raise InputError("--jobs applies only to a sweep, from --seeds or --sweep")
    return given_values(settings).get("jobs")


def expand(from_file: Settings, flags: Settings) -> dict[str, Settings]:
    """Each run's settings by the name of its folder, such as "noise=pink,seed=1", or by `LONE_RUN`."""
    common = {name: setting for name, setting in _overlay(from_file, flags).items() if name in OPTIONS}
    axes = _axes(from_file, flags)
    count = math.prod(map(len, axes.values()))
    if count > MAX_RUNS:
        raise InputError(f"the sweep has {count:_} runs; the limit is {MAX_RUNS:_}")
    runs = {}
    for labels in itertools.product(*axes.values()):
        own = {name: axes[name][label] for name, label in zip(axes, labels, strict=True)}
        runs[",".join(labels)] = _overlay(_without_unneeded(common, given_values(own)), own)
    return runs


def _axes(from_file: Settings, flags: Settings) -> dict[str, Axis]:
    """The values of each swept option, with the seed last."""
    settings = from_file | flags
    listed = [("sweep", sweep) for sweep in settings["sweep"].value] if "sweep" in settings else []
    if "seeds" in settings:
        listed.append(("seeds", f"seed={','.join(settings['seeds'].value)}"))
    axes: dict[str, Axis] = {}
    for listed_under, sweep in listed:
        origin = settings[listed_under].origin
        key, equals, listing = sweep.partition("=")
        if not equals:
            raise InputError(f"{origin}: expected OPTION=VALUE,VALUE, as in noise=white,pink, got {sweep!r}")
        name = parse_value(option_name, key, origin)
        is_from_file = listed_under not in flags
        replaces = name != "env_kwargs"  # the env's arguments are merged instead
        if replaces and is_from_file and name in flags:
            continue  # a flag wins over a file's sweep
        if name in axes or (replaces and name in (from_file if is_from_file else flags)):
            raise InputError(f"{origin}: {name} is given twice")
        axes[name] = _axis(name, listing, origin)
    return axes


def _axis(name: str, listing: str, origin: str) -> Axis:
    axis: Axis = {}
    for word in values.split_at_commas(listing):
        fit_for_a_folder = re.sub(r"[^\w.+-]+", "-", word).strip("-")[-_MAX_LABEL_LENGTH:]
        label = f"{name}={fit_for_a_folder}"
        setting = Setting(parse_value(OPTIONS[name].parse, word, f"{origin} {name}"), f"{origin} {name}")
        if label in axis or setting in axis.values():
            raise InputError(f"{origin}: {word} is given twice")
        axis[label] = setting
    return axis


def _overlay(under: Settings, over: Settings) -> Settings:
    """Lay settings over others. The env's arguments are replaced one by one."""
    settings = under | over
    if "env_kwargs" in under and "env_kwargs" in over:
        merged = under["env_kwargs"].value | over["env_kwargs"].value
        settings["env_kwargs"] = Setting(merged, over["env_kwargs"].origin)
    return settings


def _without_unneeded(common: Settings, swept: dict[str, Any]) -> Settings:
    """In a sweep over priors, algorithms or the like, an option goes only to the runs that it applies to."""
    if "algo" in swept:
        common = {name: setting for name, setting in common.items() if belongs_to(name, swept["algo"])}
    turned_off = {name for name in _FEATURES if name in swept and not swept[name]}
    return {name: setting for name, setting in common.items() if OPTIONS[name].needs not in turned_off}
