"""Make the reward signals that a config names."""

from collections.abc import Sequence
from typing import Any

from gambol.config.options import Config
from gambol.config.signals import EXTRINSIC, Spec, added, extrinsic
from gambol.config.values import CUSTOM
from gambol.envs import imports
from gambol.envs.faults import making
from gambol.envs.supply import EnvSupply
from gambol.errors import InputError
from gambol.runs.seeds import derive_seed
from gambol.signals import Signal
from gambol.signals.table import SIGNALS


def make_signals(config: Config, supply: EnvSupply, custom_signals: Sequence[Any]) -> list[Signal]:
    """Build the run's signals. `custom_signals` are those, or their classes, that stand as CUSTOM in the config."""
    remaining = iter(custom_signals)
    signals: list[Signal] = []
    for spec in added(config.rewards.signals):
        signal: Any = next(remaining, spec.name) if spec.name == CUSTOM else _find(spec)
        if callable(signal) and not isinstance(signal, Signal):
            shared = {"seed": derive_seed(config.run.seed, f"signal {len(signals)}"), "device": config.run.device}
            shared = {key: value for key, value in shared.items() if imports.accepts(signal, key, via_kwargs=True)}
            with making(f"the signal {getattr(signal, '__name__', spec.name)}"):
                signal = signal(supply.observation_space, supply.action_space, **shared | spec.settings)
        _check(signal, [EXTRINSIC, *(other.name for other in signals)])
        signals.append(signal)
    if not extrinsic(config.rewards.signals).strength and not any(signal.strength for signal in signals):
        raise InputError("every reward signal has a strength of 0, so there is nothing to learn from")
    return signals


def signal_flags(config: Config) -> list[str]:
    """The flags with which a user vouches for the code of a run's signals."""
    stored = config.rewards.signals
    return ["--signals", *stored] if any(spec.is_own for spec in added(stored)) else []


def _find(spec: Spec) -> Any:
    place, name = imports.split_name(spec.name)
    if place is None:
        return SIGNALS[name]
    with making(f"the signal {spec.name}"):
        return imports.find_callable(imports.import_place(place), name, f"signal in {place}")


def _check(signal: Any, taken: list[str]) -> None:
    if not isinstance(signal, Signal):
        raise InputError(f"a signal is a name or a subclass of gambol.signals.Signal, got {type(signal).__name__}")
    if not hasattr(signal, "strength"):
        raise InputError(f"the __init__ of {type(signal).__name__} must call super().__init__ with the two spaces")
    if type(signal).reward is Signal.reward:
        raise InputError(f"{type(signal).__name__} must define reward(self, batch)")
    if signal.name in taken:
        raise InputError(f"two signals are named {signal.name}; give one of their classes another `name`")
