"""The reference path: acting, advantages and the update in plain torch, for any policy on any device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gambol.explore import Noise
from gambol.learn.advantages import gae
from gambol.learn.losses import Objective, Samples, Terms, a2c_loss, ppo_loss
from gambol.nets.adam import FlatAdam
from gambol.nets.tensors import to_tensors
from gambol.policy.network import Policy, State
from gambol.spaces.observations import Observations


class ReferenceBackend:
    name = "torch"
    advantages = staticmethod(gae)
    regularizer: Callable[[Any, Tensor], Tensor] | None = None  # a mean loss, from a minibatch's inputs and features

    def __init__(self, policy: Policy, adam: FlatAdam) -> None:
        self._policy, self._adam, self._device = policy, adam, policy.device

    def act(self, observations: Observations, state: State, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
        step = self._policy.step(to_tensors(observations, self._device), state, noise.sample)
        state.update(step.state)
        return step.actions.cpu().numpy(), step.prior_mean.cpu().numpy()

    def gradient(self, batch: Samples, objective: Objective) -> tuple[Tensor, Terms]:
        features = self._policy.features(batch.inputs)
        log_probs, entropies = self._policy.log_prob_and_entropy(features, batch.actions)
        loss = ppo_loss if objective.is_ppo else a2c_loss
        terms = loss(log_probs, entropies, self._policy.values(features), batch, objective)
        if self.regularizer is not None:
            more = self.regularizer(batch.inputs, features) * (1 if objective.is_ppo else len(features))
            terms = terms._replace(loss=terms.loss + more)
        return self._adam.gradient(terms.loss), terms

    def whole_gradient(
        self, samples: Samples, order: np.ndarray, objective: Objective
    ) -> tuple[np.ndarray, list[float]]:
        rows = torch.from_numpy(order).to(self._device)
        gradient, terms = self.gradient(Samples(*(column[rows] for column in samples)), objective)
        return gradient.cpu().numpy(), [term.item() for term in terms]

    def update(self, samples: Samples, orders: np.ndarray, objective: Objective) -> np.ndarray:
        rows = []
        for order in torch.from_numpy(orders).to(self._device):
            shuffled = [column[order].split(objective.batch_size) for column in samples]
            for columns in zip(*shuffled, strict=True):
                gradient, terms = self.gradient(Samples(*columns), objective)
                stop = objective.stop_kl != math.inf and terms.approx_kl.item() > objective.stop_kl
                with torch.no_grad():
                    if stop:
                        norm = torch.linalg.vector_norm(gradient)
                    else:
                        norm = self._adam.apply(gradient, objective.learning_rate, objective.max_grad_norm)
                    rows.append(torch.stack([*terms, norm]))
                if stop:
                    return torch.stack(rows).cpu().numpy()
        return torch.stack(rows).cpu().numpy()
