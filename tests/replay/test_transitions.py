"""What is drawn from a replay buffer, against what the envs really did."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from goal_envs import Reach
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from helpers import collect, trainer
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_envs import UNIT, AnySpaces

from gambol.learn.replay.buffer import ColumnType, ReplayBuffer
from gambol.learn.replay.return_scale import ReturnScale

SAC = {"algo": "sac", "backend": "torch", "critic_hidden": [4], "gamma": 0.5, "steps": 10_000, "init_std": 1}


class Diary(gymnasium.Env):
    """Observes (its episode's number, its step), and writes every episode into a shared list."""

    observation_space, action_space = spaces.Box(0, 1e6, (2,), np.float32), UNIT

    def __init__(self, episodes):
        self.episodes = episodes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = len(self.episodes)
        self.episode = {"actions": [], "rewards": [], "terminated": False}
        self.episodes.append(self.episode)
        return np.float32([self.number, 0]), {}

    def step(self, action):
        self.episode["actions"].append(action[0])
        self.episode["rewards"].append(self.np_random.normal())
        terminated, truncated = self.np_random.random(2) < 0.1
        self.episode["terminated"] = terminated
        observation = np.float32([self.number, len(self.episode["actions"])])
        return observation, self.episode["rewards"][-1], terminated, truncated, {}


def fill(run, rollouts, steps):
    for _ in range(rollouts):
        run.algorithm.replay.add(collect(run, steps))
    return run.algorithm.replay.sources["steps"]


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(1, 5), st.integers(1, 3), st.booleans(), st.sampled_from([1, 7, 100]))
def test_a_transition_is_what_its_episode_did(seed, n, stack, is_vector_env, steps):
    episodes = []
    make = partial(Diary, episodes)
    env, stack = (lambda: SyncVectorEnv([make] * 2), 1) if is_vector_env else (make, stack)
    options = {"seed": seed, "n_step_return": n, "frame_stack": stack, "envs": 2, "buffer_size": 1000, "n_steps": steps}
    with trainer(env, **SAC | options) as run:
        experience = fill(run, rollouts=12, steps=steps)
        draw = experience.draw(300, np.random.default_rng(seed))
    if steps == 100:
        assert experience.buffer.oldest.all()  # the ring has turned
    now, then = (
        states.observations["observation"].reshape(300, stack, 2) for states in (draw.states, draw.next_states)
    )
    for row, (number, t) in enumerate(now[:, -1].astype(int)):
        episode = episodes[number]
        rewards = episode["rewards"][t : t + n]
        end = t + len(rewards)
        assert draw.actions[row, 0] == pytest.approx(episode["actions"][t], abs=1e-6)
        assert draw.rewards[row] == pytest.approx(sum(r * 0.5**k for k, r in enumerate(rewards)), abs=1e-5)
        is_death = episode["terminated"] and end == len(episode["rewards"])
        assert draw.discounts[row] == (0 if is_death else 0.5 ** len(rewards))
        for stacked, newest in ((now[row], t), (then[row], end)):
            assert stacked.tolist() == [[number, max(0, newest - age)] for age in reversed(range(stack))]


@pytest.mark.parametrize(("recency", "mean_place"), [(0, 1 / 2), (2, 3 / 4)])
def test_draws_are_uniform_or_favour_new_steps_as_asked(recency, mean_place):
    buffer = ReplayBuffer({"x": ColumnType((), int)}, envs=2, capacity=1000)
    for env, rows in enumerate([300, 900]):
        buffer.extend(env, {"x": np.arange(rows)}, {}, ends_episode=True)
    indices = buffer.draw(40_000, np.random.default_rng(0), recency=recency)
    assert indices.envs.mean() == pytest.approx(3 / 4, abs=0.01)
    assert (indices.positions / buffer.counts[indices.envs]).mean() == pytest.approx(mean_place, abs=0.01)
    assert (indices.positions < buffer.counts[indices.envs] - 1).all()


@pytest.mark.parametrize("ends", [None, "declared", "observed"])
def test_rewards_and_ends_follow_the_new_goal(ends):
    with trainer(partial(Reach, radius=0.25, ends=ends, cliff=True), envs=1, n_step_return=3, **SAC) as run:
        rollout = collect(run, 400)
        run.algorithm.replay.add(rollout)
        draw = run.algorithm.replay.sources["steps"].draw(2000, np.random.default_rng(0))
    before = rollout.observations["observation['achieved_goal']"][:-1, 0]
    after = rollout.next_observations()["observation['achieved_goal']"][:, 0]
    real_goals = rollout.observations["observation['desired_goal']"][:, 0]
    goals = draw.states.observations["observation['desired_goal']"]
    np.testing.assert_array_equal(draw.next_states.observations["observation['desired_goal']"], goals)
    relabelled = 0
    for row, action in enumerate(draw.actions):
        (t,) = np.flatnonzero((rollout.actions[:, 0] == action).all(axis=1))
        last = next((end for end in range(t, 400) if rollout.cuts[end, 0]), 399)
        is_real = (goals[row] == real_goals[t]).all()
        relabelled += not is_real
        assert is_real or (after[t : last + 1] == goals[row]).all(axis=1).any()
        np.testing.assert_array_equal(draw.states.observations["observation['achieved_goal']"][row], before[t])
        total, discount = 0.0, 1.0
        for step in range(t, min(t + 3, last + 1)):
            is_there = np.linalg.norm(after[step] - goals[row]) < 0.25
            total -= discount * (not is_there)
            was_at_real_goal = ends and np.linalg.norm(after[step] - real_goals[t]) < 0.25
            fell = after[step, 1] > 0.5 and not was_at_real_goal
            discount *= 0 if fell or (ends and is_there) else 0.5
            if not discount:
                break
        assert (draw.rewards[row], draw.discounts[row]) == (total, discount)
        np.testing.assert_array_equal(draw.next_states.observations["observation['achieved_goal']"][row], after[step])
    assert relabelled / 2000 == pytest.approx(0.8, abs=0.03)
    assert rollout.terminated.any()


def test_each_frame_is_stored_once_as_bytes_and_depth_keeps_its_detail():
    space = spaces.Dict(
        bytes=spaces.Box(0, 255, (8, 8, 3), np.uint8),
        floats=spaces.Box(-1, 1, (3, 8, 8), np.float32),
        depth=spaces.Box(0, 5, (8, 8, 1), np.float32),
    )
    with trainer(partial(AnySpaces, space, length=99), envs=1, frame_stack=3, image_features=4, **SAC) as run:
        rollout = collect(run, 20)
        run.algorithm.replay.add(rollout)
        experience = run.algorithm.replay.sources["steps"]
    rows = experience.buffer.export_since(np.zeros(1, int))["rows"]
    sizes = [rows[f"observation['{name}']"].nbytes for name in ("bytes", "floats", "depth")]
    assert sizes == [21 * 192, 21 * 192, 21 * 256]
    draw = experience.draw(50, np.random.default_rng(0))
    for name, error in (("bytes", 0), ("floats", 1.001 / 255), ("depth", 0)):
        key = f"observation['{name}']"
        np.testing.assert_allclose(
            draw.states.observations[key], rollout.observations[key][draw.indices.positions, 0], rtol=0, atol=error
        )


def test_the_scale_covers_returns_that_run_on_past_a_time_limit():
    limited, dying = ReturnScale(envs=1, gamma=0.9), ReturnScale(envs=1, gamma=0.9)
    for _ in range(100):
        limited.add(0, np.full(2, -1.0), terminated=False)
        dying.add(0, np.full(2, -1.0), terminated=True)
    assert (limited.divisor, dying.divisor) == pytest.approx((10 / 4, 1.9 / 4))
