"""LeRobot v2.1 and v3.0. Both store N frames and N actions, and the last action leads to no frame."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gambol.episodes.files import reading, walk
from gambol.episodes.source import ACTION, Column, Limits, Source, StoredEpisode
from gambol.episodes.tables import batches, open_parquet, to_rows
from gambol.episodes.video import read_segment
from gambol.errors import InputError
from gambol.storage import read_json

INFO = "meta/info.json"
_EPISODE = "episode_index"


@dataclass
class _Layout:
    """What all episodes of a data set share."""

    root: Path
    info: dict[str, Any]
    limits: Limits

    def __post_init__(self) -> None:
        self.fps = float(self.info["fps"])
        if not 0 < self.fps < 1e6:
            raise ValueError(f"fps is {self.fps}")
        features = self.info["features"]
        self.videos = [name for name, feature in features.items() if feature["dtype"] == "video"]
        self.cameras = [name for name, feature in features.items() if feature["dtype"] in ("video", "image")]
        self.columns = {
            name: Column(tuple(map(int, feature["shape"])), np.dtype(feature["dtype"]))
            for name, feature in features.items()
            if re.fullmatch(r"bool|(float|u?int)\d+", feature["dtype"])
        }
        self.spans = lru_cache(maxsize=2)(self._spans)

    def path(self, template: str, **fields: Any) -> Path:
        """Not `str.format`, which would let the file's author choose any width or attribute."""
        filled = re.sub(
            r"\{(\w+)(?::(0\d?)?d)?\}", lambda m: str(fields[m[1]]).zfill(int(m[2] or 0)), self.info[template]
        )
        if Path(filled).is_absolute() or ".." in Path(filled).parts:
            raise InputError(f"{self.root / INFO}: {template} leads outside the data set, to {filled}")
        return self.root / filled

    def _spans(self, table: Path) -> dict[int, tuple[int, int]]:
        """Each episode's rows, from the table itself: the metadata's may be stale."""
        numbers = np.concatenate([batch[_EPISODE].to_numpy() for batch in batches(table, self.limits, [_EPISODE])])
        found, firsts, counts = (part.tolist() for part in np.unique(numbers, return_index=True, return_counts=True))
        if np.count_nonzero(np.diff(numbers)) != len(found) - 1:
            raise ValueError("the rows of its episodes are mixed")
        return {number: (first, first + count) for number, first, count in zip(found, firsts, counts, strict=True)}


class LeRobotEpisode(StoredEpisode):
    """`videos` holds each camera's file, and the time in it at which the episode starts."""

    def __init__(self, layout: _Layout, number: int, table: Path, videos: dict[str, tuple[Path, float]]) -> None:
        self._layout, self._number, self.path, self._videos = layout, number, table, videos

    def files(self, names: Sequence[str]) -> list[Path]:
        return [self.path, *(self._videos[name][0] for name in names if name in self._videos)]

    def counts(self, names: Sequence[str]) -> list[int]:
        start, stop = self._span()
        return [stop - start] * len(names)

    def rows(self, name: str) -> Iterator[np.ndarray]:
        layout, (start, stop) = self._layout, self._span()
        if name in self._videos:
            video, time = self._videos[name]
            yield from read_segment(video, layout.limits, time, stop - start, layout.fps)
            return
        shape = layout.columns[name].shape if name in layout.columns else ()
        with reading(self.path):
            for batch in batches(self.path, layout.limits, [name], (start, stop)):
                yield from to_rows(batch[name], shape, self.path, layout.limits)

    def _span(self) -> tuple[int, int]:
        with reading(self.path):
            if (span := self._layout.spans(self.path).get(self._number)) is None:
                raise InputError(f"{self.path} has no rows of episode {self._number}, which the metadata puts there")
        return span


def open_lerobot(root: Path, limits: Limits) -> Source:
    with reading(root / INFO):
        info = read_json(root / INFO)
        version = str(info["codebase_version"])
        if version not in ("v2.0", "v2.1", "v3.0"):
            raise InputError(f"{root} is LeRobot {version}, and gambol reads v2.0, v2.1 and v3.0")
        layout = _Layout(root, info, limits)
    episodes, lists = _episodes_v3(layout) if version == "v3.0" else _episodes_v2(layout)
    source = Source(f"LeRobot {version}", episodes, layout.cameras, layout.columns, fps=layout.fps, actions_lead="from")
    source.actions = [name for name in (ACTION, "actions") if name in layout.columns][:1]
    source.actions = source.actions or [name for name in layout.columns if name.startswith(f"{ACTION}.")]
    source.states = [name for name in ("observation.state", "state") if name in layout.columns][:1]
    source.rewards = "next.reward" if "next.reward" in layout.columns else None
    source.metadata = [root / INFO, *lists]
    return source


def _episodes_v2(layout: _Layout) -> tuple[list[StoredEpisode], list[Path]]:
    listing, episodes = layout.root / "meta/episodes.jsonl", list[StoredEpisode]()
    with reading(listing), listing.open(encoding="utf-8-sig") as lines:
        numbers = sorted({int(json.loads(line)[_EPISODE]) for line in lines if line.strip()})
    with reading(layout.root / INFO):
        for number in numbers:
            place = {_EPISODE: number, "episode_chunk": number // int(layout.info.get("chunks_size", 1000))}
            videos = {name: (layout.path("video_path", video_key=name, **place), 0.0) for name in layout.videos}
            episodes.append(LeRobotEpisode(layout, number, layout.path("data_path", **place), videos))
    return episodes, [listing]


def _episodes_v3(layout: _Layout) -> tuple[list[StoredEpisode], list[Path]]:
    folder, episodes = layout.root / "meta/episodes", list[StoredEpisode]()
    listings = [path for path in walk(folder)[0] if path.suffix == ".parquet"] if folder.is_dir() else []
    if not listings:
        raise InputError(f"{folder / 'chunk-000/file-000.parquet'} is missing")
    for listing in listings:
        with reading(listing), open_parquet(listing, layout.limits, streamed=False) as file:
            wanted = [name for name in file.schema_arrow.names if name.startswith((_EPISODE, "data/", "videos/"))]
            for row in file.read(wanted).to_pylist():
                videos = {
                    name: (
                        layout.path("video_path", video_key=name, **_place(row, f"videos/{name}")),
                        float(row[f"videos/{name}/from_timestamp"]),
                    )
                    for name in layout.videos
                }
                table = layout.path("data_path", **_place(row, "data"))
                episodes.append(LeRobotEpisode(layout, int(row[_EPISODE]), table, videos))
    return episodes, listings


def _place(row: dict[str, Any], prefix: str) -> dict[str, int]:
    return {name: int(row[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}
