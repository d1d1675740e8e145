"""The commands that mine and paste objects."""

from argparse import Namespace

from gambol.cli.outcome import Outcome, given_flags, group_of, importing, parse_path, table
from gambol.config.data import DataOptions
from gambol.config.objects import MineOptions, MiningOptions, PasteOptions
from gambol.errors import InputError


def mine(arguments: Namespace) -> Outcome:
    """Run `gambol objects mine`."""
    given = given_flags(arguments)
    reading = group_of(DataOptions, given)
    options = group_of(MineOptions, given)
    mining = group_of(MiningOptions, given)
    if "masks" in given and "threshold" in given:
        raise InputError("--threshold has no effect with --masks")
    with importing():
        from gambol.jobs import objects as job

    result = job.mine(parse_path(arguments.target), reading, options, mining, quiet=arguments.quiet)
    summary = (
        f"{result['objects']:,} kept ({result['bytes'] / 1e6:.3g} MB); "
        f"{result['found']:,} found in {result['frames']:,} frames"
    )
    if result["slivers"]:
        summary += f"; {result['slivers']:,} slivers dropped"
    return Outcome(result, table({"objects": summary, "out": result["out"], "sheet": result["sheet"]}))


def paste(arguments: Namespace) -> Outcome:
    """Run `gambol objects paste`."""
    given = given_flags(arguments)
    reading = group_of(DataOptions, given)
    options = group_of(PasteOptions, given)
    with importing():
        from gambol.jobs import objects as job

    result = job.paste(parse_path(arguments.target), reading, options, quiet=arguments.quiet)
    rows = {"episodes": f"{result['episodes']:,}", "frames": f"{result['frames']:,}", "out": result["out"]}
    return Outcome(result, table(rows))
