"""The `reward_signals` block of Unity ML-Agents, alone or inside a whole trainer config.

The defaults and the order of precedence are those of its `mlagents/trainers/settings.py`.
"""

from collections.abc import Mapping
from typing import Any

from gambol.config import values
from gambol.config.declare import plain_key
from gambol.config.resolve import Setting, Settings, parse_value
from gambol.config.signals import EXTRINSIC, signals
from gambol.errors import InputError, log

_BLOCK = "reward_signals"
_NETWORK = "network_settings"
_SECTIONS = (
    "behaviors",
    "default_settings",
    "env_settings",
    "engine_settings",
    "environment_parameters",
    "checkpoint_settings",
    "torch_settings",
)
_DEBUG = "debug"  # its one top-level key that is no section
_NETWORK_KEYS = {"hidden_units": "encoding_size", "normalize": "normalize_obs"}  # their names, and ours
_GAMMA = 0.99
# ML-Agents normalises neither a signal's reward nor, unless it is asked to, the observations.
_LEARNED_DEFAULTS = {"strength": 1.0, "normalize": False, "normalize_obs": False, "encoding_size": 128}
_OWN_DEFAULTS: dict[str, dict[str, Any]] = {
    "curiosity": {"learning_rate": 3e-4},
    "rnd": {"learning_rate": 1e-4},
    "gail": {"learning_rate": 3e-4, "use_actions": False},
}


def split_off(document: Mapping[Any, Any], source: str) -> tuple[dict[Any, Any], Settings]:
    """The document without ML-Agents' sections, and the options that its reward signals mean."""
    theirs = {key: value for key, value in document.items() if _is_theirs(key, value)}
    if not theirs:
        return dict(document), {}
    theirs |= {key: value for key, value in document.items() if plain_key(key) == _DEBUG}
    ours = {key: value for key, value in document.items() if key not in theirs}
    unread: list[str] = []
    origin = f"{source}: {_BLOCK}"
    block = {
        name: _translate(name, _entries(settings, f"{origin}: {name}"), origin, unread)
        for name, settings in _find_block(_entries(theirs, source), source, unread).items()
    }
    if unread:
        log.warning(f"{source}: gambol reads only ML-Agents' reward signals, and leaves out {', '.join(unread)}.")
    settings: Settings = {}
    if EXTRINSIC not in block:
        log.warning(f"{origin} has no extrinsic entry. The env's reward stays on, unless you give it a strength of 0.")
    elif "gamma" in block[EXTRINSIC] or "gamma" not in map(plain_key, ours):
        where = f"{origin}: {EXTRINSIC}: gamma"
        gamma = block[EXTRINSIC].pop("gamma", _GAMMA)
        settings["gamma"] = Setting(parse_value(values.real(0, 1), gamma, where), where)
    settings["signals"] = Setting(parse_value(signals, block, origin), origin)
    return ours, settings


def _is_theirs(key: Any, value: Any) -> bool:
    """Whether a top-level entry is ML-Agents'. Before `behaviors` existed, each behaviour was such an entry."""
    holds_block = isinstance(value, Mapping) and _BLOCK in value and plain_key(key) != "env_kwargs"
    return plain_key(key) in (_BLOCK, *_SECTIONS) or holds_block


def _find_block(sections: dict[str, Any], source: str, unread: list[str]) -> dict[str, Any]:
    """The one block that all behaviours share, laid over the defaults. Names of all else are added to `unread`."""
    behaviors = _entries(sections.pop("behaviors", None), f"{source}: behaviors")
    default_settings = sections.pop("default_settings", None)
    old_defaults = sections.pop("default", None)
    for name, section in sections.items():
        if name in (*_SECTIONS, _DEBUG):
            unread.append(name)
        else:
            behaviors[name] = {_BLOCK: section} if name == _BLOCK else section
    blocks = {name: _block_of(behavior, name, source, unread) for name, behavior in behaviors.items()}
    defaults = _block_of(default_settings or old_defaults, "default_settings", source, unread)
    if default_settings:  # ML-Agents completes these first, so a behaviour's encoding_size loses to their network
        defaults = {name: _with_network(name, settings, source) for name, settings in defaults.items()}
    merged = [_merge(defaults, block) for block in blocks.values()] or [defaults]
    if any(block != merged[0] for block in merged):
        raise InputError(f"{source}: {' and '.join(blocks)} have different {_BLOCK}, and a run trains one")
    if not merged[0]:
        raise InputError(f"{source}: of ML-Agents' settings gambol reads only {_BLOCK}, and there are none")
    return merged[0]


def _block_of(behavior: Any, name: str, source: str, unread: list[str]) -> dict[str, Any]:
    entries = _entries(behavior, f"{source}: {name}")
    block = _entries(entries.pop(_BLOCK, None), f"{source}: {_BLOCK}")
    unread += [key for key in entries if key not in unread]
    return block


def _with_network(name: str, settings: Any, source: str) -> dict[str, Any]:
    """Give a signal its `network_settings`. Only if it has none does the older `encoding_size` set their width."""
    entries = _entries(settings, f"{source}: {_BLOCK}: {name}")
    if name != EXTRINSIC and _NETWORK not in entries:
        entries[_NETWORK] = {"hidden_units": entries.pop("encoding_size", None)}
    return entries


def _merge(under: Any, over: Any) -> Any:
    """Lay one tree of settings over another, key by key."""
    if isinstance(under, Mapping) and isinstance(over, Mapping):
        return {key: _merge(under.get(key), over.get(key)) for key in (*under, *over)}
    return under if over is None else over


def _translate(name: str, settings: dict[str, Any], origin: str, unread: list[str]) -> dict[str, Any]:
    """One signal's settings under our names, with ML-Agents' defaults."""
    translated = {} if name == EXTRINSIC else _LEARNED_DEFAULTS | _OWN_DEFAULTS.get(name, {})
    if name == "gail":
        translated["demos"] = _demonstrations(settings.pop("demo_path", None), origin)
        if parse_value(values.switch, settings.pop("use_vail", False), f"{origin}: gail: use_vail"):
            raise InputError(f"{origin}: gail: use_vail asks for a variational bottleneck, which gambol's gail lacks")
    if name != EXTRINSIC and _NETWORK in settings and settings.pop("encoding_size", None) is not None:
        log.warning(f"{origin}: {name}: encoding_size is left out, since {_NETWORK} wins over it, as in ML-Agents.")
    for key, value in _entries(settings.pop(_NETWORK, None), f"{origin}: {name}: {_NETWORK}").items():
        if value is None:
            continue
        if key in _NETWORK_KEYS and name != EXTRINSIC:
            translated[_NETWORK_KEYS[key]] = value
        else:
            unread.append(f"{name}.{_NETWORK}.{key}")
    return translated | {key: value for key, value in settings.items() if value is not None}


def _demonstrations(path: Any, origin: str) -> Any:
    if path is None or str(path).lower().endswith(".demo"):
        raise InputError(f"{origin}: gail: demo_path must name episodes that `gambol inspect` reads, got {path}")
    return path


def _entries(node: Any, where: str) -> dict[str, Any]:
    """A mapping with its keys in plain form. An empty node counts as an empty mapping."""
    if not isinstance(node, Mapping | None):
        raise InputError(f"{where}: expected keys with values, got {node!r}")
    entries = {plain_key(key): value for key, value in (node or {}).items()}
    if len(entries) < len(node or {}):
        raise InputError(f"{where}: a key is given twice")
    return entries
