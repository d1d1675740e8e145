"""The commands that compare runs and export a policy."""

from argparse import Namespace
from pathlib import Path

from gambol.cli.outcome import Outcome, columns, importing, table
from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.errors import InputError


def report(arguments: Namespace) -> Outcome:
    paths = [Path(parse_value(values.path, name, "a run's folder")) for name in (arguments.target, *arguments.more)]
    out = Path(parse_value(values.path, arguments.out, "--out"))
    with importing():
        from gambol.jobs import report as job
        from gambol.report.comparison import rows_of, title_of

    sections = job.report(paths, out)
    tables = [f"{title_of(*key)}\n{columns(rows_of(groups))}" for key, groups in sections.items()]
    return Outcome({"out": str(out), "groups": job.describe(sections)}, "\n\n".join([*tables, f"report  {out}"]))


def export(arguments: Namespace) -> Outcome:
    if arguments.onnx is None:
        raise InputError("name the file to write with --onnx FILE")
    with importing():
        from gambol.policy.agent import load

    found = load(arguments.target, checkpoint=arguments.checkpoint).export_onnx(arguments.onnx)
    lines = {
        f"{side[:-1]} {name}": f"{part['dtype']} ({', '.join(map(str, ['batch', *part['shape']]))})"
        for side in ("inputs", "outputs")
        for name, part in found[side].items()
    }
    return Outcome(found, table(lines | {"onnx": found["onnx"]}))
