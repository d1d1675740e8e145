"""Defaults of each algorithm, and settings tuned for common tasks."""

from typing import Any

from gambol.errors import InputError, unknown_name

Values = dict[str, Any]

ALGORITHMS: dict[str, Values] = {
    "ppo": {},
    "a2c": {"n_steps": 16, "learning_rate": 1e-3, "gae_lambda": 1.0, "max_grad_norm": 40.0},
}
CONTINUOUS: Values = {"noise": "COLOR_0.5"}  # from the table in docs/benchmarks.md

_FALLING: Values = {"learning_rate": 1e-3, "lr_schedule": "linear"}

# No preset has a prior: it gives `predict` a state to carry, which a user should ask for.
PRESETS: dict[str, dict[str, Values]] = {
    "ppo": {
        "CartPole-v1": {"steps": 100_000, "gamma": 0.98, "batch_size": 256},
        "Acrobot-v1": {"steps": 200_000},
        "MountainCar-v0": {"steps": 200_000, "noise": "PINK", **_FALLING},
        "MountainCarContinuous-v0": {"steps": 50_000, "noise": "PINK", "n_steps": 64, "gamma": 0.999},
        "Pendulum-v1": {"steps": 100_000, "noise": "WHITE", "gamma": 0.97, "activation": "relu", **_FALLING},
        # With a wide σ the cheetah mostly learns to slide on its back.
        "HalfCheetah-v5": {
            "steps": 200_000,
            "noise": "WHITE",
            "init_std": 0.15,
            "gamma": 0.95,
            "gae_lambda": 0.9,
            "batch_size": 256,
            **_FALLING,
        },
    },
    "a2c": {
        "CartPole-v1": {"steps": 300_000, "n_steps": 32, "learning_rate": 2e-3, "lr_schedule": "linear"},
        "MountainCarContinuous-v0": {"steps": 100_000, "noise": "PINK", "n_steps": 64},
    },
}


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
