"""Defaults of each algorithm, and settings tuned for common tasks."""

from typing import Any

from gambol.errors import InputError, unknown_name

Values = dict[str, Any]

ALGORITHMS: dict[str, Values] = {
    "ppo": {},
    "a2c": {"n_steps": 16, "learning_rate": 1e-3, "gae_lambda": 1.0, "max_grad_norm": 40.0},
}
CONTINUOUS: Values = {}
PRESETS: dict[str, dict[str, Values]] = {"ppo": {}, "a2c": {}}


def choose(wanted: str, env_name: str, algo: str) -> str:
    """The name of the preset to take, or "none"."""
    tuned = PRESETS[algo]
    if wanted.lower() == "auto":
        return env_name if env_name in tuned else "none"
    for name in ("none", *tuned):
        if name.lower() == wanted.lower():
            return name
    raise InputError(f"{algo}: {unknown_name('preset', wanted, ['auto', 'none', *tuned])}")


def defaults(algo: str, preset: str, continuous: bool) -> Values:
    return ALGORITHMS[algo] | (CONTINUOUS if continuous else {}) | PRESETS[algo].get(preset, {})
