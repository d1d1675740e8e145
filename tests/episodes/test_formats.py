"""Frames and actions line up in every format, and damage is named."""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from formats import WITH_ACTIONS, WRITERS, actions_of
from hypothesis import given, settings
from hypothesis import strategies as st
from numbered import LENGTHS, numbers_of, read_numbers

from gambol.episodes import open_episodes
from gambol.errors import InputError

pytestmark = pytest.mark.usefixtures("own_cache")
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def payloads(folder):
    """The files that hold episodes."""
    files = (
        path for path in sorted(folder.rglob("*")) if path.is_file() and "meta" not in str(path.relative_to(folder))
    )
    return list(files)


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("name", WRITERS)
def test_action_t_leads_from_frame_t_to_the_next(name, stride):
    data = open_episodes(WRITERS[name](Path("däta set")), stride=stride, size=32)
    assert len(data) == len(LENGTHS)
    for index, episode in enumerate(data):
        numbers = numbers_of(index)[::stride]
        assert data.lengths[index] == len(numbers)
        assert read_numbers(episode.frames[data.cameras[0]]).tolist() == numbers.tolist()
        assert episode.states is None or episode.states.ravel().tolist() == numbers.tolist()
        if name in WITH_ACTIONS:
            expected = actions_of(index)[: stride * (len(numbers) - 1)].reshape(-1, 2 * stride)
            np.testing.assert_array_equal(episode.actions, expected)
    clips = data.clips(2, quiet=True).sample(20, np.random.default_rng(0))
    numbers = read_numbers(clips.frames[data.cameras[0]])
    assert numbers[:, 0].tolist() == (20 * clips.episodes + 1 + stride * clips.starts).tolist()
    assert data.action_dim == (2 * stride if name in WITH_ACTIONS else None)
    if data.action_dim:
        np.testing.assert_array_equal(clips.actions[:, 0, [0, -1]], numbers)


@pytest.mark.parametrize("kind", ["hdf5", "arrow", "parquet"])
def test_minari_gives_rewards_ends_and_seeds(kind):
    episode = open_episodes(WRITERS[f"minari {kind}"](Path("data")) / "data", stride=2)[1]
    assert episode.rewards.tolist() == [21 + 22, 23 + 24, 25 + 26, 27 + 28]
    assert (episode.terminated.tolist(), episode.seed) == ([False, False, False, True], 6)


@pytest.mark.parametrize("name", ["lerobot v2.1", "lerobot v3.0"])
def test_lerobot_gives_several_cameras_by_their_short_names(name, notices):
    path = WRITERS[name](Path("data"))
    batch = open_episodes(path, camera=["wrist", "top"]).clips(3, quiet=True).take([0, 11])
    wrist, top = map(read_numbers, batch.frames.values())
    assert (top.tolist(), (wrist - 100).tolist()) == ([[1, 2, 3], [42, 43, 44]],) * 2
    np.testing.assert_array_equal(batch.states[..., 0], top)
    assert not notices()
    open_episodes(path)
    assert notices() == ["Taking the camera observation.images.top; --camera also offers observation.images.wrist."]
    with pytest.raises(InputError, match=r"unknown camera 'observation\.images\.tpo'\. Did you mean .*top"):
        open_episodes(path, camera="observation.images.tpo")


def test_a_partial_download_is_used_with_a_notice_until_no_frames_are_left(notices):
    path = WRITERS["lerobot v2.1"](Path("data"))
    videos = sorted(path.rglob("*.mp4"))
    videos[0].unlink()
    assert open_episodes(path, camera="top").lengths == [9, 7]
    assert notices() == [f"Reading 2 of 3 episodes. The rest lack files, such as {videos[0]}."]
    shutil.rmtree(path / "videos")
    with pytest.raises(InputError, match=f"{videos[0]} is missing"):
        open_episodes(path, camera="top")
    assert len(open_episodes(path, camera="none")) == 3


def test_minari_says_what_is_missing(notices):
    path = WRITERS["minari arrow"](Path("data"))
    shutil.rmtree(path / "data/1")
    assert open_episodes(path).lengths == [5, 7]
    assert "2 of the 3 episodes" in notices()[0]
    (WRITERS["minari hdf5"](Path("other")) / "data/main_data.hdf5").unlink()
    with pytest.raises(InputError, match=r"main_data\.hdf5 is missing"):
        open_episodes("other")


@pytest.mark.parametrize(
    "template", ["../secret.parquet", "/etc/passwd", "{episode_index.__class__}", "{episode_index:999999999d}"]
)
def test_a_path_template_stays_inside_the_data_set(template):
    info = WRITERS["lerobot v2.1"](Path("data")) / "meta/info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"data_path": template}))
    with pytest.raises(InputError, match=r"leads outside|is missing"):
        open_episodes("data")


def test_a_link_in_hdf5_is_not_followed():
    import h5py

    path = WRITERS["minari hdf5"](Path("data")) / "data/main_data.hdf5"
    shutil.copy(path, "elsewhere.hdf5")
    with h5py.File(path, "a") as file:
        del file["episode_1"]
        file["episode_1"] = h5py.ExternalLink("elsewhere.hdf5", "episode_1")
    with pytest.raises(InputError, match="link"):
        open_episodes("data")


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("damage", ["pointer", "half", "empty"])
def test_a_pointer_or_a_cut_file_is_named(name, damage):
    for path in payloads(WRITERS[name](Path("data")))[-1:]:
        content = path.read_bytes()
        kept = len(content) - 12 if name in ("mp4, index first", "mkv") else len(content) // 2
        path.write_bytes({"pointer": LFS, "half": content[:kept], "empty": b""}[damage])
        with pytest.raises(
            InputError, match={"pointer": "Git LFS", "half": "truncated|no video", "empty": "empty"}[damage]
        ) as raised:
            list(open_episodes("data"))
        assert str(path) in str(raised.value)


@pytest.mark.parametrize("name", WRITERS)
def test_any_damage_gives_whole_episodes_or_an_input_error(name):
    clean = WRITERS[name](Path("clean"))
    files = [
        path.relative_to(clean) for path in sorted(clean.rglob("*")) if path.is_file() and "stats" not in path.name
    ]

    @settings(max_examples=25)
    @given(st.sampled_from(files), st.integers(0, 2**32), st.booleans())
    def check(file, seed, cut):
        with tempfile.TemporaryDirectory(dir=".") as folder:
            path, rng = Path(shutil.copytree(clean, Path(folder, "data"))) / file, np.random.default_rng(seed)
            content = np.frombuffer(path.read_bytes(), np.uint8).copy()
            content[rng.integers(len(content), size=3)] ^= rng.integers(1, 256, 3, np.uint8)
            path.write_bytes(path.read_bytes()[: rng.integers(len(content))] if cut else content.tobytes())
            with suppress(InputError):
                data = open_episodes(Path(folder, "data"))
                for length, episode in zip(data.lengths, data, strict=True):
                    assert all(frames.shape == (length, *data.size, 3) for frames in episode.frames.values())
                    assert episode.actions is None or episode.actions.shape == (length - 1, data.action_dim)

    check()


@pytest.mark.parametrize(
    ("path", "lengths", "size", "action_dim"),
    [
        ("bair", [30], (64, 64), 4),
        ("rt1", [22], (256, 320), None),
        ("lerobot-v2.1", [221, 277, 267], (480, 640), 26),
        ("video/car-detection.mp4", [377], (432, 768), None),
    ],
)
def test_real_data_opens_with_its_known_counts(shared, path, lengths, size, action_dim):
    data = open_episodes(shared / "data" / path)
    assert (data.lengths, data.size, data.action_dim) == (lengths, size, action_dim)
    assert sum(1 for _ in data.frames(0)) == lengths[0]


def test_real_tables_without_their_videos_name_the_first(shared):
    with pytest.raises(InputError, match=r"videos/observation\.image/chunk-000/file-000\.mp4 is missing"):
        open_episodes(shared / "data/lerobot-v3.0")
    assert [len(episode.states) for episode in open_episodes(shared / "data/lerobot-v3.0", camera="none")] == [
        299,
        300,
        300,
    ]
