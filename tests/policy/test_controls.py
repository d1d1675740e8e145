"""The limit on an action's change, the last actions and the hold, as the env gets to see them."""

from functools import partial
from itertools import groupby

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from goal_envs import Reach
from gymnasium import spaces
from helpers import BACKENDS, collect, stop_at, train, trainer
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import UNIT, AnySpaces, Logged

import gambol
from gambol.config.options import ControlOptions
from gambol.episodes import open_episodes
from gambol.errors import InputError
from gambol.policy.control import ActionControl
from gambol.signals import Signal
from gambol.spaces.actions import ActionLayout

SAC = {"algo": "sac", "critic_hidden": [8], "batch_size": 8, "learning_starts": 32}
WILD = {"init_std": 5, "noise": "pink"}
ALL_THREE = {"max_action_change": 0.1, "action_history": 2, "action_repeat": 3}
SPACE = Logged.action_space


def largest_change(episodes):
    """As a share of the range, with each episode's first action measured from the middle."""
    middle = (SPACE.low.astype(float) + SPACE.high) / 2
    changes = np.concatenate([np.diff([middle, *actions], axis=0) for actions in episodes])
    return np.abs(changes / (SPACE.high - SPACE.low)).max()


def scrambled(agent):
    generator = torch.Generator().manual_seed(0)
    for weights in agent.policy.parameters():
        weights.data += torch.randn(weights.shape, generator=generator)
    return agent


@given(st.floats(1e-3, 1), st.floats(-100, 100), st.floats(0.5, 100), st.integers(0, 99))
def test_no_draw_breaks_the_limit_and_draws_can_be_recovered(share, low, width, seed):
    space = spaces.Box(np.float32(low), np.float32(low + width), (3,))
    layout = ActionLayout(space)
    control = ActionControl(layout, ControlOptions(max_action_change=share), spreads=True)
    rng = np.random.default_rng(seed)
    last = torch.tensor(rng.normal(size=(50, 1, 3)).clip(-1, 1), dtype=torch.float32)
    draws = torch.tensor(2 * rng.normal(size=(50, 3)), dtype=torch.float32)
    before = layout.to_batch(last[:, 0].numpy()).astype(float)
    for limit in (control.limit, control.clip):
        changes = np.abs(layout.to_batch(limit(draws, last).numpy()) - before) / (space.high.astype(float) - space.low)
        assert 0.5 * share < changes.max() <= share
    torch.testing.assert_close(
        control.draws_for(control.limit(draws, last), last), draws.clamp(-1, 1), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("options", [{"prior": "RBF_1"}, {"algo": "a2c"}, SAC | {"prior": "RBF_1", "frame_stack": 2}])
def test_training_and_evaluation_keep_to_the_limit_and_hold_each_action(options, backend):
    episodes = []
    agent = train(partial(Logged, episodes), backend=backend, n_steps=8, **ALL_THREE | WILD | options)
    assert agent.results["backend"] == backend
    assert 0.099 < largest_change(episodes) <= 0.1
    for actions in episodes:
        assert all(np.array_equal(action, actions[t - t % 3]) for t, action in enumerate(actions))


@pytest.mark.parametrize("where", [{"envs": 1}, {"envs": 3}, {"envs": 3, "vector": "subprocess", "env_processes": 1}])
def test_with_repeats_a_rollout_counts_and_sums_the_envs_own_steps(where):
    with trainer(Logged, action_repeat=3, action_history=2, **where) as run:
        rollout = collect(run, 20)
    ends = rollout.ends
    before = rollout.observations["observation"][:-1, :, 0]
    after = rollout.next_observations()["observation"][..., 0]
    assert set(rollout.durations.ravel()) == {1, 2, 3}
    assert rollout.valid.all()
    assert (before % 3 == 0).all()
    np.testing.assert_array_equal(rollout.durations, after - before)
    np.testing.assert_array_equal(rollout.rewards, (after * (after + 1) - before * (before + 1)) / 2)
    np.testing.assert_array_equal(ends.lengths, after[ends.steps, ends.envs])
    np.testing.assert_array_equal(ends.successes, ends.lengths % 2 == 0)
    np.testing.assert_array_equal(rollout.next_observations()["last_actions"][:, :, -1], rollout.actions.clip(-1, 1))
    assert not rollout.observations["last_actions"][:-1][before == 0].any()


def test_steps_updates_and_jitter_count_the_envs_own_steps():
    episodes = []
    seen = []
    train(
        partial(Logged, episodes),
        envs=1,
        n_steps=40,
        steps=1,
        action_repeat=3,
        final_episodes=0,
        callback=seen.append,
        **SAC,
    )
    steps = sum(map(len, episodes))
    changes = np.concatenate([np.diff(actions, axis=0) for actions in episodes if actions]) / (SPACE.high - SPACE.low)
    assert seen[-1]["time/total_timesteps"] == steps
    assert seen[-1]["train/n_updates"] == steps - 32
    assert seen[-1]["rollout/jitter"] == pytest.approx(np.mean(changes**2), rel=1e-3)


@pytest.mark.parametrize("options", [{"memory": "gru"}, SAC | {"prior": "RBF_1"}])
def test_predict_acts_as_training_did(options):
    """With no noise to speak of and no learning, the collector's actions are those of `predict`."""
    episodes = []
    quiet = {"f_sigma": 1e-9, "envs": 1}
    with trainer(partial(Logged, episodes), **ALL_THREE | quiet | options) as run:
        agent = scrambled(gambol.Agent(run.policy, run.config, "Logged", steps=0))
        collect(run, 12)
    for actions in episodes:
        state = None
        for t, action in enumerate(actions):
            predicted, state = agent.predict(np.float32([t]), state)
            np.testing.assert_allclose(predicted, action, atol=1e-3)
    assert len({action.tobytes() for action in episodes[0]}) > 1


def test_the_graph_equals_predict_and_keeps_to_the_limit_through_bad_readings():
    agent = scrambled(train(Logged, **ALL_THREE | SAC))
    agent.save("policy")
    described = gambol.load("policy").export_onnx("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    own = {name: np.zeros((1, *part["shape"]), np.float32) for name, part in described["inputs"].items()}
    del own["observation"]
    state = None
    actions = []
    for t, reading in enumerate(np.random.default_rng(0).normal(5, 20, (60, 1, 1)).astype(np.float32)):
        is_bad = t % 7 == 6
        outputs = session.run(None, {"observation": reading * np.nan if is_bad else reading} | own)
        found = dict(zip(described["outputs"], outputs, strict=True))
        own = {name: found[f"next_{name}"] for name in own}
        assert found["valid"][0] != is_bad
        if not is_bad:
            expected, state = agent.predict(reading, state)
        np.testing.assert_allclose(found["action"], expected, atol=1e-3)
        actions.append(found["action"][0])
    assert 0.09 < largest_change([actions]) <= 0.1


def test_each_env_of_a_batch_holds_from_its_own_start():
    agent = scrambled(train(Logged, action_repeat=3))
    state = None
    actions = []
    for t in range(8):
        _, state = agent.predict(np.float32([[t], [t]]) / 100, state, [False, t == 1], deterministic=False)
        actions.append(state["held_action"])
    runs = [[len(list(run)) for _, run in groupby(rows[env].tobytes() for rows in actions)] for env in range(2)]
    assert runs == [[3, 3, 2], [1, 3, 3, 1]]


@pytest.mark.parametrize("options", [{}, SAC])
def test_a_stopped_run_resumes_exactly_and_can_be_fine_tuned(options):
    options = ALL_THREE | options | {"n_steps": 4, "steps": 120}
    whole = train(Logged, **options)
    train(Logged, out="run", callback=stop_at(60), **options)
    assert gambol.resume("run", env=Logged, quiet=True).results["weights_sha256"] == whole.results["weights_sha256"]
    assert ALL_THREE.items() <= train(Logged, init="run", steps=16).options.items()
    with pytest.raises(InputError, match="weights depend"):
        train(Logged, init="run", max_action_change=0.2)


def test_a_policys_own_recording_becomes_the_steps_that_it_would_have_stored():
    with trainer(Logged, **ALL_THREE | SAC) as run:
        agent = gambol.Agent(run.policy, run.config, "Logged", steps=0)
    gambol.record(agent, Logged, episodes=3, stochastic=True, frames=False, out="demos", quiet=True)
    assert largest_change([episode.actions for episode in open_episodes("demos")]) <= 0.1
    with trainer(Logged, demos="demos", **ALL_THREE | SAC) as run:
        drawn = run.algorithm.replay.sources["demos"].draw(50, np.random.default_rng(0))
    before = drawn.states.observations
    after = drawn.next_states.observations
    sent = agent.policy.limit(torch.tensor(drawn.actions), torch.tensor(before["last_actions"]))
    np.testing.assert_allclose(sent, after["last_actions"][:, -1], atol=1e-3)
    np.testing.assert_array_equal(before["last_actions"][:, -1], after["last_actions"][:, 0])
    start = before["observation"][:, 0]
    stop = after["observation"][:, 0]
    assert (start % 3 == 0).all()
    np.testing.assert_array_equal(drawn.rewards, (stop * (stop + 1) - start * (start + 1)) / 2)


def test_demonstrations_that_break_the_limit_get_a_notice(notices):
    gambol.record(lambda observation: SPACE.high, Logged, episodes=2, frames=False, out="demos", quiet=True)
    train(Logged, demos="demos", max_action_change=0.1, **SAC)
    assert any("2 of the" in notice and "--max-action-change" in notice for notice in notices())


@pytest.mark.parametrize("options", [{}, SAC])
def test_signals_see_the_actions_that_the_env_got(options):
    seen = []

    class Watcher(Signal):
        def reward(self, batch):
            seen.append(batch.actions.reshape(-1, 2))
            return torch.zeros(batch.actions.shape[:2])

    train(Reach, signals=[Watcher], max_action_change=0.01, **WILD | options)
    assert 0.02 < torch.cat(seen).abs().max() <= 12 * 0.02


def test_discrete_actions_are_remembered_one_hot():
    env = partial(AnySpaces, action_space=spaces.Tuple([spaces.Discrete(3, start=4), UNIT]))
    agent = train(env, action_history=2, action_repeat=2, max_action_change=0.5)
    (choice, force), state = agent.predict(np.zeros(1))
    np.testing.assert_allclose(state["last_actions"], [[[0, 0, 0, 0], [force[0], *np.eye(3)[choice - 4]]]])


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole-v1", {"max_action_change": 0.1}, "needs continuous"),
        (partial(AnySpaces, action_space=spaces.Box(0, np.inf)), {"max_action_change": 0.1}, "finite bounds"),
        (partial(AnySpaces, action_space=spaces.Box(0, 9, dtype=int)), {"max_action_change": 0.1}, "needs floats"),
        (Logged, {"max_action_change": 1e-5}, "finer than"),
        (Logged, {"max_action_change": 10}, "at most 1"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), {"action_repeat": 2}, "vector env"),
    ],
)
def test_what_cannot_be_kept_is_refused(env, options, message):
    with pytest.raises(InputError, match=message):
        train(env, **options)


@pytest.mark.parametrize(
    ("env", "options", "algo"), [(Logged, {}, "sac"), (Logged, {"algo": "ppo"}, "ppo"), ("CartPole-v1", {}, "ppo")]
)
def test_the_robot_preset_takes_one_env_and_sac_where_it_can(env, options, algo):
    with trainer(env, preset="robot", **options) as run:
        assert (run.config.run.algo, run.config.env.envs) == (algo, 1)
        assert run.policy.control.has_limit == (env is Logged)
