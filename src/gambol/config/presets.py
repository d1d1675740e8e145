"""Defaults of each algorithm, and settings tuned for common tasks."""

import re
from collections.abc import Sequence
from typing import Any

from gambol.errors import InputError, unknown_name

Values = dict[str, Any]

ALGORITHMS: dict[str, Values] = {
    "ppo": {},
    "a2c": {
        "n_steps": 16,
        "learning_rate": 1e-3,
        "gae_lambda": 1.0,
        "max_grad_norm": 40.0,
        "normalize_advantage": False,
    },
    "a3c": {  # RLlib's
        "workers": 2,
        "envs": 1,
        "n_steps": 10,
        "learning_rate": 1e-4,
        "gae_lambda": 1.0,
        "ent_coef": 0.01,
        "max_grad_norm": 40.0,
        "normalize_advantage": False,
    },
}
_CONTINUOUS: Values = {"noise": "COLOR_0.5"}  # from the table in docs/benchmarks.md
# What a kind of task or policy changes.
TRAITS: dict[str, dict[str, Values]] = {
    "ppo": {
        "continuous": _CONTINUOUS,
        "memory": {"batch_size": 256, "learning_rate": 1e-3},
        "images": {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 5e-4},
    },
    "a2c": {"continuous": _CONTINUOUS, "signals": {"normalize_advantage": True}},
    "a3c": {"continuous": _CONTINUOUS, "signals": {"normalize_advantage": True}},
}
# Presets that serve every id of a pattern.
FAMILIES = {
    "MiniGrid": r"MiniGrid-|BabyAI-",
    "Atari": r"ALE/|\w+NoFrameskip-",
    "PointMaze": r"PointMaze_",
    "MuJoCo": r"(Hopper|Walker2d|HalfCheetah)-v",
}
_ATARI: Values = {
    "steps": 10_000_000,
    "clip_reward": 1.0,
    "normalize_reward": False,
    "image_features": 512,
    "ent_coef": 0.01,
    "eval_step_limit": 27_000,
}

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
        # Coloured noise drives σ down early. Without a floor, and with a shorter horizon, Hopper settles for one dive.
        "MuJoCo": {
            "steps": 1_000_000,
            "init_std": 0.5,
            "min_std": 0.12,
            "activation": "relu",
            "gamma": 0.995,
            "gae_lambda": 0.9,
            "batch_size": 256,
            "learning_rate": 5e-4,
            "lr_schedule": "linear",
        },
        "MiniGrid": {"steps": 1_000_000, "envs": 16, "image_features": 64, "learning_rate": 1e-3, "ent_coef": 0.01},
        "PointMaze": {
            "steps": 400_000,
            "envs": 16,
            "hidden": (128, 128),
            "batch_size": 512,
            "learning_rate": 1e-3,
            "gamma": 0.995,
            "ent_coef": 0.003,
        },
        "Atari": {**_ATARI, "learning_rate": 2.5e-4, "lr_schedule": "linear", "clip_range": 0.1},
    },
    "a2c": {
        "CartPole-v1": {"steps": 300_000, "n_steps": 32, "learning_rate": 2e-3, "lr_schedule": "linear"},
        "MountainCarContinuous-v0": {"steps": 100_000, "noise": "PINK", "n_steps": 64},
        "Atari": {**_ATARI, "envs": 16, "n_steps": 5, "learning_rate": 7e-4},
    },
    "a3c": {
        "CartPole-v1": {"steps": 300_000, "envs": 8, "n_steps": 32, "ent_coef": 0.0, **_FALLING, "learning_rate": 2e-3},
        "MountainCarContinuous-v0": {
            "steps": 100_000,
            "noise": "PINK",
            "envs": 8,
            "n_steps": 64,
            "ent_coef": 0.0,
            "learning_rate": 1e-3,
        },
        "Atari": {**_ATARI, "n_steps": 20},
    },
}


def choose(wanted: str, env_name: str, algo: str) -> str:
    """The name of the preset to take, or "none"."""
    tuned = PRESETS[algo]
    if wanted.lower() == "auto":
        return next((name for name in tuned if re.match(FAMILIES.get(name, f"{re.escape(name)}$"), env_name)), "none")
    for name in ("none", *tuned):
        if name.lower() == wanted.lower():
            return name
    raise InputError(f"{algo}: {unknown_name('preset', wanted, ['auto', 'none', *tuned])}")


def defaults(algo: str, preset: str, traits: Sequence[str]) -> Values:
    changes = {name: value for trait, found in TRAITS[algo].items() if trait in traits for name, value in found.items()}
    return ALGORITHMS[algo] | changes | PRESETS[algo].get(preset, {})
