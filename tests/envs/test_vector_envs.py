"""Gymnasium's vector envs and EnvPool, with what plain envs have."""

from functools import partial
from itertools import pairwise
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import collect, rows, stop_at, train, trainer
from PIL import Image
from toy_envs import Counter, Doors, Walk

import gambol
from gambol.envs.masks import checked_batch_of_masks
from gambol.errors import EnvError, InputError
from gambol.spaces.actions import ActionLayout

TORCH = {"backend": "torch", "noise": "white"}


@pytest.fixture
def envpool():
    return pytest.importorskip("envpool")


@pytest.mark.parametrize("mode", AutoresetMode)
def test_stacks_of_frames_never_reach_across_a_reset(mode):
    def make():
        return SyncVectorEnv([partial(Counter, length=length) for length in (2, 4)], autoreset_mode=mode)

    with trainer(make, frame_stack=3, **TORCH) as run:
        rollout = collect(run, 11)
    before = rollout.observations["observation"][:-1][rollout.valid][..., 0]
    after = rollout.next_observations()["observation"][rollout.valid][..., 0]
    stacks = [(0, 0, 0), (0, 0, 1), (0, 1, 2), (1, 2, 3), (2, 3, 4)]
    found = {(tuple(one), tuple(other)) for one, other in zip(before.tolist(), after.tolist(), strict=True)}
    assert found == set(pairwise(stacks))


def test_a_fault_under_a_stack_names_its_env():
    with pytest.raises(EnvError, match=r"env 1, step 5 of its episode: observation\['position'\]\[1\] is nan"):
        train(lambda: SyncVectorEnv([Walk, partial(Walk, "nan", at=5)]), frame_stack=2, **TORCH)


def test_sac_learns_the_same_from_a_stacked_vector_env_as_from_plain_envs():
    options = {"algo": "sac", "frame_stack": 2, "critic_hidden": [8], "steps": 64, "updates_per_step": 0.1, **TORCH}
    vector = train(lambda: SyncVectorEnv([Counter] * 2, autoreset_mode=AutoresetMode.SAME_STEP), **options)
    assert vector.results["weights_sha256"] == train(Counter, **options).results["weights_sha256"]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("make", [partial(Walk, render_mode="rgb_array"), partial(Doors, by="info")])
def test_a_vector_env_records_what_its_first_env_would_alone(make, mode):
    draws = make.func is Walk
    others = make if draws else partial(make, length=3)
    for out, env in (("plain", make), ("vector", lambda: SyncVectorEnv([make, others], autoreset_mode=mode))):
        gambol.record(None, env, episodes=2, frames=draws, noise="white", out=out, quiet=True)
    with np.load("plain/episode_000001.npz") as plain, np.load("vector/episode_000001.npz") as vector:
        for name in set(plain) - {"gambol"}:
            last = -1 if name == "image" and mode is AutoresetMode.SAME_STEP else None
            if plain[name].ndim:
                np.testing.assert_array_equal(vector[name][:last], plain[name][:last])


def test_evaluations_of_a_large_native_env_take_a_small_one():
    with trainer("CartPole-v1", vector="native", envs=64, final_episodes=3, eval_episodes=2, **TORCH) as run:
        assert (run.placement.envs.count, run.evaluator.own_envs().count) == (64, 3)


def test_an_id_that_has_only_a_vector_env_needs_no_flag():
    gymnasium.register("OnlyVector-v0", vector_entry_point=CartPoleVectorEnv)
    agent = train("OnlyVector-v0", envs=12, algo="a2c", **TORCH)
    assert gambol.evaluate(agent, episodes=3, video="a.gif", eval_step_limit=3)["episodes"] == 3
    assert Image.open("a.gif").size == (600, 400)


def test_a_rollout_that_swallows_the_run_gets_a_notice(notices):
    with trainer("CartPole-v1", vector="native", envs=512, n_steps=256, steps=200_000, **TORCH):
        assert "only 2 updates" in notices()[0]


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([[1, 0], [0, 0]], "env 1: .*forbids every choice"),
        ([[1, 2], [1, 1]], "env 0: .*only true"),
        ([[1, 1]], "1 action"),
    ],
)
def test_a_bad_batch_of_masks_is_named(masks, message):
    layout = ActionLayout(gymnasium.spaces.Discrete(2))
    with pytest.raises(EnvError, match=message):
        checked_batch_of_masks(np.array(masks), np.ones(2, bool), layout, where=lambda row: f"env {row}")


@pytest.mark.usefixtures("envpool")
@pytest.mark.parametrize("repeat", [1, 3])
def test_envpools_transitions_follow_gymnasiums_dynamics_up_to_each_final_observation(repeat):
    options = {"env_kwargs": {"max_episode_steps": 14}, "frame_stack": 2, "action_repeat": repeat}
    with trainer("envpool/CartPole-v1", envs=4, **options | TORCH) as run:
        rollout = collect(run, 60)
    assert rollout.valid.all()
    assert rollout.terminated.any()
    assert rollout.truncated.any()
    assert rollout.ends.returns.tolist() == rollout.ends.lengths.tolist()
    stacks = rollout.observations["observation"]
    following = rollout.next_observations()["observation"]
    oracle = gymnasium.make("CartPole-v1").unwrapped
    for t, env in np.ndindex(rollout.valid.shape):
        oracle.reset()
        oracle.state = stacks[t, env, -1].astype(np.float64)
        states = [stacks[t, env, -1]]
        for _ in range(rollout.durations[t, env]):
            state, _, terminated, _, _ = oracle.step(int(rollout.actions[t, env, 0]))
            states.append(state)
        np.testing.assert_allclose(following[t, env], states[-2:], atol=1e-5)
        assert rollout.terminated[t, env] == (terminated and not rollout.truncated[t, env])
        if rollout.cuts[t, env]:
            assert (stacks[t + 1, env, 0] == stacks[t + 1, env, 1]).all()
            assert np.abs(stacks[t + 1, env]).max() <= 0.05


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_envpool_is_seeded_by_the_run_whatever_its_threads(envpool):
    def run(seed, threads):
        options = {"algo": "a2c", "final_episodes": 0, "env_kwargs": {"num_threads": threads, "max_episode_steps": 9}}
        return train("envpool/Pendulum-v1", seed=seed, **options | TORCH)

    threads_before = psutil.Process().num_threads()
    agent = run(seed=1, threads=1)
    assert agent.results["weights_sha256"] == run(seed=1, threads=2).results["weights_sha256"]
    together = gambol.evaluate(agent, episodes=3, seed=5)["returns"]
    assert together == pytest.approx(gambol.evaluate(agent, episodes=3, seed=5, envs=1)["returns"], rel=1e-4)
    assert len(set(together)) == 3
    assert psutil.Process().num_threads() <= threads_before
    own = envpool.make_gymnasium("Pendulum-v1", seed=5).reset()[0]
    np.testing.assert_array_equal(agent.make_env().reset(seed=5)[0], own)


@pytest.mark.usefixtures("envpool")
def test_envpool_trains_with_signals_limits_and_logs_and_resumes_and_records(notices):
    options = {"signals": ["curiosity"], "max_action_change": 0.1, "log_info": ["elapsed_step"], "frame_stack": 2}
    sac = {"algo": "sac", "critic_hidden": [8], "updates_per_step": 0.05, "env_kwargs": {"max_episode_steps": 7}}
    train("envpool/Pendulum-v1", out="run", callback=stop_at(32), **options | sac | TORCH)
    assert gambol.resume("run", quiet=True).steps == 96
    assert notices()[0].startswith("Starting new episodes in 2 of 2 envs")
    assert rows("run")[-1]["info_final/elapsed_step"] == 7
    assert gambol.record("run", episodes=2, out="data", quiet=True)["frames"] == 16
    with np.load("data/episode_000000.npz") as episode:
        assert np.abs(np.diff(episode["action"], axis=0)).max() <= 0.4
        assert (episode["image"][0] != episode["image"][-1]).any()


@pytest.mark.usefixtures("envpool")
def test_a_policy_from_envpool_plays_gymnasiums_task():
    agent = train("envpool/Hopper-v5", algo="a2c", preset="none", final_episodes=0, **TORCH)
    in_pool, in_gymnasium = (gambol.evaluate(agent, env, episodes=3) for env in (None, "Hopper-v5"))
    assert in_gymnasium["return_mean"] == pytest.approx(in_pool["return_mean"], rel=0.2)


@pytest.mark.usefixtures("envpool")
def test_a_task_whose_drawing_would_end_the_process_is_refused(monkeypatch):
    monkeypatch.setattr("gambol.envs.pool._DRAWING_PROBE", "import os; os.write(1, b'no OpenGL'); os._exit(1)")
    with pytest.raises(InputError, match=r"cannot draw Hopper-v5 here \(no OpenGL\).*--env"):
        gambol.record(None, "envpool/Hopper-v5", episodes=1, out="data", quiet=True)
    assert not Path("data").exists()
    with pytest.raises(InputError, match="Take Gymnasium's env with --pixels"):
        train("envpool/Hopper-v5", env_kwargs={"from_pixels": True})


@pytest.mark.usefixtures("envpool")
def test_envpools_masks_are_followed():
    with trainer("envpool/Snake-v1", cnn=False, envs=4, **TORCH) as run:
        rollout = collect(run, 60)
    legal = rollout.observations["observation['action_mask']"][:-1]
    assert not legal.all()
    assert np.take_along_axis(legal, rollout.actions.astype(int), axis=2).all()


@pytest.mark.usefixtures("envpool")
@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("envpool/HalfCheeta-v5", {}, "Did you mean 'envpool/HalfCheetah-v5'"),
        ("envpool/TicTacToe-v1", {}, "has 2 players"),
        ("envpool/CartPole-v1", {"env_kwargs": {"batch_size": 1}}, "set their number with --envs"),
        ("envpool/CartPole-v1", {"env_kwargs": {"seed": 1}}, "the run's --seed"),
        ("envpool/CartPole-v1", {"env_kwargs": {"gravty": 1}}, "gravty"),
        ("envpool/CartPole-v1", {"pixels": True}, "Take Gymnasium's env"),
        ("envpool/CartPole-v1", {"vector": "subprocess"}, "cannot apply"),
    ],
)
def test_what_envpool_cannot_do_is_refused(env, options, message):
    with pytest.raises(InputError, match=message):
        train(env, **options)
