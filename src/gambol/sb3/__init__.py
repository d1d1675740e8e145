"""Smooth exploration in Stable-Baselines3: its PPO and SAC with correlated noise, an action prior and std heads."""

from importlib.util import find_spec

from gambol.errors import install_hint

if find_spec("stable_baselines3") is None:
    raise ModuleNotFoundError(f"gambol.sb3 needs the 'sb3' extra; {install_hint('sb3')}")

from gambol.sb3.algorithms import SmoothPPO, SmoothSAC
from gambol.sb3.distributions import SmoothDistribution, SquashedSmoothDistribution
from gambol.sb3.policies import load_policy

__all__ = ["SmoothDistribution", "SmoothPPO", "SmoothSAC", "SquashedSmoothDistribution", "load_policy"]
