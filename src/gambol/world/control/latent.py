"""The units in which the control model's networks see latents and actions."""

import numpy as np
import torch
from torch import Tensor, nn

from gambol.world.actions import ActionFeatures

_RIDGE = 1e-3
_LEAST_SPREAD = 0.05  # of an action's offset, in units of the action's own standard deviation
_LEAST_SCALE = 1e-3  # of the points, should nothing move


class LatentUnits(nn.Module):
    """A latent is each camera's points, and then the state. All points share one scale, so that distances stay true.

    An action is seen as its *offset* from the action that a linear fit expects at that latent. For a position target
    that is the way from the present position, and for a speed or a force it is nearly the action itself. So the
    networks get what matters in either case, and nobody has to say which it is.
    """

    is_fitted: Tensor
    point_mean: Tensor
    point_scale: Tensor
    change: Tensor  # (latent,): the root mean square of a step's change
    expectation: Tensor  # (latent, action features)
    spread: Tensor  # (action features,): the standard deviation of the offsets
    correlation_root: Tensor  # turns white noise into offsets whose values go together as the data's do
    low: Tensor
    high: Tensor

    def __init__(self, *, point_values: int, state: int, actions: ActionFeatures) -> None:
        super().__init__()
        self.point_values = point_values
        self.size = point_values + state
        self._choices = actions.one_hot_parts
        features = actions.features
        self.register_buffer("is_fitted", torch.tensor(data=False))
        self.register_buffer("point_mean", torch.zeros(point_values))
        self.register_buffer("point_scale", torch.ones(()))
        self.register_buffer("change", torch.ones(self.size))
        self.register_buffer("expectation", torch.zeros(self.size, features))
        self.register_buffer("spread", torch.ones(features))
        self.register_buffer("correlation_root", torch.eye(features))
        for name, bound in (("low", actions.stats.low), ("high", actions.stats.high)):
            self.register_buffer(name, torch.from_numpy(actions.stats.standardize(bound)), persistent=False)

    def join(self, points: Tensor, states: Tensor) -> Tensor:
        """The latents of (..., cameras, points, 2) points and of states in standard units."""
        return torch.cat([(points.flatten(-3) - self.point_mean) / self.point_scale, states], dim=-1)

    def point_values_of(self, latents: Tensor) -> Tensor:
        """The places of all points, as (..., cameras × points × 2)."""
        return latents[..., : self.point_values] * self.point_scale + self.point_mean

    def states_of(self, latents: Tensor) -> Tensor:
        return latents[..., self.point_values :]

    def offsets_of(self, actions: Tensor, latents: Tensor) -> Tensor:
        return (actions - latents @ self.expectation) / self.spread

    def actions_of(self, offsets: Tensor, latents: Tensor) -> Tensor:
        """The features of the nearest actions that lie within the training data's range."""
        actions = latents @ self.expectation + offsets * self.spread
        for part in self._choices:
            span = self.high[part] - self.low[part]
            shares = ((actions[..., part] - self.low[part]) / span).masked_fill(span == 0, -torch.inf)
            is_chosen = nn.functional.one_hot(shares.argmax(dim=-1), num_classes=len(span))
            actions[..., part] = self.low[part] + is_chosen * span
        return actions.clamp(self.low, self.high)

    def fit(self, points: Tensor, states: Tensor, actions: Tensor, *, has_next: Tensor) -> None:
        """Measure rows of consecutive moments. `has_next` marks those whose action leads to the next row."""
        if self.point_values:
            values = points.flatten(-3)
            self.point_mean.copy_(values.mean(dim=0))
            self.point_scale.copy_(values.var(dim=0).mean().sqrt().clamp(min=_LEAST_SCALE))
        latents = self.join(points, states)
        squares = latents.diff(dim=0)[has_next[:-1]].square().mean(dim=0)
        squares[: self.point_values] = squares[: self.point_values].mean()
        self.change.copy_(torch.where(squares > 0, squares.sqrt(), 1.0))
        self._fit_actions(latents[has_next].cpu().double().numpy(), actions[has_next].cpu().double().numpy())
        self.is_fitted.fill_(value=True)

    def _fit_actions(self, latents: np.ndarray, actions: np.ndarray) -> None:
        count = len(latents)
        covariance = latents.T @ latents / count + _RIDGE * np.eye(self.size)
        expectation = np.linalg.solve(covariance, latents.T @ actions / count)
        offsets = actions - latents @ expectation
        spread = np.sqrt(np.square(offsets).mean(axis=0)).clip(min=_LEAST_SPREAD)
        offsets /= spread
        values, vectors = np.linalg.eigh(offsets.T @ offsets / count)
        root = vectors * np.sqrt(values.clip(min=_LEAST_SPREAD**2)) @ vectors.T
        for buffer, array in ((self.expectation, expectation), (self.spread, spread), (self.correlation_root, root)):
            buffer.copy_(torch.from_numpy(array))
