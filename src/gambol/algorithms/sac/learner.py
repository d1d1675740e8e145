"""SAC's state, and its update in plain torch."""

import copy
import math
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from gambol.algorithms.sac.distributions import pessimistic_mixture, project, squashed_sample, target_entropy
from gambol.algorithms.sac.networks import ActorNetwork, TwinCritics, normalize_rows
from gambol.algorithms.sac.settings import Settings
from gambol.explore import StdHead, gaussian
from gambol.nets.adam import FlatAdam
from gambol.nets.tensors import to_arrays
from gambol.storage import Tree

Array = TypeVar("Array", Tensor, np.ndarray)


class Batch(NamedTuple, Generic[Array]):
    """Transitions of up to n steps, all float32."""

    features: Array  # (batch, features), standardised; with a prior, its mean comes last
    actions: Array  # (batch, dims), in [-1, 1]
    rewards: Array  # (batch,): the discounted sum over the n steps, scaled so that returns fit the critics' bins
    discounts: Array  # (batch,): γⁿ, or 0 where the episode terminated
    next_features: Array  # (batch, features), n steps later


class Learner:
    """Trains an actor and its std head, and owns the critics, the temperature and the optimisers.

    The actor must be initialised and on its device already, because its weights become views of one flat vector.
    `generator` draws the critics' first weights, on the CPU. An `encoder` is whatever module computes the batch's
    `features`, such as a camera's: the critics' loss trains it, and the actor's does not.

    Losses are summed over the batch. Adam ignores their scale, except that a mean would leave the actor's small
    gradients below its ε.
    """

    def __init__(
        self,
        actor: ActorNetwork,
        std: StdHead,
        settings: Settings,
        generator: torch.Generator,
        *,
        prior_variance: float | None = None,
        encoder: nn.Module | None = None,
    ) -> None:
        self.actor = actor
        self.std = std
        self.settings = settings
        self.prior_variance = prior_variance
        self.features = actor.hidden[0].weight.shape[1]
        self.dims = std.dims
        self.target_entropy = target_entropy(self.dims, settings.target_std, prior_variance)
        device = actor.head.weight.device
        self.support = torch.linspace(-settings.max_value, settings.max_value, settings.bins, device=device)

        self.critics = TwinCritics(self.features, self.dims, settings.critic_hidden, settings.bins)
        self.critics.initialize(generator)
        self.critics.to(device)
        self.targets = copy.deepcopy(self.critics).requires_grad_(requires_grad=False)
        self.log_temperature = nn.Parameter(torch.full((1,), math.log(settings.initial_temperature), device=device))
        self.pessimism = torch.tensor(float(settings.pessimism or 0), device=device)

        self.critic_optimizer = FlatAdam(self.critics)
        self.actor_optimizer = FlatAdam(nn.ModuleList([actor, std]))
        self.temperature_optimizer = FlatAdam(nn.ParameterList([self.log_temperature]))
        self.encoder_optimizer = None
        if encoder is not None and any(parameter.requires_grad for parameter in encoder.parameters()):
            self.encoder_optimizer = FlatAdam(encoder)
        self.target_weights = self.critic_optimizer.weights.clone()
        nn.utils.vector_to_parameters(self.target_weights, self.targets.parameters())

        # Means over the latest batch that gave them: the critics' loss, the actor's value, and the policy's entropy.
        self.figures = torch.zeros(3, device=device)

    @property
    def updates(self) -> int:
        """How many updates have been made."""
        return self.critic_optimizer.steps

    def running_rate(self, rate: float) -> float:
        """The next update's rate for a moving average. It starts as a plain mean, which forgets the initial value."""
        return max(rate, 1 / (self.updates + 1))

    def update(
        self,
        batch: Batch[Tensor],
        noise: Tensor,
        learning_rate: float,
        *,
        trains_actor: bool = True,
        encoder_loss: Tensor | float = 0.0,
    ) -> None:
        """Learn from one batch. `noise` (2, batch, dims) is white: for the next actions, then for the actor's own.

        Without `trains_actor`, only the critics learn. `encoder_loss` is a mean, which is added to the critics' loss.
        """
        if self.settings.pessimism is None:
            self.pessimism.masked_fill_((batch.discounts == 0).any(), 1)
        target_rate = self.running_rate(self.settings.target_rate)
        self._update_critics(batch, noise[0], learning_rate, encoder_loss)
        self._update_targets(target_rate)
        if trains_actor and self.updates % self.settings.actor_period == 0:
            self._update_actor(batch.features.detach(), noise[1], learning_rate)

    def clone(self, features: Tensor, lowest: Tensor, highest: Tensor, *, weight: float, learning_rate: float) -> None:
        """Take a step on weight · Σ (distance of the most likely action from its interval)². It trains any encoder too.

        The step shares Adam's moments with the actor's other steps, so `weight` sets the balance between them.
        """
        mean, _ = self._gaussian(features)
        actions = mean.tanh()
        distances = actions - actions.detach().clamp(lowest, highest)
        optimizers = [self.actor_optimizer]
        if self.encoder_optimizer is not None:
            optimizers.append(self.encoder_optimizer)
        _descend(weight * distances.square().sum(), optimizers, learning_rate)
        for layer in self.actor.hidden:
            normalize_rows(layer.weight)

    def sample(self, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the policy's actions (batch, dims) for this noise, and their log-likelihoods (batch,)."""
        return squashed_sample(*self._gaussian(features), noise)

    def critic_loss(self, batch: Batch[Tensor], noise: Tensor) -> Tensor:
        """Each critic's cross-entropy (2, batch) with the distribution of r + γⁿ·(Z(s′, a′) − α·log π(a′|s′)).

        It also moves the critics' running statistics.
        """
        with torch.no_grad():
            next_actions, next_log_probs = self.sample(batch.next_features, noise)
            next_probabilities = self._return_distribution(self.targets, batch.next_features, next_actions)
            soft_values = self.support - self.log_temperature.exp() * next_log_probs[:, None]
            returns = batch.rewards[:, None] + batch.discounts[:, None] * soft_values
            target = project(next_probabilities, returns, self.settings.max_value)
        logits = self.critics.forward(batch.features, batch.actions, self.running_rate(self.settings.statistics_rate))
        return -(target * logits.log_softmax(-1)).sum(-1)

    def actor_terms(self, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return Q(s, a) and log π(a|s), each (batch,), for actions that the policy draws with this noise."""
        actions, log_probs = self.sample(features, noise)
        return self._return_distribution(self.critics, features, actions) @ self.support, log_probs

    def metrics(self) -> dict[str, float]:
        """The latest figures, for the logs."""
        critic_loss, value, entropy = self.figures.tolist()
        return {
            "train/critic_loss": critic_loss,
            "train/value": value,
            "train/entropy": entropy,
            "train/temperature": self.log_temperature.exp().item(),
        }

    def state_dict(self) -> Tree:
        """Everything but the weights of the actor, its std head and the encoder, which belong to the policy."""
        state: Tree = {name: optimizer.state_dict() for name, optimizer in self._optimizers().items()}
        state["critics"] = to_arrays(self.critics.state_dict())
        state["targets"] = to_arrays(self.targets.state_dict())
        return state | to_arrays(self._tensors())

    @torch.no_grad()
    def load_state_dict(self, state: Tree) -> None:
        """Restore a state in place, so that views of the weights stay valid."""
        for name, optimizer in self._optimizers().items():
            optimizer.load_state_dict(state[name])
        for name, module in (("critics", self.critics), ("targets", self.targets)):
            module.load_state_dict({key: torch.tensor(array) for key, array in state[name].items()})
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.tensor(state[name]))

    def _tensors(self) -> dict[str, Tensor]:
        return {"log_temperature": self.log_temperature, "pessimism": self.pessimism, "figures": self.figures}

    def _optimizers(self) -> dict[str, FlatAdam]:
        optimizers = {
            "critic_optimizer": self.critic_optimizer,
            "actor_optimizer": self.actor_optimizer,
            "temperature_optimizer": self.temperature_optimizer,
        }
        if self.encoder_optimizer is not None:
            optimizers["encoder_optimizer"] = self.encoder_optimizer
        return optimizers

    def _gaussian(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and σ before the tanh."""
        hidden, mean = self.actor.forward(features)
        std = self.std.forward(hidden)
        if self.prior_variance is not None:
            mean, std = gaussian.fuse(mean, std, features[:, -self.dims :], self.prior_variance)
        return mean, std

    def _return_distribution(self, critics: TwinCritics, features: Tensor, actions: Tensor) -> Tensor:
        probabilities = critics.forward(features, actions).softmax(-1)
        return pessimistic_mixture(probabilities, self.support, self.pessimism)

    def _update_critics(
        self, batch: Batch[Tensor], noise: Tensor, learning_rate: float, encoder_loss: Tensor | float
    ) -> None:
        losses = self.critic_loss(batch, noise)
        optimizers = [self.critic_optimizer]
        if self.encoder_optimizer is not None:
            optimizers.append(self.encoder_optimizer)
        _descend(losses.sum() + losses.numel() * encoder_loss, optimizers, learning_rate)
        for layer in self.critics.hidden:
            normalize_rows(layer.weight)
        self.figures[0] = losses.detach().mean()

    def _update_targets(self, rate: float) -> None:
        self.target_weights.lerp_(self.critic_optimizer.weights, rate)
        for target, layer in zip(self.targets.hidden, self.critics.hidden, strict=True):
            target.statistics.lerp_(layer.statistics, rate)

    def _update_actor(self, features: Tensor, noise: Tensor, learning_rate: float) -> None:
        values, log_probs = self.actor_terms(features, noise)
        entropies = -log_probs.detach()
        actor_loss = (self.log_temperature.detach().exp() * log_probs - values).sum()
        temperature_loss = (self.log_temperature * (entropies - self.target_entropy)).sum()
        _descend(actor_loss + temperature_loss, [self.actor_optimizer, self.temperature_optimizer], learning_rate)
        for layer in self.actor.hidden:
            normalize_rows(layer.weight)
        self.figures[1] = values.detach().mean()
        self.figures[2] = entropies.mean()


def _descend(loss: Tensor, optimizers: list[FlatAdam], learning_rate: float) -> None:
    """Take one step with each optimiser, from one backward pass."""
    parameters = [parameter for optimizer in optimizers for parameter in optimizer.parameters]
    gradient = torch.cat([part.reshape(-1) for part in torch.autograd.grad(loss, parameters, materialize_grads=True)])
    parts = gradient.split([len(optimizer.weights) for optimizer in optimizers])
    for optimizer, part in zip(optimizers, parts, strict=True):
        optimizer.apply(part, learning_rate=learning_rate, max_norm=math.inf)
