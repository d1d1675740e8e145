"""One model learns the puck, whose dynamics are known, and everything is then checked against those."""

import json

import numpy as np
import puck
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import ROOT, command, train
from PIL import Image

import gambol

pytestmark = pytest.mark.xdist_group("puck")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learnt")
    data = puck.record(folder / "data", steps=4000, ends=True)
    options = {"steps": 1300, "tokenizer_share": 0.3, "tokenizer_batch": 24, "batch_size": 16, "clips": 64, "tokens": 2}
    puck.train(data, out=folder / "run", **options)
    return folder / "run"


@pytest.fixture(scope="module")
def world(run):
    return gambol.load(run)


def at_rest(place):
    return np.stack([puck.draw(place)] * 2)


def test_it_beats_repeating_and_needs_the_true_actions(run):
    results = json.loads((run / "summary.json").read_text())["results"]
    errors = {name: results[name]["roi_mae"] for name in ("tokenizer", "model", "repeat_last", "shuffled_actions")}
    assert errors["tokenizer"] < errors["model"] < 0.4 * errors["repeat_last"]
    assert errors["shuffled_actions"] > 2 * errors["model"]
    assert 0.8 < results["model"]["motion_share"] < 1.3


def test_the_puck_goes_where_the_actions_send_it_past_the_horizon_too(world):
    actions = np.float32([[0.6, 0], [0.6, 0.3], [0.6, 0.8], [0, 0.8], [-0.7, 0.5], [-0.7, 0]])
    found = world.imagine(at_rest((7, 8)), actions)
    expected = (7, 8) + puck.REACH * actions.cumsum(axis=0)
    np.testing.assert_allclose([puck.find(frame) for frame in found.frames], expected, atol=1.3)
    np.testing.assert_allclose(found.rewards, expected[:, 0] / puck.SIDE, atol=0.07)
    assert found.ends.max() < 0.2


def test_a_plan_reaches_the_goal_in_the_real_env(world):
    for start, goal in (((5, 5), (15, 17)), ((14, 18), (5, 9))):
        actions = world.plan(at_rest(start), puck.draw(goal))
        assert all(action in world.action_space for action in actions)
        assert np.linalg.norm(start + puck.REACH * actions.sum(axis=0) - goal) < 3


def test_the_plan_command_steers_the_env(run):
    Image.fromarray(puck.draw((4, 19))).resize((96, 96)).save("goal.png")
    flags = ["--goal", "goal.png", "--episodes", 2, "--steps", 10, "--video", "plan.gif", "--json"]
    found = json.loads(command("world", "plan", run, f"{ROOT}/tests/puck.py:Puck", *flags).stdout)
    assert found["end_distance"] < 0.4 * found["start_distance"]
    assert Image.open("plan.gif").n_frames == 22


@pytest.mark.filterwarnings("ignore:.*not having a spec")
def test_as_an_env_it_passes_the_checker_and_ends_at_the_wall(world):
    check_env(env := world.as_env(temperature=0.5))
    env.reset(seed=0, options={"context": at_rest((8, 12))})
    ends = [env.step(np.float32([1, 0]))[2] for _ in range(5)]  # x is 11, 14, 17, 20, 20; the wall is at 18
    assert not any(ends[:2])
    assert any(ends[2:])


def test_an_agent_learns_inside_the_model(world):
    """Going left is rewarded."""

    def make():
        return world.as_env(reward=lambda frame: -puck.find(frame)[0] / 10, terminated=lambda frame: False, max_steps=6)

    agent = train(make, steps=768, n_steps=64, batch_size=32, learning_rate=1e-3, image_features=16, noise="white")
    assert agent.predict(puck.draw((12, 12)))[0][0] < -0.3
