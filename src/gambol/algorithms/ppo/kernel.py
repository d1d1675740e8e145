"""`PPO.run_epochs` as one kernel: minibatches, gradients, clipping and Adam."""

import math

import numpy as np

from gambol.algorithms.actor_critic import kernels
from gambol.algorithms.actor_critic import samples as columns
from gambol.algorithms.actor_critic.samples import Samples, as_arrays
from gambol.algorithms.ppo.loss import ADVANTAGE_EPSILON, PPOObjective
from gambol.learn.compiled.adam import AdamArrays, adam_step, gradient_norm, scratch_adam, view_adam
from gambol.learn.compiled.heads import LOG_PROB
from gambol.learn.compiled.model import Model, describe_model
from gambol.nets.adam import FlatAdam
from gambol.nets.jit import entry_point, helper
from gambol.policy.network import Policy


@helper
def clipped_loss(
    log_probs: np.ndarray, batch: Samples, objective: PPOObjective, d_log_probs: np.ndarray
) -> tuple[float, float, float]:
    """Write the loss's slopes, and return the loss, the approximate KL and the share of clipped ratios."""
    count = len(log_probs)
    mean = 0.0
    std = 1.0
    if objective.normalize_advantage and count > 1:
        squares = 0.0
        for row in range(count):
            mean += batch.advantages[row]
        mean /= count
        for row in range(count):
            squares += (batch.advantages[row] - mean) ** 2
        std = math.sqrt(squares / (count - 1)) + ADVANTAGE_EPSILON
    loss = 0.0
    kl = 0.0
    clips = 0.0
    for row in range(count):
        advantage = (batch.advantages[row] - mean) / std
        log_ratio = log_probs[row] - batch.log_probs[row]
        ratio = math.exp(log_ratio)
        clipped = min(max(ratio, 1 - objective.clip_range), 1 + objective.clip_range)
        loss -= min(ratio * advantage, clipped * advantage)
        d_log_probs[row] = -ratio * advantage / count if ratio * advantage <= clipped * advantage else 0.0
        kl += ratio - 1 - log_ratio
        clips += ratio != clipped
    return loss / count, kl / count, clips / count


@helper
def write_gradient(adam: AdamArrays, model: Model, batch: Samples, objective: PPOObjective, row: np.ndarray) -> None:
    """Fill `adam.gradient` for one minibatch, and its `row` of the log."""
    weights = adam.weights
    share = 1 / len(batch.inputs)
    activations, likelihoods = kernels.actor_forward(weights, model, batch)
    d_log_probs = np.empty(len(batch.inputs))
    policy_loss, kl, clip_fraction = clipped_loss(likelihoods.totals[LOG_PROB], batch, objective, d_log_probs)
    entropy = kernels.weighted_entropy(likelihoods, share)
    d_entropy = -objective.ent_coef * share
    kernels.actor_backward(weights, model, activations, likelihoods, d_log_probs, d_entropy, adam.gradient)
    value_loss = kernels.critic_pass(
        weights, model, batch, 1 / batch.values.size, objective.vf_coef, objective.clip_range_vf, adam.gradient
    )
    row[columns.LOSS] = policy_loss + objective.vf_coef * value_loss - objective.ent_coef * entropy
    row[columns.POLICY_LOSS] = policy_loss
    row[columns.VALUE_LOSS] = value_loss
    row[columns.ENTROPY] = entropy
    row[columns.APPROX_KL] = kl
    row[columns.CLIP_FRACTION] = clip_fraction
    row[columns.GRAD_NORM] = gradient_norm(adam)


@entry_point
def ppo_update(
    adam: AdamArrays, steps: int, model: Model, samples: Samples, orders: np.ndarray, objective: PPOObjective
) -> tuple[np.ndarray, int]:
    """Return the log and Adam's new count of `steps`. `adam.gradient` is left holding the last one, unclipped."""
    size = objective.batch_size
    minibatches = (orders.shape[1] + size - 1) // size
    log = np.empty((len(orders) * minibatches, columns.LOG_COLUMNS))
    done = 0
    for epoch in range(len(orders)):
        for start in range(0, orders.shape[1], size):
            row = log[done]
            batch = kernels.take_minibatch(samples, orders[epoch, start : start + size])
            write_gradient(adam, model, batch, objective, row)
            done += 1
            if row[columns.APPROX_KL] > objective.stop_kl:
                return log[:done], steps
            steps += 1
            adam_step(adam, row[columns.GRAD_NORM], objective.max_grad_norm, objective.learning_rate, steps)
    return log[:done], steps


class PPOKernel:
    """Hands the kernel numpy views of one policy's weights and of its optimiser."""

    entry_point = staticmethod(ppo_update)

    def __init__(self, policy: Policy, optimizer: FlatAdam) -> None:
        self.arrays = view_adam(optimizer)
        self._optimizer = optimizer
        self._model = describe_model(policy)

    def run_epochs(self, samples: Samples, orders: np.ndarray, objective: PPOObjective) -> np.ndarray:
        """As `PPO.run_epochs`."""
        log, self._optimizer.steps = ppo_update(
            self.arrays, self._optimizer.steps, self._model, as_arrays(samples), np.ascontiguousarray(orders), objective
        )
        return log

    def warm_up(self, samples: Samples) -> None:
        objective = PPOObjective(
            batch_size=len(samples.inputs) - 1,  # minibatches of several rows and of one reach different BLAS routines
            normalize_advantage=True,
            clip_range=1.0,
            clip_range_vf=1.0,
            vf_coef=1.0,
            ent_coef=1.0,
            stop_kl=math.inf,
            max_grad_norm=1.0,
            learning_rate=1.0,
        )
        orders = np.arange(len(samples.inputs))[None]
        ppo_update(scratch_adam(len(self.arrays.weights)), 0, self._model, samples, orders, objective)
