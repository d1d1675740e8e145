"""`resume`: go on from a run's newest whole checkpoint."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from gambol.config.options import CHANGEABLE
from gambol.config.resolve import Settings, config_from_json
from gambol.envs.stored import is_same_env
from gambol.errors import InputError, log
from gambol.jobs.train import run_training
from gambol.policy.agent import Agent
from gambol.runs.folder import RunFolder
from gambol.runs.loop import Callback, find_resume_point
from gambol.training.resuming import compare_with_checkpoint, resumed_setup
from gambol.training.setup import Custom
from gambol.training.trainer import Trainer


def resume(
    folder: RunFolder, env: Any, settings: Settings, custom: Custom, callbacks: Sequence[Callback], *, quiet: bool
) -> Agent:
    """Go on with an agent's run, with the few `settings` that may change."""
    for name, setting in settings.items():
        if name not in CHANGEABLE:
            raise InputError(f"{setting.origin} cannot change in a resumed run. Start a new one from it with --init.")
    _, env_name, options = folder.read_config()
    with folder.locked():
        point = find_resume_point(folder)
        stored = None if point.path is None or point.checkpoint is None else (point.path, point.checkpoint)
        setup = resumed_setup(env_name, config_from_json(options, str(folder.config)), env, settings, custom)
        with closing(setup.supply):
            if stored is not None:
                compare_with_checkpoint(setup.config, *stored, steps_given="steps" in settings)
            if not is_same_env(setup.supply.name, env_name):
                log.warning(f"The run began on {env_name}, and goes on with {setup.supply.name}.")
            with Trainer(setup, stored) as trainer:
                return run_training(trainer, folder, callbacks=callbacks, quiet=quiet, resumed=point)
