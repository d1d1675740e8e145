"""The three functions that the compiled path replaces, and the choice of path."""

from typing import Protocol

import numpy as np

from gambol.errors import InputError
from gambol.explore import Noise
from gambol.learn.losses import Objective, Samples
from gambol.learn.reference import ReferenceBackend
from gambol.nets.adam import FlatAdam
from gambol.policy.network import Policy, State
from gambol.spaces.observations import Observations


class Backend(Protocol):
    name: str

    def act(self, observations: Observations, state: State, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
        """As `collector.Act`."""

    def advantages(
        self,
        rewards: np.ndarray,
        values: np.ndarray,
        next_values: np.ndarray,
        cuts: np.ndarray,
        gammas: np.ndarray,
        lam: float,
    ) -> np.ndarray:
        """As `advantages.gae`."""

    def whole_gradient(
        self, samples: Samples, order: np.ndarray, objective: Objective
    ) -> tuple[np.ndarray, list[float]]:
        """Of all samples as one minibatch, with its `Terms`. The weights stay as they are."""

    def update(self, samples: Samples, orders: np.ndarray, objective: Objective) -> np.ndarray:
        """Take a step for each minibatch of each row of `orders` (epochs, batch), until the KL passes its limit.

        Returns a row per minibatch: the `Terms`, then the gradient's norm.
        """


def why_not_compiled(policy: Policy) -> str | None:
    if policy.device.type != "cpu":
        return f"the kernels run on the CPU, and the device is {policy.device.type}"
    if policy.trunk is not None:
        return f"the kernels cover MLPs, and this policy has {'convolutions' if policy.cameras else 'a memory'}"
    if policy.std is not None and policy.std.full:
        return f"the kernels cover diagonal Gaussians, and the std head is {policy.std.kind}"
    return None


def check_backend(wanted: str, policy: Policy) -> None:
    if wanted == "compiled" and (obstacle := why_not_compiled(policy)):
        raise InputError(f"--backend compiled cannot apply: {obstacle}")


def choose_backend(wanted: str, policy: Policy, adam: FlatAdam) -> tuple[Backend, str]:
    """The backend, and why it was taken."""
    check_backend(wanted, policy)
    obstacle = why_not_compiled(policy)
    if wanted == "torch" or obstacle:
        return ReferenceBackend(policy, adam), obstacle or "as --backend asks"
    from gambol.learn.compiled.backend import CompiledBackend  # numba takes a while to import

    return CompiledBackend(policy, adam), "an MLP policy on the CPU; --backend torch takes the reference path"
