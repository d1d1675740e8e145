"""Whatever the format, a frame, its action, its reward and its end belong together."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formats import SAMPLES
from numbered import read_numbers
from played import (
    WITH_LAST_FRAME,
    WITHOUT_LAST_FRAME,
    dreamer_v3_rows,
    gambol_rows,
    joined,
    lerobot_rows,
    logged_rows,
    pad_last,
    play,
    write_files,
    write_lerobot,
)

from gambol.episodes import open_episodes
from gambol.errors import InputError

pytestmark = pytest.mark.usefixtures("own_cache")
WRITERS = WITH_LAST_FRAME | WITHOUT_LAST_FRAME


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", WRITERS)
def test_frames_actions_rewards_and_ends_belong_together(name, seed, tmp_path):
    rng = np.random.default_rng([seed, len(name)])
    count = rng.integers(2, 5)
    played = play(rng.integers(3, 12, count), (rng.random(count) < 0.6).tolist())
    (tmp_path / "data").mkdir()
    data = open_episodes(WRITERS[name](tmp_path / "data", played), pixel_range=(0, 255))
    camera = data.cameras[0]

    assert len(data) == len(played)
    for read, truth in zip(data, played, strict=True):
        numbers = truth.numbers if name in WITH_LAST_FRAME else truth.numbers[:-1]
        steps = len(numbers) - 1
        assert read.frames[camera][:, 0, 0, 0].tolist() == numbers.tolist()
        assert read.states is None or read.states.ravel().tolist() == numbers.tolist()
        assert read.actions.tolist() == truth.actions[:steps].tolist()
        assert read.rewards[:-1].tolist() == truth.rewards[: steps - 1].tolist()
        assert read.rewards.sum() == pytest.approx(truth.rewards.sum())
        assert read.terminated.tolist() == [False] * (steps - 1) + [truth.is_terminal]

    clips = data.clips(3, quiet=True)
    batch = clips.take(range(len(clips)))
    seen = batch.frames[camera][:, :, 0, 0, 0].astype(int)
    assert (np.diff(seen) == 1).all()  # numbers jump at a reset
    np.testing.assert_array_equal(batch.actions, np.stack([seen[:, :-1], seen[:, 1:]], axis=-1))
    np.testing.assert_allclose(batch.rewards[:, 0], seen[:, 1] / 100, rtol=1e-6)
    assert batch.terminated.sum() == sum(truth.is_terminal for truth in played)


@pytest.mark.parametrize("stride", [1, 2, 3, 4])
@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_sparse_reward_and_the_end_survive_any_stride(stride, is_terminal):
    def rows(episode):
        return lerobot_rows(episode) | {"next.reward": np.float32(episode.is_last_step)}

    episode = open_episodes(write_lerobot(Path(), play([12], [is_terminal]), rows), stride=stride)[0]
    steps = 11 // stride
    assert episode.rewards.tolist() == [0] * (steps - 1) + [1]
    assert episode.terminated.tolist() == [False] * (steps - 1) + [is_terminal]


def test_a_stride_drops_the_dense_rewards_past_the_last_frame_of_an_episode_that_goes_on():
    episode = open_episodes(write_files(Path(), play([5], [False]), gambol_rows), stride=2)[0]
    assert episode.rewards.tolist() == pytest.approx([0.02 + 0.03, 0.04 + 0.05])


def test_dreamers_rewards_are_said_and_an_option_settles_them(notices):
    write_files(Path(), play([4]), dreamer_v3_rows)
    assert (100 * open_episodes(".")[0].rewards).round().tolist() == [2, 3, 4, 5]
    assert "give --rewards-lead from" in notices()[0]
    assert (100 * open_episodes(".", rewards_lead="from")[0].rewards).round().tolist() == [0, 2, 3, 4 + 5]


def test_only_padding_may_hold_nan():
    rows = gambol_rows(*play([4]))
    np.savez("padded.npz", **rows | {"action": pad_last(rows["action"], np.nan)})
    assert open_episodes("padded.npz")[0].actions.tolist() == rows["action"].tolist()
    with pytest.raises(InputError, match="row 4 of action holds nan"):
        open_episodes("padded.npz", actions_lead="to")[0]


@pytest.mark.parametrize(
    "marker",
    [
        {"is_first": [1, 0, 0, 1, 0, 0, 0]},
        {"is_last": [0, 0, 1, 0, 0, 0, 0]},
        {"episode_starts": [True, False, False, True, False, False, False]},
        {"episode_index": [5, 5, 5, 2, 2, 2, 2]},
        {"episode_ends": [3, 7]},
        {"dones": [0, 0, 1, 0, 0, 1, 1]},
        {"timeouts": [[0], [0], [1], [0], [0], [0], [0]]},
    ],
    ids=lambda marker: next(iter(marker)),
)
def test_any_usual_marker_splits_a_file(marker):
    rows = joined([logged_rows(episode) for episode in play([3, 4])])
    np.savez("all.npz", image=rows["image"], action=rows["action"], **marker)
    data = open_episodes("all.npz")
    assert [data[index].frames["image"][:, 0, 0, 0].tolist() for index in (1, 0, 1)] == [
        [7, 8, 9, 10],
        [1, 2, 3],
        [7, 8, 9, 10],
    ]


def test_the_frame_after_an_automatic_reset_is_left_out(notices):
    np.savez("all.npz", **gambol_rows(*play([7])) | {"terminated": np.arange(7) == 2})
    first, second = open_episodes("all.npz")
    assert (first.states.ravel().tolist(), second.states.ravel().tolist()) == ([1, 2, 3], [5, 6, 7, 8])
    assert (first.terminated.tolist(), second.actions[:, 0].tolist()) == ([False, True], [5, 6, 7])
    assert "is_first" in notices()[0]


def test_a_discount_for_the_whole_episode_is_no_end():
    (played,) = play([4])
    np.savez("episode.npz", image=played.frames, action=played.actions, discount=[0.99])
    assert open_episodes("episode.npz")[0].terminated is None


def test_a_time_limit_is_taken_out_of_done():
    def rows(episode):
        logged = logged_rows(episode)
        return {"done": logged.pop("terminated") | logged["truncated"]} | logged

    data = open_episodes(write_files(Path(), play([3, 3], [True, False]), rows))
    assert [episode.terminated[-1] for episode in data] == [True, False]


def test_lerobot_finds_actions_and_states_in_parts_and_an_option_chooses():
    def rows(episode):
        return {
            "observation.images.top": episode.frames[:-1],
            "actions.joint.position": episode.actions[:, :1],
            "actions.effector.width": episode.actions[:, 1:],
            "observation.state.arm": episode.states[:-1],
        }

    write_lerobot(Path(), play([3]), rows)
    episode = open_episodes(".")[0]
    assert (episode.actions.tolist(), episode.states.ravel().tolist()) == ([[1, 2], [2, 3]], [1, 2, 3])
    assert open_episodes(".", action="width")[0].actions.tolist() == [[2], [3]]
    assert open_episodes(".", action="none").action_dim is None
    with pytest.raises(InputError, match=r"Did you mean 'actions\.joint\.position'"):
        open_episodes(".", action="action.joint.position")


def test_lerobot_names_a_feature_of_unknown_dtype(notices):
    path = write_lerobot(Path(), play([3])) / "meta/info.json"
    info = json.loads(path.read_text())
    info["features"] |= {"observation.cloud": {"dtype": "pointcloud"}, "task": {"dtype": "string"}}
    path.write_text(json.dumps(info))
    assert open_episodes(".").lengths == [3]
    assert notices() == ["meta/info.json: leaving out features of an unknown dtype: observation.cloud (pointcloud)."]


@pytest.mark.parametrize("listed", [[0, 0, 1], [1, 1, 0], [0, 7, 7]])
def test_lerobot_finds_an_episode_that_is_listed_under_the_wrong_table(listed, notices):
    write_lerobot(Path(), play([2, 3, 4]), tables=[0, 1, 1], listed=listed)
    assert [episode.states[0, 0] for episode in open_episodes(".")] == [1, 6, 12]
    assert not notices()
    Path("data/chunk-000/file-001.parquet").unlink()
    assert open_episodes(".").lengths == [2]
    assert notices()


@pytest.mark.parametrize("keeps_ends", [True, False])
def test_a_table_longer_than_its_video_gets_no_frame_of_the_next_episode(keeps_ends, notices):
    shutil.copytree(SAMPLES / "lerobot-v3.0", "data")
    table_path, listing_path = (next(Path("data", part).rglob("*.parquet")) for part in ("data", "meta/episodes"))
    table = pq.read_table(table_path)
    pq.write_table(pa.concat_tables([table[:5], table[3:5], table[5:]]), table_path)
    if not keeps_ends:
        listing = pq.read_table(listing_path)
        pq.write_table(listing.drop_columns("videos/observation.images.top/to_timestamp"), listing_path)
    episode = open_episodes("data", camera="top")[0]
    assert read_numbers(episode.frames["observation.images.top"]).tolist() == [1, 2, 3, 4, 5]
    assert "5 frames for 7 rows" in notices()[0]
