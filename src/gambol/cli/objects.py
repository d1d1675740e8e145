"""The commands that mine and paste objects."""

from argparse import Namespace

from gambol.cli.outcome import Outcome, given_flags, group_of, importing, parse_path, table
from gambol.config.data import DataOptions
from gambol.config.objects import MineOptions, MiningOptions, PasteOptions
from gambol.errors import InputError


def mine(arguments: Namespace) -> Outcome:
    given = given_flags(arguments)
    groups = [group_of(kind, given) for kind in (DataOptions, MineOptions, MiningOptions)]
    if "masks" in given and "threshold" in given:
        raise InputError("--threshold has no effect with --masks")
    with importing():
        from gambol.jobs import objects as job

    found = job.mine(parse_path(arguments.target), groups[0], groups[1], groups[2], arguments.quiet)
    kept = f"{found['objects']:,} kept ({found['bytes'] / 1e6:.3g} MB)"
    kept += f"; {found['found']:,} found in {found['frames']:,} frames"
    return Outcome(found, table({"objects": kept, "out": found["out"], "sheet": found["sheet"]}))


def paste(arguments: Namespace) -> Outcome:
    given = given_flags(arguments)
    reading, options = group_of(DataOptions, given), group_of(PasteOptions, given)
    with importing():
        from gambol.jobs import objects as job

    found = job.paste(parse_path(arguments.target), reading, options, arguments.quiet)
    return Outcome(
        found, table({"episodes": f"{found['episodes']:,}", "frames": f"{found['frames']:,}", "out": found["out"]})
    )
