"""`Learner.update` on the CPU without torch's dispatch."""

import math

import numpy as np

from gambol.algorithms.sac.compiled import returns
from gambol.algorithms.sac.compiled.optimizer import move_towards, normalize_rows, view
from gambol.algorithms.sac.compiled.passes import ActorPass, CriticPass
from gambol.algorithms.sac.learner import Batch, Learner
from gambol.nets.compiled.adam import CompiledAdam
from gambol.nets.compiled.aligned import aligned_zeros


class CompiledUpdate:
    """Updates a learner in place, on batches of one size. It has no state of its own to save.

    It covers only the learners that `SACActing.why_not_compiled` lets through.
    """

    def __init__(self, learner: Learner, batch_size: int) -> None:
        self._learner = learner
        self._batch_size = batch_size
        self._support = view(learner.support)
        self._pessimism = view(learner.pessimism)
        self._figures = view(learner.figures)
        self.critic_optimizer = CompiledAdam(learner.critic_optimizer)
        self.actor_optimizer = CompiledAdam(learner.actor_optimizer)
        self.temperature_optimizer = CompiledAdam(learner.temperature_optimizer)

        self._actor = ActorPass(learner.actor, learner.std, batch_size, learner.prior_variance, self.actor_optimizer)
        inputs = self._actor.critic_inputs
        dims = learner.dims
        self._critics = [
            CriticPass(critic, inputs, dims, self._support, self.critic_optimizer) for critic in learner.critics.members
        ]
        self._targets = [CriticPass(critic, inputs, dims, self._support, None) for critic in learner.targets.members]
        self._target = aligned_zeros(learner.settings.bins, batch_size)
        self._scratch = aligned_zeros(3, batch_size)
        self._mixture = aligned_zeros(2, batch_size)
        self._d_actions = [aligned_zeros(dims, batch_size) for _ in self._critics]

        self._actor_rows = [view(layer.weight) for layer in learner.actor.hidden]
        self._critic_rows = [view(layer.weight) for layer in learner.critics.hidden]
        self._averages = [(view(learner.target_weights), self.critic_optimizer.weights)]
        for target, layer in zip(learner.targets.hidden, learner.critics.hidden, strict=True):
            self._averages.append((view(target.statistics).ravel(), view(layer.statistics).ravel()))

    def update(
        self, batch: Batch[np.ndarray], noise: np.ndarray, learning_rate: float, *, trains_actor: bool = True
    ) -> None:
        """As `Learner.update`, once for each `batch_size` rows, in order. `noise` is (2, rows, dims)."""
        self._check_shapes(batch, noise)
        for start in range(0, len(batch.rewards), self._batch_size):
            rows = slice(start, start + self._batch_size)
            part = Batch(*(array[rows] for array in batch))
            if self._learner.settings.pessimism is None and not part.discounts.all():
                self._pessimism.fill(1)
            target_rate = self._learner.running_rate(self._learner.settings.target_rate)
            self._compute_target(part, noise[0, rows])
            self._update_critics(part, learning_rate)
            for average, values in self._averages:
                move_towards(average, values, target_rate)
            if trains_actor and self._learner.updates % self._learner.settings.actor_period == 0:
                self._update_actor(noise[1, rows], learning_rate)

    def _check_shapes(self, batch: Batch[np.ndarray], noise: np.ndarray) -> None:
        """Kernels do not check their indices, so a wrong shape must stop here."""
        rows = len(batch.rewards)
        if rows % self._batch_size:
            raise ValueError(f"{rows} rows are not a whole number of batches of {self._batch_size}")
        features = (rows, self._learner.features)
        actions = (rows, self._learner.dims)
        expected = [features, actions, (rows,), (rows,), features, (2, *actions)]
        shapes = [array.shape for array in (*batch, noise)]
        if shapes != expected:
            raise ValueError(f"the batch and its noise have the shapes {shapes}, but need {expected}")

    def _temperature(self) -> float:
        return math.exp(self.temperature_optimizer.weights[0])

    def _evaluate_policy(self, critics: list[CriticPass], noise: np.ndarray) -> float:
        """Draw actions for the actor's features, score them, and return their mean value under the mixture."""
        self._actor.forward()
        self._actor.sample(noise)
        first, second = critics
        first.evaluate()
        second.evaluate()
        return returns.weigh_critics(first.means, second.means, self._pessimism.item(), self._mixture)

    def _compute_target(self, batch: Batch[np.ndarray], noise: np.ndarray) -> None:
        self._actor.features[:] = batch.next_features.T
        self._evaluate_policy(self._targets, noise)
        first, second = self._targets
        returns.project_target(
            first.probabilities,
            second.probabilities,
            self._mixture,
            batch.rewards,
            batch.discounts,
            self._actor.log_probs,
            self._temperature(),
            self._support,
            self._scratch,
            self._target,
        )

    def _update_critics(self, batch: Batch[np.ndarray], learning_rate: float) -> None:
        self._actor.features[:] = batch.features.T
        self._actor.actions[:] = batch.actions.T
        statistics_rate = self._learner.running_rate(self._learner.settings.statistics_rate)
        losses = [critic.fit(self._target, statistics_rate) for critic in self._critics]
        self.critic_optimizer.step(learning_rate)
        for weight in self._critic_rows:
            normalize_rows(weight)
        self._figures[0] = sum(losses) / len(losses)

    def _update_actor(self, noise: np.ndarray, learning_rate: float) -> None:
        """Learn on the features that `_update_critics` left in place."""
        value = self._evaluate_policy(self._critics, noise)
        for critic, weights, d_actions in zip(self._critics, self._mixture, self._d_actions, strict=True):
            critic.action_gradient(weights, d_actions)
        self._d_actions[0] += self._d_actions[1]
        self._actor.backward(noise, self._d_actions[0], self._temperature())
        self.actor_optimizer.step(learning_rate)
        for weight in self._actor_rows:
            normalize_rows(weight)

        entropy = -float(self._actor.log_probs.sum()) / self._batch_size
        self.temperature_optimizer.gradient[0] = self._batch_size * (entropy - self._learner.target_entropy)
        self.temperature_optimizer.step(learning_rate)
        self._figures[1] = value
        self._figures[2] = entropy
