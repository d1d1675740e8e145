"""From what a user gave to a whole config.

A flag overrides the config file, which overrides the preset, which overrides the algorithm's and the general defaults.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from gambol.config.algorithm_spec import ROBOT_PRESET
from gambol.config.algorithms import ALGORITHMS
from gambol.config.declare import Option, options_of, plain_key
from gambol.config.objects import ONLINE
from gambol.config.options import ALIASES, OPTIONS, Config, algorithms_of, belongs_to
from gambol.config.signals import added, extrinsic, seeks_novelty
from gambol.errors import InputError, unknown_name


class Setting(NamedTuple):
    """A value that a user gave."""

    value: Any
    origin: str  # the flag, keyword or file and key, for errors


Settings = dict[str, Setting]
Group = TypeVar("Group")

# A run that was stored without one of these options goes on as it was trained, and not by the option's default.
_WHERE_NOT_STORED = {"action_masks": False, "shape_share": 0.0, "invariance": 0.0, "first_visits": False}


@dataclass(frozen=True)
class Task:
    """What resolving needs to know of the env."""

    name: str
    continuous: bool
    images: bool = False
    goals: bool = False
    discrete: bool = False
    steps_tensors: bool = False


# When an option applies, and what to say when it is given and does not. An algorithm's own options may also name one of
# its switches, and then apply only while that is on.
CONDITIONS: dict[str, tuple[Callable[[Config, Task], bool], str]] = {
    "asynchronous": (lambda config, _: config.spec.is_asynchronous, "needs asynchronous workers"),
    "off_policy": (lambda config, _: config.spec.is_off_policy, "needs --algo sac, which learns while the env goes on"),
    "tracker": (lambda config, _: config.watch.tracker is not None, "has no effect without --tracker"),
    "workers": (lambda config, _: config.workers.workers > 0, "has no effect without --workers"),
    "demos": (lambda config, _: getattr(config.algorithm, "demos", None) is not None, "has no effect without --demos"),
    "init": (
        lambda config, task: config.run.init is not None and task.continuous,
        "needs --init and continuous actions",
    ),
    "subprocess": (lambda config, _: config.env.vector == "subprocess", "applies only with --vector subprocess"),
    "continuous": (lambda _, task: task.continuous, "needs continuous actions, and this env's are discrete"),
    "discrete": (lambda _, task: task.discrete, "needs discrete actions, and this env's are continuous"),
    "prior": (lambda config, _: config.explore.prior is not None, "has no effect without a prior; name one"),
    "pixels": (lambda config, _: config.env.pixels, "applies only with --pixels"),
    "goals": (
        lambda _, task: task.goals,
        "needs a goal env: a single env with compute_reward, whose observation has achieved_goal and desired_goal, "
        "and no stack of frames",
    ),
    "images": (lambda _, task: task.images, "needs an image, and this env's observations hold none"),
    "cnn": (
        lambda config, task: task.images and config.net.cnn and config.net.encoder is None,
        "needs an image that is read with gambol's own convolutions",
    ),
    "memory": (lambda config, _: config.net.memory is not None, "has no effect without --memory"),
    "signals": (lambda config, _: bool(added(config.rewards.signals)), "has no effect without --signals"),
    "objects": (lambda config, _: config.objects.objects is not None, "has no effect without --objects"),
    "full": (lambda config, _: config.explore.std.endswith("FULL"), "needs the std head FULL or CONT_FULL"),
}


def option_name(key: object, table: Mapping[str, Option] = OPTIONS) -> str:
    """The option that a key means, in any letter case, with dashes or underscores."""
    name = plain_key(key)
    name = ALIASES.get(name, name)
    if name == "env":
        raise InputError("env is not an option: name the env in the command, as in `gambol train Pendulum-v1`")
    if name not in table:
        raise unknown_name("option", str(key), [*table, *(alias for alias, meant in ALIASES.items() if meant in table)])
    return name


def parse_value(parse: Callable[[Any], Any], value: Any, origin: str) -> Any:
    """Parse one value. An error starts with `origin`: the flag, the keyword, or the file and its key."""
    try:
        return parse(value)
    except ValueError as error:
        raise InputError(f"{origin}: {error}") from None


def parse_settings(
    pairs: Iterable[tuple[Any, Any]], source: str = "", table: Mapping[str, Option] = OPTIONS
) -> Settings:
    """Check keys and parse values. `source` names the file that they came from, if any."""
    settings: Settings = {}
    for key, value in pairs:
        name = parse_value(partial(option_name, table=table), key, source) if source else option_name(key, table)
        origin = f"{source}: {key}" if source else str(key)
        if name in settings:
            raise InputError(f"{origin}: {name} is given twice")
        settings[name] = Setting(parse_value(table[name].parse, value, origin), origin)
    return settings


def parse_group(kind: type[Group], given: Mapping[str, Any]) -> Group:
    """A dataclass of options from unparsed values. None leaves an option at its default."""
    table = options_of(kind)
    named = {option_name(key, table): value for key, value in given.items()}
    return kind(
        **{name: parse_value(table[name].parse, value, name) for name, value in named.items() if value is not None}
    )


def given_values(settings: Settings) -> dict[str, Any]:
    """The values without their origins."""
    return {name: setting.value for name, setting in settings.items()}


def config_from_json(stored: Mapping[str, Any], source: str) -> Config:
    """Read stored options through the same checks as a user's."""
    if isinstance(stored.get("signals"), list):
        stored = {**stored, "signals": [_as_it_was_trained(signal) for signal in stored["signals"]]}
    return Config.from_flat(_WHERE_NOT_STORED | given_values(parse_settings(stored.items(), source)))


def _as_it_was_trained(signal: Any) -> Any:
    """A stored signal lists all of its settings, so an e3b that does not name one of these switches never had it."""
    if not (isinstance(signal, str) and signal.startswith("e3b:")):
        return signal
    missing = [f"{name}=False" for name in ("mahalanobis", "lifelong") if f"{name}=" not in signal]
    return ",".join([signal, *missing])


def resolve(settings: Settings, task: Task, inherited: Mapping[str, Any] | None = None) -> Config:
    """Lay a user's settings over the defaults and the task's preset.

    `inherited` holds what the policy to fine-tune, or a ready-made env, decides. It overrides the preset.
    """
    given = given_values(settings)
    inherited = dict(inherited or {})
    algo = (inherited | given).get("algo", _default_algorithm(given, task))
    spec = ALGORITHMS[algo]
    preset = parse_value(partial(spec.choose_preset, env_name=task.name), given.get("preset", "auto"), origin=algo)
    defaults = spec.values(preset=preset, traits=_traits(task, inherited | given)) | inherited

    gamma = extrinsic(given.get("signals", ())).gamma
    if gamma is not None and given.setdefault("gamma", gamma) != gamma:
        raise InputError(f"{settings['gamma'].origin} and the gamma of the signal extrinsic are one number; give one")
    if given.get("workers") and not spec.is_asynchronous and "envs" not in inherited | given:
        # The workers share the envs, so that the rollout keeps its size.
        defaults["envs"] = math.ceil(defaults.get("envs", OPTIONS["envs"].default) / given["workers"])
    if "prior" in given and given["prior"] != defaults.get("prior"):
        defaults.pop("cond_noise", None)  # it was chosen for another kernel

    config = Config.from_flat(defaults | given | {"algo": algo, "preset": preset})
    config = config.replace(
        **{name: derive(config.flat()) for name, derive in spec.derived.items() if name not in given}
    )
    _refuse_what_cannot_apply(config, settings, task)
    return config


def applies(name: str, config: Config, task: Task) -> bool:
    """Whether an option has any effect on this run."""
    return why_not_applicable(name, config, task) is None


def why_not_applicable(name: str, config: Config, task: Task) -> str | None:
    """The rest of a sentence that says why an option has no effect on this run, or None if it has one."""
    if name in config.spec.refused:
        return config.spec.refused[name]
    if not belongs_to(name, config.run.algo):
        return f"applies only to {algorithms_of(name)}"
    needs = options_of(config.spec.options).get(name, OPTIONS[name]).needs
    if needs is None:
        return None
    if needs in CONDITIONS:
        is_met, cause = CONDITIONS[needs]
        return None if is_met(config, task) else cause
    return None if getattr(config.algorithm, needs) else f"has no effect with {needs} off"


def _default_algorithm(given: Mapping[str, Any], task: Task) -> str:
    """A robot's steps are costly, so its preset takes SAC wherever the actions allow that."""
    is_robot = given.get("preset", "").lower() == ROBOT_PRESET
    if is_robot and not task.discrete and given.get("init") is None:
        return "sac"
    return str(OPTIONS["algo"].default)


def _traits(task: Task, chosen: Mapping[str, Any]) -> list[str]:
    """The kinds of run for which an algorithm may have other defaults."""
    has_trait = {
        "continuous": task.continuous,
        "goals": task.goals,
        "images": task.images,
        "tensors": task.steps_tensors,
        "memory": chosen.get("memory") is not None,
        "signals": bool(added(chosen.get("signals", ()))),
        "novelty": seeks_novelty(chosen.get("signals", ())),
        "discrete novelty": task.discrete and seeks_novelty(chosen.get("signals", ())),
    }
    return [trait for trait, is_present in has_trait.items() if is_present]


def _refuse_what_cannot_apply(config: Config, settings: Settings, task: Task) -> None:
    algo = config.run.algo
    if config.explore.prior is not None and not task.continuous:
        raise InputError(f"the prior {config.explore.prior} needs continuous actions, and {task.name}'s are discrete")
    if config.spec.is_asynchronous and not config.workers.workers:
        raise InputError(f"{algo} needs at least one worker; without workers, take a2c")
    if (config.spec.is_asynchronous or config.spec.is_off_policy) and config.objects.objects == ONLINE:
        raise InputError(
            f"{algo} cannot mine objects online; give --objects a file from `gambol objects mine`, or shapes"
        )
    for name, setting in settings.items():
        cause = why_not_applicable(name, config, task)
        asks_for_nothing = not setting.value and setting.value == OPTIONS[name].default
        is_fixed_value = name in config.spec.refused and setting.value == config.spec.defaults.get(
            name, OPTIONS[name].default
        )
        if cause is not None and not (asks_for_nothing or is_fixed_value):
            raise InputError(f"{setting.origin} {cause}")
    if "init_std" in settings and "min_std" not in settings and config.explore.init_std <= config.explore.min_std:
        raise InputError(
            f"{settings['init_std'].origin} must be above this run's least standard deviation, "
            f"{config.explore.min_std:g}. For a new policy, lower that with --min-std"
        )
