"""From a rollout to new weights."""

import math

import numpy as np
import torch
from torch import Tensor

from gambol.config.options import LearnOptions
from gambol.errors import DivergedError
from gambol.learn.backend import Backend
from gambol.learn.losses import Objective, Samples, Terms
from gambol.learn.rewards import Rewards
from gambol.learn.rollout import Rollout
from gambol.learn.sequences import number_places, shuffle_sequences
from gambol.nets.adam import FlatAdam
from gambol.nets.tensors import rows_per_pass, to_tensor, to_tensors
from gambol.policy.network import Policy
from gambol.policy.trunk import PolicyInputs
from gambol.spaces.observations import join_observations
from gambol.storage import Tree

_ROWS_FOR_MOMENTS = 256


def make_objective(algo: str, options: LearnOptions, samples: int, remaining: float) -> Objective:
    """`remaining` is the share of the run still to come, which linear schedules follow."""
    is_ppo = algo == "ppo"
    return Objective(
        is_ppo=is_ppo,
        batch_size=min(options.batch_size, samples) if is_ppo else samples,
        normalize_advantage=options.normalize_advantage,
        clip_range=options.clip_range * (remaining if options.clip_schedule == "linear" else 1.0),
        clip_range_vf=options.clip_range_vf or math.inf,
        vf_coef=options.vf_coef if options.use_critic else 0.0,
        ent_coef=options.ent_coef,
        stop_kl=1.5 * (options.target_kl or math.inf),
        max_grad_norm=options.max_grad_norm or math.inf,
        learning_rate=options.learning_rate * (remaining if options.lr_schedule == "linear" else 1.0),
    )


class Learner:
    def __init__(
        self,
        policy: Policy,
        adam: FlatAdam,
        backend: Backend,
        rewards: Rewards,
        algo: str,
        options: LearnOptions,
        seed: int,
    ) -> None:
        self._policy, self._adam, self._backend, self._algo, self._options = policy, adam, backend, algo, options
        self.rewards, self._generator = rewards, np.random.default_rng(seed)

    def learn(self, rollout: Rollout, remaining: float) -> dict[str, float]:
        """Update the signals and the policy, and return the metrics, under Stable-Baselines3's names if it has any."""
        if not (count := rollout.steps):
            return {}
        rewards, signal_metrics = self.rewards.give(rollout)
        samples = self.prepare(rollout, rewards)
        objective = make_objective(self._algo, self._options, count, remaining)
        rows = self._backend.update(samples, self._orders(samples, objective.is_ppo), objective)
        self._check_finite(rows)
        return self._metrics(rows.mean(axis=0).tolist(), samples, objective) | signal_metrics

    def gradient(self, rollout: Rollout, rewards: np.ndarray) -> tuple[np.ndarray, dict[str, float]]:
        """A2C's, unclipped, for another learner to `observe` the rollout and `apply`."""
        samples = self.prepare(rollout, rewards)
        objective = make_objective(self._algo, self._options, rollout.steps, 1.0)
        gradient, terms = self._backend.whole_gradient(samples, self._orders(samples, False)[0], objective)
        return gradient, self._metrics([*terms, math.nan], samples, objective)

    def observe(self, rollout: Rollout) -> None:
        """Take a rollout into the observations' moments, as `prepare` does."""
        policy = self._policy
        seen = to_tensors(
            {name: rows[:-1][rollout.valid] for name, rows in rollout.observations.items()}, policy.device
        )
        policy.update_moments(policy.encoder.flatten(seen), seen)

    def apply(self, gradient: np.ndarray, remaining: float) -> dict[str, float]:
        objective, slopes = make_objective(self._algo, self._options, 1, remaining), torch.tensor(gradient)
        norm = self._adam.apply(slopes.to(self._policy.device), objective.learning_rate, objective.max_grad_norm).item()
        self._check_finite(norm)
        return {
            "train/grad_norm": norm,
            "train/learning_rate": objective.learning_rate,
            "train/n_updates": self.updates,
        }

    @property
    def updates(self) -> int:
        return self._adam.steps

    def _check_finite(self, figures: np.ndarray | float) -> None:
        if not (np.isfinite(figures).all() and np.isfinite(self._adam.weights.cpu().numpy()).all()):
            raise DivergedError(
                "the loss or its gradient is no longer finite. Start a new run, with --init if you like: lower the "
                "learning rate, raise min_std, or keep observations and rewards normalised."
            )

    @torch.no_grad()
    def prepare(self, rollout: Rollout, rewards: np.ndarray) -> Samples:
        """Judge the rollout as the policy that acted saw it, then take it into the observations' moments."""
        policy, device = self._policy, self._policy.device
        (steps, envs), finals = rollout.valid.shape, rollout.finals

        def rows_of(array: np.ndarray, final_rows: list[np.ndarray]) -> Tensor:
            """Every step, the one after the last, then the ends of episodes."""
            return to_tensor(np.concatenate([array.reshape((steps + 1) * envs, -1), *final_rows]), device)

        flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in rollout.observations.items()}
        observations = to_tensors(join_observations([flat, *(final.ending.observation for final in finals)]), device)
        prior_mean = rows_of(rollout.prior_means, [final.prior_mean for final in finals])
        memories = rows_of(rollout.memories, [final.memory for final in finals])
        raw = policy.encoder.flatten(observations)
        features = self._features(policy.inputs(raw, prior_mean), observations, memories)
        size = rows_per_pass(features.shape[1])
        values = torch.cat([policy.values(part) for part in features.split(size)]).cpu().numpy()
        advantages, values = self._advantages(rollout, rewards, values.astype(np.float64))

        valid = slice(steps * envs) if rollout.valid.all() else np.flatnonzero(rollout.valid)
        actions = to_tensor(rollout.actions.reshape(steps * envs, -1)[valid], device)
        log_probs = actions.new_zeros(len(actions))
        if self._algo == "ppo":
            parts = zip(features[valid].split(size), actions.split(size), strict=True)
            log_probs = torch.cat([policy.log_prob_and_entropy(*part)[0] for part in parts])
        # The update fits the weights to the new moments, which are those that the next rollout acts with.
        images = {field.name: observations[field.name][valid] for field in policy.cameras}
        policy.update_moments(raw[valid], images)
        inputs: Tensor | PolicyInputs = (vectors := policy.inputs(raw[valid], prior_mean[valid]))
        if policy.trunk is not None:
            places = number_places(rollout.valid, rollout.cuts, self._options.sequence_length)
            inputs = PolicyInputs(vectors, images, memories[valid], to_tensor(places, device))
        columns = self._mix(advantages[rollout.valid]), values[rollout.valid], (advantages + values)[rollout.valid]
        return Samples(
            inputs, actions, log_probs, *(to_tensor(column.astype(np.float32), device) for column in columns)
        )

    def _features(self, vectors: Tensor, observations: dict[str, Tensor], memories: Tensor) -> Tensor:
        """What actor and critic read, each row by one step from its stored memory."""
        trunk = self._policy.trunk
        if trunk is None:
            return vectors
        sight = PolicyInputs(vectors, observations, memories, vectors.new_zeros(len(vectors)))
        parts = sight.split(rows_per_pass(self._policy.observations.features))
        return torch.cat([trunk.step(part.vectors, part.images, part.memories)[0] for part in parts])

    def _advantages(self, rollout: Rollout, rewards: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advantages and values, each (steps, envs, signals), from the values of all of `prepare`'s rows."""
        options, (steps, envs) = self._options, rollout.valid.shape
        if not options.use_critic:
            values = np.zeros_like(values)
        along = values[: (steps + 1) * envs].reshape(steps + 1, envs, -1)
        next_values = along[1:].copy()
        for final, value in zip(rollout.finals, values[(steps + 1) * envs :], strict=True):
            ending = final.ending
            next_values[final.step, ending.env] = value * self.rewards.survives if ending.terminated else value
        lam, gammas = options.gae_lambda if options.use_gae else 1.0, self.rewards.gammas
        return self._backend.advantages(rewards, along[:-1], next_values, rollout.cuts, gammas, lam), along[:-1]

    def _mix(self, advantages: np.ndarray) -> np.ndarray:
        """Average over the signals that are on. A2C's one minibatch is standardised here, and PPO's in its loss."""
        mixed = advantages[:, self.rewards.is_on].mean(axis=1)
        if self._algo != "ppo" and self._options.normalize_advantage and len(mixed) > 1:
            return (mixed - mixed.mean()) / (mixed.std(ddof=1) + 1e-8)
        return mixed

    def _orders(self, samples: Samples, is_ppo: bool) -> np.ndarray:
        count, epochs = len(samples.inputs), self._options.n_epochs
        if self._policy.memory_width:
            places = samples.inputs.places.cpu().numpy()
            return shuffle_sequences(places, epochs, self._generator) if is_ppo else places.argsort()[None]
        if is_ppo:
            return self._generator.permuted(np.tile(np.arange(count), (epochs, 1)), axis=1)
        return np.arange(count)[None]

    @torch.no_grad()
    def _metrics(self, means: list[float], samples: Samples, objective: Objective) -> dict[str, float]:
        terms, count = Terms(*means[:-1]), len(samples.inputs)
        metrics = {
            "train/loss": terms.loss,
            "train/grad_norm": means[-1],
            "train/learning_rate": objective.learning_rate,
            "train/n_updates": self._adam.steps,
        }
        if objective.is_ppo:
            metrics["train/policy_gradient_loss"], metrics["train/entropy_loss"] = terms.policy_loss, -terms.entropy
            metrics["train/approx_kl"], metrics["train/clip_fraction"] = terms.approx_kl, terms.clip_fraction
            metrics["train/clip_range"] = objective.clip_range
        else:
            metrics["train/policy_loss"], metrics["train/policy_entropy"] = terms.policy_loss, terms.entropy
            metrics["train/entropy_loss"] = -terms.entropy / count
        if self._options.use_critic:
            metrics["train/value_loss"] = terms.value_loss
            on = self.rewards.is_on
            targets, values = (column.cpu().numpy()[:, on].sum(axis=1) for column in (samples.targets, samples.values))
            if (variance := float(targets.var(dtype=np.float64))) > 0:
                metrics["train/explained_variance"] = 1 - float((targets - values).var(dtype=np.float64)) / variance
        # An odd stride, so that the rows come from all envs.
        return metrics | self._policy.moments(samples.inputs[:: count // _ROWS_FOR_MOMENTS | 1])

    def state_dict(self) -> Tree:
        own = {"adam": self._adam.state_dict(), "generator": self._generator.bit_generator.state}
        return own | self.rewards.state_dict()

    def load_state_dict(self, state: Tree) -> None:
        self._adam.load_state_dict(state["adam"])
        self.rewards.load_state_dict(state)
        self._generator.bit_generator.state = state["generator"]
