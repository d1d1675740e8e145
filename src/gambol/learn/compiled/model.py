"""A policy as the kernels see it: plain numbers, and offsets into the flat weights."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from gambol.explore.std import POSITIVE_MAPS, SOFTPLUS_BETA
from gambol.nets.mlp import ACTIVATIONS
from gambol.policy.network import Policy

WEIGHT_START = 0  # the four numbers that describe a layer
BIAS_START = 1
INPUTS = 2
OUTPUTS = 3
SOFTPLUS = list(POSITIVE_MAPS).index("softplus")
EXP = list(POSITIVE_MAPS).index("exp")
ABS = list(POSITIVE_MAPS).index("abs")


class Model(NamedTuple):
    """The shape of a policy. A layer is a row, as `describe_layer` gives it.

    σ = min_std + free factor × state factor, where the first is a learnt constant and the second a layer's output.
    """

    actor: np.ndarray  # (layers, 4)
    critic: np.ndarray
    std_layer: np.ndarray  # (4,), with no outputs if σ does not depend on the state
    std_offset: int
    std_count: int  # of σ's free numbers: 0, 1 or dims
    std_map: int
    softplus_beta: float
    min_std: float
    f_sigma: float
    activation: int
    dims: int
    branches: np.ndarray
    has_prior: bool
    prior_variance: float
    learns_rho: bool  # whether likelihoods are those of the policy times the prior


def describe_layer(weight: Tensor | None, bias: Tensor | None) -> np.ndarray:
    """Where a layer lies in the flat weights, and its size. An absent layer has no outputs."""
    if weight is None or bias is None:
        return np.zeros(4, np.int64)
    return np.array([weight.storage_offset(), bias.storage_offset(), weight[0].numel(), len(weight)], np.int64)


def describe_model(policy: Policy) -> Model:
    """Describe a policy whose parameters are already views of one vector."""
    std = policy.std
    explore = policy.explore
    free = None if std is None else std.free
    return Model(
        actor=np.stack([describe_layer(dense.weight, dense.bias) for dense in policy.actor.dense]),
        critic=np.stack([describe_layer(dense.weight, dense.bias) for dense in policy.critic.dense]),
        std_layer=describe_layer(None, None) if std is None else describe_layer(std.weight, std.bias),
        std_offset=0 if free is None else int(free.storage_offset()),
        std_count=0 if free is None else len(free),
        std_map=list(POSITIVE_MAPS).index(explore.std_map),
        softplus_beta=SOFTPLUS_BETA,
        min_std=float(explore.min_std),
        f_sigma=float(explore.f_sigma),
        activation=list(ACTIVATIONS).index(policy.net.activation),
        dims=policy.actions.dims,
        branches=np.array(policy.actions.branches, np.int64),
        has_prior=policy.prior_dims > 0,
        prior_variance=float(policy.prior_variance),
        learns_rho=explore.ratio == "rho" or not policy.prior_dims,
    )
