"""From a rollout to new weights."""

import math

import numpy as np
import torch

from gambol.config.options import LearnOptions
from gambol.envs.batch import join_observations
from gambol.errors import DivergedError
from gambol.learn.adam import FlatAdam
from gambol.learn.backend import Backend
from gambol.learn.losses import Objective, Samples, Terms
from gambol.learn.reward_scale import RewardScale
from gambol.learn.rollout import Rollout
from gambol.nets.tensors import to_tensor, to_tensors
from gambol.policy.network import Policy
from gambol.storage import Tree

_ROWS_PER_PASS = 4096  # bounds the activations of a large rollout, and keeps them in the cache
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
        self, policy: Policy, adam: FlatAdam, backend: Backend, algo: str, options: LearnOptions, envs: int, seed: int
    ) -> None:
        self._policy, self._adam, self._backend, self._algo, self._options = policy, adam, backend, algo, options
        self._generator = np.random.default_rng(seed)
        self.reward_scale = RewardScale(envs, options.gamma)
        self._gammas = np.full(policy.signals, options.gamma)

    def learn(self, rollout: Rollout, remaining: float) -> dict[str, float]:
        """Update the policy, and return the metrics under Stable-Baselines3's names."""
        if not (count := rollout.steps):
            return {}
        samples = self.prepare(rollout)
        objective = make_objective(self._algo, self._options, count, remaining)
        if objective.is_ppo:
            orders = self._generator.permuted(np.tile(np.arange(count), (self._options.n_epochs, 1)), axis=1)
        else:
            orders = np.arange(count)[None]
        rows = self._backend.update(samples, orders, objective)
        if not (np.isfinite(rows).all() and np.isfinite(self._adam.weights.cpu().numpy()).all()):
            raise DivergedError(
                "the loss or its gradient is no longer finite. Start a new run, with --init if you like: lower the "
                "learning rate, raise min_std, or keep observations and rewards normalised."
            )
        return self._metrics(rows.mean(axis=0).tolist(), samples, objective)

    @torch.no_grad()
    def prepare(self, rollout: Rollout) -> Samples:
        """Judge the rollout as the policy that acted saw it, then take it into the observations' moments."""
        policy, device = self._policy, self._policy.device
        steps, envs = rollout.valid.shape
        # Rows: every step, the observations after the last, then the final ones of episodes.
        flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in rollout.observations.items()}
        observations = join_observations([flat, *(final.ending.observation for final in rollout.finals)])
        prior_means = [rollout.prior_means.reshape((steps + 1) * envs, -1), *(f.prior_mean for f in rollout.finals)]
        prior_mean = to_tensor(np.concatenate(prior_means), device)
        features = policy.encoder.flatten(to_tensors(observations, device))
        inputs = policy.inputs(features, prior_mean)
        values = torch.cat([policy.values(part) for part in inputs.split(_ROWS_PER_PASS)]).cpu().numpy()
        advantages, values = self._advantages(rollout, values.astype(np.float64))

        valid = slice(steps * envs) if rollout.valid.all() else np.flatnonzero(rollout.valid)
        actions = to_tensor(rollout.actions.reshape(steps * envs, -1)[valid], device)
        log_probs = actions.new_zeros(len(actions))
        if self._algo == "ppo":
            parts = zip(inputs[valid].split(_ROWS_PER_PASS), actions.split(_ROWS_PER_PASS), strict=True)
            log_probs = torch.cat([policy.log_prob_and_entropy(*part)[0] for part in parts])
        # The update fits the weights to the new moments, which are those that the next rollout acts with.
        policy.encoder.update(features[valid])
        columns = advantages.mean(axis=-1), values, advantages + values
        return Samples(
            policy.inputs(features[valid], prior_mean[valid]),
            actions,
            log_probs,
            *(to_tensor(column[rollout.valid].astype(np.float32), device) for column in columns),
        )

    def _advantages(self, rollout: Rollout, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advantages and values, each (steps, envs, signals), from the values of all of `prepare`'s rows."""
        options, (steps, envs) = self._options, rollout.valid.shape
        if not options.use_critic:
            values = np.zeros_like(values)
        along = values[: (steps + 1) * envs].reshape(steps + 1, envs, -1)
        next_values = along[1:].copy()
        for final, value in zip(rollout.finals, values[(steps + 1) * envs :], strict=True):
            next_values[final.step, final.ending.env] = 0.0 if final.ending.terminated else value
        cuts = rollout.terminated | rollout.truncated | ~rollout.valid
        rewards = rollout.rewards.copy()
        if options.action_rate_penalty:
            rewards[..., 0] -= options.action_rate_penalty * np.nan_to_num(rollout.jitter)
        if options.normalize_reward:
            rewards[..., 0] = self.reward_scale(rewards[..., 0], cuts, rollout.valid)
        lam = options.gae_lambda if options.use_gae else 1.0
        return self._backend.advantages(rewards, along[:-1], next_values, cuts, self._gammas, lam), along[:-1]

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
            targets, values = samples.targets.cpu().numpy(), samples.values.cpu().numpy()
            if (variance := float(targets.var(dtype=np.float64))) > 0:
                metrics["train/explained_variance"] = 1 - float((targets - values).var(dtype=np.float64)) / variance
        # An odd stride, so that the rows come from all envs.
        return metrics | self._policy.moments(samples.inputs[:: count // _ROWS_FOR_MOMENTS | 1])

    def state_dict(self) -> Tree:
        return {
            "adam": self._adam.state_dict(),
            "reward_scale": self.reward_scale.state_dict(),
            "generator": self._generator.bit_generator.state,
        }

    def load_state_dict(self, state: Tree) -> None:
        self._adam.load_state_dict(state["adam"])
        self.reward_scale.load_state_dict(state["reward_scale"])
        self._generator.bit_generator.state = state["generator"]
