"""Control models learn the puck, whose dynamics are known, from its camera and from its state."""

import json

import gymnasium
import numpy as np
import puck
import pytest
from helpers import ROOT, train
from PIL import Image

import gambol
from gambol.cli import main
from gambol.episodes import open_episodes

pytestmark = pytest.mark.xdist_group("control")
PUCK = f"{ROOT}/tests/puck.py:Puck"
DEFAULTS = {"kind": "control", "clips": 64, "validations": 1, "threads": 1, "quiet": True}


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    return puck.record(tmp_path_factory.mktemp("control") / "data", steps=4000)


@pytest.fixture(scope="module")
def seeing(episodes):
    run = episodes.with_name("seeing")
    gambol.train_world(episodes, steps=700, tokenizer_share=0.6, out=run, **DEFAULTS)
    return run


@pytest.fixture(scope="module")
def blind(episodes):
    run = episodes.with_name("blind")
    gambol.train_world(episodes, camera="none", state="observation", steps=250, out=run, **DEFAULTS)
    return run


def at_rest(place):
    return np.stack([puck.draw(place)] * 2)


def reached(start, actions):
    return start + puck.REACH * np.sum(actions, axis=0)


def printed(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_its_points_follow_the_puck_and_its_frames_follow_the_actions(seeing):
    world = gambol.load(seeing)
    shift = (world.points(puck.draw((15, 9))) - world.points(puck.draw((8, 13)))).mean(axis=(0, 1))
    np.testing.assert_allclose(shift, [9 - 13, 15 - 8], atol=2.5)

    actions = np.float32([[0.6, 0], [0.6, 0.3], [0.6, 0.8], [0, 0.8], [-0.7, 0.5], [-0.7, 0]])
    frames = world.predict(at_rest((7, 8)), actions)
    np.testing.assert_allclose(list(map(puck.find, frames)), (7, 8) + puck.REACH * actions.cumsum(axis=0), atol=1)
    results = json.loads((seeing / "summary.json").read_text())["results"]
    assert results["model"]["roi_mae"] < 0.3 * results["repeat_last"]["roi_mae"]
    assert "The model beats repeating" in (seeing / "report.html").read_text()


def test_a_batch_of_plans_reaches_a_goal_picture_each(seeing):
    starts = np.array([(5, 5), (14, 18)])
    goals = np.array([(13, 14), (7, 11)])
    plans = gambol.load(seeing).plan(np.stack(list(map(at_rest, starts))), np.stack(list(map(puck.draw, goals))))
    np.testing.assert_allclose(list(map(reached, starts, plans)), goals, atol=1.5)


class HiddenPuck(puck.Puck):
    """The camera shows the puck only at an episode's start."""

    def reset(self, **keywords):
        self.is_hidden = False
        return super().reset(**keywords)

    def step(self, action):
        self.is_hidden = True
        return super().step(action)

    def render(self):
        return puck.draw((-50, -50)) if self.is_hidden else super().render()


def test_a_planner_that_tracks_reaches_its_goal_while_the_puck_is_hidden(seeing):
    goal = np.array([15, 8])

    def miss(env, *, track):
        controller = gambol.load(seeing).planner(puck.draw(goal), track=track).controller(env)
        misses = []
        for seed in range(4):
            place, _ = env.reset(seed=seed)
            state = None
            for _ in range(6):
                action, state = controller.predict(place, state)
                place = env.step(action)[0]
            misses.append(np.linalg.norm(place - goal))
        return np.mean(misses)

    assert miss(puck.Puck(), track=True) < 1.5
    assert miss(HiddenPuck(), track=True) < 0.4 * miss(HiddenPuck(), track=False)


def test_a_model_without_a_camera_cannot_track(blind, capsys):
    assert main(["world", "plan", str(blind), PUCK, "--track"]) != 0
    assert "with a camera" in capsys.readouterr().err


def test_it_plans_for_a_state_for_part_of_one_for_the_reward_and_for_a_cost(blind):
    world = gambol.load(blind)
    start = np.array([8.0, 9.0])

    def end(**objective):
        return reached(start, world.plan(None, state=[start, start], steps=3, **objective))

    np.testing.assert_allclose(end(goal_state=[13, 5]), [13, 5], atol=0.7)
    assert end(goal_state=[np.nan, 14])[1] == pytest.approx(14, abs=0.7)
    assert end()[0] > 15.5  # the reward is x, and 17 is the most
    found = end(cost=lambda futures: np.abs(futures.states[:, -1] - [5, 12]).sum(axis=1))
    np.testing.assert_allclose(found, [5, 12], atol=0.7)


def test_the_learnt_distance_leads_to_a_goal_beyond_the_horizon(blind):
    env = puck.Puck(length=12)
    gambol.evaluate(gambol.load(blind).planner(goal_state=[19, 19], horizon=1), env, episodes=1, seed=2)
    assert np.linalg.norm(puck.Puck().reset(seed=2)[0] - 19) > 3 * puck.REACH
    np.testing.assert_allclose(env.place, 19, atol=0.7)


def test_eval_and_record_take_a_model_as_its_planner(seeing, blind, capsys):
    Image.fromarray(puck.draw((6, 18))).save("goal.png")
    flags = ["--env", PUCK, "--env-kwargs", "length=8", "--episodes", 1]
    printed(capsys, "record", seeing, *flags, "--goal", "goal.png", "--size", "none", "--out", "planned")
    np.testing.assert_allclose(puck.find(open_episodes("planned")[0].frames["image"][-1]), (6, 18), atol=1.5)

    x = puck.Puck().reset(seed=0)[0][0]
    best = (x + puck.REACH * np.arange(1, 9)).clip(max=20).sum() / puck.SIDE
    assert printed(capsys, "eval", blind, *flags)["return_mean"] > 0.93 * best


def test_the_plan_command_takes_a_state_as_its_goal(blind, capsys):
    found = printed(capsys, "world", "plan", blind, PUCK, "--goal-state", 6, 18, "--steps", 8)
    assert found["end_distance"] < 0.15 * found["start_distance"]
    assert found["goals_reached"] == 1


class Dressed(gymnasium.ObservationWrapper):
    """The puck with more observations than the model has seen."""

    def __init__(self):
        super().__init__(puck.Puck())
        self.observation_space = gymnasium.spaces.Dict(
            place=self.env.observation_space, light=gymnasium.spaces.Box(0, 255, (8, 8, 3), np.uint8)
        )

    def observation(self, observation):
        return {"place": observation, "light": np.zeros((8, 8, 3), np.uint8)}


def test_a_policy_that_learnt_inside_plays_in_the_real_env_without_the_model(blind):
    """The most is about 16, and standing still gives about 8."""
    agent = train(gambol.load(blind), steps=8192, envs=32, n_steps=32, batch_size=128, noise="white")
    agent.save("policy")
    assert gambol.evaluate("policy", Dressed, episodes=3)["return_mean"] > 14
