"""The commands that compare runs and export a policy."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from gambol.cli.outcome import Outcome, columns, importing, table
from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.config.results import ReportOptions
from gambol.errors import InputError

if TYPE_CHECKING:
    from gambol.report.comparison import Section

_LONGEST_LABEL = 50  # that leaves room for the figures in a terminal's line


def report(arguments: Namespace) -> Outcome:
    """`gambol report`: compare runs in tables and on one page."""
    names = (arguments.target, *arguments.more)
    options = ReportOptions(
        paths=tuple(Path(parse_value(values.path, name, "a run's folder")) for name in names),
        out=Path(parse_value(values.output_path, arguments.out, "--out")),
    )
    with importing():
        from gambol.jobs import report as job

    sections = job.report(options)
    groups = [group for section in sections for group in section.to_json()]
    tables = [f"{section.title}\n{_group_table(section)}" for section in sections]
    return Outcome({"out": str(options.out), "groups": groups}, "\n\n".join([*tables, f"report  {options.out}"]))


def _group_table(section: "Section") -> str:
    """Align a comparison's rows. Groups that differ in many options are numbered, and described below."""
    rows = section.table()
    titles, *groups = rows
    if all(len(label) <= _LONGEST_LABEL for label, *_ in groups):
        return columns(rows)
    numbered = [[f"group {number}", *cells] for number, (_, *cells) in enumerate(groups, start=1)]
    legend = [
        f"group {number} ({', '.join(run.name for run in group.runs)}): {group.label}"
        for number, group in enumerate(section.groups, start=1)
    ]
    return "\n".join([columns([titles, *numbered]), *legend])


def export(arguments: Namespace) -> Outcome:
    """`gambol export`: write a policy as an ONNX graph, and list its inputs and outputs."""
    if arguments.onnx is None:
        raise InputError("name the file to write with --onnx FILE")
    file = parse_value(values.output_path, arguments.onnx, "--onnx")
    with importing():
        from gambol.policy.agent import load

    graph = load(arguments.target, checkpoint=arguments.checkpoint, encoder=arguments.encoder).export_onnx(file)
    lines = {}
    for label, tensors in (("input", graph["inputs"]), ("output", graph["outputs"])):
        for name, tensor in tensors.items():
            shape = ", ".join(map(str, ["batch", *tensor["shape"]]))
            lines[f"{label} {name}"] = f"{tensor['dtype']} ({shape})"
    return Outcome(graph, table(lines | {"onnx": graph["onnx"]}))
