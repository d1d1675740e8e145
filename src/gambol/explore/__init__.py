"""Smooth exploration on plain tensors: correlated noises, the action prior, and heads for σ."""

from gambol.explore.discrete import choose
from gambol.explore.distribution import Gaussian, SmoothGaussian
from gambol.explore.noise import Noise
from gambol.explore.noise_table import make_noise
from gambol.explore.prior import Prior
from gambol.explore.roots import matrix_sqrt
from gambol.explore.std import StdHead

__all__ = ["Gaussian", "Noise", "Prior", "SmoothGaussian", "StdHead", "choose", "make_noise", "matrix_sqrt"]
