"""A user's function as an actor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gambol.envs.local import LocalEnvs
from gambol.errors import InputError
from gambol.spaces.observations import Observations


class FunctionActor:
    """Calls a function from one observation to one action.

    The function sees each observation as the env gave it, and the env gets each action unscaled and unclipped.
    """

    def __init__(self, function: Callable[[Any], Any], envs: LocalEnvs) -> None:
        self._function = function
        self._envs = envs

    def initial_state(self, envs: int) -> None:
        return None

    def act(self, observations: Observations, state: None) -> tuple[list[Any], None]:
        actions = [self._function(observation) for observation in self._envs.native_observations()]
        for action in actions:
            if not np.isfinite(self._envs.action_layout.to_rows(action, leading=())).all():
                raise InputError(f"the action {action} is not finite")
        return actions, None
