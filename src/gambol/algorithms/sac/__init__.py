"""Soft actor-critic (Haarnoja et al. 2018), with normalised networks, a categorical critic and n-step returns."""

from gambol.algorithms.sac.options import DEFAULTS, DERIVED, PRESETS, REFUSED, TRAITS, SACOptions
from gambol.config.algorithm_spec import AlgorithmSpec

SPEC = AlgorithmSpec(
    implementation="gambol.algorithms.sac.algorithm:SAC",
    policy="gambol.algorithms.sac.policy:SACPolicy",
    options=SACOptions,
    defaults=DEFAULTS,
    traits=TRAITS,
    presets=PRESETS,
    derived=DERIVED,
    refused=REFUSED,
    is_off_policy=True,
    checkpoint_seconds=10,  # a checkpoint writes only the new steps, and on a robot each of them is costly
)
