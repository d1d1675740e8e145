"""Write the same played episodes the way each library's own writer lays them out.

Every frame has its own number: it is the frame's grey level, the state, and the first value of the action that is taken
from it. The action's second value is the next frame's number, and the step pays a hundredth of that.
"""

import io
import json
import zipfile
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

SIDE = 16


class Played(NamedTuple):
    """An episode as the env gave it, with N + 1 frames."""

    numbers: np.ndarray
    is_terminal: bool

    @property
    def frames(self):
        return np.broadcast_to(np.uint8(self.numbers)[:, None, None, None], (len(self.numbers), SIDE, SIDE, 3)).copy()

    @property
    def states(self):
        return np.float32(self.numbers)[:, None]

    @property
    def actions(self):
        return np.float32([self.numbers[:-1], self.numbers[1:]]).T

    @property
    def rewards(self):
        return np.float32(self.numbers[1:]) / 100

    @property
    def is_last_step(self):
        return self.numbers[1:] == self.numbers[-1]

    @property
    def terminated(self):
        return self.is_last_step & self.is_terminal


def play(steps, terminals=None):
    """Episodes with these numbers of steps. Frame numbers run on through them, with a gap at each reset."""
    episodes = []
    first = 1
    for count, is_terminal in zip(steps, terminals or [True] * len(steps), strict=True):
        episodes.append(Played(np.arange(first, first + count + 1), is_terminal))
        first += count + 3
    return episodes


def pad_first(rows, value=0):
    return np.concatenate([np.full_like(rows[:1], value), rows])


def pad_last(rows, value=0):
    return np.concatenate([rows, np.full_like(rows[:1], value)])


def joined(tables):
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def gambol_rows(episode):
    names = {"image": "frames", "state": "states", "action": "actions", "reward": "rewards", "terminated": "terminated"}
    return {name: getattr(episode, field) for name, field in names.items()}


def drq_rows(episode):
    """drqv2/replay_buffer.py: the reset's row has a dummy action. Three frames are stacked, channels first."""
    newest = episode.frames.transpose(0, 3, 1, 2)
    return {
        "observation": np.concatenate([0 * newest, 0 * newest, newest], axis=1),
        "action": pad_first(episode.actions),
        "reward": pad_first(episode.rewards)[:, None],
        "discount": pad_first(np.float32(~episode.terminated), 1)[:, None],
    }


def nan_first_rows(episode):
    return gambol_rows(episode) | {
        "action": pad_first(episode.actions, np.nan),
        "reward": pad_first(episode.rewards, np.nan),
        "terminated": pad_first(np.float32(episode.terminated), np.nan),
    }


def dreamer_v2_rows(episode):
    """dreamerv2/common/driver.py: each row joins an action with the observation that it led to."""
    return {
        "image": episode.frames,
        "action": pad_first(episode.actions),
        "reward": pad_first(episode.rewards),
        "is_first": episode.numbers == episode.numbers[0],
        "is_last": pad_first(episode.is_last_step),
        "is_terminal": pad_first(episode.terminated),
    }


def dreamer_v3_rows(episode):
    """embodied/core/driver.py: each row joins an observation with the action chosen for it, masked at the last."""
    return dreamer_v2_rows(episode) | {"action": pad_last(episode.actions)}


def rlds_rows(episode):
    """The last step's action and reward are not valid."""
    return dreamer_v3_rows(episode) | {"reward": pad_last(episode.rewards, np.nan)}


def logged_rows(episode):
    """The usual loop: (observation, action, reward, done), and never the last observation."""
    rows = gambol_rows(episode) | {"image": episode.frames[:-1], "state": episode.states[:-1]}
    return rows | {"truncated": episode.is_last_step & ~episode.terminated}


def write_files(folder, episodes, rows):
    for number, episode in enumerate(episodes, 9):
        np.savez(folder / f"{number}.npz", **rows(episode))
    return folder


def write_one_file(folder, episodes, rows):
    np.savez_compressed(folder / "all.npz", **joined([rows(episode) for episode in episodes]))
    return folder


def write_dreamer_chunks(folder, episodes, size=7):
    """embodied/core/chunk.py: chunks of a fixed size, each named with its successor. Unused rows hold garbage."""
    table = joined([dreamer_v3_rows(episode) for episode in episodes])
    total = len(table["image"])
    for number, start in enumerate(range(0, total, size)):
        name = f"20240101T1200{number:02d}F000000-{number:022d}-{number + 1:022d}-{min(size, total - start)}"
        chunk = {key: np.concatenate([rows[start:], np.ones_like(rows)])[:size] for key, rows in table.items()}
        np.savez_compressed(folder / f"{name}.npz", **chunk)
    return folder


def write_zarr(folder, episodes, zarr_format=2, zipped=False, chunk=4):
    """diffusion_policy/common/replay_buffer.py, with PushT's float frames."""
    import zarr

    table = joined([logged_rows(episode) for episode in episodes])
    table["img"] = np.float32(table.pop("image"))
    path = folder / "replay.zarr"
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    ends = np.cumsum([len(episode.actions) for episode in episodes])
    arrays = {f"data/{name}": table[name] for name in ("img", "state", "action", "reward", "terminated")}
    for name, rows in (arrays | {"meta/episode_ends": ends}).items():
        group.create_array(name, data=rows, chunks=(chunk if name == "data/img" else 64, *rows.shape[1:]))
    if not zipped:
        return path
    with zipfile.ZipFile(folder / "replay.zarr.zip", "w") as archive:
        for file in path.rglob("*"):
            archive.write(file, file.relative_to(path))
    return folder / "replay.zarr.zip"


def write_robomimic(folder, episodes, next_obs=True):
    """robomimic/scripts/dataset_states_to_obs.py. The numbers start at 9, since HDF5 lists demo_10 before demo_9."""
    import h5py

    with h5py.File(folder / "image.hdf5", "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
        for number, episode in enumerate(episodes, 9):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"] = episode.actions
            demo["rewards"] = episode.rewards
            demo["dones"] = np.int64(episode.terminated)
            demo["states"] = np.zeros((len(episode.actions), 7))
            for name, rows in {"agentview_image": episode.frames, "robot0_eef_pos": episode.states}.items():
                demo[f"obs/{name}"] = rows[:-1]
                if next_obs:
                    demo[f"next_obs/{name}"] = rows[1:]
    return folder / "image.hdf5"


def write_minari(folder, episodes, data_format, observe=lambda episode: episode.frames):
    """With Minari's own writer."""
    from gymnasium import spaces
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    seen = spaces.Box(0, 255, observe(episodes[0]).shape[1:], np.uint8)
    storage = MinariStorage.new(
        folder.absolute() / "data", seen, spaces.Box(0, 255, (2,)), data_format=data_format, jpeg_encoding=False
    )
    for episode in episodes:
        buffer = EpisodeBuffer(
            observations=observe(episode),
            actions=episode.actions,
            rewards=episode.rewards.tolist(),
            terminations=episode.terminated.tolist(),
            truncations=(episode.is_last_step & ~episode.terminated).tolist(),
        )
        storage.update_episodes([buffer])
    return folder


def lerobot_rows(episode):
    return {
        "observation.images.top": episode.frames[:-1],
        "observation.state": episode.states[:-1],
        "action": episode.actions,
        "next.reward": episode.rewards,
        "next.done": episode.terminated,
    }


def droid_rows(episode):
    rows = lerobot_rows(episode)
    return {"reward": rows.pop("next.reward"), "is_terminal": rows.pop("next.done")} | rows


def encoded(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "TIFF")
    return {"bytes": content.getvalue(), "path": ""}


def write_lerobot(folder, episodes, rows=lerobot_rows, tables=None, listed=None):
    """LeRobot v3.0 with embedded images. Each episode lies in its one of `tables`, and is `listed` under another."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = tables or [0] * len(episodes)
    columns = [rows(episode) for episode in episodes]
    features = {
        name: {"dtype": "image" if "images" in name else values.dtype.name, "shape": values.shape[1:] or [1]}
        for name, values in columns[0].items()
    }
    for part in ("meta/episodes/chunk-000", "data/chunk-000"):
        (folder / part).mkdir(parents=True)
    template = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    info = {"codebase_version": "v3.0", "fps": 10, "features": features, "data_path": template}
    (folder / "meta/info.json").write_text(json.dumps(info))
    for table in set(tables):
        records = [
            {"episode_index": number}
            | {name: encoded(each[row]) if "images" in name else each[row].tolist() for name, each in values.items()}
            for number, values in enumerate(columns)
            if tables[number] == table
            for row in range(len(episodes[number].actions))
        ]
        pq.write_table(pa.Table.from_pylist(records), folder / f"data/chunk-000/file-{table:03d}.parquet")
    listing = [
        {"episode_index": number, "data/chunk_index": 0, "data/file_index": table}
        for number, table in enumerate(listed or tables)
    ]
    pq.write_table(pa.Table.from_pylist(listing), folder / "meta/episodes/chunk-000/file-000.parquet")
    return folder


WITH_LAST_FRAME = {
    "gambol": partial(write_files, rows=gambol_rows),
    "DrQ-v2": partial(write_files, rows=drq_rows),
    "NaN first": partial(write_files, rows=nan_first_rows),
    "DreamerV2": partial(write_files, rows=dreamer_v2_rows),
    "DreamerV2, one file": partial(write_one_file, rows=dreamer_v2_rows),
    "DreamerV3, one file": partial(write_one_file, rows=dreamer_v3_rows),
    "DreamerV3, chunks": write_dreamer_chunks,
    "RLDS": partial(write_one_file, rows=rlds_rows),
    "robomimic": write_robomimic,
    "Minari, HDF5": partial(write_minari, data_format="hdf5"),
    "Minari, Arrow": partial(write_minari, data_format="arrow"),
}
WITHOUT_LAST_FRAME = {
    "logged": partial(write_files, rows=logged_rows),
    "logged, one file": partial(write_one_file, rows=logged_rows),
    "LeRobot": write_lerobot,
    "DROID": partial(write_lerobot, rows=droid_rows),
    "zarr": write_zarr,
    "zarr 3, zipped": partial(write_zarr, zarr_format=3, zipped=True),
    "robomimic, no next_obs": partial(write_robomimic, next_obs=False),
}
