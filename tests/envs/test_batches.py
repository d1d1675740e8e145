from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from helpers import TINY, TOYS, collect, stop_at, train, trainer
from toy_envs import AnySpaces, Counter, Walk

import gambol
from gambol.envs import supply
from gambol.errors import EnvError, InputError


def transitions(env, **options):
    """(observation, true successor, terminated, truncated) of each valid step, over two rollouts."""
    found = []
    with trainer(env, n_steps=7, **options) as run:
        for _ in range(2):
            rollout = collect(run, 7)
            counts = rollout.observations["observation"][..., 0]
            successors = rollout.next_observations()["observation"][..., 0]
            ends = rollout.ends
            assert {*ends.returns, *ends.lengths} == {3}
            np.testing.assert_array_equal(ends.successes, rollout.actions[ends.steps, ends.envs, 0] > 0)
            assert (rollout.rewards[rollout.valid] == 1).all()
            found.append(np.stack([counts[:-1], successors, rollout.terminated, rollout.truncated], -1)[rollout.valid])
    return {tuple(row) for row in np.concatenate(found).tolist()}


@pytest.mark.parametrize("terminates", [True, False])
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [partial(SyncVectorEnv, copy=False), partial(AsyncVectorEnv, context="fork")])
def test_no_transition_crosses_a_reset_in_any_autoreset_mode(kind, mode, terminates):
    found = transitions(lambda: kind([partial(Counter, terminates=terminates)] * 2, autoreset_mode=mode))
    assert found == {(0, 1, 0, 0), (1, 2, 0, 0), (2, 3, terminates, not terminates)}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("wrap", [lambda envs: envs, VectorWrapper])
def test_an_envs_own_autoreset_mode_wins_over_metadata_that_another_has_overwritten(mode, wrap):
    def make():
        envs = SyncVectorEnv([Counter] * 2, autoreset_mode=mode)
        envs.metadata = {"autoreset_mode": next(other for other in AutoresetMode if other is not mode)}
        return wrap(envs)

    assert transitions(make) == {(0, 1, 0, 0), (1, 2, 0, 0), (2, 3, 1, 0)}


def test_the_time_limit_of_an_env_without_a_spec_is_found():
    with trainer(lambda: gymnasium.Wrapper(gymnasium.wrappers.TimeLimit(Walk(), 7))) as run:
        assert run.setup.supply.time_limit == 7


@pytest.mark.parametrize("vectorize", [lambda make: make(), lambda make: SyncVectorEnv([make] * 2)])
def test_a_reward_that_overflows_float32_is_named_as_the_envs(vectorize):
    with pytest.raises(EnvError, match=r"step 1 of its episode: the reward is 1e\+39, not a finite float32"):
        train(lambda: vectorize(partial(AnySpaces, reward=1e39)))


@pytest.mark.parametrize("vector", ["sync", "subprocess"])
def test_an_env_that_changes_its_array_in_place_overwrites_nothing(vector):
    found = transitions(partial(Counter, in_place=True), vector=vector, envs=2)
    assert found == {(0, 1, 0, 0), (1, 2, 0, 0), (2, 3, 1, 0)}


def test_where_envs_step_changes_no_weight(monkeypatch):
    def weights(**options):
        return train("Pendulum-v1", envs=3, steps=800, **options).results["weights_sha256"]

    monkeypatch.setattr(supply, "_SHARED_ROUND_SECONDS", 0)
    monkeypatch.setattr(supply, "_SHARED_RUN_SECONDS", 0)
    monkeypatch.setenv("GAMBOL_CORES", "2")
    with trainer("Pendulum-v1") as shared, trainer(Walk) as own:
        assert (shared.placement.envs.description, own.placement.envs.description) == (
            "in 2 processes",
            "in this process",
        )
    assert weights(vector="sync") == weights(vector="auto") == weights(vector="subprocess", env_processes=3)


def test_an_id_registered_in_this_process_reaches_the_others():
    gymnasium.register("OnlyHere-v0", lambda: Walk(chatty=True), disable_env_checker=True)
    assert train("OnlyHere-v0", vector="subprocess", env_processes=1).steps == 96


def test_a_native_vector_env_learns():
    agent = gambol.train("CartPole-v1", vector="native", steps=20_000, quiet=True, eval_every=0, final_episodes=5)
    assert agent.results["return_mean"] > 150


def test_a_ready_env_is_used_as_it_is_and_left_open():
    env, closed = Walk(), []
    env.close = lambda: closed.append(True)
    agent = gambol.train(env, quiet=True, **TINY)
    assert (agent.options["envs"], gambol.evaluate(agent, env, episodes=3)["episodes"], closed) == (1, 3, [])
    with pytest.raises(InputError, match="gives 1"):
        train(env, envs=2)
    with pytest.raises(InputError, match="second env"):
        train(SyncVectorEnv([Walk] * 2), eval_every=9)
    with pytest.raises(InputError, match="same env twice"):
        train(lambda: env)


def test_a_factory_is_told_how_many_envs():
    with trainer(lambda num_envs: SyncVectorEnv([Walk] * num_envs), envs=3) as run:
        assert run.placement.envs.count == 3


FAULTS = {
    "nan": r"env 0, step \d+ of its episode: observation\['position'\]\[1\] is nan",
    "inf": r"env 0, step \d+ of its episode: the reward is inf",
    "raise": r"step raised ZeroDivisionError: the motor burnt out",
    "shape": r"observation\['position'\] has shape \(3,\)",
    "exit": "died, with status 7",
}


@pytest.mark.parametrize(
    ("fault", "vector"),
    [*((fault, "sync") for fault in FAULTS if fault != "exit"), ("nan", "subprocess"), ("exit", "subprocess")],
)
def test_a_fault_names_the_env_the_step_and_the_field_and_the_checkpoint_survives(fault, vector):
    with pytest.raises(EnvError, match=f"at step 80: .*{FAULTS[fault]}") as raised:
        train(f"{TOYS}:Walk", env_kwargs={"fault": fault, "at": 40}, vector=vector, out="run")
    assert "toy_envs.py:Walk" in str(raised.value)
    assert gambol.load("run").steps == 64
    assert gambol.resume("run", env=f"{TOYS}:Walk", env_kwargs={"fault": None}, quiet=True).steps == 96


@pytest.mark.parametrize("fault", ["nan", "inf", "raise"])
def test_faults_of_a_vector_env(fault):
    with pytest.raises(EnvError, match=FAULTS[fault].replace("env 0", "env 1")):
        train(lambda: SyncVectorEnv([Walk, partial(Walk, fault, at=5)]))


def test_a_deepmind_control_run_resumes_bit_for_bit_after_its_first_episode(notices):
    options = {"wrappers": "TimeLimit:max_episode_steps=20", "steps": 192, "final_episodes": 0, "out": "run"}
    alone = train("dm_control/cartpole-swingup-v0", **options | {"out": None})
    train("dm_control/cartpole-swingup-v0", callback=stop_at(96), **options)
    assert gambol.resume("run", quiet=True).results["weights_sha256"] == alone.results["weights_sha256"]
    assert not notices()
