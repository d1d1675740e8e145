"""A2C's gradient and its step of Adam as one kernel."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gambol.algorithms.actor_critic import kernels
from gambol.algorithms.actor_critic import samples as columns
from gambol.algorithms.actor_critic.samples import LossTerms, Samples, as_arrays
from gambol.learn.compiled.adam import AdamArrays, adam_step, gradient_norm, scratch_adam, view_adam
from gambol.learn.compiled.heads import LOG_PROB
from gambol.learn.compiled.model import Model, describe_model
from gambol.nets.adam import FlatAdam
from gambol.nets.jit import entry_point
from gambol.policy.network import Policy

_HALF_SQUARED_ERROR = 0.5
_NO_STEP = 0


class A2CObjective(NamedTuple):
    """The settings of one update."""

    vf_coef: float
    ent_coef: float
    learning_rate: float = 0.0
    max_grad_norm: float = math.inf
    adam_step: int = _NO_STEP  # the number of Adam's step, from 1; without one, only the gradient is computed


@entry_point
def a2c_update(adam: AdamArrays, model: Model, samples: Samples, objective: A2CObjective) -> np.ndarray:
    """Fill `adam.gradient`, take the step if there is one, and return one row of the log."""
    weights = adam.weights
    activations, likelihoods = kernels.actor_forward(weights, model, samples)
    d_log_probs = np.empty(len(samples.inputs))
    policy_loss = 0.0
    for sample in range(len(d_log_probs)):
        policy_loss -= likelihoods.totals[LOG_PROB, sample] * samples.advantages[sample]
        d_log_probs[sample] = -samples.advantages[sample]
    entropy = kernels.weighted_entropy(likelihoods, 1.0)
    kernels.actor_backward(weights, model, activations, likelihoods, d_log_probs, -objective.ent_coef, adam.gradient)
    value_loss = kernels.critic_pass(
        weights, model, samples, _HALF_SQUARED_ERROR, objective.vf_coef, math.inf, adam.gradient
    )

    row = np.zeros(columns.LOG_COLUMNS)
    row[columns.LOSS] = policy_loss + objective.vf_coef * value_loss - objective.ent_coef * entropy
    row[columns.POLICY_LOSS] = policy_loss
    row[columns.VALUE_LOSS] = value_loss
    row[columns.ENTROPY] = entropy
    row[columns.GRAD_NORM] = gradient_norm(adam)
    if objective.adam_step != _NO_STEP:
        adam_step(adam, row[columns.GRAD_NORM], objective.max_grad_norm, objective.learning_rate, objective.adam_step)
    return row


class A2CKernel:
    """Hands the kernel numpy views of one policy's weights and of its optimiser."""

    entry_point = staticmethod(a2c_update)

    def __init__(self, policy: Policy, optimizer: FlatAdam, *, vf_coef: float, ent_coef: float) -> None:
        self.arrays = view_adam(optimizer)
        self._optimizer = optimizer
        self._model = describe_model(policy)
        self._objective = A2CObjective(vf_coef=float(vf_coef), ent_coef=float(ent_coef))

    def gradient(self, samples: Samples) -> tuple[Tensor, LossTerms]:
        """As `A2C.gradient`."""
        *terms, _ = a2c_update(self.arrays, self._model, as_arrays(samples), self._objective).tolist()
        return torch.tensor(self.arrays.gradient), LossTerms(*terms)

    def update(self, samples: Samples, *, learning_rate: float, max_grad_norm: float) -> tuple[LossTerms, float]:
        """Take one step, and return the loss's terms and the gradient's norm before clipping."""
        self._optimizer.steps += 1
        objective = self._objective._replace(
            learning_rate=learning_rate, max_grad_norm=max_grad_norm, adam_step=self._optimizer.steps
        )
        *terms, norm = a2c_update(self.arrays, self._model, as_arrays(samples), objective).tolist()
        return LossTerms(*terms), norm

    def warm_up(self, samples: Samples) -> None:
        a2c_update(scratch_adam(len(self.arrays.weights)), self._model, samples, self._objective)
