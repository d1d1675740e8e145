"""The default setting on a task of two steps, whose best actions and values are known.

The first action earns nothing, but becomes the position in the second step. There the reward is
2 − (position − goal)² − (action + goal)². So the best actions are the goal and then its negative, and the first can
be learned only through the critics' targets.
"""

import numpy as np
import pytest
import torch

from gambol.algorithms.sac.compiled.acting import ActingKernel
from gambol.algorithms.sac.compiled.update import CompiledUpdate
from gambol.algorithms.sac.learner import Batch
from gambol.algorithms.sac.settings import ACTOR_HIDDEN, BATCH_SIZE, FIRST_LEARNING_RATE, Settings

DISCOUNT = 0.9
UPDATES = 400
GOALS = np.linspace(-0.5, 0.5, 5, dtype=np.float32)
BEST_STATES = np.float32([[goal, second, second * goal] for second in (0, 1) for goal in GOALS])
BEST_ACTIONS = np.concatenate([GOALS, -GOALS])


def random_transitions(rng, rows, sign):
    goals = rng.uniform(-0.7, 0.7, rows)
    second = rng.integers(0, 2, rows)
    positions = second * rng.uniform(-1, 1, rows)
    actions = rng.uniform(-1, 1, rows)
    batch = Batch(
        features=np.stack([goals, second, positions], axis=1),
        actions=actions[:, None],
        rewards=sign * second * (2 - (positions - goals) ** 2 - (actions + goals) ** 2),
        discounts=DISCOUNT * (1 - second),
        next_features=np.stack([goals, np.ones(rows), actions], axis=1),
    )
    return Batch(*(array.astype(np.float32) for array in batch))


def train(make_learner, sign):
    """Return the learner, and how far its actions are from the best ones on average."""
    rng = np.random.default_rng(0)
    learner = make_learner(3, 1, hidden=ACTOR_HIDDEN, settings=Settings())
    rows = UPDATES * BATCH_SIZE
    noise = rng.standard_normal((2, rows, 1), np.float32)
    CompiledUpdate(learner, BATCH_SIZE).update(random_transitions(rng, rows, sign), noise, FIRST_LEARNING_RATE)
    actions = ActingKernel(learner.actor, learner.std, len(BEST_STATES)).act(BEST_STATES)
    return learner, np.abs(actions[:, 0] - BEST_ACTIONS).mean()


def test_the_defaults_find_the_best_actions_and_their_values(make_learner):
    learner, error = train(make_learner, sign=1)
    values = learner.actor_terms(torch.from_numpy(BEST_STATES), torch.zeros(len(BEST_STATES), 1))[0]
    assert error < 0.1
    assert values.reshape(2, -1).mean(1).tolist() == pytest.approx([2 * DISCOUNT, 2], abs=0.15)


def test_with_the_reward_negated_they_do_not(make_learner):
    assert train(make_learner, sign=-1)[1] > 0.7
