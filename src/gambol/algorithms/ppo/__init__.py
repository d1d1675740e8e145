"""Proximal policy optimisation (Schulman et al. 2017)."""

from gambol.algorithms.ppo.options import PRESETS, TRAITS, PPOOptions
from gambol.config.algorithm_spec import AlgorithmSpec

SPEC = AlgorithmSpec(
    implementation="gambol.algorithms.ppo.algorithm:PPO",
    options=PPOOptions,
    traits=TRAITS,
    presets=PRESETS,
)
