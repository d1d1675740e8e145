"""What an imitation prints: its headline, its progress and its closing figures."""

from collections.abc import Mapping
from typing import Any

from gambol.config.imitation import ImitationConfig
from gambol.imitation.training import ImitationJob
from gambol.policy.chunks.layout import ChunkLayout
from gambol.policy.chunks.routes import describe_routes
from gambol.report.display import counted, number
from gambol.report.figures import describe_results
from gambol.runs.folder import RunFolder


def imitation_headline(job: ImitationJob, config: ImitationConfig, folder: RunFolder | None) -> dict[str, str]:
    """Each line's text, by its label."""
    budget = f"{config.training.minutes:g} minutes" if job.planned_steps is None else f"{job.planned_steps:,} updates"
    task = [job.header.subject, budget]
    if job.step > 0:
        task.append(f"resumed from step {job.step:,}")
    lines = {"imitate": ", ".join([*task, f"seed {config.training.seed}"])} | describe_policy(job, config)
    if folder is not None:
        lines["run"] = str(folder.path)
    return lines


def describe_policy(job: ImitationJob, config: ImitationConfig) -> dict[str, str]:
    """What the policy learns from, reads and gives, with all that gambol concluded from the data."""
    policy = job.policy
    layout = policy.network.layout

    learnt = f"{len(job.train):,} steps in {counted(job.train.episodes, 'episode')}"
    held_out = "none" if job.held_out is None else f"{len(job.held_out):,}"
    seen = [f"{camera} at {layout.size[0]}×{layout.size[1]}" for camera in layout.cameras]
    seen += [f"{state.name} ({state.width})" for state in layout.states]
    if layout.angles:
        seen.append(f"as angles: {_listed(layout, layout.angles)}")
    when = "at every step" if config.policy.period == 1 else f"every {config.policy.period} steps"
    acts = [f"{counted(len(layout.low), 'value')}, in chunks of {config.policy.chunk}, anew {when}"]
    if anchors := [anchor for anchor in layout.anchors if anchor is not None]:
        acts.append(f"as targets for {_listed(layout, anchors)}")
    if layout.choices:
        acts.append(f"{len(layout.choices)} of them discrete")

    lines = {
        "data": f"{learnt} to learn from, and {held_out} held out",
        "sees": "; ".join(seen),
        "acts": "; ".join(acts),
    }
    if config.env:
        lines["env"] = f"{config.env}: {describe_routes(policy.routes, layout.states, policy.observations)}"
    return lines


def describe_imitation(results: Mapping[str, Any]) -> dict[str, str]:
    """Label the closing figures."""
    lines = {}
    if results["validation_error"] is not None:
        lines["validation error"] = number(results["validation_error"])
        lines["repeating the last action"] = number(results["repeat_last_error"])
    played = describe_results({name: value for name, value in results.items() if name != "steps"})
    return lines | played | {"updates": f"{results['steps']:,} in {results['seconds']:,.1f} s"}


def imitation_verdict(results: Mapping[str, Any]) -> str | None:
    """Say so if the policy is worse than the baseline, and has not played in an env, which would say more."""
    if results["validation_error"] is None or results.get("return_mean") is not None:
        return None
    if results["validation_error"] < results["repeat_last_error"]:
        return None
    return (
        "On the held-out episodes the policy is worse than repeating the last action. Unless it has learnt from "
        "a few dozen episodes or more, record more. Otherwise train for longer, and try it with care."
    )


def _listed(layout: ChunkLayout, places: list[int]) -> str:
    """Name values of the state. Neighbours are joined into a slice, such as state[0:7]."""
    values = [(state.column, place) for state in layout.states for place in range(state.start, state.stop)]
    slices: list[tuple[str, int, int]] = []
    for column, place in (values[each] for each in places):
        if slices and slices[-1][0] == column and slices[-1][2] == place:
            slices[-1] = (column, slices[-1][1], place + 1)
        else:
            slices.append((column, place, place + 1))
    return ", ".join(
        f"{column}[{start}]" if stop == start + 1 else f"{column}[{start}:{stop}]" for column, start, stop in slices
    )
