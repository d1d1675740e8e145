"""The commands that write, describe and score episodes."""

import os
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from gambol.cli.outcome import Outcome, columns, given_flags, group_of, importing, parse_path, table
from gambol.config.data import DataOptions, InspectOptions, RecordOptions, ScoreOptions
from gambol.config.world import GoalOptions
from gambol.errors import InputError
from gambol.hub import is_address
from gambol.report.display import number
from gambol.report.figures import describe_timing

_SCORE_DECIMALS = {"reward": 5, "mae": 5, "roi_mae": 5, "delta_loss": 5, "perceptual": 5, "psnr": 2}


def record(arguments: Namespace) -> Outcome:
    """`gambol record`: write episodes of an env, acted by noise, by a run's policy or by a world model's planner."""
    given = given_flags(arguments)
    target = arguments.target
    options = group_of(RecordOptions, given)
    wrappers = given["wrappers"].value if "wrappers" in given else None
    is_stored = os.path.exists(os.path.expanduser(target)) or is_address(target)
    if not is_stored and (arguments.env or arguments.checkpoint or arguments.encoder):
        raise InputError(
            f"--env, --checkpoint and --encoder apply to a run, and there is none at {target}. To record an env "
            "without a policy, leave them out."
        )
    goal = group_of(GoalOptions, given)
    if not is_stored and goal.is_given:
        raise InputError(f"a goal applies to a world model, and there is none at {target}")
    if "size" in given and not options.frames:
        raise InputError("--size has no effect with --no-frames")
    with importing():
        from gambol.jobs import record as job
        from gambol.jobs.players import load_player
        from gambol.runs.folder import numbered_folder

    if is_stored and not target.endswith(".py"):
        agent = load_player(target, goal=goal, checkpoint=arguments.checkpoint, encoder=arguments.encoder)
        env = arguments.env
        name = arguments.env or getattr(agent, "env_name", target)
    else:
        agent = None
        env = target
        name = target
    with numbered_folder(name, "episodes") if options.out is None else nullcontext() as numbered:
        folder = Path(str(options.out)) if numbered is None else numbered.path
        results = job.record(agent, env, options, wrappers, folder, quiet=arguments.quiet)

    lines = {"episodes": f"{results['episodes']:,}", "frames": f"{results['frames']:,}"}
    if results["return_mean"] is not None:
        lines["return"] = number(results["return_mean"])
    lines |= describe_timing(results)
    lines["out"] = results["out"]
    return Outcome(results, table(lines))


def inspect(arguments: Namespace) -> Outcome:
    """`gambol inspect`: describe a data set."""
    given = given_flags(arguments)
    reading = group_of(DataOptions, given)
    options = group_of(InspectOptions, given)
    from gambol.jobs import inspect as job

    found = job.inspect(parse_path(arguments.target), reading, options, quiet=arguments.quiet)
    lengths = " to ".join(f"{length:,}" for length in sorted({found["shortest"], found["longest"]}))
    rate = f", at {found['fps']:.4g} a second" if found["fps"] else ""
    other_cameras = f" (also: {', '.join(found['other_cameras'])})" if found["other_cameras"] else ""
    lines = {
        "format": found["format"],
        "episodes": f"{found['episodes']:,}, of {lengths} frames",
        "frames": f"{found['frames']:,}{rate}",
        "size": f"{found['height']}×{found['width']} (height × width)" if found["height"] else "none",
        "cameras": (", ".join(found["cameras"]) or "none") + other_cameras,
        "actions": _describe_vector(found["action_dim"], found["action_names"]),
        "state": _describe_vector(found["state_dim"], found["state_names"]),
        "rewards": "yes" if found["has_rewards"] else "none",
        "ends": "yes" if found["has_ends"] else "none",
    }
    if found["other_vectors"]:
        lines["other vectors"] = ", ".join(found["other_vectors"])
    if options.sheet is not None:
        lines["sheet"] = options.sheet
    return Outcome(found, table(lines))


def score(arguments: Namespace) -> Outcome:
    """`gambol score`: compare predicted videos with the truth."""
    given = given_flags(arguments)
    reading = group_of(DataOptions, given)
    options = group_of(ScoreOptions, given)
    with importing():
        from gambol.jobs import score as job

    paths = [parse_path(path) for path in (arguments.target, *arguments.predictions)]
    results = job.score(paths, reading, options, quiet=arguments.quiet)
    rows = [["prediction", *(options.perceptual if name == "perceptual" else name for name in _SCORE_DECIMALS)]]
    for found in results["scores"]:
        rows.append([found["prediction"], *(f"{found[name]:z.{count}f}" for name, count in _SCORE_DECIMALS.items())])
    lines = [
        columns(rows),
        "",
        f"{results['frames']:,} frames. Regions cover {results['roi_area']:.0%} of a frame; "
        f"{results['roi_fallback']:.0%} of the frames hardly move, and count whole.",
    ]
    if options.video:
        lines.append(f"The regions are drawn in {options.video}")
    return Outcome(results, "\n".join(lines))


def _describe_vector(count: int | None, names: Sequence[str]) -> str:
    if count is None:
        return "none"
    return f"{count:,} {'value' if count == 1 else 'values'} ({', '.join(names)})"
