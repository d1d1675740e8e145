"""A3C (Mnih et al. 2016): A2C's loss, with gradients that workers compute and the learner applies as they arrive."""

from gambol.algorithms.a2c.options import TRAITS, A2COptions
from gambol.algorithms.actor_critic.options import ATARI, FALLING_RATE
from gambol.config.algorithm_spec import AlgorithmSpec, Values

DEFAULTS: Values = {  # RLlib's
    "workers": 2,
    "envs": 1,
    "n_steps": 10,
    "learning_rate": 1e-4,
    "gae_lambda": 1.0,
    "ent_coef": 0.01,
    "max_grad_norm": 40.0,
    "normalize_advantage": False,
}

PRESETS: dict[str, Values] = {
    "CartPole-v1": {"steps": 300_000, "envs": 8, "n_steps": 32, "ent_coef": 0.0, **FALLING_RATE, "learning_rate": 2e-3},
    "MountainCarContinuous-v0": {
        "steps": 100_000,
        "noise": "PINK",
        "envs": 8,
        "n_steps": 64,
        "ent_coef": 0.0,
        "learning_rate": 1e-3,
    },
    "Atari": {**ATARI, "n_steps": 20},
}

SPEC = AlgorithmSpec(
    implementation="gambol.algorithms.a2c.algorithm:A2C",
    options=A2COptions,
    defaults=DEFAULTS,
    traits=TRAITS,
    presets=PRESETS,
    is_asynchronous=True,
)
