"""Expand --seeds and --sweep into the settings of each run."""

import itertools
import math
import re

from gambol.config import values
from gambol.config.options import OPTIONS
from gambol.config.resolve import Setting, Settings, option_name, parse_value
from gambol.errors import InputError

MAX_RUNS = 10_000


def expand(from_file: Settings, flags: Settings) -> dict[str, Settings]:
    """Each run's settings by the name of its folder, such as "noise=pink,seed=1". A lone run's name is empty."""
    settings = from_file | flags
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
        if name in flags and kind not in flags:
            continue  # a flag wins over a file's sweep
        if name in axes or name in (flags if kind in flags else from_file):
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
    return {
        ",".join(labels): common | {name: axes[name][label] for name, label in zip(axes, labels, strict=True)}
        for labels in itertools.product(*axes.values())
    }
