"""A data set grows without its cache being rebuilt, and without an episode changing sides."""

import hashlib
import pickle
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import zarr
from formats import SAMPLES
from played import dreamer_v3_rows, drq_rows, gambol_rows, play, write_files, write_robomimic, write_zarr

from gambol.episodes import Clips, Episode, open_episodes
from gambol.episodes.reader import Reader
from gambol.errors import GambolError, InputError

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def folder():
    Path("data").mkdir()
    return Path("data")


@pytest.fixture
def lengths_read(monkeypatch):
    """The length of each episode whose frames have been read from their source."""
    lengths = []
    read_frames = Reader.frames

    def counting(self, episode, length, camera):
        lengths.append(length)
        return read_frames(self, episode, length, camera)

    monkeypatch.setattr(Reader, "frames", counting)
    return lengths


def first_levels(clips):
    (frames,) = clips.take(range(len(clips))).frames.values()
    return frames[:, 0, 0, 0, 0].tolist()


def cached_levels(path, **options):
    return first_levels(open_episodes(path, **options).clips(3, quiet=True))


def as_episode(played, camera="image", has_state=True):
    states = played.states if has_state else None
    return Episode({camera: played.frames}, played.actions, states, played.rewards, played.terminated, seed=7)


def test_only_new_and_changed_files_are_read_again(folder, lengths_read):
    played = play([2, 3, 4, 2])
    write_files(folder, played[1:3], gambol_rows)
    before = open_episodes(folder).clips(3, quiet=True)
    np.savez(folder / "0.npz", **gambol_rows(played[0]))
    assert cached_levels(folder) == [1, 6, 7, 12, 13, 14]
    np.savez(folder / "9.npz", **gambol_rows(played[3]))
    assert cached_levels(folder) == [1, 19, 12, 13, 14]
    (folder / "0.npz").unlink()
    assert cached_levels(folder) == [19, 12, 13, 14]
    assert lengths_read == [4, 5, 3, 3]
    assert first_levels(before) == [6, 7, 12, 13, 14]


def test_rows_that_no_episode_uses_do_not_pile_up(folder, own_cache):
    for _ in range(6):
        write_files(folder, play([4, 4]), gambol_rows)
        clips = open_episodes(folder).clips(3, quiet=True)
    assert next(own_cache.glob("episodes/*/camera0")).stat().st_size <= 2 * 10 * 16 * 16 * 3
    sent = pickle.dumps(clips)
    write_files(folder, play([3, 3]), gambol_rows)
    cached_levels(folder)
    with pytest.raises(GambolError, match="rebuilt while in use"):
        first_levels(pickle.loads(sent))


def test_a_failed_or_killed_append_keeps_what_was_cached(folder, own_cache, lengths_read):
    played = play([2, 3])
    write_files(folder, played[:1], gambol_rows)
    cached_levels(folder)
    np.savez(folder / "z.npz", **gambol_rows(played[1]) | {"reward": np.full(3, np.inf)})
    with pytest.raises(InputError, match="inf"):
        cached_levels(folder)
    with next(own_cache.glob("episodes/*/camera0")).open("ab") as file:
        file.write(b"half a frame")
    np.savez(folder / "z.npz", **gambol_rows(played[1]))
    assert cached_levels(folder) == [1, 6, 7]
    assert lengths_read == [3, 4]


def test_a_zarr_store_grows_too(lengths_read):
    store = write_zarr(Path(), play([4, 4]))
    group = zarr.open_group(store)
    for name in ("state", "action", "reward", "terminated"):
        group.create_array(
            f"data/{name}", data=group[f"data/{name}"][:], chunks=group[f"data/{name}"][:4].shape, overwrite=True
        )
    cached_levels(store, pixel_range=(0, 255))
    for _, array in group["data"].arrays():
        array.append(array[:3])
    group["meta/episode_ends"].append([11])
    assert cached_levels(store, pixel_range=(0, 255)) == [1, 2, 8, 9, 1]
    assert lengths_read == [4, 4, 3]


@pytest.mark.parametrize(
    ("rows", "camera", "has_state"),
    [(gambol_rows, "image", True), (drq_rows, "observation", False), (dreamer_v3_rows, "image", False)],
)
def test_an_added_episode_is_sampled_and_is_there_when_the_folder_is_opened_again(
    folder, lengths_read, rows, camera, has_state
):
    played = play([2, 3, 4, 2])
    data = open_episodes(write_files(folder, played[:2], rows))
    before = data.clips(3, quiet=True)
    assert [data.add_episode(as_episode(each, camera, has_state)) for each in played[2:]] == [2, 3]
    assert first_levels(data.clips(3, quiet=True)) == cached_levels(folder) == [1, 6, 7, 12, 13, 14, 19]
    assert (first_levels(before), lengths_read) == ([1, 6, 7], [3, 4, 5, 3])
    for read, truth in zip(open_episodes(folder), played, strict=True):
        for name in ("actions", "rewards", "terminated"):
            np.testing.assert_array_equal(getattr(read, name), getattr(truth, name))
    assert data[3].seed == 7


def test_an_episode_added_to_a_recording_keeps_its_names_and_spaces():
    shutil.copytree(SAMPLES / "format-1/recording", "data")
    data = open_episodes("data")
    data.add_episode(data[0])
    added = open_episodes("data/episode_000001.npz")
    assert (added.format, added.action_space) == ("gambol recording", data.action_space)
    np.testing.assert_array_equal(added[0].states, data[0].states)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"frames": {}}, "cameras"),
        ({"frames": {"image": np.zeros((4, 8, 8, 3))}}, "not uint8"),
        ({"actions": None}, "has no actions"),
        ({"actions": np.zeros((4, 2))}, r"\(4, 2\), and the data needs \(3, 2\)"),
        ({"rewards": np.full(3, np.nan)}, "finite"),
        ({"terminated": np.array([True, False, False])}, "before its last step"),
    ],
)
def test_an_episode_that_does_not_fit_is_refused_and_nothing_is_written(folder, changes, message):
    data = open_episodes(write_files(folder, play([2]), gambol_rows))
    with pytest.raises(InputError, match=message):
        data.add_episode(replace(as_episode(*play([3])), **changes))
    assert (len(data), len(list(folder.iterdir()))) == (1, 1)


def test_only_a_folder_of_npz_files_takes_an_episode():
    data = open_episodes(write_robomimic(Path(), play([3])))
    with pytest.raises(InputError, match="folder of npz files"):
        data.add_episode(data[0])


def test_clips_of_states_need_no_camera(folder):
    clips = open_episodes(write_files(folder, play([2, 2]), gambol_rows), camera="none").clips(3, quiet=True)
    batch = clips.take([0, 1])
    assert (batch.frames, batch.states[..., 0].tolist()) == ({}, [[1, 2, 3], [6, 7, 8]])
    assert batch.terminated.tolist() == [[False, True]] * 2


@pytest.mark.parametrize("seed", range(3))
def test_adding_episodes_moves_none_across_the_split(seed):
    def held_digests(digests):
        spans = np.array([(episode, 0, 5) for episode in range(len(digests))])
        _, held = Clips(SimpleNamespace(digests=digests), spans, 2).split(0.25, seed)
        return set(held.digests.tolist())

    rng = np.random.default_rng(seed)
    digests = rng.integers(2**52, size=600)
    held = held_digests(digests)
    assert 120 < len(held) < 180
    for count in (30, 31, 200):
        assert held_digests(rng.permutation(digests[:count])) == held & set(digests[:count].tolist())


def test_a_digest_is_that_of_the_actions_and_then_the_frames(folder):
    """Stored world models know their episodes by it."""
    (played,) = play([3])
    expected = hashlib.sha256(played.actions.tobytes() + played.frames.tobytes()).hexdigest()[:13]
    clips = open_episodes(write_files(folder, [played], gambol_rows)).clips(2, quiet=True)
    assert clips.digests.tolist() == [int(expected, 16)]
