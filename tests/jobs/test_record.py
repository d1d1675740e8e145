import json
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from forked import command
from formats import SAMPLES
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from helpers import TOYS, train
from toy_envs import AnySpaces, Counter, Walk

import gambol
from gambol.episodes import open_episodes
from gambol.errors import EnvError, InputError

record = partial(gambol.record, out="data", quiet=True)


def test_each_episode_replays_from_its_seed_and_actions():
    assert record(None, "CartPole-v1", steps=100, size=None)["frames"] == sum(open_episodes("data").lengths)
    env, data = gymnasium.make("CartPole-v1", render_mode="rgb_array"), open_episodes("data")
    assert len({episode.seed for episode in data}) == len(data) > 2
    assert sum(data.lengths) == 100 + len(data)
    for episode in data:
        seen, frames, steps = [env.reset(seed=episode.seed)[0]], [env.render()], []
        for (action,) in episode.actions:
            steps.append(env.step(int(action)))
            seen.append(steps[-1][0]), frames.append(env.render())
        np.testing.assert_array_equal(episode.frames["image"], frames)
        np.testing.assert_array_equal(episode.states, seen)
        assert [*zip(episode.rewards, episode.terminated, strict=True)] == [step[1:3] for step in steps]
    last = np.load(sorted(Path("data").iterdir())[-1])
    assert last["truncated"][-1] != last["terminated"][-1]


def test_a_run_is_recorded_as_it_predicts_unless_it_is_given_noise():
    agent = train(Walk, prior="RBF_1", memory="gru")
    record(agent, Walk, episodes=2)
    for episode in open_episodes("data"):
        state = None
        for position, action in zip(episode.states, episode.actions, strict=False):
            expected, state = agent.predict({"position": position}, state)
            np.testing.assert_allclose(action, expected, atol=1e-6)
    for out in ("noisy", "again"):
        record(agent, Walk, episodes=1, noise="pink", out=out)
    np.testing.assert_array_equal(open_episodes("noisy")[0].actions, open_episodes("again")[0].actions)
    assert np.abs(open_episodes("noisy")[0].actions[0] - open_episodes("data")[0].actions[0]).max() > 0.05


def test_nested_spaces_and_a_function_are_recorded_as_they_are():
    seen = Dict(eye=Box(0, 255, (8, 8, 3), np.uint8), joints=Tuple([Box(-1, 1, (2,)), Discrete(3, start=4)]))
    acted = Dict(force=Box(-1, 1, ()), gears=MultiDiscrete([2, 9]))
    record(
        lambda o: {"force": np.array(0.5, np.float32), "gears": np.array([1, o["joints"][1]])},
        AnySpaces(seen, acted),
        steps=7,
        frames=False,
    )
    data = open_episodes("data")
    assert (data.cameras, data.lengths, data.state_dim) == (["observation/eye"], [6, 3], 3)
    assert data[0].actions.tolist() == [[0.5, 1, gear] for gear in data[0].states[:-1, 2]]
    assert record(None, AnySpaces(seen, acted), steps=20, frames=False, out="noise")["episodes"] == 4


def test_a_failing_env_keeps_the_finished_episodes():
    with pytest.raises(EnvError, match=r"(?s)motor burnt out.*episodes are kept in data"):
        record(None, partial(Walk, fault="raise", at=90))
    assert 50 <= sum(len(episode.actions) for episode in open_episodes("data")) < 90


@pytest.mark.parametrize(("fault", "status"), [("SIGINT", 130), ("SIGTERM", 130), ("SIGKILL", -9)])
def test_an_interrupted_recording_keeps_its_finished_episodes(fault, status):
    result = command("record", f"{TOYS}:Walk", "--env-kwargs", f"fault={fault}", "at=90", "--out", "data")
    assert result.returncode == status
    assert ("finished episodes are kept" in result.stderr) == (status == 130)
    assert 50 <= sum(len(episode.actions) for episode in open_episodes("data")) < 90


@pytest.mark.parametrize(
    ("who", "env", "options", "message"),
    [
        (None, Counter, {}, "--no-frames"),
        (None, None, {}, "name an env"),
        (None, Walk, {"noise": "pinc"}, "PINK"),
        (None, Walk, {"stochastic": True}, "trained policy"),
        (None, "CartPole-v1", {"noise_std": 1}, "continuous"),
        (lambda _: np.zeros(3), Walk, {}, r"shape \(3,\)"),
        (None, Walk, {"out": SAMPLES}, "not empty"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(who, env, options, message):
    with pytest.raises(InputError, match=message):
        record(who, env, **options)
    assert not list(Path().iterdir())


def test_the_sample_of_format_1_opens_and_a_newer_one_is_refused():
    (episode,) = open_episodes(SAMPLES / "format-1/recording")
    env = gymnasium.make("Pendulum-v1")
    replayed = [env.reset(seed=episode.seed)[0], *(env.step(action)[0] for action in episode.actions)]
    np.testing.assert_allclose(episode.states, replayed, atol=1e-6)
    assert episode.frames["image"].shape == (4, 16, 16, 3)
    arrays = dict(np.load(SAMPLES / "format-1/recording/episode_000000.npz"))
    np.savez("newer.npz", **arrays | {"gambol": json.dumps({"format_version": 2})})
    with pytest.raises(InputError, match="newer than this gambol"):
        open_episodes("newer.npz")
