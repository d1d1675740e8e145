"""Expand --seeds and --sweep into the settings of each run."""

import itertools
import math
import re
from collections.abc import Sequence

from gambol.config import values
from gambol.config.options import OPTIONS
from gambol.config.resolve import Setting, Settings, option_name, parse_value
from gambol.errors import InputError

MAX_RUNS = 10_000


def expand(sweeps: Sequence[str], seeds: Sequence[str], flags: Settings) -> dict[str, Settings]:
    """Every combination, by the name of its folder, such as "noise=pink,seed=1"."""
    axes: dict[str, dict[str, Setting]] = {}
    listed = [(sweep, f"--sweep {sweep}") for sweep in sweeps]
    for sweep, origin in [*listed, *([(f"seed={','.join(seeds)}", "--seeds")] if seeds else [])]:
        key, equals, listing = sweep.partition("=")
        if not equals:
            raise InputError(f"{origin}: expected OPTION=VALUE,VALUE, as in noise=white,pink")
        name = parse_value(option_name, key, origin)
        if name in axes or name in flags:
            raise InputError(f"{origin}: {name} is given twice")
        axes[name] = {}
        for word in values.split_at_commas(listing):
            label = re.sub(r"[^\w.+-]+", "-", word).strip("-")[-60:]
            setting = Setting(parse_value(OPTIONS[name].parse, word, origin), origin)
            if setting in axes[name].values() or f"{name}={label}" in axes[name]:
                raise InputError(f"{origin}: {word} is given twice")
            axes[name][f"{name}={label}"] = setting
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"the sweep has {count:_} runs; the limit is {MAX_RUNS:_}")
    return {
        ",".join(labels): {name: axes[name][label] for name, label in zip(axes, labels, strict=True)}
        for labels in itertools.product(*axes.values())
    }
