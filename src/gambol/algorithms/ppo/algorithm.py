"""PPO's update: several epochs of minibatches on the clipped loss."""

import math

import numpy as np
import torch
from torch import Tensor

from gambol.algorithms.actor_critic.algorithm import ActorCritic
from gambol.algorithms.actor_critic.samples import LossTerms, Samples
from gambol.algorithms.ppo.loss import PPOObjective, ppo_loss
from gambol.algorithms.ppo.options import PPOOptions
from gambol.learn.algorithm import scheduled
from gambol.learn.sequences import shuffle_sequences

_KL_MARGIN = 1.5  # times the target KL, as in Stable-Baselines3


class PPO(ActorCritic):
    """Proximal policy optimisation, with Stable-Baselines3's options and metrics."""

    options: PPOOptions
    needs_log_probs = True

    def update(self, samples: Samples, remaining: float) -> dict[str, float]:
        objective = self.objective(samples=len(samples.inputs), remaining=remaining)
        log = self.run_epochs(samples, self._shuffle(samples), objective)
        self.check_finite(log, weights=self.optimizer.weights)
        *means, grad_norm = log.mean(axis=0).tolist()
        terms = LossTerms(*means)
        metrics = {
            "train/policy_gradient_loss": terms.policy_loss,
            "train/entropy_loss": -terms.entropy,
            "train/approx_kl": terms.approx_kl,
            "train/clip_fraction": terms.clip_fraction,
            "train/clip_range": objective.clip_range,
        }
        metrics |= self.optimizer_metrics(grad_norm=grad_norm, learning_rate=objective.learning_rate)
        return metrics | self.shared_metrics(samples, terms)

    def objective(self, *, samples: int, remaining: float) -> PPOObjective:
        """The settings for an update on this many samples, at this point of the schedules."""
        options = self.options
        return PPOObjective(
            batch_size=min(options.batch_size, samples),
            normalize_advantage=options.normalize_advantage,
            clip_range=scheduled(options.clip_range, options.clip_schedule, remaining),
            clip_range_vf=options.clip_range_vf or math.inf,
            vf_coef=options.vf_coef,
            ent_coef=options.ent_coef,
            stop_kl=_KL_MARGIN * (options.target_kl or math.inf),
            max_grad_norm=options.max_grad_norm or math.inf,
            learning_rate=self.learning_rate(remaining),
        )

    def run_epochs(self, samples: Samples, orders: np.ndarray, objective: PPOObjective) -> np.ndarray:
        """Take a step for each minibatch of each row of `orders` (epochs, samples), until the KL passes its limit.

        Returns a row for each minibatch: the `LossTerms`, then the gradient's norm.
        """
        if self.passes is not None:
            from gambol.algorithms.ppo.kernel import run_epochs

            return run_epochs(self.passes, samples, orders, objective)
        rows = []
        for order in torch.from_numpy(orders).to(self.policy.device):
            shuffled = [column[order].split(objective.batch_size) for column in samples]
            for columns in zip(*shuffled, strict=True):
                gradient, terms = self.gradient(Samples(*columns), objective)
                with torch.no_grad():
                    if objective.stop_kl != math.inf and terms.approx_kl.item() > objective.stop_kl:
                        rows.append(torch.stack([*terms, torch.linalg.vector_norm(gradient)]))
                        return torch.stack(rows).cpu().numpy()
                    norm = self.optimizer.apply(
                        gradient, learning_rate=objective.learning_rate, max_norm=objective.max_grad_norm
                    )
                    rows.append(torch.stack([*terms, norm]))
        return torch.stack(rows).cpu().numpy()

    def gradient(self, batch: Samples, objective: PPOObjective) -> tuple[Tensor, LossTerms]:
        """One minibatch's flat gradient and loss, by autograd."""
        features = self.policy.features(batch.inputs)
        log_probs, entropies = self.policy.log_prob_and_entropy(features, batch.actions, batch.masks)
        terms = ppo_loss(log_probs, entropies, self.policy.values(features), batch, objective)
        if self.consistency is not None:
            terms = terms._replace(loss=terms.loss + self.consistency(batch.inputs, features))
        return self.optimizer.gradient(terms.loss), terms

    def _shuffle(self, samples: Samples) -> np.ndarray:
        """Each epoch's order of the samples. With a memory, the steps of a sequence stay together."""
        epochs = self.options.n_epochs
        if self.policy.memory_width:
            return shuffle_sequences(samples.inputs.places.cpu().numpy(), epochs, self.generator)
        return self.generator.permuted(np.tile(np.arange(len(samples.inputs)), (epochs, 1)), axis=1)
