"""A2C's options, and its settings for common tasks."""

from dataclasses import dataclass

from gambol.algorithms.actor_critic.options import ATARI, CONTINUOUS, NOVELTY, ActorCriticOptions
from gambol.config.algorithm_spec import ONE_ROBOT, ROBOT_PRESET, Values
from gambol.config.declare import option
from gambol.config.values import real, switch
from gambol.errors import InputError


@dataclass(frozen=True)
class A2COptions(ActorCriticOptions):
    """A2C and A3C"""

    vf_coef: float = option(0.5, real(0), "weight of the value function's loss", needs="use_critic")
    use_critic: bool = option(True, switch, "learn a value function as the baseline")

    def __post_init__(self) -> None:
        if self.use_gae and not self.use_critic:
            raise InputError("use_gae needs a critic: turn use_gae off too (--no-use-gae), or keep use_critic on")


DEFAULTS: Values = {
    "n_steps": 16,
    "learning_rate": 1e-3,
    "gae_lambda": 1.0,
    "max_grad_norm": 40.0,
    "normalize_advantage": False,
}

TRAITS: dict[str, Values] = {"continuous": CONTINUOUS, "signals": {"normalize_advantage": True}, **NOVELTY}

PRESETS: dict[str, Values] = {
    ROBOT_PRESET: ONE_ROBOT,
    "CartPole-v1": {
        "steps": 300_000,
        "noise": "WHITE",
        "ent_coef": 0.0,
        "n_steps": 32,
        "learning_rate": 2e-3,
        "lr_schedule": "linear",
    },
    "MountainCarContinuous-v0": {"steps": 100_000, "noise": "PINK", "n_steps": 64},
    "Atari": {**ATARI, "envs": 16, "n_steps": 5, "learning_rate": 7e-4},
}
