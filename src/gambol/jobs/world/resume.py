"""`resume`, of a world model's training or tuning."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from gambol.config.world_resolve import BUDGET_OPTIONS, Parsed, TrainConfig, TuneConfig, resolve_resumed
from gambol.distributed.ranks import find_process_group
from gambol.errors import InputError
from gambol.jobs.world.train import run_training, train
from gambol.jobs.world.tune import run_tuning, tune
from gambol.runs.checkpoint import TUNING, Checkpoint
from gambol.runs.folder import RunFolder
from gambol.runs.loop import Callback, find_resume_point
from gambol.training.world_run import WorldLaunch, WorldRun
from gambol.world.data import open_for_model, split_as_before
from gambol.world.files import rebuild_world
from gambol.world.model import WorldModel, load_model


def resume(
    folder: RunFolder, changes: Parsed, *, moved_data: Path | None, callbacks: Sequence[Callback], quiet: bool
) -> WorldModel:
    """Go on from the newest checkpoint. A run that was stopped before its first starts again from its config."""
    process_group = find_process_group()
    with folder.locked() if process_group.is_main else nullcontext():
        point = find_resume_point(folder)
        header = folder.read_config() if point.checkpoint is None else point.checkpoint.header
        config = resolve_resumed(
            header.options, changes, is_tuning=header.kind == TUNING, stored_data=header.subject, moved_data=moved_data
        )
        launch = WorldLaunch(
            folder=folder if process_group.is_main else None,
            callbacks=callbacks,
            quiet=quiet,
            resumed=point,
            has_new_budget=bool(BUDGET_OPTIONS & changes.keys()),
        )
        if point.path is None or point.checkpoint is None:
            return _start_again(config, launch, folder)
        return _go_on(config, launch, point.path, point.checkpoint)


def _go_on(config: TrainConfig | TuneConfig, launch: WorldLaunch, path: Path, checkpoint: Checkpoint) -> WorldModel:
    network, provenance = rebuild_world(path, checkpoint, needs_whole=False)
    data = open_for_model(config.data, network.layout, horizon=network.options.horizon, quiet=launch.quiet)
    split = split_as_before(data, provenance)
    run = WorldRun(checkpoint.header.kind, config, network, replace(provenance, data=data.path), split, launch)
    if isinstance(config, TuneConfig):
        return run_tuning(run, config)
    return run_training(run, config, objects=checkpoint.components.get("objects"))


def _start_again(config: TrainConfig | TuneConfig, launch: WorldLaunch, folder: RunFolder) -> WorldModel:
    if isinstance(config, TrainConfig):
        init = config.training.init
        return train(config, None if init is None else load_model(init), launch)
    if config.init is None:
        raise InputError(
            f"the tuning in {folder.path} stopped before its first checkpoint, and its config does not say which "
            f"model it began from. Nothing has been learnt, so delete {folder.path} and tune again."
        )
    return tune(config, load_model(config.init), launch)
