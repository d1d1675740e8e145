"""One step of the policy, in parts, because a trunk may change its inputs and a noise may read its features."""

import math

import numpy as np
from numpy import float32

from gambol.learn.compiled import dense, heads
from gambol.learn.compiled.model import Model
from gambol.nets.compiled.aligned import empty
from gambol.nets.jit import entry_point, helper


@entry_point
def read_inputs(
    raw: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    clip: float,
    prior_weights: np.ndarray,
    history: np.ndarray,
    prior_mean: np.ndarray,
) -> np.ndarray:
    """Fill `prior_mean`, and return the standardised `raw` features followed by it.

    `history` holds the past actions, (envs, window, prior_dims).
    """
    envs, width = raw.shape
    inputs = empty(envs, width + history.shape[2])
    for env in range(envs):
        for column in range(width):
            inputs[env, column] = min(max((raw[env, column] - centre[column]) * scale[column], -clip), clip)
        for dim in range(history.shape[2]):
            total = float32(0)
            for past in range(len(prior_weights)):
                total += prior_weights[past] * history[env, past, dim]
            prior_mean[env, dim] = total
            inputs[env, width + dim] = total
    return inputs


@entry_point
def run_actor(
    weights: np.ndarray, layers: np.ndarray, activation: int, inputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the actor's last hidden features and its outputs."""
    activations = dense.forward(weights, layers, activation, inputs)
    return activations[-2], activations[-1]


@helper
def gumbel(eps: float) -> float:
    """−log(−log Φ(ε)), from the nearer tail so that Φ never rounds to 1."""
    tail = 0.5 * math.erfc(abs(eps) / math.sqrt(2.0))
    return -math.log(-(math.log1p(-tail) if eps > 0 else math.log(tail)))


@entry_point
def sample(
    weights: np.ndarray,
    model: Model,
    features: np.ndarray,
    outputs: np.ndarray,
    eps: np.ndarray,
    prior_mean: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    history: np.ndarray,
) -> np.ndarray:
    """Return the actions for the noise `eps`, and move `history` on by one step."""
    dims = model.dims
    actions = empty(len(outputs), dims + len(model.branches))
    free_factor, state_factor = heads.std_parts(weights, model, features)
    for env in range(len(outputs)):
        past = history[env].ravel()
        older = past[dims:]
        for i in range(len(older)):
            past[i] = older[i]
        for dim in range(dims):
            mean = outputs[env, dim]
            std = float32(model.min_std) + free_factor[heads.VALUE, dim] * state_factor[heads.VALUE, dim, env]
            if model.has_prior:
                mean, std, _ = heads.fuse(mean, std, prior_mean[env, dim], float32(model.prior_variance))
            actions[env, dim] = mean + model.f_sigma * std * eps[env, dim]
            if model.has_prior:
                history[env, -1, dim] = min(max(actions[env, dim], low[dim]), high[dim])
        start = dims
        for branch in range(len(model.branches)):
            best = -np.inf
            chosen = 0
            for choice in range(model.branches[branch]):
                score = outputs[env, start + choice] + gumbel(np.float64(eps[env, start + choice]))
                if score > best:
                    best = score
                    chosen = choice
            actions[env, dims + branch] = chosen
            start += model.branches[branch]
    return actions
