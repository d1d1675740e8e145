"""A2C's update: one step on the whole rollout. A3C splits the same step between a worker and the learner."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from gambol.algorithms.a2c.loss import a2c_loss
from gambol.algorithms.a2c.options import A2COptions
from gambol.algorithms.actor_critic.algorithm import ActorCritic
from gambol.algorithms.actor_critic.samples import ADVANTAGE_EPSILON, LossTerms, Samples
from gambol.learn.algorithm import GradientAlgorithm
from gambol.learn.rollout import Rollout

if TYPE_CHECKING:
    from gambol.algorithms.actor_critic.passes import CompiledPasses


class A2C(ActorCritic, GradientAlgorithm):
    """Advantage actor-critic, with RLlib's summed loss."""

    options: A2COptions

    @property
    def uses_critic(self) -> bool:
        return self.options.use_critic

    def update(self, samples: Samples, remaining: float) -> dict[str, float]:
        learning_rate = self.learning_rate(remaining)
        if self.passes is not None:
            terms, norm = self._compiled_gradient(self.passes, samples)
            self.passes.adam.step(learning_rate, norm=norm, max_norm=self._max_grad_norm)
        else:
            gradient, terms = self.gradient(samples)
            norm = self.optimizer.apply(gradient, learning_rate=learning_rate, max_norm=self._max_grad_norm).item()
        self.check_finite(np.array([*terms, norm]), weights=self.optimizer.weights)
        return self._loss_metrics(samples, terms) | self.optimizer_metrics(grad_norm=norm, learning_rate=learning_rate)

    def compute_gradient(self, rollout: Rollout, rewards: np.ndarray) -> tuple[np.ndarray, dict[str, float]]:
        samples = self.prepare(rollout, rewards)
        gradient, terms = self.gradient(samples)
        return gradient.cpu().numpy(), self._loss_metrics(samples, terms)

    def apply_gradient(self, gradient: np.ndarray, remaining: float) -> dict[str, float]:
        learning_rate = self.learning_rate(remaining)
        on_device = torch.tensor(gradient, device=self.policy.device)
        norm = self.optimizer.apply(on_device, learning_rate=learning_rate, max_norm=self._max_grad_norm).item()
        self.check_finite(norm, weights=self.optimizer.weights)
        metrics = self.optimizer_metrics(grad_norm=norm, learning_rate=learning_rate)
        return metrics | {"train/entropy_coeff": self.options.ent_coef}

    def gradient(self, samples: Samples) -> tuple[Tensor, LossTerms]:
        """The flat gradient of the loss on all samples, and the loss's terms as numbers. No weight changes."""
        if self.passes is not None:
            terms, _ = self._compiled_gradient(self.passes, samples)
            return torch.tensor(self.passes.adam.gradient), terms
        policy = self.policy
        if policy.memory_width:  # each sequence's steps must follow each other
            order = samples.inputs.places.argsort()
            samples = Samples(*(column[order] for column in samples))
        features = policy.features(samples.inputs)
        log_probs, entropies = policy.log_prob_and_entropy(features, samples.actions, samples.masks)
        values = policy.values(features)
        terms = a2c_loss(log_probs, entropies, values, samples, vf_coef=self._vf_coef, ent_coef=self.options.ent_coef)
        if self.consistency is not None:
            terms = terms._replace(loss=terms.loss + self.consistency(samples.inputs, features) * len(features))
        return self.optimizer.gradient(terms.loss), LossTerms(*(term.item() for term in terms))

    def mix_advantages(self, advantages: Any) -> Any:
        """The whole rollout is the one minibatch, so its advantages are standardised here."""
        mixed = super().mix_advantages(advantages)
        if self.options.normalize_advantage and len(mixed) > 1:
            std = mixed.std() if isinstance(mixed, Tensor) else mixed.std(ddof=1)
            return (mixed - mixed.mean()) / (std + ADVANTAGE_EPSILON)
        return mixed

    def _compiled_gradient(self, passes: "CompiledPasses", samples: Samples) -> tuple[LossTerms, float]:
        """Leave the gradient in `passes`, and return the loss's terms and the gradient's norm."""
        from gambol.algorithms.actor_critic.kernels import Loss
        from gambol.algorithms.actor_critic.passes import as_arrays

        arrays = as_arrays(samples)
        rows = arrays.inputs.places.argsort() if self.policy.memory_width else np.arange(len(arrays.actions))
        loss = Loss(float(self._vf_coef), float(self.options.ent_coef), sample_weight=1.0, error_weight=0.5)
        *terms, norm = passes.gradient(arrays, rows, loss).tolist()
        return LossTerms(*terms), norm

    @property
    def _vf_coef(self) -> float:
        return self.options.vf_coef if self.uses_critic else 0.0

    @property
    def _max_grad_norm(self) -> float:
        return self.options.max_grad_norm or math.inf

    def _loss_metrics(self, samples: Samples, terms: LossTerms) -> dict[str, float]:
        return self.shared_metrics(samples, terms) | {
            "train/policy_loss": terms.policy_loss,
            "train/policy_entropy": terms.entropy,
            "train/entropy_loss": -terms.entropy / len(samples.inputs),
        }
