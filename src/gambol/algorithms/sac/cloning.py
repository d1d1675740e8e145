"""Batches from which SAC's actor imitates a few demonstrations, and still acts well off their paths."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gambol.algorithms.sac.features import encode
from gambol.learn.replay.transitions import States
from gambol.nets.tensors import to_tensor
from gambol.policy.control import LAST_ACTIONS
from gambol.policy.network import Policy


class CloningBatch(NamedTuple):
    """Features (batch, features), and the interval (batch, dims) within which each action should lie."""

    features: Tensor
    lowest: Tensor
    highest: Tensor


def cloning_batch(policy: Policy, states: States, actions: np.ndarray, generator: np.random.Generator) -> CloningBatch:
    """Turn demonstrated steps into a batch to fit the actor to.

    Each row gets another row's last actions. Otherwise the best fit is to repeat the last action, whatever the robot
    does (Wen et al. 2020). Each row is then blended with another (mixup; Zhang et al. 2018), which fills the space
    between the demonstrations.

    An action at a bound or at the limit on change shows only that the demonstrator wanted at least that much, as in
    censored regression. Its interval is open on that side, and so is that of any blend with it. Taken as exact, such
    actions would teach the actor to start and to brake too gently.
    """
    targets = to_tensor(actions, policy.device)
    observations = dict(states.observations)
    last_actions = None
    if LAST_ACTIONS in observations:
        last_actions = to_tensor(observations[LAST_ACTIONS], policy.device)
        observations[LAST_ACTIONS] = generator.permutation(observations[LAST_ACTIONS])
    is_lowest, is_highest = policy.control.find_stops(targets, last_actions)
    features = encode(policy, states._replace(observations=observations), generator)
    shares = to_tensor(generator.random((len(actions), 1), np.float32), policy.device)
    blends = torch.lerp(targets, targets.roll(1, 0), shares)
    return CloningBatch(
        features=torch.lerp(features, features.roll(1, 0), shares),
        lowest=torch.where(is_lowest | is_lowest.roll(1, 0), -1.0, blends),
        highest=torch.where(is_highest | is_highest.roll(1, 0), 1.0, blends),
    )
