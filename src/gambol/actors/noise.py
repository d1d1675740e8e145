"""Bare noise as an actor, for collecting episodes before there is a policy."""

import numpy as np
import torch

from gambol.explore import Noise
from gambol.explore.discrete import choose_legal
from gambol.spaces.actions import ActionLayout
from gambol.spaces.masks import ACTION_MASKS
from gambol.spaces.observations import Observations


class NoiseActor:
    """Continuous values are `std` times the noise, on actions scaled to [-1, 1]. Legal choices are equally likely."""

    def __init__(self, layout: ActionLayout, noise: Noise, *, std: float) -> None:
        self.follows_masks = bool(layout.branches)
        self._layout = layout
        self._noise = noise
        self._std = std

    def initial_state(self, envs: int) -> None:
        self._noise.reset()

    def act(self, observations: Observations, state: None) -> tuple[np.ndarray, None]:
        continuous, *branches = self._noise.sample().split([self._layout.dims, *self._layout.branches], dim=1)
        masks = observations.get(ACTION_MASKS)
        choices = []
        for eps, columns in zip(branches, self._layout.mask_columns, strict=True):
            mask = None if masks is None else torch.from_numpy(masks[:, columns])
            choices.append(choose_legal(torch.zeros_like(eps), eps, mask)[:, None])
        return torch.cat([self._std * continuous, *choices], dim=1).numpy(), None
