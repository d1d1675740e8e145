import numpy as np
import pytest
import torch

from gambol.algorithms.sac.learner import Batch, Learner
from gambol.algorithms.sac.networks import ActorNetwork
from gambol.algorithms.sac.settings import Settings
from gambol.explore import StdHead

SMALL = Settings(critic_hidden=(16, 12), bins=11)


@pytest.fixture
def make_learner():
    def make(features, dims, *, hidden=(12, 8), settings=SMALL, seed=0, std="CONT_DIAG", device="cpu", **options):
        generator = torch.Generator().manual_seed(seed)
        actor = ActorNetwork(features, hidden, dims)
        actor.initialize(generator)
        head = StdHead(std, hidden[-1], dims, std_map="exp", min_std=options.pop("min_std", 1e-6))
        return Learner(actor.to(device), head.to(device), settings, generator, **options)

    return make


@pytest.fixture
def draw_batch():
    def draw(rng, rows, features, dims):
        """A batch with some ends and some returns past the bins, and its noise."""
        batch = Batch(
            features=rng.standard_normal((rows, features), np.float32),
            actions=np.tanh(rng.standard_normal((rows, dims), np.float32)),
            rewards=2 * rng.standard_normal(rows, np.float32),
            discounts=rng.choice(np.float32([0, 0.9, 0.99]), rows),
            next_features=rng.standard_normal((rows, features), np.float32),
        )
        return batch, rng.standard_normal((2, rows, dims), np.float32)

    return draw
