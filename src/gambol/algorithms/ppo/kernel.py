"""`PPO.run_epochs` on the compiled path."""

import numpy as np

from gambol.algorithms.actor_critic.kernels import Loss, advantage_moments
from gambol.algorithms.actor_critic.passes import CompiledPasses, as_arrays
from gambol.algorithms.actor_critic.samples import APPROX_KL, GRAD_NORM, Samples
from gambol.algorithms.ppo.loss import PPOObjective


def run_epochs(passes: CompiledPasses, samples: Samples, orders: np.ndarray, objective: PPOObjective) -> np.ndarray:
    """As `PPO.run_epochs`."""
    arrays = as_arrays(samples)
    size = objective.batch_size
    signals = arrays.values.shape[1]
    losses = {count: _loss(objective, count, signals) for count in (size, orders.shape[1] % size) if count}
    log = []
    for order in np.ascontiguousarray(orders):
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            moments = advantage_moments(arrays.advantages, rows) if objective.normalize_advantage else (0.0, 1.0)
            row = passes.gradient(arrays, rows, losses[len(rows)], moments)
            log.append(row)
            if row.item(APPROX_KL) > objective.stop_kl:
                return np.array(log)
            passes.adam.step(objective.learning_rate, norm=row.item(GRAD_NORM), max_norm=objective.max_grad_norm)
    return np.array(log)


def _loss(objective: PPOObjective, count: int, signals: int) -> Loss:
    """The loss of a minibatch with this many rows, whose terms are means."""
    return Loss(
        vf_coef=float(objective.vf_coef),
        ent_coef=float(objective.ent_coef),
        sample_weight=1 / count,
        error_weight=1 / (count * signals),
        uses_ratio=True,
        clip_range=float(objective.clip_range),
        clip_range_vf=float(objective.clip_range_vf),
    )
