"""Reward signals as users name them, NAME[:KEY=VALUE,...], and the settings of each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from gambol.config import values
from gambol.config.declare import option, options_of, plain_key
from gambol.config.values import CUSTOM, optional, real, switch, whole
from gambol.errors import InputError, unknown_name

EXTRINSIC = "extrinsic"
MAX_SIGNALS = 32
_ALIASES = {"lr": "learning_rate"}
Options = TypeVar("Options")


@dataclass(frozen=True)
class SignalOptions:
    """The settings that every signal has."""

    strength: float = option(1.0, real(0), "factor on the reward; 0 turns it off")
    gamma: float = option(0.99, real(0, 1), "discount")


@dataclass(frozen=True)
class ExtrinsicOptions(SignalOptions):
    """The settings of the env's own reward."""

    gamma: Any = option(None, optional(real(0, 1)), "another name for --gamma")


@dataclass(frozen=True)
class LearnedOptions(SignalOptions):
    """The settings of a signal that trains a network of its own."""

    strength: float = option(0.3, real(0), "factor on the reward; at 1, curiosity outbids a dense reward")
    normalize: bool = option(True, switch, "rescale the raw reward to a running mean of 0.02")
    normalize_obs: bool = option(True, switch, "standardise observations by running moments")
    encoding_size: int = option(64, whole(1, 4096), "width of the encoder's layers")
    learning_rate: float = option(3e-4, real(0, 1), "step size of its own Adam")
    epochs: int = option(1, whole(1, 1000), "passes over each batch")
    batch_size: int = option(256, whole(1, 10**9), "largest minibatch")


@dataclass(frozen=True)
class E3BOptions(LearnedOptions):
    """The settings of the elliptical episodic bonus."""

    ridge: float = option(0.1, real(0, 1e6, above=True), "an empty episode's ellipse is this times the identity")
    mahalanobis: bool = option(True, switch, "pay a distance from the episode so far, which does not shrink with time")
    lifelong: bool = option(True, switch, "multiply the bonus by rnd's, which remembers earlier episodes")


@dataclass(frozen=True)
class GAILOptions(LearnedOptions):
    """The settings of adversarial imitation."""

    strength: float = option(1.0, real(0), "factor on the reward")
    learning_rate: float = option(1e-3, real(0, 1), "step size of its own Adam")
    demos: Any = option(None, values.absolute_path, "the recorded demonstrations")
    use_actions: bool = option(True, switch, "show the discriminator the actions too")
    gradient_penalty: float = option(0.1, real(0), "weight of the discriminator's squared gradient")

    def __post_init__(self) -> None:
        if self.demos is None:
            raise InputError("gail needs demonstrations, as in gail:demos=FOLDER. `gambol record` writes them.")


SETTINGS: dict[str, type[SignalOptions]] = {
    EXTRINSIC: ExtrinsicOptions,
    "curiosity": LearnedOptions,
    "rnd": LearnedOptions,
    "e3b": E3BOptions,
    "gail": GAILOptions,
}


class Spec(NamedTuple):
    """One signal's name and settings. As text, it is what a run's config stores."""

    name: str  # a key of SETTINGS, PLACE:CLASS, or CUSTOM
    settings: dict[str, Any]

    @property
    def is_own(self) -> bool:
        """Whether it is a class of the user's."""
        return self.name not in SETTINGS

    def __str__(self) -> str:
        listing = ",".join(
            f"{key}={value!r}" for key, value in self.settings.items() if value is not None or self.is_own
        )
        return f"{self.name}:{listing}" if listing else self.name


def parse_options(kind: type[Options], settings: Mapping[Any, Any], signal: str) -> Options:
    """Check a signal's settings, and fill in the defaults of `kind`. Errors name the `signal`."""
    table = options_of(kind)
    parsed = {}
    for key, value in settings.items():
        name = _ALIASES.get(plain_key(key), plain_key(key))
        try:
            if name not in table:
                raise unknown_name("setting", str(key), table)
            if name in parsed:
                raise ValueError("it is given twice")
            parsed[name] = table[name].parse(value)
        except ValueError as error:
            raise InputError(f"{signal}: {key}: {error}") from None
    return kind(**parsed)


def parse_spec(item: str, more: Mapping[Any, Any] | None = None) -> Spec:
    """Read NAME[:KEY=VALUE,...] and `more` settings. Defaults are filled in, so a stored run keeps its own."""
    name, listing = values.split_arguments(item)
    if ":" in name or name == CUSTOM:
        return Spec(name, values.keywords(listing) | values.keywords(more or {}))
    if name.lower() not in SETTINGS:
        raise unknown_name("signal", name, SETTINGS)
    given = values.keywords(listing, literal=False) | dict(more or {})
    return Spec(name.lower(), vars(parse_options(SETTINGS[name.lower()], given, name)))


def signals(value: Any) -> tuple[str, ...]:
    """Parse the option: names with settings, as a list, as text with commas, or as a mapping of names to settings."""
    specs = list(_specs(value))
    names = [spec.name for spec in specs if spec.name != CUSTOM]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{repeated[0]} is given twice")
    if len(specs) > MAX_SIGNALS:
        raise ValueError(f"expected at most {MAX_SIGNALS} signals, got {len(specs)}")
    return tuple(map(str, specs))


def added(stored: Sequence[str]) -> list[Spec]:
    """The signals beside the env's reward, in the order of their value heads."""
    return [spec for spec in map(parse_spec, stored) if spec.name != EXTRINSIC]


def without_defaults(stored: str) -> str:
    """A stored signal as a user would type it, with only the settings that differ from their defaults."""
    spec = parse_spec(stored)
    if spec.is_own:
        return stored
    table = options_of(SETTINGS[spec.name])
    return str(Spec(spec.name, {name: value for name, value in spec.settings.items() if value != table[name].default}))


def seeks_novelty(stored: Sequence[str]) -> bool:
    """Whether the signals only help to find the env's own reward, and so come with defaults of their own.

    One that imitates, or stands alone, is the task itself. One in ML-Agents' raw form is left as it is there.
    """
    helps = [spec.name in ("curiosity", "rnd", "e3b") and spec.settings["normalize"] for spec in added(stored)]
    return bool(helps) and all(helps) and extrinsic(stored).strength > 0


def extrinsic(stored: Sequence[str]) -> ExtrinsicOptions:
    """The settings of the env's own reward, which are the defaults unless it is listed."""
    found = [spec.settings for spec in map(parse_spec, stored) if spec.name == EXTRINSIC]
    return ExtrinsicOptions(**found[0]) if found else ExtrinsicOptions()


def _specs(value: Any) -> Iterator[Spec]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _specs(item)
    elif isinstance(value, Mapping):
        for name, settings in value.items():
            if not isinstance(settings, Mapping | None):
                raise ValueError(f"{name}: expected its settings as keys with values, got {settings!r}")
            yield parse_spec(values.text(name), settings)
    elif value is not None and values.text(value).lower() not in values.NONE_WORDS:
        yield from map(parse_spec, _split(values.text(value)))


def _split(listing: str) -> list[str]:
    """Split text into its signals. A comma starts another, unless a setting or a number follows it."""
    if listing.startswith("[") and listing.endswith("]"):
        listing = listing[1:-1]
    items: list[str] = []
    for part in values.split_at_commas(listing):
        if items and re.fullmatch(r"\s*([\w -]+=.*|\d+\s*)", part, re.DOTALL):
            items[-1] += f",{part}"
        else:
            items.append(part.strip())
    return items
