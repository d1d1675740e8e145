"""`resume`, of a world model's training or tuning."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from gambol.config.world import CHANGEABLE, Budget
from gambol.distributed.ranks import find_team
from gambol.errors import InputError
from gambol.jobs.world.data import open_like
from gambol.jobs.world.loop import Callback
from gambol.jobs.world.train import Training
from gambol.jobs.world.tune import Tuning
from gambol.runs.checkpoint import TUNING
from gambol.runs.folder import RunFolder
from gambol.storage import expecting_contents
from gambol.world.files import rebuild_world
from gambol.world.model import WorldModel
from gambol.world.splits import split_clips


def resume(
    folder: RunFolder, path: Path | None, given: Mapping[str, Any], callbacks: Sequence[Callback], quiet: bool
) -> WorldModel:
    """`path` is where the data is now, if it has moved."""
    if fixed := [name for name in given if name not in CHANGEABLE]:
        raise InputError(f"{fixed[0]} cannot change in a world model's run. Start a new one from it with --init.")
    leads = find_team().leads
    with folder.locked() if leads else nullcontext():
        source, stored = folder.read_latest()
        network, origin = rebuild_world(source, stored, whole=False)
        options = stored.header.options | ({"minutes": None, "steps": None} if {"minutes", "steps"} & {*given} else {})
        data = open_like(path, origin.reading, network.layout, origin, network.options.horizon, quiet)
        if data.digest != origin.digest:
            raise InputError(
                f"{data.path} has changed since the run began, or is other data, so what was held out would not hold. "
                "Give the original with --data, or start a new run on this with --init."
            )
        split = split_clips(data.clips, origin.held_out, origin.learnt)
        kind = Tuning if stored.header.kind == TUNING else Training
        job = kind(network, replace(origin, data=data.path), split, options | dict(given))
        with expecting_contents(source):
            job.loop.restore(stored)
        progress, budget = job.loop.progress, Budget.of(job.loop.job)
        if {"minutes", "steps"} & {*given} and budget.total < (progress.steps if budget.is_steps else progress.seconds):
            spent = f"{progress.steps:,} steps in {progress.seconds / 60:.3g} minutes"
            raise InputError(f"the budget is the new total, and the run has already taken {spent}")
        if not leads:
            return job.run(None, callbacks, quiet)
        if source != folder.latest:
            folder.set_latest_aside()
        folder.write_config(job.loop.header)
        return job.run(folder, callbacks, quiet, resumed_from=progress.steps)
