"""The names and layouts of other writers give the episodes that were played."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from played import (
    dreamer_v2_rows,
    dreamer_v3_rows,
    drq_rows,
    gambol_rows,
    joined,
    lerobot_rows,
    logged_rows,
    play,
    write_files,
    write_lerobot,
    write_robomimic,
)

from gambol.episodes import open_episodes
from gambol.errors import InputError

PLAYED = play([3, 4], [True, False])
ROWS = joined([logged_rows(episode) for episode in PLAYED])
IS_LAST = ROWS["terminated"] | ROWS["truncated"]


def states(path):
    return [episode.states.ravel().tolist() for episode in open_episodes(path)]


def assert_as_played(path):
    assert states(path) == [[1, 2, 3], [7, 8, 9, 10]]
    for read, truth in zip(open_episodes(path), PLAYED, strict=True):
        assert read.actions.tolist() == truth.actions[:-1].tolist()
        assert read.rewards.sum() == pytest.approx(truth.rewards.sum())
        assert read.terminated[-1] == truth.is_terminal


@pytest.mark.parametrize("rows", [gambol_rows, drq_rows, dreamer_v2_rows])
def test_a_stride_moves_no_reward_and_no_end_of_an_episode_that_has_its_last_frame(rows, notices):
    episode = open_episodes(write_files(Path(), play([5]), rows), stride=2)[0]
    assert episode.rewards.tolist() == pytest.approx([0.02 + 0.03, 0.04 + 0.05])
    assert not episode.terminated.any()
    assert "--stride 2 drops" in notices()[-1]


@pytest.mark.parametrize(
    "marker",
    [
        {"traj_lengths": [3, 4]},
        {"episode_starts": [0, 3]},
        {"episode_ends": IS_LAST.astype(int)},
        {"first": np.roll(IS_LAST, 1)},
        {"episode": [4.0, 4, 4, 5, 5, 5, 5]},
        {"truncation": IS_LAST},
        {"next_observations": np.concatenate([episode.states[1:] for episode in PLAYED])},
    ],
    ids=lambda marker: next(iter(marker)),
)
def test_other_markers_split_a_file(marker):
    np.savez("all.npz", observations=ROWS["state"], actions=ROWS["action"], **marker)
    assert states("all.npz") == [[1, 2, 3], [7, 8, 9, 10]]


@pytest.mark.parametrize(
    "other",
    [{"terminal": [True]}, {"episode": [7]}, {"first": np.linspace(0.1, 0.9, 7)}, {"next_state": ROWS["state"] + 50}],
    ids=lambda other: next(iter(other)),
)
def test_an_array_that_only_has_a_markers_name_splits_nothing(other):
    np.savez("one.npz", state=ROWS["state"], **other)
    assert states("one.npz") == [[1, 2, 3, 7, 8, 9, 10]]


def test_short_names_in_an_npz():
    np.savez(
        "all.npz", obs=ROWS["state"], acts=ROWS["action"], rews=ROWS["reward"], done=IS_LAST, timeout=ROWS["truncated"]
    )
    assert_as_played("all.npz")


def renamed(names):
    return lambda episode: {names.get(name, name): rows for name, rows in lerobot_rows(episode).items()}


def test_plural_and_nested_names_in_lerobot():
    names = {
        "next.reward": "rewards",
        "next.done": "dones",
        "action": "action/arm",
        "observation.state": "observation/state",
    }
    assert_as_played(write_lerobot(Path(), PLAYED, renamed(names)))


def test_actions_of_an_unknown_name_are_offered(notices):
    assert open_episodes(write_lerobot(Path(), PLAYED, renamed({"action": "joint_action"}))).action_dim is None
    assert notices() == ["Reading no actions; --action offers joint_action."]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_subgroups_and_time_limits_in_zarr(zarr_format):
    group = zarr.open_group("replay.zarr", mode="w", zarr_format=zarr_format)
    group.create_array("meta/episode_ends", data=np.array([3, 7]))
    names = {
        "obs/rgb": "image",
        "obs/pose": "state",
        "action/arm": "action",
        "rewards": "reward",
        "timeouts": "truncated",
    }
    for name, column in names.items():
        group.create_array(f"data/{name}", data=ROWS[column])
    group.create_array("data/done", data=IS_LAST)
    assert_as_played("replay.zarr")
    assert open_episodes("replay.zarr").cameras == ["obs/rgb"]


def test_libero_stores_what_it_sees_after_each_action(notices):
    """LIBERO's scripts/create_dataset.py steps the env, and then keeps the observation."""
    (played,) = play([4])
    path = write_robomimic(Path(), [played])
    with h5py.File(path, "a") as file:
        file["data"].attrs["macros_image_convention"] = "opengl"
        del file["data/demo_9/obs"]
        file.move("data/demo_9/next_obs", "data/demo_9/obs")
    episode = open_episodes(path)[0]
    assert episode.states.ravel().tolist() == [2, 3, 4, 5]
    assert episode.actions.tolist() == [[2, 3], [3, 4], [4, 5]]
    assert episode.rewards.tolist() == played.rewards[1:].tolist()
    assert episode.terminated.tolist() == [False, False, True]
    assert "upside down" in notices()[0]


def test_a_guess_about_rewards_is_said_without_actions_too(notices):
    open_episodes(write_files(Path(), play([4]), dreamer_v3_rows), action="none")[0]
    assert "--rewards-lead from" in notices()[0]


def test_a_file_for_each_frame_is_no_episode():
    np.save("0.npy", np.zeros((24, 32, 3), np.uint8))
    with pytest.raises(InputError, match="is one picture"):
        open_episodes(".")


def test_episodes_that_each_lack_a_row_of_actions_name_the_cure():
    np.savez("all.npz", **joined([gambol_rows(episode) for episode in PLAYED]), episode_ends=[4, 9])
    with pytest.raises(InputError, match="a file for each episode"):
        open_episodes("all.npz")


def test_the_rows_of_a_vector_env_get_a_notice(notices):
    np.savez("envs.npz", **{name: np.stack([ROWS[name]] * 2, axis=1) for name in ("state", "action", "reward")})
    open_episodes("envs.npz")
    assert "if an axis counts envs" in notices()[0]
