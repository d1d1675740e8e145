"""Expand --seeds and --sweep into the settings of each run."""

import itertools
import math
import re
from typing import Any

from gambol.config import values
from gambol.config.options import OPTIONS, belongs_to
from gambol.config.resolve import Setting, Settings, given_values, option_name, parse_value
from gambol.errors import InputError

MAX_RUNS = 10_000


def expand(from_file: Settings, flags: Settings) -> dict[str, Settings]:
    """Each run's settings by the name of its folder, such as "noise=pink,seed=1". A lone run's name is empty."""
    settings = _overlay(from_file, flags)
    common = {name: setting for name, setting in settings.items() if name in OPTIONS}
    listed = [("sweep", sweep) for sweep in settings["sweep"].value] if "sweep" in settings else []
    if "seeds" in settings:
        listed.append(("seeds", f"seed={','.join(settings['seeds'].value)}"))
    axes: dict[str, dict[str, Setting]] = {}
    for kind, sweep in listed:
        origin, (key, equals, listing) = settings[kind].origin, sweep.partition("=")
        if not equals:
            raise InputError(f"{origin}: expected OPTION=VALUE,VALUE, as in noise=white,pink, got {sweep!r}")
        name = parse_value(option_name, key, origin)
        merges = name == "env_kwargs"
        if name in flags and kind not in flags and not merges:
            continue  # a flag wins over a file's sweep
        if name in axes or (name in (flags if kind in flags else from_file) and not merges):
            raise InputError(f"{origin}: {name} is given twice")
        axes[name] = {}
        for word in values.split_at_commas(listing):
            label = re.sub(r"[^\w.+-]+", "-", word).strip("-")[-60:]
            setting = Setting(parse_value(OPTIONS[name].parse, word, f"{origin} {name}"), f"{origin} {name}")
            if setting in axes[name].values() or f"{name}={label}" in axes[name]:
                raise InputError(f"{origin}: {word} is given twice")
            axes[name][f"{name}={label}"] = setting
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"the sweep has {count:_} runs; the limit is {MAX_RUNS:_}")
    runs = {}
    for labels in itertools.product(*axes.values()):
        own = {name: axes[name][label] for name, label in zip(axes, labels, strict=True)}
        runs[",".join(labels)] = _overlay(_without_unneeded(common, given_values(own)), own)
    return runs


def _overlay(under: Settings, over: Settings) -> Settings:
    """The env's arguments are replaced one by one."""
    settings = under | over
    if "env_kwargs" in under and "env_kwargs" in over:
        settings["env_kwargs"] = Setting(
            under["env_kwargs"].value | over["env_kwargs"].value, over["env_kwargs"].origin
        )
    return settings


def _without_unneeded(common: Settings, swept: dict[str, Any]) -> Settings:
    """In a sweep over priors, algorithms or the like, an option goes only to the runs that it applies to."""
    unmet = {name for name in ("prior", "memory", "signals", "pixels", "cnn", "workers") if not swept.get(name, True)}
    if "algo" in swept:
        common = {name: setting for name, setting in common.items() if belongs_to(name, swept["algo"])}
    return {name: setting for name, setting in common.items() if OPTIONS[name].needs not in unmet}
