"""The actor and the critic, and the one step function that every user of a policy shares."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import NamedTuple

import torch
from gymnasium import Space
from torch import Tensor, nn

from gambol.config.options import ExploreOptions, NetOptions
from gambol.config.values import CUSTOM
from gambol.errors import InputError
from gambol.explore import Prior, StdHead, choose, gaussian
from gambol.explore.kernels import Kernel
from gambol.explore.roots import symmetrize
from gambol.nets.encoder import VectorEncoder
from gambol.nets.mlp import MLP
from gambol.policy.trunk import PolicyInputs, Trunk
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import MAX_FEATURES, ObservationLayout

State = dict[str, Tensor]  # each (envs, ...), and zero at the start of an episode
MAX_PARAMETERS = 200_000_000


class Step(NamedTuple):
    actions: Tensor  # (envs, width), not yet clipped
    state: State
    prior_mean: Tensor  # (envs, prior_dims), as the actor saw it


class Policy(nn.Module):
    """Two separate MLPs. Both see the observation and the prior's mean, through a trunk if there are images or memory.

    The actor's outputs are the Gaussian's means, then each branch's logits. Weights are zero until `initialize`
    or `load_state_dict`.
    """

    prior_weights: Tensor
    prior_variance: Tensor
    low: Tensor
    high: Tensor

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        net: NetOptions,
        explore: ExploreOptions,
        *,
        kernel: Kernel | None = None,
        signals: int = 1,
    ) -> None:
        super().__init__()
        self.observations, self.actions = ObservationLayout(observation_space), ActionLayout(action_space)
        self.net, self.explore, self.signals = net, explore, signals
        dims = self.actions.dims
        self.prior_dims = dims if explore.prior is not None else 0
        self.cameras = [field for field in self.observations.fields if field.image and net.cnn]
        vectors = [field for field in self.observations.fields if not (field.image and net.cnn)]
        width = sum(field.features for field in vectors) + self.prior_dims
        if width > MAX_FEATURES + self.prior_dims:
            raise InputError(f"with --no-cnn an observation has {width:_} features; the limit is {MAX_FEATURES:_}")
        inputs = width + len(self.cameras) * net.image_features + (net.memory_size if net.memory else 0)
        self._check_size(inputs)

        self.encoder = VectorEncoder(vectors, net.normalize_obs)
        self.trunk = Trunk(self.cameras, width, net) if self.cameras or net.memory else None
        self.memory_width = self.trunk.memory.width if self.trunk and self.trunk.memory else 0
        self.actor = MLP(inputs, net.hidden, self.actions.outputs, net.activation)
        self.critic = MLP(inputs, net.hidden, signals, net.activation)
        self.std: StdHead | None = None
        if dims:
            settings = {name: getattr(explore, name) for name in ("init_std", "min_std", "std_map")}
            self.std = StdHead(explore.std, net.hidden[-1], dims, **settings)
        self.register_buffer("low", torch.tensor(self.actions.unit_low), persistent=False)
        self.register_buffer("high", torch.tensor(self.actions.unit_high), persistent=False)
        self._register_prior(kernel)

    def _check_size(self, inputs: int) -> None:
        dims, hidden = self.actions.dims, self.net.hidden
        spread = dims * (dims + 1) // 2 if self.explore.std.endswith("FULL") else dims
        count = 2 * sum(a * b for a, b in pairwise([inputs, *hidden])) + hidden[-1] * (self.actions.outputs + spread)
        count += 4 * inputs * self.net.memory_size if self.net.memory else 0
        if count > MAX_PARAMETERS:
            raise InputError(f"the networks would have about {count:_} weights; the limit is {MAX_PARAMETERS:_}")

    def _register_prior(self, kernel: Kernel | None) -> None:
        """The prior is stored with the weights, so that loading needs no kernel, which may be a user's function."""
        explore = self.explore
        weights, variance = torch.zeros(explore.window if self.prior_dims else 0), 1.0
        if self.prior_dims and not self.actions.bounded.all():
            name = self.actions.names[int(self.actions.bounded.argmin())]
            raise InputError(
                f"the prior works on actions scaled to [-1, 1], and {name} has an infinite bound. "
                "Give the space finite bounds, or use --prior none."
            )
        if explore.prior is not None and (kernel is not None or explore.prior != CUSTOM):
            prior = Prior(kernel or explore.prior, explore.window, explore.cond_noise)
            weights, variance = prior.weights.float(), prior.variance
        self.register_buffer("prior_weights", weights)
        self.register_buffer("prior_variance", torch.tensor(variance))

    def initialize(self, generator: torch.Generator) -> None:
        self.actor.initialize(generator, self.net.ortho_init, head_gain=0.01)
        self.critic.initialize(generator, self.net.ortho_init, head_gain=1.0)
        with torch.no_grad():  # random first values would drown a weak signal's advantages, and disturb the env's
            for parameter in self.critic.dense[-1].parameters():
                parameter[1:] = 0
        if self.trunk is not None:
            self.trunk.initialize(generator, self.net.ortho_init)

    @property
    def device(self) -> torch.device:
        return self.low.device

    @property
    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {"history": (self.explore.window, self.prior_dims), "memory": (self.memory_width,)}
        return {name: shape for name, shape in shapes.items() if shape[-1]}

    def initial_state(self, envs: int) -> State:
        return {name: self.low.new_zeros(envs, *shape) for name, shape in self.state_shapes.items()}

    def prior_mean(self, state: State, envs: int) -> Tensor:
        return self.prior_weights @ state["history"] if self.prior_dims else self.low.new_empty(envs, 0)

    def inputs(self, features: Tensor, prior_mean: Tensor) -> Tensor:
        """What the trunk reads beside images, or without one both networks, from the encoder's raw features."""
        features = self.encoder.standardize(features)
        return torch.cat([features, prior_mean], dim=1) if self.prior_dims else features

    def features(self, inputs: Tensor | PolicyInputs) -> Tensor:
        """What both networks read. The prior's mean comes last."""
        if isinstance(inputs, Tensor):
            return inputs
        assert self.trunk is not None
        return self.trunk.forward(inputs)

    def update_moments(self, raw: Tensor, images: Mapping[str, Tensor]) -> None:
        self.encoder.update(raw)
        for encoder in self.trunk.encoders if self.trunk else ():
            encoder.update(images[encoder.field.name])

    def values(self, inputs: Tensor) -> Tensor:
        """(batch, signals)"""
        return self.critic.forward(inputs)[1]

    def step(
        self, observations: Mapping[str, Tensor], state: State, noise: Callable[[Tensor], Tensor] | None = None
    ) -> Step:
        """Act. `noise` maps the actor's features to ε (envs, outputs); without it the action is the mode."""
        raw = self.encoder.flatten(observations)
        prior_mean = self.prior_mean(state, raw.shape[0])
        inputs = self.inputs(raw, prior_mean)
        if self.trunk is not None:
            inputs, memory = self.trunk.step(inputs, observations, state.get("memory", raw))
            state = state | {"memory": memory} if self.memory_width else state
        features, outputs = self.actor.forward(inputs)
        eps = None if noise is None else noise(features)
        dims, parts = self.actions.dims, []
        if self.std is not None:
            action = outputs[:, :dims]
            if eps is None and self.prior_dims:
                action = gaussian.fused_mean(action, self.std.forward(features), prior_mean, self.prior_variance)
            elif eps is not None:
                action, std = self.rho(action, self.std.forward(features), prior_mean)
                std = symmetrize(std) if self.explore.msqrt_induces_full else std
                action = action + gaussian.color(std, eps[:, :dims])
            parts.append(action)
            if self.prior_dims:
                sent = action.clamp(self.low, self.high)
                state = state | {"history": torch.cat([state["history"][:, 1:], sent[:, None]], dim=1)}
        start = dims
        for count in self.actions.branches:
            logits = outputs[:, start : start + count]
            chosen = logits.argmax(-1) if eps is None else choose(logits, eps[:, start : start + count])
            parts.append(chosen[:, None].float())
            start += count
        return Step(parts[0] if len(parts) == 1 else torch.cat(parts, dim=1), state, prior_mean)

    def rho(self, mean: Tensor, std: Tensor, prior_mean: Tensor) -> tuple[Tensor, Tensor]:
        """The Gaussian that actions come from: π times the prior, widened by f_sigma."""
        if self.prior_dims:
            mean, std = gaussian.fuse(mean, std, prior_mean, self.prior_variance)
        return mean, std if self.explore.f_sigma == 1 else std * self.explore.f_sigma

    def log_prob_and_entropy(self, inputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Of ρ, or of π if that is the `ratio`; each (batch,)."""
        features, outputs = self.actor.forward(inputs)
        dims, branches, terms = self.actions.dims, self.actions.branches, []
        if self.std is not None:
            mean, std = outputs[:, :dims] if branches else outputs, self.std.forward(features)
            if self.explore.ratio == "rho" or not self.prior_dims:
                mean, std = self.rho(mean, std, inputs[:, inputs.shape[1] - self.prior_dims :])
            terms.append(gaussian.log_prob_and_entropy(mean, std, actions[:, :dims]))
        start = dims
        for column, count in enumerate(branches, dims):
            log_probs = (outputs if count == outputs.shape[1] else outputs[:, start : start + count]).log_softmax(-1)
            chosen = log_probs.gather(1, actions[:, column : column + 1].long()).squeeze(1)
            terms.append((chosen, -(log_probs.exp() * log_probs).sum(-1)))
            start += count
        log_prob, entropy = terms[0]
        for more_log_prob, more_entropy in terms[1:]:
            log_prob, entropy = log_prob + more_log_prob, entropy + more_entropy
        return log_prob, entropy

    def moments(self, rows: Tensor | PolicyInputs) -> dict[str, float]:
        """The average size of π's mean and σ, and with a prior of ρ's, for the logs."""
        if self.std is None:
            return {}
        inputs = self.features(rows)
        features, outputs = self.actor.forward(inputs)
        named = {"": (outputs[:, : self.actions.dims], self.std.forward(features))}
        if self.prior_dims:
            named["rho_"] = self.rho(*named[""], inputs[:, inputs.shape[1] - self.prior_dims :])
        moments = {}
        for prefix, (mean, std) in named.items():
            moments[f"train/{prefix}mean_abs"] = mean.abs().mean().item()
            moments[f"train/{prefix}std"] = gaussian.marginal_std(mean, std).mean().item()
        return moments
