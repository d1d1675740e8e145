"""SAC in a training run: store each rollout, and then make as many updates as the update-to-data ratio asks."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from gambol.actors.policy import PolicyActor
from gambol.algorithms.sac.batches import ReplayMemory, check_buffer_size
from gambol.algorithms.sac.cloning import cloning_batch
from gambol.algorithms.sac.emission import MAX_LAGS, EmittingLearner, Past
from gambol.algorithms.sac.features import encode, vector_features
from gambol.algorithms.sac.learner import Batch, Learner
from gambol.algorithms.sac.networks import ActorNetwork
from gambol.algorithms.sac.options import SACOptions
from gambol.algorithms.sac.settings import Settings
from gambol.config.options import Config
from gambol.config.signals import SignalOptions, added
from gambol.envs.supply import EnvSupply
from gambol.errors import InputError, log
from gambol.explore import Noise
from gambol.learn.algorithm import Acting, OffPolicyAlgorithm
from gambol.learn.backend import why_not_compiled
from gambol.learn.consistency import Augment, InvarianceLoss
from gambol.learn.rollout import Rollout
from gambol.nets.tensors import to_tensor, to_tensors
from gambol.policy.network import MAX_PARAMETERS, Policy
from gambol.runs.folder import RunFolder
from gambol.runs.seeds import derive_seed
from gambol.storage import Tree

_BATCHES_PER_DRAW = 16  # drawing several batches at once spreads numpy's overhead over them
_FIRST_CLONING_STEPS = 1000
_UPDATES_PER_CLONING = 4


class SACActing(Acting):
    """All of SAC that a worker needs."""

    @classmethod
    def why_not_compiled(cls, config: Config, policy: Policy) -> str | None:
        """The kernels check none of this themselves."""
        explore = config.explore
        if (explore.std, explore.std_map) != ("CONT_DIAG", "exp"):
            return f"the kernels cover the std head CONT_DIAG with exp, not {explore.std} with {explore.std_map}"
        if config.algorithm.temporal_gradient_emission:
            return "the kernels have no temporal gradient emission"
        return why_not_compiled(policy)

    def make_actor(self, noise: Noise) -> PolicyActor[Policy]:
        if not self.backend.is_compiled:
            return PolicyActor(self.policy, noise)
        from gambol.algorithms.sac.acting import CompiledSACActor  # numba takes a while to import

        return CompiledSACActor(self.policy, noise)


class SAC(OffPolicyAlgorithm, SACActing):
    """Acts with any noise, and learns with white noise of its own, so the noise of acting biases nothing.

    A policy that comes from `--init` or from cloning has no critics yet. They learn from its first step on, while the
    actor waits until `learning_starts`, so that it follows no gradient of an untrained critic.
    """

    options: SACOptions

    def __init__(
        self, config: Config, policy: Policy, signals: Sequence[Any], *, envs: int, supply: EnvSupply | None = None
    ) -> None:
        super().__init__(config, policy, signals, envs=envs, supply=supply)
        assert supply is not None, "a worker takes `for_worker`"
        self.steps = 0
        self._blind_steps = 0  # those taken before a sparse reward was first found
        self.generator = np.random.default_rng(derive_seed(config.run.seed, "replay"))
        self.replay = ReplayMemory(config, policy, signals, supply, self.generator)
        self.learner = self._make_learner()
        self._invariance: InvarianceLoss | None = None
        self._kernel = None
        if self.backend.is_compiled:
            from gambol.algorithms.sac.compiled.update import CompiledUpdate
            from gambol.algorithms.sac.compiled.warm_up import warm_up

            warm_up(has_prior=policy.prior_dims > 0)
            self._kernel = CompiledUpdate(self.learner, self.options.batch_size)

    @classmethod
    def check(cls, config: Config, policy: Policy, supply: EnvSupply) -> None:
        super().check(config, policy, supply)
        check_buffer_size(config, policy, supply)
        widths = config.algorithm.critic_hidden
        inputs = policy.actor_inputs + policy.actions.dims
        weights = 2 * sum(fan_in * fan_out for fan_in, fan_out in zip([inputs, *widths], widths, strict=False))
        if weights > MAX_PARAMETERS:
            raise InputError(
                f"the critics would have about {weights:_} weights; the limit is {MAX_PARAMETERS:_}. Lower "
                "--critic-hidden."
            )
        # Stored settings do not tell a signal's default gamma from one that was given.
        for signal in added(config.rewards.signals):
            if signal.settings.get("gamma") not in (None, SignalOptions().gamma, config.learn.gamma):
                raise InputError(
                    f"sac learns one value for all rewards, so {signal.name} cannot have a gamma of its own. "
                    "Set --gamma, or take --algo ppo."
                )

    @classmethod
    def for_worker(cls, config: Config, policy: Policy, signals: Sequence[Any], *, envs: int) -> Acting:
        return SACActing(config, policy)

    def describe(self) -> dict[str, str]:
        options = self.options
        parts = [f"up to {options.buffer_size:,} steps, and the actor learns after {options.learning_starts:,}"]
        if options.her:
            parts.append("goals are relabelled by hindsight")
        if options.demos is not None:
            parts.append(f"half of each batch is from {options.demos}")
        return {"replay": "; ".join(parts)}

    def augment_with(self, augment: Augment) -> None:
        self._invariance = InvarianceLoss(self.policy, augment)

    def start(self) -> None:
        """With `cloning`, a new actor is fitted to the demonstrations, so that its first episodes have a purpose."""
        self.replay.read_demonstrations()
        if self._clones and self.config.run.init is None:
            for done in range(_FIRST_CLONING_STEPS):
                self._clone(
                    weight=self.options.cloning, learning_rate=self.learning_rate(1 - done / _FIRST_CLONING_STEPS)
                )

    def store(self, rollout: Rollout) -> None:
        self.steps += rollout.steps
        self.replay.add(rollout)
        if self.replay.is_informative:
            return
        if self._blind_steps <= self.options.learning_starts < self.steps:
            log.warning(
                "Every reward so far is the same, so SAC explores without learning until one differs. "
                "If that takes long, try --demos, or a signal such as rnd."
            )
        self._blind_steps = self.steps

    @property
    def updates_made(self) -> int:
        return self.learner.updates

    @property
    def updates_due(self) -> int:
        options = self.options
        first = options.learning_starts
        if self.config.run.init is not None or self._clones:
            first = min(first, options.batch_size)
        first = max(first, self._blind_steps)
        return max(0, math.floor((self.steps - first) * options.updates_per_step) - self.updates_made)

    def update(self, count: int, remaining: float) -> dict[str, float]:
        learning_rate = self.learning_rate(remaining)
        if self._clones:
            made = self.updates_made
            for _ in range((made + count) // _UPDATES_PER_CLONING - made // _UPDATES_PER_CLONING):
                # The weight fades, so that the policy can become better than its demonstrations.
                self._clone(weight=self.options.cloning * remaining, learning_rate=learning_rate)
        if self._kernel is not None:
            for done in range(0, count, _BATCHES_PER_DRAW):
                self._update_compiled(batches=min(_BATCHES_PER_DRAW, count - done), learning_rate=learning_rate)
        else:
            for _ in range(count):
                self._update_in_torch(learning_rate)
        if not self.learner.updates:
            return self.replay.metrics()
        metrics = self.learner.metrics()
        self.check_finite(np.array(list(metrics.values())), weights=self.learner.actor_optimizer.weights)
        metrics |= {"train/learning_rate": learning_rate, "train/n_updates": self.learner.updates}
        if self._invariance is not None:
            metrics |= self._invariance.take_metrics()
        return metrics | self.replay.metrics()

    def learning_rate(self, remaining: float) -> float:
        """A linear schedule ends at `learning_rate_floor` of the first rate."""
        floor = self.options.learning_rate_floor
        return super().learning_rate(floor + (1 - floor) * remaining)

    def restart(self, envs: np.ndarray) -> None:
        self.replay.restart(envs)

    def save_files(self, folder: RunFolder) -> None:
        self.replay.save_files(folder)

    def state_dict(self) -> Tree:
        return {
            "steps": self.steps,
            "blind_steps": self._blind_steps,
            "generator": self.generator.bit_generator.state,
            "networks": self.learner.state_dict(),
            "replay": self.replay.state_dict(),
        }

    def load_state_dict(self, state: Tree) -> None:
        self.steps = int(state["steps"])
        self._blind_steps = int(state["blind_steps"])
        self.generator.bit_generator.state = state["generator"]
        self.learner.load_state_dict(state["networks"])
        self.replay.load_state_dict(state["replay"])

    def load_files(self, state: Tree, checkpoints: Path) -> None:
        self.replay.load_files(checkpoints)

    def _make_learner(self) -> Learner:
        policy = self.policy
        options = self.options
        assert policy.std is not None
        kind = EmittingLearner if options.temporal_gradient_emission else Learner
        return kind(
            cast(ActorNetwork, policy.actor),
            policy.std,
            Settings(critic_hidden=options.critic_hidden, target_rate=options.tau, target_std=options.target_std),
            torch.Generator().manual_seed(derive_seed(self.config.run.seed, "critics")),
            prior_variance=float(policy.prior_variance) if policy.prior_dims else None,
            encoder=policy.trunk,
        )

    @property
    def _trains_actor(self) -> bool:
        return self.steps > self.options.learning_starts

    @property
    def _clones(self) -> bool:
        return self.options.cloning > 0 and self.replay.has_demonstrations

    def _clone(self, *, weight: float, learning_rate: float) -> None:
        batch = cloning_batch(self.policy, *self.replay.draw_demonstrated(), self.generator)
        self.learner.clone(*batch, weight=weight, learning_rate=learning_rate)

    def _white_noise(self, rows: int) -> np.ndarray:
        return self.generator.standard_normal((2, rows, self.policy.actions.dims), np.float32)

    def _update_compiled(self, *, batches: int, learning_rate: float) -> None:
        assert self._kernel is not None
        drawn = self.replay.draw(batches=batches)
        batch = Batch(
            features=vector_features(self.policy, drawn.states),
            actions=drawn.actions,
            rewards=drawn.rewards,
            discounts=drawn.discounts,
            next_features=vector_features(self.policy, drawn.next_states),
        )
        self._kernel.update(
            batch, self._white_noise(len(drawn.rewards)), learning_rate, trains_actor=self._trains_actor
        )

    def _update_in_torch(self, learning_rate: float) -> None:
        policy = self.policy
        device = policy.device
        lags = min(MAX_LAGS, len(policy.prior_weights)) if isinstance(self.learner, EmittingLearner) else 0
        drawn = self.replay.draw(batches=1, lags=lags)
        with torch.no_grad():
            next_features = encode(policy, drawn.next_states, self.generator)
            if isinstance(self.learner, EmittingLearner):
                assert drawn.past_states is not None
                assert drawn.has_past is not None
                self.learner.past = Past(
                    features=encode(policy, drawn.past_states, self.generator).unflatten(0, drawn.has_past.shape),
                    weights=to_tensor(drawn.has_past, device) * policy.prior_weights[-lags:],
                )
        batch = Batch(
            features=encode(policy, drawn.states, self.generator),
            actions=to_tensor(drawn.actions, device),
            rewards=to_tensor(drawn.rewards, device),
            discounts=to_tensor(drawn.discounts, device),
            next_features=next_features,
        )
        noise = to_tensor(self._white_noise(len(drawn.rewards)), device)
        encoder_loss: torch.Tensor | float = 0.0
        if self._invariance is not None:
            images = {field.name: drawn.states.observations[field.name] for field in policy.cameras}
            encoder_loss = self._invariance(to_tensors(images, device))
        self.learner.update(batch, noise, learning_rate, trains_actor=self._trains_actor, encoder_loss=encoder_loss)
