"""From what a user gave to a whole config. Later wins: default, algorithm, preset, file, flag."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from gambol.config import presets
from gambol.config.declare import Option, options_of, plain_key
from gambol.config.objects import ONLINE
from gambol.config.options import ALIASES, OPTIONS, Config
from gambol.config.signals import added, extrinsic
from gambol.errors import InputError, unknown_name


class Setting(NamedTuple):
    value: Any
    origin: str  # the flag, keyword or file and key, for errors


Settings = dict[str, Setting]
Group = TypeVar("Group")


@dataclass(frozen=True)
class Task:
    """What resolving needs to know of the env."""

    name: str
    continuous: bool
    images: bool = False


# When an option applies, and what to say when it is given and does not.
CONDITIONS: dict[str, tuple[Callable[[Config, Task], bool], str]] = {
    "ppo": (lambda config, _: config.run.algo == "ppo", "applies only to ppo"),
    "unclipped": (lambda config, _: config.run.algo != "ppo", "applies only to a2c and a3c"),
    "a3c": (lambda config, _: config.run.algo == "a3c", "applies only to a3c"),
    "workers": (lambda config, _: config.workers.workers > 0, "has no effect without --workers"),
    "init": (lambda config, task: config.run.init is not None and task.continuous, "needs --init, and a σ"),
    "gae": (lambda config, _: config.learn.use_gae, "has no effect with use_gae off"),
    "critic": (lambda config, _: config.learn.use_critic, "has no effect with use_critic off"),
    "subprocess": (lambda config, _: config.env.vector == "subprocess", "applies only with --vector subprocess"),
    "continuous": (lambda _, task: task.continuous, "needs continuous actions, and this env's are discrete"),
    "prior": (lambda config, _: config.explore.prior is not None, "has no effect without a prior; name one"),
    "pixels": (lambda config, _: config.env.pixels, "applies only with --pixels"),
    "images": (lambda _, task: task.images, "needs an image, and this env's observations hold none"),
    "cnn": (lambda config, task: task.images and config.net.cnn, "needs an image that is read with convolutions"),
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
        raise InputError("env is no option: name the env in the command, as in `gambol train Pendulum-v1`")
    if name not in table:
        raise unknown_name("option", str(key), [*table, *(alias for alias, meant in ALIASES.items() if meant in table)])
    return name


def parse_value(parse: Callable[[Any], Any], value: Any, origin: str) -> Any:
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
    return {name: setting.value for name, setting in settings.items()}


def config_from_json(stored: Mapping[str, Any], source: str) -> Config:
    """Read stored options through the same checks as a user's."""
    return Config.from_flat(given_values(parse_settings(stored.items(), source)))


def resolve(settings: Settings, task: Task, inherited: Mapping[str, Any] | None = None) -> Config:
    """Lay a user's settings over the defaults and the task's preset.

    `inherited` holds what the policy to fine-tune, or a ready-made env, decides. It wins over the preset.
    """
    given = given_values(settings)
    algo = given.get("algo", OPTIONS["algo"].default)
    preset = presets.choose(given.get("preset", "auto"), task.name, algo)
    chosen = dict(inherited or {}) | given
    traits = {"continuous": task.continuous, "images": task.images, "memory": chosen.get("memory")}
    traits["signals"] = bool(added(given.get("signals", ())))
    layered = presets.defaults(algo, preset, [trait for trait, has in traits.items() if has]) | dict(inherited or {})
    if (gamma := extrinsic(given.get("signals", ())).gamma) is not None and given.setdefault("gamma", gamma) != gamma:
        raise InputError(f"{settings['gamma'].origin} and the gamma of the signal extrinsic are one number; give one")
    if algo != "a3c" and given.get("workers") and "envs" not in chosen:  # the rollout keeps its size
        layered["envs"] = -(-layered.get("envs", OPTIONS["envs"].default) // given["workers"])
    if "prior" in given and given["prior"] != layered.get("prior"):
        layered.pop("cond_noise", None)  # it was chosen for another kernel
    config = Config.from_flat(layered | given | {"preset": preset})
    _refuse_what_cannot_apply(config, settings, task)
    return config


def applies(name: str, config: Config, task: Task) -> bool:
    needs = OPTIONS[name].needs
    return needs is None or CONDITIONS[needs][0](config, task)


def _refuse_what_cannot_apply(config: Config, settings: Settings, task: Task) -> None:
    if config.explore.prior is not None and not task.continuous:
        raise InputError(f"the prior {config.explore.prior} needs continuous actions, and {task.name}'s are discrete")
    if config.run.algo == "a3c" and not config.workers.workers:
        raise InputError("a3c needs at least one worker; without workers, take a2c")
    if config.run.algo == "a3c" and config.objects.objects == ONLINE:
        raise InputError("a3c's fragments are too short to mine; give --objects a file from `gambol objects mine`")
    for name, setting in settings.items():
        needs = OPTIONS[name].needs
        asks_for_nothing = not setting.value and setting.value == OPTIONS[name].default
        if needs and not applies(name, config, task) and not asks_for_nothing:
            raise InputError(f"{setting.origin} {CONDITIONS[needs][1]}")
    if "init_std" in settings and "min_std" not in settings and config.explore.init_std <= config.explore.min_std:
        raise InputError(
            f"{settings['init_std'].origin} must be above this run's floor under σ, {config.explore.min_std:g}. "
            "For a new policy, lower that with --min-std"
        )
    if config.learn.use_gae and not config.learn.use_critic:
        raise InputError("use_gae needs a critic: turn use_gae off too (--no-use-gae), or keep use_critic on")
