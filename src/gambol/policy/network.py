"""The actor and the critic."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from gymnasium import Space
from torch import Tensor

from gambol.config.options import ControlOptions, ExploreOptions, NetOptions
from gambol.config.values import CUSTOM
from gambol.errors import InputError
from gambol.explore import Gaussian, Prior, StdHead, gaussian
from gambol.explore.discrete import choose_legal, mask_logits
from gambol.explore.distribution import ConditionedGaussian
from gambol.explore.kernels import Kernel
from gambol.nets.encoder import VectorEncoder
from gambol.nets.mlp import MLP
from gambol.nets.tensors import to_tensors
from gambol.policy import loops
from gambol.policy.base import BasePolicy, SampleNoise, Step
from gambol.policy.control import State
from gambol.policy.trunk import PolicyInputs, Trunk
from gambol.policy.user_encoder import EncoderFactory, UserEncoder
from gambol.spaces.masks import ACTION_MASKS
from gambol.spaces.observations import MAX_FEATURES, Field, Observations

MAX_PARAMETERS = 200_000_000

_ACTOR_HEAD_GAIN = 0.01  # The first actions are then nearly pure noise.
_CRITIC_HEAD_GAIN = 1.0


class Policy(BasePolicy):
    """An actor and a critic, as two separate MLPs.

    Both see the observation, any last actions and the prior's mean, through a shared trunk if there are images, a
    memory or a user's `encoder`. The actor's outputs are the Gaussian's means, and then each branch's logits. The
    critic has one output for each reward signal. Weights are zero until `initialize` or `load_state_dict`.

    Under a limit on change, a draw in [-1, 1] names a place within the interval that the last action can reach. The
    likelihoods and the prior work on draws, so to a learner the limit is a part of the env.
    """

    spreads_draws = True
    prior_weights: Tensor
    prior_variance: Tensor

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        net: NetOptions,
        explore: ExploreOptions,
        *,
        kernel: Kernel | None = None,
        signals: int = 1,
        control: ControlOptions | None = None,
        encoder: EncoderFactory | None = None,
    ) -> None:
        super().__init__(observation_space, action_space, control)
        self.net = net
        self.explore = explore
        self.signals = signals
        self.prior_dims = self.actions.dims if explore.prior is not None else 0
        self.cameras: list[Field] = []
        vectors: list[Field] = []
        for field in self.observations.fields:
            # A user's encoder gets a grid of codes one-hot, like any other categorical array.
            is_camera = field.image and net.cnn and (encoder is None or field.counts is None)
            (self.cameras if is_camera else vectors).append(field)
        observed = sum(field.features for field in vectors)
        if observed > MAX_FEATURES:
            raise InputError(f"with --no-cnn an observation has {observed:_} features; the limit is {MAX_FEATURES:_}")
        vectors += self.control.fields
        vector_width = sum(field.features for field in vectors) + self.prior_dims
        user_encoder = None if encoder is None else UserEncoder(encoder, self.observations, self.cameras)
        if user_encoder is None:
            encoded_width = vector_width + len(self.cameras) * net.image_features
        else:
            encoded_width = vector_width - observed + user_encoder.features
        inputs = encoded_width + (net.memory_size if net.memory else 0)
        self._check_size(inputs)

        self.encoder = VectorEncoder(vectors, normalize=net.normalize_obs)
        has_trunk = self.cameras or net.memory or user_encoder is not None
        self.trunk = Trunk(self.cameras, encoded_width, net, user_encoder) if has_trunk else None
        self.memory_width = self.trunk.memory.width if self.trunk and self.trunk.memory else 0
        self.actor_inputs = inputs
        self.build_networks()
        self.std: StdHead | None = None
        if self.actions.dims:
            self.std = StdHead(
                explore.std,
                features=net.hidden[-1],
                dims=self.actions.dims,
                init_std=explore.init_std,
                min_std=explore.min_std,
                std_map=explore.std_map,
            )
        self._register_prior(kernel)

    def build_networks(self) -> None:
        """Make the actor and the critic. A subclass may make another actor, and no critic."""
        net = self.net
        self.actor = MLP(self.actor_inputs, net.hidden, self.actions.outputs, net.activation)
        self.critic = MLP(self.actor_inputs, net.hidden, self.signals, net.activation)

    @property
    def has_critic(self) -> bool:
        return hasattr(self, "critic")

    def _check_size(self, inputs: int) -> None:
        """Refuse networks that are too large, before any memory is spent on them."""
        dims = self.actions.dims
        hidden = self.net.hidden
        std_outputs = dims * (dims + 1) // 2 if self.explore.std.endswith("FULL") else dims
        hidden_weights = sum(fan_in * fan_out for fan_in, fan_out in pairwise([inputs, *hidden]))
        head_weights = hidden[-1] * (self.actions.outputs + std_outputs)
        memory_weights = 4 * inputs * self.net.memory_size if self.net.memory else 0  # An LSTM has four gates.
        count = 2 * hidden_weights + head_weights + memory_weights
        if count > MAX_PARAMETERS:
            raise InputError(
                f"the networks would have about {count:_} weights; the limit is {MAX_PARAMETERS:_}. Lower --hidden, or "
                "make the observations smaller."
            )

    def _register_prior(self, kernel: Kernel | None) -> None:
        """Store the prior with the weights, so that loading needs no kernel, which may be a user's function."""
        explore = self.explore
        if self.prior_dims and not self.actions.bounded.all():
            name = self.actions.names[int(self.actions.bounded.argmin())]
            raise InputError(
                f"the prior works on actions scaled to [-1, 1], and {name} has an infinite bound. "
                "Give the space finite bounds, or use --prior none."
            )
        weights = torch.zeros(explore.window if self.prior_dims else 0)
        variance = 1.0
        if explore.prior is not None and (kernel is not None or explore.prior != CUSTOM):
            prior = Prior(kernel or explore.prior, explore.window, explore.cond_noise)
            weights = prior.weights.float()
            variance = prior.variance
        self.register_buffer("prior_weights", weights)
        self.register_buffer("prior_variance", torch.tensor(variance))

    def initialize(self, generator: torch.Generator) -> None:
        """Draw the first weights."""
        self.initialize_networks(generator)
        if self.trunk is not None:
            self.trunk.initialize(generator, orthogonal=self.net.ortho_init)

    def initialize_networks(self, generator: torch.Generator) -> None:
        """Draw the first weights of what `build_networks` made."""
        orthogonal = self.net.ortho_init
        self.actor.initialize(generator, orthogonal=orthogonal, head_gain=_ACTOR_HEAD_GAIN)
        self.critic.initialize(generator, orthogonal=orthogonal, head_gain=_CRITIC_HEAD_GAIN)
        # The values of further signals start at 0. Random ones would drown a weak signal's advantages.
        with torch.no_grad():
            for parameter in self.critic.dense[-1].parameters():
                parameter[1:] = 0

    @property
    def breaks_loops(self) -> bool:
        """Whether its deterministic choices take turns where an episode comes back to the same logits."""
        return bool(self.actions.branches) and self.control.options.break_loops

    @property
    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        if self.prior_dims:
            shapes["history"] = (self.explore.window, self.prior_dims)
        if self.memory_width:
            shapes["memory"] = (self.memory_width,)
        if self.breaks_loops:
            shapes |= loops.state_shapes(self.actions.branches)
        return shapes | super().state_shapes

    def stand_in(self, field: Field) -> Tensor:
        """Return the first category, black in an image, or else the mean of training."""
        if field.starts is not None:
            return torch.from_numpy(field.starts).reshape(field.shape)
        if any(field is camera for camera in self.cameras):
            return torch.tensor(field.bounds[0])
        return self.encoder.mean_of(field)

    def prior_mean(self, state: State, envs: int) -> Tensor:
        """Return the action that the prior expects next, (envs, prior_dims)."""
        return self.prior_weights @ state["history"] if self.prior_dims else self.low.new_empty(envs, 0)

    def inputs(self, features: Tensor, prior_mean: Tensor) -> Tensor:
        """Standardise the encoder's raw features, and append the prior's mean."""
        features = self.encoder.standardize(features)
        return torch.cat([features, prior_mean], dim=1) if self.prior_dims else features

    def features(self, inputs: Tensor | PolicyInputs) -> Tensor:
        """Return what actor and critic read: the trunk's output, or else the inputs. The prior's mean comes last."""
        if isinstance(inputs, Tensor):
            return inputs
        assert self.trunk is not None
        return self.trunk.forward(inputs)

    def update_moments(self, raw: Tensor, images: Mapping[str, Tensor]) -> None:
        """Take the encoder's raw features and the cameras' images into their running moments."""
        self.encoder.update(raw)
        if self.trunk is not None:
            for encoder in self.trunk.encoders:
                encoder.update(images[encoder.field.name])

    @torch.no_grad()
    def observe(self, observations: Observations) -> None:
        """Take a batch of observations, with any last actions, into the running moments."""
        self.has_seen_masks |= ACTION_MASKS in observations
        tensors = to_tensors(observations, self.device)
        self.update_moments(self.encoder.flatten(tensors), tensors)

    def values(self, inputs: Tensor) -> Tensor:
        """Return the critic's values, (batch, signals)."""
        _, values = self.critic.forward(inputs)
        return values

    def draw(self, observations: Mapping[str, Tensor], state: State, noise: SampleNoise | None = None) -> Step:
        raw = self.encoder.flatten(observations)
        prior_mean = self.prior_mean(state, envs=raw.shape[0])
        inputs = self.inputs(raw, prior_mean)
        if self.trunk is not None:
            inputs, memory = self.trunk.step(inputs, observations, state.get("memory"))
            if memory is not None:
                state = state | {"memory": memory}
        hidden, outputs = self.actor.forward(inputs)
        eps = None if noise is None else noise(hidden)

        parts = []
        if self.actions.dims:
            continuous = self._continuous_action(hidden, outputs, prior_mean, eps)
            parts.append(continuous)
            if self.prior_dims:
                state = state | {"history": self._next_history(state["history"], continuous)}
        if self.breaks_loops and eps is None:
            choices, state = self._choices_in_turn(outputs, state, observations.get(ACTION_MASKS))
            parts += choices
        elif self.actions.branches:
            parts += self._discrete_actions(outputs, eps, observations.get(ACTION_MASKS))
        actions = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        return Step(actions, state, prior_mean)

    def _continuous_action(self, hidden: Tensor, outputs: Tensor, prior_mean: Tensor, eps: Tensor | None) -> Tensor:
        """Sample from ρ with ε, or without ε return ρ's mean. The result is (envs, dims)."""
        dims = self.actions.dims
        if eps is None and not self.prior_dims:
            return outputs[:, :dims]
        pi = self._pi(hidden, outputs)
        if eps is None:
            return gaussian.fused_mean(pi.mean, pi.std, prior_mean, self.prior_variance)
        rho = self._rho(pi, prior_mean, symmetric_root=self.explore.msqrt_induces_full)
        return rho.sample(eps[:, :dims] if self.actions.branches else eps)

    def _discrete_actions(self, outputs: Tensor, eps: Tensor | None, masks: Tensor | None) -> list[Tensor]:
        """Return each branch's choice as a float column (envs, 1). Without ε it is the most likely one."""
        choices = []
        for columns, mask_columns in zip(self.actions.logit_columns, self.actions.mask_columns, strict=True):
            mask = None if masks is None else masks[:, mask_columns]
            logits = outputs[:, columns]
            chosen = (
                mask_logits(logits, mask).argmax(-1) if eps is None else choose_legal(logits, eps[:, columns], mask)
            )
            choices.append(chosen[:, None].float())
        return choices

    def _choices_in_turn(self, outputs: Tensor, state: State, masks: Tensor | None) -> tuple[list[Tensor], State]:
        """As `_discrete_actions` without ε, but with a discount on the choices that were taken here before."""
        means = outputs[:, : self.actions.dims]
        logits = outputs[:, self.actions.dims :]
        discounted = loops.discount_repeats(logits, state, self.actions.branches)
        choices = self._discrete_actions(torch.cat([means, discounted], dim=1), eps=None, masks=masks)
        return choices, loops.remember(state, logits, torch.cat(choices, dim=1))

    def _next_history(self, history: Tensor, action: Tensor) -> Tensor:
        """Drop the oldest action, and append this one as the env gets it."""
        clipped = action.clamp(self.low, self.high)
        return torch.cat([history[:, 1:], clipped[:, None]], dim=1)

    def _pi(self, hidden: Tensor, outputs: Tensor) -> Gaussian:
        """Return the actor's own Gaussian."""
        std_head = self.std
        assert std_head is not None
        mean = outputs[:, : self.actions.dims] if self.actions.branches else outputs
        return Gaussian(mean, std_head.forward(hidden))

    def _rho(self, pi: Gaussian, prior_mean: Tensor, *, symmetric_root: bool = False) -> Gaussian:
        """Return the Gaussian that actions come from: π times the prior, widened by f_sigma.

        The choice of root changes which action an ε gives, but no density, so only sampling asks for the symmetric one.
        """
        f_sigma = self.explore.f_sigma
        if not self.prior_dims:
            return ConditionedGaussian(pi, f_sigma=f_sigma, symmetric_root=symmetric_root).rho
        return ConditionedGaussian(
            pi, prior_mean, self.prior_variance, f_sigma=f_sigma, symmetric_root=symmetric_root
        ).rho

    def _prior_mean_in(self, inputs: Tensor) -> Tensor:
        return inputs[:, inputs.shape[1] - self.prior_dims :]

    def log_prob_and_entropy(
        self, inputs: Tensor, actions: Tensor, masks: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the log-probability of the actions and the entropy, each (batch,).

        Both are ρ's, or π's if that is the `ratio` option. `inputs` are what `features` returns, `actions` are draws,
        and `masks` (batch, choices) flag the choices that were legal. Without columns it allows all.
        """
        hidden, outputs = self.actor.forward(inputs)
        dims = self.actions.dims
        terms = []
        if self.std is not None:
            distribution = self._pi(hidden, outputs)
            if self.explore.ratio == "rho" or not self.prior_dims:
                distribution = self._rho(distribution, self._prior_mean_in(inputs))
            terms.append(gaussian.log_prob_and_entropy(distribution.mean, distribution.std, actions[:, :dims]))
        for branch, columns in enumerate(self.actions.logit_columns):
            logits = outputs if self.actions.width == 1 else outputs[:, columns]  # A needless slice slows the gradient.
            if masks is not None and masks.shape[1]:
                logits = mask_logits(logits, masks[:, self.actions.mask_columns[branch]])
            terms.append(_categorical_log_prob_and_entropy(logits, actions[:, dims + branch]))
        log_prob, entropy = terms[0]
        for branch_log_prob, branch_entropy in terms[1:]:
            log_prob = log_prob + branch_log_prob
            entropy = entropy + branch_entropy
        return log_prob, entropy

    def distribution_metrics(self, rows: Tensor | PolicyInputs) -> dict[str, float]:
        """Return the average size of π's mean and σ, and with a prior of ρ's too, for the logs."""
        if self.std is None:
            return {}
        inputs = self.features(rows)
        pi = self._pi(*self.actor.forward(inputs))
        by_prefix = {"": pi}
        if self.prior_dims:
            by_prefix["rho_"] = self._rho(pi, self._prior_mean_in(inputs))
        moments = {}
        for prefix, (mean, std) in by_prefix.items():
            moments[f"train/{prefix}mean_abs"] = mean.abs().mean().item()
            moments[f"train/{prefix}std"] = gaussian.marginal_std(mean, std).mean().item()
        return moments


def _categorical_log_prob_and_entropy(logits: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
    """Take logits (batch, count) and the chosen indices (batch,), and return two tensors (batch,)."""
    log_probs = logits.log_softmax(-1)
    chosen = log_probs.gather(1, choices[:, None].long()).squeeze(1)
    return chosen, -(log_probs.exp() * log_probs).sum(-1)
