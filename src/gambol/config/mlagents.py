"""The `reward_signals` block of Unity ML-Agents, alone or inside a whole trainer config."""

from collections.abc import Mapping
from typing import Any

from gambol.config import values
from gambol.config.declare import plain_key
from gambol.config.resolve import Setting, Settings, parse_value
from gambol.config.signals import EXTRINSIC, signals
from gambol.errors import InputError, log

_BLOCK = "reward_signals"
_SECTIONS = (
    *("behaviors", "default_settings", "env_settings", "engine_settings", "environment_parameters"),
    *("checkpoint_settings", "torch_settings"),
)
_NETWORK_KEYS = {"hidden_units": "encoding_size", "normalize": "normalize_obs"}


def split_off(document: Mapping[Any, Any], source: str) -> tuple[dict[Any, Any], Settings]:
    """The document without ML-Agents' sections, and the options that its reward signals mean."""
    theirs = {key: value for key, value in document.items() if _is_theirs(key, value)}
    if not theirs:
        return dict(document), {}
    unread: list[str] = []
    origin = f"{source}: {_BLOCK}"
    block = {
        name: _translate(name, _entries(settings, f"{origin}: {name}"), origin, unread)
        for name, settings in _find_block(_entries(theirs, source), source, unread).items()
    }
    if unread:
        log.warning(f"{source}: gambol reads only ML-Agents' reward signals, and leaves out {', '.join(unread)}.")
    if EXTRINSIC not in block:
        log.warning(f"{origin} has no extrinsic entry. The env's reward stays on, unless you give it a strength of 0.")
    settings: Settings = {}
    if "gamma" in block.get(EXTRINSIC, {}):
        where = f"{origin}: {EXTRINSIC}: gamma"
        settings["gamma"] = Setting(parse_value(values.real(0, 1), block[EXTRINSIC].pop("gamma"), where), where)
    settings["signals"] = Setting(parse_value(signals, block, origin), origin)
    return {key: value for key, value in document.items() if key not in theirs}, settings


def _is_theirs(key: Any, value: Any) -> bool:
    """Before `behaviors` existed, each behaviour was a key at the top."""
    holds_block = isinstance(value, Mapping) and _BLOCK in value and plain_key(key) != "env_kwargs"
    return plain_key(key) in (_BLOCK, *_SECTIONS) or holds_block


def _find_block(sections: dict[str, Any], source: str, unread: list[str]) -> dict[str, Any]:
    behaviors = _entries(sections.pop("behaviors", None), f"{source}: behaviors")
    defaults = sections.pop("default_settings", None) or sections.pop("default", None)
    for name, section in sections.items():
        if name in _SECTIONS:
            unread.append(name)
        else:
            behaviors[name] = {_BLOCK: section} if name == _BLOCK else section
    blocks = {}
    for name, behavior in (behaviors | {"": defaults}).items():
        entries = _entries(behavior, f"{source}: {name}")
        blocks[name] = _entries(entries.pop(_BLOCK, None), f"{source}: {_BLOCK}")
        unread += [key for key in entries if key not in unread]
    under = blocks.pop("")
    merged = [_merge(under, block) for block in blocks.values()] or [under]
    if any(block != merged[0] for block in merged):
        raise InputError(f"{source}: {' and '.join(blocks)} have different {_BLOCK}, and a run trains one")
    if not merged[0]:
        raise InputError(f"{source}: of ML-Agents' settings gambol reads only {_BLOCK}, and there are none")
    return merged[0]


def _merge(under: Any, over: Any) -> Any:
    if isinstance(under, Mapping) and isinstance(over, Mapping):
        return {key: _merge(under.get(key), over.get(key)) for key in (*under, *over)}
    return under if over is None else over


def _translate(name: str, settings: dict[str, Any], origin: str, unread: list[str]) -> dict[str, Any]:
    """ML-Agents normalises neither the error nor, unless asked, the observations. Its RND learns more slowly."""
    translated: dict[str, Any] = (
        {} if name == EXTRINSIC else {"strength": 1.0, "normalize": False, "normalize_obs": False}
    )
    translated |= {"learning_rate": 1e-4} if name == "rnd" else {}
    if name == "gail":
        translated |= {
            "use_actions": False,
            "learning_rate": 3e-4,
            "demos": _demonstrations(settings.pop("demo_path", None), origin),
        }
        if parse_value(values.switch, settings.pop("use_vail", False), f"{origin}: gail: use_vail"):
            raise InputError(f"{origin}: gail: use_vail asks for a variational bottleneck, which gambol's gail lacks")
    for key, value in _entries(settings.pop("network_settings", None), f"{origin}: {name}: network_settings").items():
        if key in _NETWORK_KEYS and name != EXTRINSIC:
            translated[_NETWORK_KEYS[key]] = value
        else:
            unread.append(f"{name}.network_settings.{key}")
    return translated | {key: value for key, value in settings.items() if value is not None}


def _demonstrations(path: Any, origin: str) -> Any:
    if path is None or str(path).lower().endswith(".demo"):
        raise InputError(f"{origin}: gail: demo_path must name episodes that `gambol inspect` reads, got {path}")
    return path


def _entries(node: Any, where: str) -> dict[str, Any]:
    if not isinstance(node, Mapping | None):
        raise InputError(f"{where}: expected keys with values, got {node!r}")
    entries = {plain_key(key): value for key, value in (node or {}).items()}
    if len(entries) < len(node or {}):
        raise InputError(f"{where}: a key is given twice")
    return entries
