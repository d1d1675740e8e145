"""REINFORCE (Williams 1992), for policies on vectors on the CPU, defined outside the package through its seam."""

from dataclasses import dataclass

import numpy as np
import torch

from gambol.config.algorithm_spec import AlgorithmSpec
from gambol.config.declare import option
from gambol.config.values import real
from gambol.learn.advantages import gae
from gambol.learn.algorithm import OnPolicyAlgorithm
from gambol.spaces.masks import ACTION_MASKS


@dataclass(frozen=True)
class ReinforceOptions:
    """REINFORCE"""

    baseline_rate: float = option(0.5, real(0, 1), "how fast the baseline follows the mean return")


class Reinforce(OnPolicyAlgorithm):
    baseline = 0.0

    def learn(self, rollout, remaining):
        policy, valid = self.policy, rollout.valid
        rewards, metrics = self.rewards.compute(rollout)
        no_values = np.zeros_like(rewards)
        returns = gae(rewards, no_values, no_values, rollout.cuts, self.rewards.gammas, lam=1.0).sum(axis=-1)[valid]
        self.baseline += self.options.baseline_rate * (float(returns.mean()) - self.baseline)

        observations = {name: torch.from_numpy(rows[:-1][valid]) for name, rows in rollout.observations.items()}
        inputs = policy.inputs(policy.encoder.flatten(observations), torch.from_numpy(rollout.prior_means[:-1][valid]))
        log_probs, _ = policy.log_prob_and_entropy(
            inputs, torch.from_numpy(rollout.actions[valid]), observations.get(ACTION_MASKS)
        )
        loss = -(log_probs * torch.from_numpy(returns - self.baseline)).mean()
        self.optimizer.apply(self.optimizer.gradient(loss), learning_rate=self.learning_rate(remaining), max_norm=1.0)
        self.observe(rollout)
        return metrics | {"train/loss": loss.item()}

    def state_dict(self):
        return super().state_dict() | {"baseline": self.baseline}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.baseline = state["baseline"]


SPEC = AlgorithmSpec(implementation=Reinforce, options=ReinforceOptions, defaults={"learning_rate": 0.02})
