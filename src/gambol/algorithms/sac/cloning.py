"""Batches from which SAC's actor imitates a few demonstrations, and still acts well off their paths."""

import numpy as np
import torch
from torch import Tensor

from gambol.algorithms.sac.features import encode
from gambol.learn.replay.transitions import States
from gambol.nets.tensors import to_tensor
from gambol.policy.control import LAST_ACTIONS
from gambol.policy.network import Policy


def cloning_batch(
    policy: Policy, states: States, actions: np.ndarray, generator: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return features (batch, features) and the actions (batch, dims) to fit to them.

    Each row gets another row's last actions. Otherwise the best fit is to repeat the last action, whatever the robot
    does (Wen et al. 2020). Each row is then blended with another (mixup; Zhang et al. 2018), which fills the space
    between the demonstrations.
    """
    observations = dict(states.observations)
    if LAST_ACTIONS in observations:
        observations[LAST_ACTIONS] = generator.permutation(observations[LAST_ACTIONS])
    features = encode(policy, states._replace(observations=observations), generator)
    targets = to_tensor(actions, policy.device)
    shares = to_tensor(generator.random((len(actions), 1), np.float32), policy.device)
    return torch.lerp(features, features.roll(1, 0), shares), torch.lerp(targets, targets.roll(1, 0), shares)
