"""How the data's columns become a policy's observations, with an env and without."""

import numpy as np
import played
import pytest
from demonstrated import Reach, Still, imitate, play, random_episodes, record_reaching, write
from gymnasium import spaces
from helpers import ROOT

import gambol
from gambol.config.imitation import ColumnOptions
from gambol.episodes import open_episodes
from gambol.errors import InputError
from gambol.frames import resize
from gambol.imitation.inputs import open_inputs
from gambol.imitation.steps import read_steps

pytestmark = pytest.mark.usefixtures("own_cache")
ACTIONS = spaces.Box(-1, 2, (2,))


def box(*shape):
    return spaces.Box(0, 255, shape, np.uint8) if len(shape) == 3 else spaces.Box(0, 1, shape)


@pytest.fixture
def data():
    return write("demos", random_episodes(state=(4,), force=(3,), top=(20, 24, 3), wrist=(16, 16, 3)))


def test_a_recording_gives_the_policy_its_envs_own_spaces():
    agent = imitate(record_reaching(episodes=3))
    assert (agent.observation_space, agent.action_space) == (Reach.observation_space, Reach.action_space)


def test_lerobot_data_takes_a_dict_of_its_columns():
    path = ROOT / "tests/samples/lerobot-v2.1"
    episodes = open_episodes(path)
    episode = episodes[0]
    (camera,) = episodes.cameras
    agent = imitate(path)
    action, _ = agent.predict({"observation.state": episode.states[0], camera: episode.frames[camera][0], "task": "x"})
    assert action in agent.action_space
    with pytest.raises(InputError, match=r"observation\.state'\] is missing"):
        agent.predict({camera: episode.frames[camera][0]})


def test_every_way_that_an_env_may_hold_the_vectors_gives_the_same_actions(data):
    agent = imitate(data, camera="none", state=["state[1:3]", "force"], steps=10)
    generator = np.random.default_rng(0)
    states = generator.random((5, 4), np.float32)
    forces = generator.random((5, 3), np.float32)
    wanted = play(agent, [{"state[1:3]": s[1:3], "force": f} for s, f in zip(states, forces, strict=True)])
    assert not np.allclose(wanted[0], wanted[4])
    ways = [
        (box(5), lambda s, f: np.r_[s[1:3], f]),
        (spaces.Dict(a=box(3), b=box(2), c=box(7)), lambda s, f: {"a": f, "b": s[1:3], "c": np.ones(7)}),
        (spaces.Dict(state=box(4), force=box(3), more=box(3)), lambda s, f: {"state": s, "force": f, "more": 0 * f}),
        (spaces.Tuple([box(2, 2), box(3)]), lambda s, f: (s.reshape(2, 2), f)),
    ]
    for space, observe in ways:
        actions = play(agent.for_spaces(space, ACTIONS, "env"), map(observe, states, forces))
        assert actions == pytest.approx(wanted, abs=1e-6)


def test_cameras_of_any_layout_range_and_size_are_read_as_the_data_was(data):
    keys = {"top": "first", "wrist": "second"}
    agent = imitate(data, camera=["top", "wrist"], state="none", env_keys=keys, steps=10)
    assert agent.observation_space == spaces.Dict(top=box(20, 24, 3), wrist=box(16, 16, 3))
    generator = np.random.default_rng(0)
    top = generator.integers(0, 256, (50, 70, 3), np.uint8)
    wrist = generator.integers(0, 256, (16, 16, 3), np.uint8)
    _, wanted = agent.predict({"top": resize(top, 20, 24), "wrist": wrist})

    space = spaces.Dict(first=spaces.Box(0, 1, (3, 50, 70)), second=box(16, 16, 3))
    other = agent.for_spaces(space, ACTIONS, "env")
    _, state = other.predict({"first": top.transpose(2, 0, 1) / 255, "second": wrist})
    _, unlike = other.predict({"first": top.transpose(2, 0, 1)[::-1] / 255, "second": wrist})
    difference = np.abs(state["last_features"] - wanted["last_features"]).max()
    assert difference < 0.1 * np.abs(unlike["last_features"] - wanted["last_features"]).max()


def test_an_env_decides_which_columns_are_read(data):
    assert imitate(data, env=Still(box(4))).policy.network.layout.cameras == []
    both = spaces.Dict(pixels=spaces.Dict(top=box(20, 24, 3), wrist=box(32, 32, 3)), joints=box(4))
    agent = imitate(data, env=Still(both), episodes=2)
    assert {name: route.field for name, route in agent.policy.routes.items()} == {
        "top": "observation['pixels']['top']",
        "wrist": "observation['pixels']['wrist']",
        "state": "observation['joints']",
    }
    assert agent.results["episodes"] == 2


def test_rendered_frames_are_played_with_pixels():
    gambol.record(None, "Pendulum-v1", steps=12, size=16, env_kwargs={"max_episode_steps": 4}, out="d", quiet=True)
    agent = imitate("d", env="Pendulum-v1", env_kwargs={"max_episode_steps": 2}, pixels=True, size=16, episodes=1)
    assert agent.observation_space.shape == (16, 16, 3)
    assert agent.results["length_mean"] == 2
    assert imitate("d").observation_space.shape == (3,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": Still(box(5))}, r"state \(4 values\).*has shape \(5,\).*--env-keys"),
        ({"env": Still(spaces.Dict(a=box(4), b=box(4)))}, "cannot tell where"),
        (
            {"env": Still(spaces.Dict(state=box(3), b=box(4)))},
            r"state has 4 values, but .*\['state'\] has shape \(3,\)",
        ),
        ({"env": Still(spaces.Dict(a=box(20, 24, 3), b=box(20, 24, 3)))}, "top and wrist"),
        ({"env": Still(box(4)), "camera": "top"}, "cannot tell where .* top"),
        ({"env": Still(spaces.Dict(joints=box(4))), "env_keys": "state=joint"}, "Did you mean 'joints'"),
        ({"env": Still(box(4), box(3))}, "actions have 2 values"),
        ({"env": Still(box(4), spaces.Box(5, 9, (2,)))}, "env's units"),
        ({"env": Still(box(4), spaces.MultiDiscrete([2, 2]))}, "not whole numbers"),
        ({"state": "state[3:9]"}, "not a valid slice of the 4 values"),
        ({"state": "none", "camera": "none"}, "leave nothing"),
        ({"action": "none"}, "no actions"),
        ({"size": 8}, "at least 16"),
        ({"minutes": 1}, "not both"),
        ({"replan_every": 5}, "only 4 actions"),
        ({"blend": 3}, "overlap by only 2"),
        ({"pixels": True}, "without --env"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing(data, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        imitate(data, out="run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["DreamerV2", "robomimic", "Minari, HDF5", "LeRobot", "zarr"])
def test_each_frame_is_paired_with_the_actions_that_follow_it(name, tmp_path):
    """A frame shows its number, and an action holds the numbers of the frames that it joins."""
    (tmp_path / "data").mkdir()
    path = (played.WITH_LAST_FRAME | played.WITHOUT_LAST_FRAME)[name](tmp_path / "data", played.play([5, 3]))
    steps, _ = read_steps(open_inputs(path, ColumnOptions(), env=None), held_out=0, quiet=True)
    batch = steps.take(np.arange(len(steps)), chunk=2)
    numbers = batch.frames[0][:, 0, 0, 0]
    assert numbers[:3].tolist() == [1, 2, 3]
    assert batch.chunks[:, 0, 0].tolist() == numbers.tolist()
    assert (batch.chunks[:, 1, 0] - numbers).tolist() == (np.diff(numbers, append=0) == 1).tolist()
    assert (numbers - batch.previous_frames[0][:, 0, 0, 0]).tolist() == [n not in (1, 9) for n in numbers]
