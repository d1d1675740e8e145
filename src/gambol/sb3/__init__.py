"""Smooth exploration in Stable-Baselines3: its PPO and SAC with correlated noise, an action prior and std heads."""

from gambol.errors import import_extra

import_extra("stable_baselines3", "sb3", "gambol.sb3")

from gambol.sb3.algorithms import SmoothPPO, SmoothSAC  # noqa: E402
from gambol.sb3.distributions import SmoothDistribution, SquashedSmoothDistribution  # noqa: E402

__all__ = ["SmoothDistribution", "SmoothPPO", "SmoothSAC", "SquashedSmoothDistribution"]
