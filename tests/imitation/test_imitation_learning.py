"""What an imitation learns, and what it concludes from the data."""

import math

import numpy as np
import pytest
import torch
from demonstrated import Detour, Reach, detours, imitate, play, random_episodes, record_reaching, write
from gymnasium import spaces
from helpers import train

import gambol
from gambol.errors import InputError
from gambol.imitation.learner import shift_frames
from gambol.imitation.survey import anchors_by_name, find_anchors, find_angles
from gambol.policy.chunks.agent import ImitationAgent
from gambol.policy.chunks.policy import ChunkPolicy

pytestmark = pytest.mark.usefixtures("own_cache")


def test_with_its_default_settings_it_lowers_the_error_far_below_that_of_the_first_weights():
    """It fails if the gradient's sign is flipped."""
    data = record_reaching()
    untrained = gambol.imitate(data, steps=1, quiet=True).results["validation_error"]
    results = gambol.imitate(data, steps=40, quiet=True).results
    assert results["validation_error"] < min(untrained / 2, results["repeat_last_error"] / 2)


def test_it_passes_a_wall_on_either_side_where_the_mean_action_crashes():
    data = write("demos", detours())
    settings = {"steps": 300, "batch_size": 64, "width": 48, "chunk": 8, "replan_every": 4, "flow_steps": 6}
    agent = imitate(data, **settings)
    assert gambol.evaluate(agent, Detour, episodes=30, stochastic=True)["success_rate"] >= 0.8

    starts = np.tile(np.float32([-1, 0]), (200, 1))
    sampled, _ = agent.predict(starts, deterministic=False)
    assert 0.25 < (sampled[:, 1] > 0).mean() < 0.75
    mean = agent.policy.mean_rows({"observation['observation']": torch.tensor(starts[:1])})
    assert abs(agent.policy.actions.values(mean.detach().numpy())[0, 1]) < 0.15 < np.median(abs(sampled[:, 1]))


def test_it_learns_from_a_camera_where_a_dot_is():
    generator = np.random.default_rng(0)
    episodes = []
    for y, x in generator.integers(2, 26, (60, 2)):
        frames = np.zeros((3, 32, 32, 3), np.uint8)
        frames[:, y : y + 4, x : x + 4] = 255
        episodes.append({"image": frames, "action": np.float32([[y, x], [y, x]])})
    agent = imitate(write("demos", episodes), steps=120, batch_size=24, width=32, held_out=0.2)
    assert agent.results["validation_error"] < 2  # The mean position would miss by 6.


def test_it_learns_choices_and_keeps_to_a_mask():
    generator = np.random.default_rng(0)
    states = generator.choice([-1.0, 0.0, 1.0], (10, 21, 1))
    episodes = [{"state": rows, "action": rows[:-1, 0].astype(int) + 2} for rows in states]
    agent = imitate(write("demos", episodes), steps=100, batch_size=64, chunk=1, replan_every=1)
    assert agent.action_space == spaces.Discrete(3, start=1)
    assert agent.results["validation_error"] == 0
    assert play(agent, [[1.0], [-1.0], [0.0]]).tolist() == [3, 1, 2]

    wider = agent.for_spaces(spaces.Box(-1, 1, (1,)), spaces.Discrete(5), "env")
    assert wider.predict([1.0])[0] == 3
    assert wider.predict([1.0], action_masks=[1, 0, 1, 0, 1])[0] == 2
    assert wider.predict([1.0], action_masks=[0, 0, 0, 0, 1])[0] == 4


def test_the_error_of_repeating_the_last_action_is_that_of_a_ramp():
    """Action t is t, so the action k steps ahead differs from the last one by k + 1."""
    episodes = [{"state": np.full((11, 1), index), "action": np.arange(10.0)[:, None]} for index in range(3)]
    results = imitate(write("demos", episodes), chunk=4).results
    assert results["repeat_last_first_error"] == 1
    assert results["repeat_last_error"] == (1 + 2 + 3 + 4) / 4


def test_held_out_episodes_are_not_learnt_from():
    episodes = [{"state": np.full((5, 1), index), "action": np.full((4, 1), 10.0**index)} for index in range(2)]
    agent = imitate(write("demos", episodes))
    assert agent.results["validation_error"] == 9
    assert imitate("demos", held_out=0).results["validation_error"] is None


def test_an_angle_is_told_from_a_switch_and_from_a_position():
    time = np.arange(200) / 10
    columns = [time % math.tau, (time + math.pi) % math.tau - math.pi, 3 * np.sin(time), 3.0 * (time % 4 > 2), time % 9]
    states = np.stack(columns, axis=1)
    assert find_angles(states[1:], states[:-1]) == [0, 1]


def test_a_target_is_matched_with_its_own_position_only():
    generator = np.random.default_rng(0)
    states = generator.normal(size=(500, 3))
    actions = np.stack([states[:, 2] + generator.normal(0, 0.2, 500), -states[:, 0], states[:, 1] + 5], axis=1)
    changes = generator.normal(size=(500, 3))
    assert find_anchors(actions, states, changes, angles=[]) == [2, None, None]
    changes[:, 0] = 0.02 * states[:, 2]  # This makes the third value a speed.
    assert find_anchors(actions, states, changes, angles=[]) == [None, None, None]


def test_only_position_targets_run_without_feedback_and_are_learnt_with_noise():
    targets = imitate(write("targets", random_episodes(state=(2,))), chunk=16, replan_every=None).options
    speeds = imitate(record_reaching(episodes=3), chunk=16, replan_every=None).options
    chosen = [(options["replan_every"], options["blend"], options["input_noise"]) for options in (targets, speeds)]
    assert chosen == [(4, 2, 0.2), (1, 0, 0)]


def test_a_shifted_frame_moves_by_its_shift():
    frames = np.zeros((2, 16, 16, 3), np.uint8)
    frames[:, 8, 8] = 255
    shifted = shift_frames(frames, np.array([[3, -4], [0, 1]]))
    assert np.argwhere(shifted[..., 0]).tolist() == [[0, 11, 4], [1, 8, 9]]


def test_a_chunk_fades_into_the_next(monkeypatch):
    """Each chunk here is constant, at the value of the state in which it was predicted."""
    agent = imitate(write("demos", random_episodes(state=(2,))), chunk=8, replan_every=4, blend=3)
    monkeypatch.setattr(ChunkPolicy, "_plan", lambda _, states, *__, **___: states[:, None].expand(-1, 8, -1))
    actions = play(agent, [[0.2, 0.2]] * 2 + [[0.6, 0.6]] * 7)
    assert actions[:, 0] == pytest.approx([0.2, 0.2, 0.2, 0.2, 0.3, 0.4, 0.5, 0.6, 0.6], abs=1e-6)


def test_the_limit_holds_and_a_position_target_starts_from_the_position():
    data = write("demos", random_episodes(state=(2,)))
    agent = imitate(data, max_action_change=0.02)
    largest = 0.02 * (agent.action_space.high - agent.action_space.low)
    states = np.random.default_rng(0).uniform(0.8, 0.9, (30, 2))
    states[1::3] = 0.1
    changes = np.abs(np.diff(play(agent, states), axis=0, prepend=states[:1]))
    assert (changes <= largest).all()
    assert (changes.max(axis=0) > 0.99 * largest).all()


@pytest.mark.parametrize(
    ("found", "actions", "expected"),
    [
        ([1, None, None], ["elbow", "wrist", "lamp"], [1, 2, None]),
        ([0, None, None], ["elbow", "wrist", "lamp"], [0, None, None]),  # the data contradicts the names
        ([None, None, None], ["base", "elbow", "wrist"], [None, None, None]),  # speeds, under their joints' names
        ([1, None, None], [None, None, None], [1, None, None]),
    ],
)
def test_names_add_position_targets_only_where_the_data_bears_them_out(found, actions, expected):
    assert anchors_by_name(found, actions, ["base", "elbow", "wrist"]) == expected


def test_all_joints_of_a_real_robot_are_targets_and_a_poor_policy_is_called_so(shared, run):
    status, printed = run("imitate", shared / "data/lerobot-v2.1", "--camera", "none", "--steps", 1, "--out", "run")
    assert (status, "worse than repeating the last action" in printed) == (0, True)
    assert gambol.load("run").policy.network.layout.anchors == list(range(26))


def test_a_start_outside_the_demonstrations_is_refused_under_a_limit_and_else_warned_of(notices):
    data = write("demos", random_episodes(state=(2,)))
    with pytest.raises(InputError, match=r"state\[1\] starts at 9.*--max-action-change"):
        play(imitate(data, max_action_change=0.02), [[0.5, 9.0]])
    agent = imitate(data)
    play(agent, [[0.5, 0.5], [0.5, 9.0]])
    assert not any("jumps" in notice for notice in notices())
    play(agent, [[0.5, 9.0]])
    play(agent, [[0.5, 9.0]])
    assert sum("the first action jumps" in notice for notice in notices()) == 1


def test_sac_starts_from_the_imitated_skill_and_keeps_it_through_its_first_updates(notices):
    data = record_reaching()
    parent = imitate(data, steps=100, batch_size=64, width=32, max_action_change=0.5, out="run")
    agent = train(Reach, init="run", demos=data, hidden=[32], envs=1, backend="torch", steps=32, learning_starts=24)
    assert not isinstance(agent, ImitationAgent)
    assert (agent.options["algo"], agent.options["max_action_change"]) == ("sac", 0.5)
    assert any("cannot be fine-tuned" in notice for notice in notices())
    imitated, improved = (gambol.evaluate(each, Reach, episodes=10)["return_mean"] for each in (parent, agent))
    assert -2 < imitated < improved + 0.5  # Standing still returns about −8.


def test_what_cannot_be_fine_tuned_is_refused_with_the_alternative():
    imitate(record_reaching(episodes=3), out="run")
    with pytest.raises(InputError, match=r"--memory.*record it"):
        train(Reach, init="run", algo="ppo", memory="gru")
    gambol.record(None, "CartPole-v1", episodes=2, frames=False, out="poles", quiet=True)
    imitate("poles", out="choices")
    with pytest.raises(InputError, match=r"discrete actions cannot be fine-tuned.*gail"):
        train("CartPole-v1", init="choices")
