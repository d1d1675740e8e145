"""The functions behind `gambol.train`, `gambol.load` and the other top-level names."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gambol.config import values
from gambol.config import world as world_config
from gambol.config.data import RecordOptions
from gambol.config.evaluation import EvalOptions
from gambol.config.files import read_config_file
from gambol.config.objects import is_cache
from gambol.config.options import LAUNCH
from gambol.config.resolve import Settings, given_values, parse_group, parse_settings, parse_value
from gambol.config.sweeps import expand
from gambol.config.values import CUSTOM
from gambol.distributed.ranks import find_team
from gambol.errors import InputError
from gambol.jobs import record as record_job
from gambol.jobs import resume as resume_job
from gambol.jobs import train as train_job
from gambol.jobs.evaluate import Evaluator
from gambol.jobs.plan import Custom
from gambol.jobs.train import Callback
from gambol.jobs.world import evaluate as world_evaluate_job
from gambol.jobs.world import resume as world_resume_job
from gambol.jobs.world.train import Training
from gambol.jobs.world.tune import Tuning
from gambol.policy.agent import Agent, rebuild_agent
from gambol.policy.agent import load as load_agent
from gambol.runs.checkpoint import AGENT
from gambol.runs.folder import RunFolder
from gambol.runs.saved import find_checkpoint
from gambol.world.model import WorldModel, rebuild_model

__all__ = [
    "Agent",
    "WorldModel",
    "evaluate",
    "evaluate_world",
    "load",
    "record",
    "resume",
    "train",
    "train_world",
    "tune_world",
]

PathLike = str | os.PathLike[str]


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
        env: A Gymnasium id, "module:id", "file.py:factory", a function that makes an env, or an env.
        out: The run's folder. Without it nothing is written.
        config: A TOML, YAML or JSON file of options. Keywords win over it.
        callback: Called with each update's metrics. Returning False ends the training, as in Stable-Baselines3.
        quiet: Print no progress. Notices still go to the "gambol" logger.
        options: The flags of `gambol train`, such as `steps=100_000` or `noise="pink"`. `noise` may also be
            an object or a factory, `prior` a function k(s, t), `wrappers` may hold functions, and `signals`
            may hold `Signal`s or their classes.
    """
    settings, custom = _split_options(options)
    from_file = {} if config is None else read_config_file(config)
    if many := [setting.origin for name, setting in from_file.items() if name in LAUNCH and name != "out"]:
        raise InputError(f"{many[0]}: gambol.train makes one run; the command `gambol train` makes many")
    out = given_values(from_file).get("out") if out is None else out
    settings = expand(from_file, settings)[""]
    folder = None if out is None else _folder(out, "out")
    return train_job.train(env, settings, custom, folder, _callbacks(callback), quiet)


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
    A world model's run also takes `minutes`, and `data` if that has moved.
    """
    if (folder := _folder(run, "run")).holds_world():
        data, given = options.pop("data", None), options | ({} if env is None else {"env": env})
        given = {name: value for name, value in given.items() if value is not None}
        return world_resume_job.resume(folder, _path(data), given, _callbacks(callback), quiet)
    settings, custom = _split_options({name: value for name, value in options.items() if value is not None})
    if custom.noise is not None:
        del settings["noise"]
    return resume_job.resume(folder, env, settings, custom, _callbacks(callback), quiet)


def evaluate(
    agent: Agent | PathLike,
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
) -> dict[str, Any]:
    """Play whole episodes, on `env` or on the env of training, and return what `gambol eval --json` prints."""
    given = {"episodes": episodes, "seed": seed, "stochastic": stochastic, "eval_step_limit": eval_step_limit}
    given |= {"distractors": distractors, "distractor_count": distractor_count}
    options = EvalOptions.parse(given | {"env_kwargs": env_kwargs, "video": video, "video_episodes": video_episodes})
    agent = agent if isinstance(agent, Agent) else load_agent(agent)
    evaluator = Evaluator(agent, env, options, None if wrappers is None else _listed(wrappers))
    results = evaluator.measure()
    evaluator.film()
    return results


def record(
    agent: Agent | PathLike | Callable[[Any], Any] | None,
    env: Any = None,
    *,
    out: PathLike,
    wrappers: Sequence[Any] | None = None,
    quiet: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write episodes into the folder `out`, and return what `gambol record --json` prints.

    Args:
        agent: An agent or its path, a function from an observation to an action, or None for bare noise.
        env: As for `train`. An agent's default is the env of its training.
        options: The flags of `gambol record`, such as `steps=10_000`, `size=64` or `noise="pink"`.
    """
    keeps_size = "size" in options and options["size"] is None
    parsed = parse_group(RecordOptions, options | ({"size": "none"} if keeps_size else {}))
    who = agent if agent is None or isinstance(agent, Agent) or callable(agent) else load_agent(agent)
    listed = None if wrappers is None else _listed(wrappers)
    return record_job.record(who, env, parsed, listed, _folder(out, "out").path, quiet)


def load(path: PathLike, *, checkpoint: str | None = None, device: str = "cpu", noise: Any = None) -> Any:
    """Load an `Agent` or a `WorldModel`: a saved one, a checkpoint file, or a run folder.

    Of a run, `checkpoint` is "latest" or "best"; if unset, an agent's latest and a world model's best. Nothing is
    unpickled or imported. `noise` replaces the noise that an agent's sampled actions carry.
    """
    source, stored = find_checkpoint(path, checkpoint)
    if stored.header.kind == AGENT:
        return rebuild_agent(source, stored, device, noise)
    if noise is not None:
        raise InputError(f"noise applies to an agent, and {source} is a world model")
    return rebuild_model(source, stored, parse_group(world_config.MachineOptions, {"device": str(device)}))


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
    cache = options["objects"] if is_cache(options.get("objects")) else None
    given = _world_options(world_config.TRAIN_GROUPS, options | ({} if cache is None else {"objects": CUSTOM}), config)
    folder, callbacks = _new_run(given), _callbacks(callback)
    return Training.new(Path(parse_value(values.path, data, "data")), given, quiet, cache).start(
        folder, callbacks, quiet
    )


def tune_world(
    world: WorldModel | PathLike,
    data: PathLike | None = None,
    *,
    config: PathLike | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    quiet: bool = False,
    **options: Any,
) -> WorldModel:
    """A copy of `world`, tuned with GRPO on its own data or on `data`. `options` are those of `world tune`."""
    given = _world_options(world_config.TUNE_GROUPS, options, config)
    folder, callbacks = _new_run(given), _callbacks(callback)
    return Tuning.new(world, _path(data), given, quiet).start(folder, callbacks, quiet)


def evaluate_world(
    world: WorldModel | PathLike, data: PathLike | None = None, *, quiet: bool = False, **options: Any
) -> dict[str, Any]:
    """Return what `gambol world eval --json` prints. `options` are its flags."""
    given = _world_options(world_config.EVAL_GROUPS, options, None)
    if not isinstance(world, WorldModel):
        machine = world_config.group_from(world_config.MachineOptions, given)
        world = rebuild_model(*find_checkpoint(world, given.get("checkpoint")), machine)
    elif fixed := {"checkpoint", "device", "precision"} & given.keys():
        raise InputError(f"{fixed.pop()} applies to a model that is given by its path")
    return world_evaluate_job.evaluate(world, _path(data), given, quiet)


def _world_options(groups: tuple[Any, ...], options: dict[str, Any], config: PathLike | None) -> dict[str, Any]:
    pairs = [(name, value) for name, value in options.items() if value is not None]
    return world_config.gather(groups, parse_settings(pairs, table=world_config.table_of(*groups)), config)


def _new_run(given: dict[str, Any]) -> RunFolder | None:
    if (out := given.pop("out", None)) is None or not find_team().leads:
        return None
    (folder := _folder(out, "out")).check_unused()
    return folder


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(parse_value(values.path, path, "data"))


def _split_options(options: dict[str, Any]) -> tuple[Settings, Custom]:
    """Set aside the Python objects, which a config cannot hold."""
    options, objects = dict(options), {}
    for name, field in (("noise", "noise"), ("prior", "kernel")):
        if not isinstance(options.get(name), str | None):
            objects[field], options[name] = options[name], CUSTOM
    if is_cache(options.get("objects")):
        objects["objects"], options["objects"] = options["objects"], CUSTOM
    wrappers = _listed(options.get("wrappers", ()))
    if any(callable(wrapper) for wrapper in wrappers):
        objects["wrappers"] = wrappers
        options["wrappers"] = [CUSTOM if callable(wrapper) else wrapper for wrapper in wrappers]
    signals = _listed(options.get("signals", ()))
    if own := [signal for signal in signals if not isinstance(signal, str | Mapping | None)]:
        objects["signals"] = own
        options["signals"] = [signal if isinstance(signal, str | Mapping | None) else CUSTOM for signal in signals]
    return parse_settings(options.items()), Custom(**objects)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _callbacks(callback: Any) -> list[Callback]:
    callbacks = [] if callback is None else _listed(callback)
    if not all(map(callable, callbacks)):
        raise InputError(f"a callback is a function of the metrics, got {callback!r}")
    return callbacks


def _folder(path: PathLike, name: str) -> RunFolder:
    return RunFolder(Path(parse_value(values.path, path, name)))
