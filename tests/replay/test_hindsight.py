"""What hindsight does while a robot seldom moves its object."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import collect, trainer

STEPS = 10


class Stuck(gymnasium.Env):
    """The object lies at 0, and is wanted at 1. In one of every `period` episodes, its fifth step moves it to 0.5."""

    observation_space = spaces.Dict(
        {name: spaces.Box(-100, 100, (1,)) for name in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, period):
        self._period = period
        self._episodes = -1

    def reset(self, *, seed=None, options=None):
        self._episodes += 1
        self._time = 0
        return self._observe(), {}

    def step(self, action):
        self._time += 1
        return self._observe(), -1.0, False, self._time == STEPS, {}

    def compute_reward(self, achieved, desired, info):
        return -(np.abs(achieved - desired)[..., 0] > 0.1).astype(float)

    def _observe(self):
        moves = self._episodes % self._period == 0
        values = {"observation": self._time + 50 * moves, "achieved_goal": 0.5 * (moves and self._time >= 5)}
        return {name: np.float32([value]) for name, value in (values | {"desired_goal": 1}).items()}


def drawn(period):
    """Each transition's time, plus 50 in an episode that moves; its goal; and its reward."""
    options = {"algo": "sac", "envs": 1, "steps": 1000, "recency": 0, "backend": "torch"}
    with trainer(lambda: Stuck(period), **options) as run:
        run.algorithm.store(collect(run, 40 * STEPS))
        (experience,) = run.algorithm.replay.sources.values()
        batch = experience.draw(20_000, np.random.default_rng(0))
    seen = batch.states.observations
    times, goals = (
        next(rows for key, rows in seen.items() if key.endswith(name)) for name in ("'observation']", "'desired_goal']")
    )
    return times[:, 0], goals[:, 0], batch.rewards


def test_steps_before_a_rare_move_are_drawn_eight_times_as_often():
    times, _, _ = drawn(period=10)
    assert ((times >= 50) & (times < 55)).mean() == pytest.approx(8 * 0.05, abs=0.02)


@pytest.mark.parametrize(("period", "bonus"), [(10, 1 - 0.01 / 0.3), (1, 1 - 0.1 / 0.3)])
def test_only_a_move_earns_a_bonus_which_fades_as_moves_become_common(period, bonus):
    times, goals, rewards = drawn(period)
    is_real = goals == 1
    np.testing.assert_allclose(rewards[is_real & (times == 54)], -1 + bonus, atol=0.02)
    assert (rewards[is_real & (times != 54)] == -1).all()
