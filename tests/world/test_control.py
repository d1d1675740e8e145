"""The control model's inputs, runs and refusals, with models that have hardly learnt."""

import shutil

import numpy as np
import puck
import pytest
import torch
from helpers import ROOT, train

import gambol
from gambol.episodes import open_episodes
from gambol.errors import InputError
from gambol.world.control.points import _nearness, places

CONTEXT = np.stack([puck.draw((8, 9)), puck.draw((9, 9))])
ACTIONS = np.float32([[0.5, 0], [0, -1], [1, 1]])


@pytest.fixture(scope="module")
def world(data):
    return puck.shaken(puck.train_control(data, state="observation", stride=2))


def test_a_controller_in_a_users_loop_acts_as_the_planner_does_in_an_evaluation(world):
    planner = world.planner(puck.draw((12, 12)), goal_state=[12, 12], population=8, elites=2, iterations=1)
    env = puck.Puck()
    controller = planner.controller(env, seed=3)
    observation, _ = env.reset(seed=3)
    state = None
    total = 0.0
    for _ in range(6):
        action, state = controller.predict(observation, state)
        assert env.action_space.contains(action)
        observation, reward, *_ = env.step(action)
        total += reward
    expected = gambol.evaluate(planner, puck.Puck, episodes=1, seed=3, eval_step_limit=6)["return_mean"]
    assert total == pytest.approx(expected)
    with pytest.raises(InputError, match="what predict returned"):
        controller.predict(observation, {})


def test_planning_for_a_reward_that_never_changed_is_warned_of(tmp_path, notices):
    arrays = {"action": puck.floats(2), "reward": lambda random, rows: np.zeros(rows)}
    puck.train_control(puck.write(tmp_path / "flat", **arrays)).planner()
    assert any("Give a goal" in notice for notice in notices())


def test_places_are_the_centres_of_cells_and_nearness_halves_at_its_reach():
    torch.testing.assert_close(places((4, 8), cell=4), torch.tensor([[0, -0.5], [0, 0.5]]))
    found = _nearness(torch.tensor([[[0.3, 0.1]]]), torch.tensor([[[0.3, 0.1], [0.3, 0.25], [0.0, 0.1]]]))
    torch.testing.assert_close(found, torch.tensor([[[1, 1 / 2, 1 / 5]]]), atol=1e-4, rtol=0)


def test_it_takes_two_cameras_a_state_and_discrete_actions(tmp_path):
    arrays = {"action": lambda random, rows: random.integers(2, 5, (rows, 1)), "state": puck.floats(3)}
    data = puck.write(tmp_path / "two", size=(18, 30), cameras=("left", "right"), **arrays)
    world = puck.train_control(data, camera=["left", "right"], state="state")
    episode = open_episodes(data, camera=["left", "right"], state="state")[0]
    context = {name: frames[:2] for name, frames in episode.frames.items()}
    goal = {name: frames[5] for name, frames in episode.frames.items()}

    actions = world.plan(context, goal, state=episode.states[:2], population=8, elites=2)
    assert len(actions) == 3
    assert all(action in world.action_space for action in actions)
    future = world.imagine(context, actions, state=episode.states[:2])
    assert {name: frames.shape for name, frames in future.frames.items()} == dict.fromkeys(goal, (3, 18, 30, 3))
    assert future.states.shape == (3, 3)
    assert world.results["model"]["state_error"] > 0


def test_a_prediction_does_not_depend_on_later_actions_or_on_other_clips(world):
    states = np.float32([[8, 9], [9, 9]])
    actions = np.random.default_rng(0).uniform(-1, 1, (2, 4, 4)).astype(np.float32)
    alone = world.imagine(CONTEXT, actions[0, :2], state=states)
    both = world.imagine(np.stack([CONTEXT, CONTEXT[::-1]]), actions, state=[states, states[::-1]])
    np.testing.assert_allclose(both.states[0, :2], alone.states, atol=1e-3)
    np.testing.assert_allclose(both.frames[0, :2], alone.frames, atol=1)
    assert np.abs(both.states[1, :2] - alone.states).max() > 0.1


@pytest.mark.parametrize("stop", [2, 5])
def test_a_run_resumes_exactly_in_either_stage(data, stop):
    options = {"steps": 8, "tokenizer_share": 0.5, "checkpoint_every": 1}
    whole = puck.train_control(data, **options)
    seen = []

    def crash(metrics):
        seen.append(metrics)
        if len(seen) > stop:
            raise SystemExit

    with pytest.raises(SystemExit):
        puck.train_control(data, out="run", callback=crash, **options)
    resumed = gambol.resume("run", quiet=True)
    assert 0 < resumed.results["resumed_from"] < 8
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0)


def test_a_policy_from_inside_sees_a_real_env_with_the_models_stride_and_can_be_tuned_there(world):
    world.save("model")
    agent = train("model", out="inside")
    shutil.rmtree("model")
    env = agent.make_env(puck.Puck)
    observation, _ = env.reset(seed=0)
    np.testing.assert_array_equal(observation["image"], puck.draw(env.unwrapped.place))
    moved = env.step(np.float32([0.2, 0, 0.1, -0.1]))[0]["state"] - observation["state"]
    np.testing.assert_allclose(moved, [0.9, -0.3], atol=1e-5)
    assert gambol.evaluate("inside", puck.Puck, episodes=1)["length_mean"] == 10
    assert train(puck.Puck, init="inside").observation_space == agent.observation_space


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda world: gambol.tune_world(world), "video model"),
        (lambda world: world.as_env(temperature=1), "sampling needs a video model"),
        (lambda world: world.planner(goal_state=[1, 2, 3]), "a goal state has 2 values"),
        (lambda world: gambol.evaluate(world), "name the env"),
        (lambda world: gambol.evaluate(world, "Pendulum-v1"), "actions have 2 values, and Pendulum-v1 has 1"),
        (lambda world: gambol.evaluate(world, puck.Puck, stochastic=True), "only to a trained policy"),
        (lambda world: gambol.evaluate(world.planner(cost=lambda futures: 0), puck.Puck), "a number for each of 256"),
        (lambda world: train(puck.Puck, model_view="{}"), "model_view is not as gambol writes it"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(world, call, message):
    with pytest.raises(InputError, match=message):
        call(world)


def test_an_option_of_the_other_kind_is_refused(data):
    with pytest.raises(InputError, match="tokens has no effect on a control model"):
        puck.train_control(data, tokens=2)
    with pytest.raises(InputError, match="points has no effect on a video model"):
        puck.train(data, points=4)


def test_a_control_model_of_format_1_still_predicts_the_same():
    sample = ROOT / "tests/samples/format-1/world"
    predicted = gambol.load(sample / "control").predict(CONTEXT[:, ::2, ::2], ACTIONS)
    np.testing.assert_allclose(predicted, np.load(sample / "control.npy"), atol=1)
    shutil.copytree(sample / "control", "run")
    assert gambol.resume("run", data=sample / "data", steps=8, quiet=True).steps == 8
