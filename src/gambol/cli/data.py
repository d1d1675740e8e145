"""The commands that write, describe and score episodes."""

import os
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from gambol.cli.outcome import Outcome, columns, given_flags, group_of, importing, parse_path, table
from gambol.config.data import DataOptions, InspectOptions, RecordOptions, ScoreOptions
from gambol.config.values import is_on_hub
from gambol.errors import InputError
from gambol.report.display import number

_SCORE_COLUMNS = ("reward", "mae", "roi_mae", "delta_loss", "perceptual", "psnr")


def record(arguments: Namespace) -> Outcome:
    given, target = given_flags(arguments), arguments.target
    options = group_of(RecordOptions, given)
    wrappers = given["wrappers"].value if "wrappers" in given else None
    is_run = os.path.exists(os.path.expanduser(target)) or is_on_hub(target)
    if not is_run and (arguments.env or arguments.checkpoint):
        raise InputError(f"--env and --checkpoint apply to a run, and there is none at {target}")
    if "size" in given and not options.frames:
        raise InputError("--size has no effect with --no-frames")
    with importing():
        from gambol.jobs import record as job
        from gambol.policy.agent import load
        from gambol.runs.folder import numbered_folder

    is_run &= not target.endswith(".py")
    agent = load(target, checkpoint=arguments.checkpoint or "latest") if is_run else None
    name = target if agent is None else arguments.env or agent._env_name
    with numbered_folder(name, "episodes") if options.out is None else nullcontext() as numbered:
        folder = Path(str(options.out)) if numbered is None else numbered.path
        results = job.record(agent, arguments.env if is_run else target, options, wrappers, folder, arguments.quiet)
    lines = {"episodes": f"{results['episodes']:,}", "frames": f"{results['frames']:,}"}
    lines |= {} if results["return_mean"] is None else {"return": number(results["return_mean"])}
    return Outcome(results, table(lines | {"out": results["out"]}))


def inspect(arguments: Namespace) -> Outcome:
    given = given_flags(arguments)
    reading, options = group_of(DataOptions, given), group_of(InspectOptions, given)
    from gambol.jobs import inspect as job

    found = job.inspect(parse_path(arguments.target), reading, options, arguments.quiet)
    lengths = " to ".join(f"{length:,}" for length in sorted({found["shortest"], found["longest"]}))
    others = f" (also: {', '.join(found['other_cameras'])})" if found["other_cameras"] else ""
    lines = {
        "format": found["format"],
        "episodes": f"{found['episodes']:,}, of {lengths} frames",
        "frames": f"{found['frames']:,}" + (f", at {found['fps']:.4g} a second" if found["fps"] else ""),
        "size": f"{found['height']}×{found['width']} (height × width)" if found["height"] else "none",
        "cameras": (", ".join(found["cameras"]) or "none") + others,
        "actions": _values(found["action_dim"]),
        "state": _values(found["state_dim"]),
        "rewards": "yes" if found["has_rewards"] else "none",
    }
    return Outcome(found, table(lines | ({} if options.sheet is None else {"sheet": options.sheet})))


def score(arguments: Namespace) -> Outcome:
    given = given_flags(arguments)
    reading, options = group_of(DataOptions, given), group_of(ScoreOptions, given)
    with importing():
        from gambol.jobs import score as job

    results = job.score(
        [*map(parse_path, (arguments.target, *arguments.predictions))], reading, options, arguments.quiet
    )
    rows = [["prediction", *(options.perceptual if name == "perceptual" else name for name in _SCORE_COLUMNS)]]
    for found in results["scores"]:
        rows.append(
            [found["prediction"], *(f"{found[name] + 0:.{2 if name == 'psnr' else 5}f}" for name in _SCORE_COLUMNS)]
        )
    lines = [columns(rows)]
    lines.append(
        f"\n{results['frames']:,} frames. Regions cover {results['roi_area']:.0%} of a frame; "
        f"{results['roi_fallback']:.0%} of the frames hardly move, and count whole."
    )
    return Outcome(results, "\n".join(lines + [f"The regions are drawn in {options.video}"] * bool(options.video)))


def _values(count: int | None) -> str:
    return "none" if count is None else f"{count:,} {'value' if count == 1 else 'values'}"
