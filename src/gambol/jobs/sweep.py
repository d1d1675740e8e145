"""Many runs, spread over the cores. Each is a run folder that `gambol resume` takes up in a process of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from gambol.config.options import Config
from gambol.config.resolve import Settings, config_from_json
from gambol.envs.cores import CORES_VARIABLE, usable_cores
from gambol.envs.stored import naming_flags, wrappers_need_naming
from gambol.errors import InputError, log
from gambol.policy.user_encoder import encoder_flags
from gambol.report.sweeps import SweepDisplay
from gambol.runs.folder import RunFolder
from gambol.runs.sweep import Results, SweepRunner, listed_runs, report_skipped, write_sweep
from gambol.training.one_env import may_be_robot
from gambol.training.setup import Custom, make_setup
from gambol.training.signals import signal_flags


class SweepResults(NamedTuple):
    runs: list[Results]  # each run's results, or its `error`
    skipped: list[str]  # the names of the runs that are gone or damaged


def create_sweep(env: str, runs: dict[str, Settings], folder: RunFolder) -> list[str]:
    """Check every run, then write their configs. Returns the flags that name the user's own code."""
    folder.check_unused()
    plans = {}
    supply = None
    try:
        for name, settings in runs.items():
            plans[name] = make_setup(env, settings, Custom(), earlier=supply)
            supply = plans[name].supply
            plans[name].check()
            RunFolder(folder.file(name)).check_unused()
    finally:
        if supply is not None:
            supply.close()
    wrappers = {plan.config.env.wrappers for plan in plans.values()}
    if len(wrappers) > 1 and any(map(wrappers_need_naming, wrappers)):
        raise InputError(
            "a sweep cannot vary local wrappers (your own code). Apply them in the function that makes the env, and "
            "sweep its env_kwargs."
        )
    signals = {tuple(signal_flags(plan.config)) for plan in plans.values()}
    if len(signals) > 1:
        raise InputError("a sweep cannot vary signals of your own. Start one sweep for each.")
    encoders = {tuple(encoder_flags(plan.config.net.encoder)) for plan in plans.values()}
    if len(encoders) > 1:
        raise InputError("a sweep cannot vary the encoder. Start one sweep for each.")
    write_sweep(folder, {name: plan.header for name, plan in plans.items()})
    return [*naming_flags(env, wrappers.pop()), *signals.pop(), *encoders.pop()]


def run_sweep(folder: RunFolder, flags: Sequence[str], *, jobs: int | None, quiet: bool) -> SweepResults:
    """Run or resume a sweep, `jobs` runs at a time or as many as the cores allow. `flags` go to each run."""
    names = listed_runs(folder)
    configs = _read_configs(folder, names)
    if jobs is None and len(configs) > 1 and any(map(may_be_robot, configs.values())):
        log.warning("The runs go one at a time, since their one env may be a robot. For a simulator, give --jobs.")
        jobs = 1
    threads = max((config.run.threads for config in configs.values()), default=1)
    jobs = max(1, min(jobs or usable_cores() // threads, len(configs)))
    cores_of_each = max(1, usable_cores() // jobs)
    display = SweepDisplay(folder.path, runs=len(configs), jobs=jobs, quiet=quiet or not configs)
    results: dict[str, Results] = {}

    def take_result(name: str, result: Results) -> None:
        results[name] = result
        display.show_result(name, result)

    SweepRunner(folder, flags, {CORES_VARIABLE: str(cores_of_each)}, jobs=jobs).run(list(configs), take_result)
    if not results:
        raise InputError(f"every run of the sweep in {folder.path} is gone or damaged")
    return SweepResults(
        runs=[results[name] for name in names if name in results],
        skipped=[name for name in names if name not in results],
    )


def _read_configs(folder: RunFolder, names: Sequence[str]) -> dict[str, Config]:
    configs = {}
    for name in names:
        run = RunFolder(folder.file(name))
        try:
            configs[name] = config_from_json(run.read_config().options, str(run.config))
        except InputError as error:
            report_skipped(name, error)
    return configs
