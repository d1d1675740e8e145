"""The functions behind `gambol.train`, `gambol.load` and the other top-level names."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gambol.config import imitation, loop, values
from gambol.config.data import RecordOptions
from gambol.config.declare import Option
from gambol.config.evaluation import EvalOptions
from gambol.config.files import read_config_file
from gambol.config.memory import memory_advice
from gambol.config.objects import is_cache
from gambol.config.options import LAUNCH
from gambol.config.resolve import Setting, Settings, given_values, parse_group, parse_settings, parse_value
from gambol.config.sweeps import expand
from gambol.config.values import CUSTOM
from gambol.config.world import CHANGEABLE, EVAL_GROUPS, TRAIN_GROUPS, TUNE_GROUPS, MachineOptions, table_of
from gambol.config.world_resolve import gather, parse_given, resolve_evaluation, resolve_training, resolve_tuning
from gambol.distributed.ranks import find_process_group
from gambol.envs.stored import WORLD_ENV
from gambol.errors import InputError
from gambol.jobs import imitate as imitate_job
from gambol.jobs import record as record_job
from gambol.jobs import resume as resume_job
from gambol.jobs import train as train_job
from gambol.jobs.evaluate import Evaluator
from gambol.jobs.evaluate_function import evaluate_function
from gambol.jobs.players import as_player
from gambol.jobs.world import evaluate as world_evaluate_job
from gambol.jobs.world import loop as loop_job
from gambol.jobs.world import resume as world_resume_job
from gambol.jobs.world import train as world_train_job
from gambol.jobs.world import tune as world_tune_job
from gambol.policy.agent import Agent, rebuild_agent
from gambol.runs.checkpoint import IMITATION, LOOP, POLICY_KINDS
from gambol.runs.folder import RunFolder
from gambol.runs.loop import Callback
from gambol.runs.saved import find_checkpoint, holds_world
from gambol.training.setup import Custom
from gambol.training.world_run import WorldLaunch
from gambol.world import Planner
from gambol.world.model import WorldModel, describe_source, imagined_env, load_model, rebuild_model

__all__ = [
    "Agent",
    "WorldModel",
    "evaluate",
    "evaluate_world",
    "imitate",
    "load",
    "loop_world",
    "record",
    "resume",
    "train",
    "train_world",
    "tune_world",
]

PathLike = str | os.PathLike[str]


@memory_advice("train")
def train(
    env: Any,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    quiet: bool = False,
    **options: Any,
) -> Agent:
    """Train an agent. Its closing figures are in `agent.results`.

    Args:
        env: A Gymnasium id, "module:id", "file.py:factory", a function that makes an env, or an env. A world model,
            or its path, serves as an env that pays the rewards which it has learnt.
        out: The run's folder. Without it nothing is written.
        config: A TOML, YAML or JSON file of options. Keywords win over it.
        callback: Called with each update's metrics. Returning False ends the training, as in Stable-Baselines3.
        quiet: Print no progress. Notices still go to the "gambol" logger.
        options: The flags of `gambol train`, such as `steps=100_000` or `noise="pink"`. `noise` may also be
            an object or a factory, `prior` a function k(s, t), `wrappers` may hold functions, and `signals`
            may hold `Signal`s or their classes. `encoder` may be a class or a function.
    """
    settings, custom = _split_options(options)
    from_file = {} if config is None else read_config_file(config)
    for name, setting in from_file.items():
        if name in LAUNCH and name != "out":
            raise InputError(f"{setting.origin}: gambol.train makes one run; the command `gambol train` makes many")
    if out is None:
        out = given_values(from_file).get("out")
    settings = expand(from_file, settings)[""]  # with no sweep, the one run has no name
    folder = None if out is None else _output_folder(out)
    if isinstance(env, WorldModel):
        env = partial(imagined_env, env)
    elif isinstance(env, str | os.PathLike) and holds_world(os.fspath(env)):
        kwargs = {"model": values.lasting_place(os.fspath(env))} | given_values(settings).get("env_kwargs", {})
        settings = settings | {"env_kwargs": Setting(kwargs, "env_kwargs")}
        env = WORLD_ENV
    return train_job.train(env, settings, custom, folder, _callbacks(callback), quiet=quiet)


@memory_advice("imitate")
def imitate(
    data: PathLike,
    *,
    env: Any = None,
    config: PathLike | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    quiet: bool = False,
    **options: Any,
) -> Agent:
    """Learn a policy from demonstrations alone. Its closing figures are in `agent.results`.

    Args:
        data: Episodes with actions, in any format that `gambol.episodes` reads.
        env: As for `train`. The policy takes this env's spaces, and plays in it once it has been trained.
        config: A TOML, YAML or JSON file of options. Keywords win over it.
        callback: Called with each update's metrics. Returning False ends the training.
        quiet: Print no progress.
        options: The flags of `gambol imitate`, such as `minutes=2`, `chunk=16` or `out="runs/arm"`. Without `out`
            no run is written.
    """
    settings, wrappers = _settings_and_wrappers(options, imitation.TABLE)
    given = imitation.gather_options(settings, config, has_env=env is not None)
    folder = _output_folder(given["out"]) if "out" in given else None
    launch = imitate_job.Launch(folder=folder, env=env, wrappers=wrappers, callbacks=_callbacks(callback), quiet=quiet)
    return imitate_job.imitate(_data_path(data), given, launch)


@memory_advice("resume")
def resume(
    run: PathLike,
    *,
    env: Any = None,
    callback: Callback | Sequence[Callback] | None = None,
    quiet: bool = False,
    **options: Any,
) -> Any:
    """Go on with a run, to `steps` in all if that is given. It returns an `Agent` or a `WorldModel`.

    A run stores no code, so pass again any `env`, `wrappers`, `noise` or `signals` that were objects or local files.
    An imitation and a world model's run also take `minutes`, and `data` if that has moved.
    """
    folder = RunFolder(Path(parse_value(values.path, run, "run")))
    if folder.kind() == LOOP:
        settings, wrappers = _settings_and_wrappers(options, loop.TABLE)
        launch = loop_job.Launch(folder=folder, env=env, wrappers=wrappers, callbacks=_callbacks(callback), quiet=quiet)
        return loop_job.resume(loop.parse_changes(settings), launch)
    if folder.holds_world():
        return _resume_world(folder, _without_none(options | {"env": env}), _callbacks(callback), quiet=quiet)
    if folder.kind() == IMITATION:
        return _resume_imitation(folder, env, _without_none(options), _callbacks(callback), quiet=quiet)
    settings, custom = _split_options(_without_none(options))
    if custom.noise is not None:
        del settings["noise"]
    return resume_job.resume(folder, env, settings, custom, _callbacks(callback), quiet=quiet)


@memory_advice("eval")
def evaluate(
    agent: Agent | Planner | WorldModel | PathLike | Callable[[Any], Any],
    env: Any = None,
    *,
    episodes: int = 10,
    seed: int = 0,
    stochastic: bool = False,
    eval_step_limit: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[Any] | None = None,
    video: PathLike | None = None,
    video_episodes: int | None = None,
    distractors: Any = None,
    distractor_count: int | None = None,
    envs: int | None = None,
    real_time: float | None = None,
) -> dict[str, Any]:
    """Play whole episodes, on `env` or on the env of training, and return what `gambol eval --json` prints.

    `agent` may also be a world model's `planner(...)`. A world model itself plans for the reward that it has learnt.
    To measure a controller of your own on the same episodes, give a function from one observation to one action.
    """
    options = EvalOptions.parse(
        {
            "episodes": episodes,
            "seed": seed,
            "stochastic": stochastic,
            "eval_step_limit": eval_step_limit,
            "env_kwargs": env_kwargs,
            "video": video,
            "video_episodes": video_episodes,
            "distractors": distractors,
            "distractor_count": distractor_count,
            "envs": envs,
            "real_time": real_time,
        }
    )
    wrappers = None if wrappers is None else _listed(wrappers)
    if callable(agent):
        return evaluate_function(agent, env, options, wrappers)
    evaluator = Evaluator(as_player(agent), env, options, wrappers)
    results = evaluator.measure()
    evaluator.film()
    return results


@memory_advice("record")
def record(
    agent: Agent | Planner | WorldModel | PathLike | Callable[[Any], Any] | None,
    env: Any = None,
    *,
    out: PathLike,
    wrappers: Sequence[Any] | None = None,
    quiet: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write episodes into the folder `out`, and return what `gambol record --json` prints.

    Args:
        agent: What `evaluate` takes, a function from an observation to an action, or None for bare noise.
        env: As for `train`. An agent's default is the env of its training.
        options: The flags of `gambol record`, such as `steps=10_000`, `size=64` or `noise="pink"`.
    """
    if "size" in options and options["size"] is None:
        options["size"] = "none"  # here None means the env's own size, and not that the option is unset
    parsed = parse_group(RecordOptions, options)
    controller = agent if agent is None or callable(agent) else as_player(agent)
    listed = None if wrappers is None else _listed(wrappers)
    return record_job.record(controller, env, parsed, listed, _output_folder(out).path, quiet=quiet)


@memory_advice("load")
def load(
    path: PathLike, *, checkpoint: str | None = None, device: str = "cpu", noise: Any = None, encoder: Any = None
) -> Any:
    """Load an `Agent` or a `WorldModel`: a saved one, a checkpoint file, or a run folder.

    Of a run, `checkpoint` is "latest" or "best"; if unset, an agent's latest and a world model's best. Nothing is
    unpickled or imported. `noise` replaces the noise that an agent's sampled actions carry. A policy with its own
    `encoder` needs that again: the class, the function, or "FILE.py:NAME".
    """
    source, stored = find_checkpoint(path, checkpoint)
    if stored.header.kind in POLICY_KINDS:
        return rebuild_agent(source, stored, device, noise, encoder=encoder)
    for name, value in (("noise", noise), ("encoder", encoder)):
        if value is not None:
            raise InputError(f"{name} applies to an agent, and {source} is a world model")
    world = rebuild_model(source, stored)
    world.network.place(parse_group(MachineOptions, {"device": str(device)}))
    return world


@memory_advice("world train")
def train_world(
    data: PathLike,
    *,
    config: PathLike | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    quiet: bool = False,
    **options: Any,
) -> WorldModel:
    """Train a world model on episodes. Its closing figures are in `world.results`.

    `options` are the flags of `gambol world train`, such as `minutes=15` or `out="runs/world"`. Without `out` no run
    is written. A `callback` sees each update's metrics, and ends the present stage by returning False.
    """
    cache = None
    if is_cache(options.get("objects")):
        cache = options["objects"]
        options["objects"] = CUSTOM
    given = _gather_world_options(TRAIN_GROUPS, options, config)
    launch = _new_launch(given.get("out"), callback, quiet=quiet)
    source = load_model(given["init"]) if "init" in given else None
    resolved = resolve_training(_data_path(data), given, None if source is None else describe_source(source))
    return world_train_job.train(resolved, source, launch, objects=cache)


@memory_advice("world loop")
def loop_world(
    env: Any,
    *,
    out: PathLike,
    config: PathLike | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    quiet: bool = False,
    **options: Any,
) -> WorldModel:
    """Learn a control model of an env with a camera, in rounds of exploring, fitting and practising goals.

    Args:
        env: As for `train`.
        out: The run's folder, which also keeps every episode.
        callback: Called with each round's figures. Returning False ends the loop.
        options: The flags of `gambol world loop`, such as `steps=50_000` or `minutes=10`.
    """
    settings, wrappers = _settings_and_wrappers(options, loop.TABLE)
    launch = loop_job.Launch(
        folder=_output_folder(out), env=env, wrappers=wrappers, callbacks=_callbacks(callback), quiet=quiet
    )
    return loop_job.loop(loop.gather_options(settings, config), launch)


@memory_advice("world tune")
def tune_world(
    world: WorldModel | PathLike,
    data: PathLike | None = None,
    *,
    config: PathLike | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    quiet: bool = False,
    **options: Any,
) -> WorldModel:
    """A copy of `world`, tuned on its own data or on `data`. `options` are those of `world tune`."""
    given = _gather_world_options(TUNE_GROUPS, options, config)
    launch = _new_launch(given.get("out"), callback, quiet=quiet)
    init = None
    if not isinstance(world, WorldModel):
        init = parse_value(values.lasting_place, world, "world")
        world = load_model(world)
    resolved = resolve_tuning(None if data is None else _data_path(data), given, describe_source(world), init=init)
    return world_tune_job.tune(resolved, world, launch)


@memory_advice("world eval")
def evaluate_world(
    world: WorldModel | PathLike, data: PathLike | None = None, *, quiet: bool = False, **options: Any
) -> dict[str, Any]:
    """Return what `gambol world eval --json` prints. `options` are its flags."""
    given = _gather_world_options(EVAL_GROUPS, options, config=None)
    if isinstance(world, WorldModel):
        for name in ("checkpoint", "device", "precision"):
            if name in given:
                raise InputError(f"{name} applies to a model that is given by its path")
        model = world
    else:
        model = load_model(world, given.get("checkpoint"))
    resolved = resolve_evaluation(None if data is None else _data_path(data), given, describe_source(model))
    if model is not world:
        model.network.place(resolved.machine)
    return world_evaluate_job.evaluate(model, resolved, quiet=quiet)


def _resume_world(folder: RunFolder, options: dict[str, Any], callbacks: list[Callback], *, quiet: bool) -> WorldModel:
    moved_data = _data_path(options.pop("data")) if "data" in options else None
    for name in options:
        if name not in CHANGEABLE:
            raise InputError(f"{name} cannot change in a world model's run. Start a new one from it with --init.")
    changes = parse_given({name: Setting(value, name) for name, value in options.items()}, CHANGEABLE)
    return world_resume_job.resume(folder, changes, moved_data=moved_data, callbacks=callbacks, quiet=quiet)


def _resume_imitation(
    folder: RunFolder, env: Any, options: dict[str, Any], callbacks: list[Callback], *, quiet: bool
) -> Agent:
    moved_data = _data_path(options.pop("data")) if "data" in options else None
    settings, wrappers = _settings_and_wrappers(options, imitation.TABLE)
    launch = imitate_job.Launch(folder=folder, env=env, wrappers=wrappers, callbacks=callbacks, quiet=quiet)
    return imitate_job.resume(imitation.parse_changes(settings), moved_data, launch)


def _settings_and_wrappers(options: dict[str, Any], table: Mapping[str, Option]) -> tuple[Settings, list[Any] | None]:
    """Return the options as settings, and any wrappers as they were given, since those may be functions."""
    options = _without_none(options)
    if is_cache(options.get("objects")):
        raise InputError('here objects must be a file, which the cache\'s `save` writes, or "shapes"')
    wrappers = _listed(options["wrappers"]) if "wrappers" in options else None
    if wrappers is not None:
        options["wrappers"] = [CUSTOM if callable(wrapper) else wrapper for wrapper in wrappers]
    return parse_settings(options.items(), table=table), wrappers


def _gather_world_options(groups: tuple[Any, ...], options: dict[str, Any], config: PathLike | None) -> dict[str, Any]:
    return gather(groups, parse_settings(_without_none(options).items(), table=table_of(*groups)), config)


def _new_launch(out: str | None, callback: Any, *, quiet: bool) -> WorldLaunch:
    """How a new run of a world model starts. Under torchrun, only the main rank has a folder."""
    folder = None
    if out is not None and find_process_group().is_main:
        folder = _output_folder(out)
        folder.check_unused()
    return WorldLaunch(folder=folder, callbacks=_callbacks(callback), quiet=quiet)


def _split_options(options: dict[str, Any]) -> tuple[Settings, Custom]:
    """Set aside the Python objects, which a config cannot hold. `CUSTOM` takes their place among the settings."""
    options = dict(options)
    objects = {}
    for name, field in (("noise", "noise"), ("prior", "kernel"), ("encoder", "encoder")):
        if not isinstance(options.get(name), str | None):
            objects[field] = options[name]
            options[name] = CUSTOM
    if is_cache(options.get("objects")):
        objects["objects"] = options["objects"]
        options["objects"] = CUSTOM
    wrappers = _listed(options.get("wrappers", ()))
    if any(callable(wrapper) for wrapper in wrappers):
        objects["wrappers"] = wrappers
        options["wrappers"] = [CUSTOM if callable(wrapper) else wrapper for wrapper in wrappers]
    signals = _listed(options.get("signals", ()))
    if any(_is_signal_object(signal) for signal in signals):
        objects["signals"] = [signal for signal in signals if _is_signal_object(signal)]
        options["signals"] = [CUSTOM if _is_signal_object(signal) else signal for signal in signals]
    return parse_settings(options.items()), Custom(**objects)


def _is_signal_object(signal: Any) -> bool:
    """Whether it is a `Signal` or its class, and not a name or a mapping of settings."""
    return not isinstance(signal, str | Mapping | None)


def _without_none(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _callbacks(callback: Any) -> list[Callback]:
    callbacks = [] if callback is None else _listed(callback)
    if not all(map(callable, callbacks)):
        raise InputError(f"a callback is a function of the metrics, got {callback!r}")
    return callbacks


def _data_path(data: PathLike) -> Path:
    return parse_value(values.data_path, data, "data")


def _output_folder(out: PathLike) -> RunFolder:
    return RunFolder(Path(parse_value(values.output_path, out, "out")))
