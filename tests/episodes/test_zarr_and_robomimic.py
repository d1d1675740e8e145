"""What is particular to zarr stores and robomimic's HDF5. `test_alignment.py` checks their rows."""

import json
import pickle
import shutil
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from played import play, write_robomimic, write_zarr

from gambol.episodes import open_episodes
from gambol.errors import InputError

pytestmark = pytest.mark.usefixtures("own_cache")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_store_is_found_in_a_folder_and_in_an_archive_of_that_folder():
    write_zarr(Path("download/pusht"), play([3, 4]))
    shutil.make_archive("pusht", "zip", "download")
    assert open_episodes("download").lengths == open_episodes("pusht.zip").lengths == [3, 4]


@pytest.mark.parametrize("array", ["data/img", "data/action", "meta/episode_ends"])
@pytest.mark.parametrize(
    "changes",
    [
        {"compressor": {"id": "pickle"}},
        {"compressor": None, "filters": [{"id": "pickle"}]},
        {"compressor": None, "filters": [{"id": "pickle"}], "dtype": "|O"},
    ],
)
def test_no_pickle_codec_runs(array, changes):
    store = write_zarr(Path(), play([3]))
    edit_json(store / array / ".zarray", **changes)
    for chunk in (store / array).glob("0*"):
        chunk.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="unpickles nothing"):
        open_episodes(store)[0]
    assert not Path("unpickled").exists()


def test_a_codec_within_a_shard_is_checked_too():
    store = write_zarr(Path(), play([3]), zarr_format=3)
    inner = {"chunk_shape": [1, 2], "codecs": [{"name": "numcodecs.pickle"}], "index_codecs": ["bytes"]}
    edit_json(store / "data/action/zarr.json", codecs=[{"name": "sharding_indexed", "configuration": inner}])
    with pytest.raises(InputError, match="'pickle'"):
        open_episodes(store)


def test_umi_has_a_state_of_its_grippers_and_its_codec_names_the_cure(monkeypatch):
    group = zarr.open_group("umi.zarr", mode="w", zarr_format=2)
    widths = {"robot0_eef_pos": 3, "robot0_eef_rot_axis_angle": 3, "robot0_gripper_width": 1, "robot0_demo_end_pose": 6}
    for name, width in widths.items():
        group.create_array(f"data/{name}", data=np.ones((5, width), np.float32))
    group.create_array("data/camera0_rgb", shape=(5, 16, 16, 3), chunks=(1, 16, 16, 3), dtype=np.uint8)
    group.create_array("meta/episode_ends", data=np.array([2, 5]))
    edit_json(Path("umi.zarr/data/camera0_rgb/.zarray"), compressor={"id": "imagecodecs_jpegxl", "level": 99})
    monkeypatch.setitem(sys.modules, "imagecodecs.numcodecs", None)
    with pytest.raises(InputError, match="pip install imagecodecs"):
        open_episodes("umi.zarr")
    assert open_episodes("umi.zarr", camera="none")[1].states.shape == (3, 7)


@pytest.mark.parametrize(
    ("content", "message"), [(b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"), (b"cut", "img is truncated")]
)
def test_a_damaged_chunk_is_named(content, message):
    store = write_zarr(Path(), play([9]))
    (store / "data/img/1.0.0.0").write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_episodes(store)[0]


def test_a_missing_chunk_gets_a_notice(notices):
    store = write_zarr(Path(), play([9], [False]))
    open_episodes(store, pixel_range=(0, 255))[0]
    assert not notices()
    (store / "data/img/1.0.0.0").unlink()
    open_episodes(store, pixel_range=(0, 255))[0]
    assert "lacks chunks of img, such as data/img/1.0.0.0" in notices()[0]


@pytest.mark.parametrize(("ends", "message"), [([5, 3], "not a rising list"), ([3, 9], "reaches row 9")])
def test_episode_ends_that_do_not_fit_are_refused(ends, message):
    store = write_zarr(Path(), play([3, 4]))
    zarr.open_array(store / "meta/episode_ends")[:] = ends
    with pytest.raises(InputError, match=message):
        open_episodes(store)


def test_a_small_store_that_declares_much_is_refused():
    store = write_zarr(Path(), play([3]))
    edit_json(store / "data/img/.zarray", chunks=[10**7, 16, 16, 3])
    with pytest.raises(InputError, match=r"a chunk of img.*--max-gb"):
        open_episodes(store)


def test_zarr_streams():
    group = zarr.open_group("long.zarr", mode="w", zarr_format=2)
    frames = group.create_array(
        "data/img", shape=(600, 128, 128, 3), chunks=(10, 128, 128, 3), dtype="f4", fill_value=99
    )
    group.create_array("meta/episode_ends", data=np.array([600]))
    tracemalloc.start()
    count = sum(1 for _ in open_episodes("long.zarr", stride=20).frames(0))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 30
    assert peak < frames.nbytes / 3


def test_the_real_pusht_demonstrations_equal_what_zarr_reads(shared):
    data = open_episodes(shared / "data/pusht-human")
    assert (len(data), sum(data.lengths), data.size, data.action_dim, data.state_dim) == (206, 25650, (96, 96), 2, 5)
    arrays = zarr.open_group(next((shared / "data/pusht-human").glob("*.zarr")), mode="r")
    start, stop = arrays["meta/episode_ends"][1:3]
    np.testing.assert_array_equal(data[2].frames["img"], arrays["data/img"][start:stop])
    np.testing.assert_array_equal(data[2].actions, arrays["data/action"][start : stop - 1])


def test_robomimic_names_its_parts_as_robomimic_does():
    data = open_episodes(write_robomimic(Path(), play([3])))
    assert (data.cameras, data.state_names, data.fps) == (["agentview_image"], ["robot0_eef_pos"], 20)
    assert open_episodes(".", camera="none", state="states").state_dim == 7


@pytest.mark.parametrize(
    "name", ["data/demo_10", "data/demo_9/obs", "data/demo_9/obs/agentview_image", "data/demo_10/next_obs"]
)
def test_robomimic_follows_no_link(name):
    path = write_robomimic(Path(), play([3, 3]))
    shutil.copy(path, "elsewhere.hdf5")
    with h5py.File(path, "a") as file:
        del file[name]
        file[name] = h5py.ExternalLink("elsewhere.hdf5", name)
    with pytest.raises(InputError, match="link"):
        list(open_episodes(path))


def test_other_hdf5_and_a_cut_file_are_named():
    with h5py.File("aloha.hdf5", "w") as file:
        file["observations/qpos"] = np.zeros((3, 14))
    with pytest.raises(InputError, match=r"no group data/demo_0.*observations"):
        open_episodes("aloha.hdf5")
    path = write_robomimic(Path(), play([3]))
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"image\.hdf5 is truncated"):
        open_episodes(path)
