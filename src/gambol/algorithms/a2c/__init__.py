"""Advantage actor-critic (Mnih et al. 2016), in its synchronous form."""

from gambol.algorithms.a2c.options import DEFAULTS, PRESETS, TRAITS, A2COptions
from gambol.config.algorithm_spec import AlgorithmSpec

SPEC = AlgorithmSpec(
    implementation="gambol.algorithms.a2c.algorithm:A2C",
    options=A2COptions,
    defaults=DEFAULTS,
    traits=TRAITS,
    presets=PRESETS,
)
