"""PPO's options, and its settings for common tasks."""

from dataclasses import dataclass

from gambol.algorithms.actor_critic.options import ATARI, CONTINUOUS, FALLING_RATE, NOVELTY, ActorCriticOptions
from gambol.config.algorithm_spec import ONE_ROBOT, ROBOT_PRESET, Values
from gambol.config.declare import option
from gambol.config.values import choice, optional, real, whole


@dataclass(frozen=True)
class PPOOptions(ActorCriticOptions):
    """PPO"""

    batch_size: int = option(64, whole(1, 10**9), "number of transitions in each minibatch")
    n_epochs: int = option(10, whole(1, 1000), "number of passes over each rollout")
    clip_range: float = option(
        0.2, real(0, above=True), "PPO's clipping range: how far an action's probability ratio may move from 1"
    )
    clip_schedule: str = option(
        "constant",
        choice("constant", "linear"),
        "how the clipping range changes over the run: constant, or linear, which falls to 0",
    )
    clip_range_vf: float | None = option(
        None, optional(real(0, above=True)), "clipping range for the change of a predicted value (default: no clipping)"
    )
    target_kl: float | None = option(
        None,
        optional(real(0, above=True)),
        "stop an update early once the policy's KL divergence exceeds 1.5 × this value (default: never)",
    )


TRAITS: dict[str, Values] = {
    "continuous": CONTINUOUS,
    "memory": {"batch_size": 256, "learning_rate": 1e-3},
    "images": {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 5e-4},
    **NOVELTY,
}

PRESETS: dict[str, Values] = {
    ROBOT_PRESET: ONE_ROBOT,
    "CartPole-v1": {"steps": 100_000, "noise": "WHITE", "gamma": 0.98, "batch_size": 256, "ent_coef": 0.0},
    "Acrobot-v1": {"steps": 200_000},
    "MountainCar-v0": {"steps": 200_000, "noise": "PINK", **FALLING_RATE},
    "MountainCarContinuous-v0": {"steps": 50_000, "noise": "PINK", "n_steps": 64, "gamma": 0.999},
    "Pendulum-v1": {"steps": 100_000, "noise": "WHITE", "gamma": 0.97, "activation": "relu", **FALLING_RATE},
    # With a wide σ the cheetah mostly learns to slide on its back.
    "HalfCheetah-v5": {
        "steps": 200_000,
        "noise": "WHITE",
        "init_std": 0.15,
        "gamma": 0.95,
        "gae_lambda": 0.9,
        "batch_size": 256,
        **FALLING_RATE,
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
    # A step lasts 10 ms, so a held action gets somewhere, and a correlated noise would only bias the gradient. With
    # less entropy and two layers, the ball learns to press against a wall that lies between it and the goal.
    "PointMaze": {
        "steps": 1_000_000,
        "envs": 16,
        "noise": "WHITE",
        "action_repeat": 10,
        "hidden": (128, 128, 128),
        "activation": "relu",
        "n_steps": 32,
        "batch_size": 128,
        "gamma": 0.97,
        "gae_lambda": 0.9,
        "ent_coef": 0.03,
        **FALLING_RATE,
    },
    "Atari": {**ATARI, "learning_rate": 2.5e-4, "lr_schedule": "linear", "clip_range": 0.1},
}
