"""An env's action masks, as one more entry of the observations that an actor reads."""

from typing import Protocol, runtime_checkable

import numpy as np

from gambol.envs.batch import EnvBatch
from gambol.errors import EnvError
from gambol.spaces.masks import ACTION_MASKS
from gambol.spaces.observations import Observations


@runtime_checkable
class OffersMasks(Protocol):
    """A batch whose envs may say which discrete choices are legal."""

    def action_masks(self) -> np.ndarray | None:
        """The present masks (count, choices), or None if the envs have none. An idle env's is all true."""


class MaskReader:
    """Asks a batch of envs for its masks. If it has none at the first observation, it is not asked again."""

    def __init__(self, envs: EnvBatch, *, is_wanted: bool) -> None:
        self.has_masks = False
        self._envs = envs if is_wanted and isinstance(envs, OffersMasks) else None

    def add_to(self, observations: Observations) -> Observations:
        """Return the envs' present observations with their masks, if they have any."""
        if self._envs is None:
            return observations
        masks = self._envs.action_masks()
        if masks is not None:
            self.has_masks = True
            return observations | {ACTION_MASKS: masks}
        if self.has_masks:
            raise EnvError("the env gave an action mask at first, and then none. It must give one at every step.")
        self._envs = None
        return observations
