"""Pixels, stacked frames, and the preprocessing of well-known envs."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from helpers import train
from toy_envs import Counter, Lamp, Walk

import gambol
from gambol.envs import minigrid
from gambol.envs.rendering import mujoco_can_draw
from gambol.envs.source import EnvSource
from gambol.envs.view import View
from gambol.errors import GambolError, InputError


def make(env, kwargs=None, **view):
    return EnvSource.find(env, kwargs or {}, (), View(**view)).make()


def test_a_policy_learns_from_rendered_frames_and_is_evaluated_on_them():
    train(Lamp, pixels=True, image_size=16, steps=600, learning_rate=2e-3, image_features=16, out="run")
    agent = gambol.load("run")
    assert agent.observation_space == agent.make_env(Lamp).observation_space
    assert agent.observation_space.shape == (3, 16, 16, 3)
    assert gambol.evaluate(agent, Lamp, episodes=20)["return_mean"] == 1


def test_a_stack_holds_the_last_values_oldest_first_even_if_the_env_reuses_its_array():
    env = make(partial(Counter, length=9, in_place=True), frame_stack=3)
    seen = [env.reset()[0], *(env.step(np.zeros(1))[0] for _ in range(3)), env.reset()[0]]
    assert np.squeeze(seen).tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 0]]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Counter, {"pixels": True}, "render_mode='rgb_array'"),
        (partial(Walk, fault="render"), {"pixels": True}, "the camera fell off"),
        (Walk, {"image_size": 32}, "only with --pixels"),
        ("CartPole-v1", {"vector": "native", "pixels": True}, "single envs"),
        ("ALE/Pong-v5", {"env_kwargs": {"obs_type": "ram"}}, "--no-preprocess"),
    ],
)
def test_what_cannot_be_shown_is_named(env, options, message):
    with pytest.raises(GambolError, match=message):
        train(env, **options)


@pytest.mark.parametrize("env", ["InvertedPendulum-v5", "PointMaze_UMaze-v3"])
def test_mujoco_envs_in_one_process_each_draw_their_own_frames(env):
    if not any(map(mujoco_can_draw, ("egl", "osmesa"))):
        pytest.skip("MuJoCo has no back end to draw with")

    def film(*envs):
        frames = [[each.reset(seed=seed)[0]] for seed, each in enumerate(envs)]
        for _ in range(3):
            for shots, each, force in zip(frames, envs, (1, -1), strict=False):
                shots.append(each.step(force * each.action_space.high)[0])
        for each in envs:
            each.close()
        return frames[0]

    alone = film(make(env, pixels=True, frame_stack=1))
    assert not np.array_equal(alone[0], alone[-1])
    np.testing.assert_array_equal(film(*(make(env, pixels=True, frame_stack=1) for _ in range(2))), alone)


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("MiniGrid-DoorKey-5x5-v0", {}),
        ("MiniGrid-KeyCorridorS3R3-v0", {}),
        ("MiniGrid-MultiRoom-N4-S5", {"agent_view_size": 9}),
        ("MiniGrid-Dynamic-Obstacles-8x8-v0", {}),
        ("MiniGrid-LavaCrossingS9N2-v0", {"agent_view_size": 3}),
        ("MiniGrid-FourRooms-v0", {}),
        ("BabyAI-PutNextS5N2Carrying", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*latest versioned environment")
def test_minigrids_steps_are_its_own(name, kwargs):
    theirs = gymnasium.make(f"minigrid:{name}", **kwargs)  # An id without a version means the newest one.
    envs = make(theirs.spec.id, kwargs), theirs
    results = [env.reset(seed=0)[:1] for env in envs]
    for action in np.random.default_rng(0).choice(6, 600, p=[0.15, 0.15, 0.35, 0.1, 0.05, 0.2]):
        np.testing.assert_equal(*results)
        results = [env.reset()[:1] if any(results[0][2:]) else env.step(action)[:4] for env in envs]


def test_a_minigrid_that_observes_otherwise_is_noticed(monkeypatch):
    monkeypatch.setattr(minigrid, "_EMPTY", (3, 0, 0))
    with pytest.raises(GambolError, match="--no-preprocess"):
        train("MiniGrid-Empty-5x5-v0")


def test_minigrid_learns_from_codes_and_reports_success(notices):
    agent = gambol.train("MiniGrid-Empty-5x5-v0", steps=10_000, n_steps=32, eval_every=0, vector="sync", quiet=True)
    assert (agent.results["preset"], agent.results["success_rate"]) == ("MiniGrid", 1)
    assert agent.policy.cameras[0].counts is not None
    assert notices() == ["Text is left out of what the policy sees: observation['mission']."]
    assert agent.predict(gymnasium.make("MiniGrid-Empty-5x5-v0").reset()[0])[0] in range(7)


def test_atari_gets_the_usual_frames():
    env = make("ALE/Pong-v5", {"repeat_action_probability": 0.0})
    theirs = gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0.0)
    theirs = gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.AtariPreprocessing(theirs), 4)
    np.testing.assert_array_equal(env.reset(seed=1)[0], theirs.reset(seed=1)[0])
    for action in np.random.default_rng(0).integers(6, size=30):
        np.testing.assert_equal(env.step(action)[:4], theirs.step(action)[:4])
    assert env.observation_space.shape == (4, 84, 84)


def test_a_policy_refuses_frames_of_another_size():
    agent = train(Lamp, pixels=True, image_size=8)
    with pytest.raises(InputError, match=r"\(3, 8, 8, 3\)"):
        agent.predict(np.zeros((30, 50, 3), np.uint8))
