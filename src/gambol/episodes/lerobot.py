"""LeRobot v2.0, v2.1 and v3.0.

A row holds a frame, the action taken from it, and that step's `next.reward` and `next.done`. The frame that follows the
last row is not stored. Data converted from RLDS, such as DROID, has `reward` too, and an `is_terminal` that describes
the row's own frame.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gambol.episodes import video
from gambol.episodes.files import reading, reading_metadata, walk
from gambol.episodes.names import ACTIONS, name_outcomes
from gambol.episodes.pixels import colour_first
from gambol.episodes.source import FROM, TO, Column, Convention, Limits, Source, StoredEpisode, first_of
from gambol.episodes.tables import batches, open_parquet, to_rows
from gambol.errors import InputError, log
from gambol.storage import read_json

INFO = "meta/info.json"
_VERSIONS = ("v2.0", "v2.1", "v3.0")
_EPISODE = "episode_index"
_DEFAULT_CHUNK_SIZE = 1000
_MAX_FPS = 1e6
_NUMBER_TYPE = re.compile(r"bool|float(16|32|64)|u?int(8|16|32|64)")
_TEMPLATE_FIELD = re.compile(r"\{(?P<name>\w+)(?::(?P<width>0\d?)?d)?\}")

_STATE_NAMES = ("observation.state", "state", "observation.states", "states", "observation/state")


class _Segment(NamedTuple):
    """An episode's part of a video file, in seconds."""

    path: Path
    start: float
    stop: float | None  # None if it runs to the end of the file


class _Listed(NamedTuple):
    """What the metadata says about an episode."""

    number: int
    table: Path
    segments: dict[str, _Segment]  # by camera


class _Dataset:
    """What all episodes of a data set share: `meta/info.json`, and where each episode's rows are."""

    def __init__(self, root: Path, info: dict[str, Any], limits: Limits) -> None:
        self.root = root
        self.info = info
        self.limits = limits
        self.fps = float(info["fps"])
        if not 0 < self.fps < _MAX_FPS:
            raise ValueError(f"fps is {self.fps}")
        features = info["features"]
        self.videos = [name for name, feature in features.items() if feature["dtype"] == "video"]
        self.cameras = _cameras(features)
        self.columns = {
            name: Column(tuple(map(int, feature["shape"])), np.dtype(feature["dtype"]))
            for name, feature in features.items()
            if _NUMBER_TYPE.fullmatch(feature["dtype"])
        }
        unknown = [
            f"{name} ({feature['dtype']})"
            for name, feature in features.items()
            if name not in (*self.cameras, *self.columns) and feature["dtype"] != "string"
        ]
        if unknown:
            log.warning(f"{root / INFO}: leaving out features of an unknown dtype: {', '.join(unknown)}.")
        self._spans: dict[Path, dict[int, tuple[int, int]]] = {}

    def path(self, template: str, **fields: Any) -> Path:
        """Fill in a path template. `str.format` would let the file's author choose any width or attribute."""

        def fill(field: re.Match[str]) -> str:
            return str(fields[field["name"]]).zfill(int(field["width"] or 0))

        filled = _TEMPLATE_FIELD.sub(fill, self.info[template])
        if Path(filled).is_absolute() or ".." in Path(filled).parts:
            raise InputError(f"{self.root / INFO}: {template} leads outside the data set, to {filled}")
        return self.root / filled

    def spans(self, table: Path) -> dict[int, tuple[int, int]]:
        """Return each episode's rows in a table. They come from the table itself, since the metadata may be stale."""
        if table not in self._spans:
            with reading(table):
                self._spans[table] = _read_spans(table, self.limits)
        return self._spans[table]

    def table_of(self, listed: _Listed) -> Path | None:
        """Return the table that holds an episode's rows, whichever the metadata names."""
        if listed.table.exists() and listed.number in self.spans(listed.table):
            return listed.table
        return self._tables_by_episode.get(listed.number)

    @cached_property
    def _tables_by_episode(self) -> dict[int, Path]:
        return {number: table for table in _parquet_files(self.root / "data") for number in self.spans(table)}


class LeRobotEpisode(StoredEpisode):
    """Some rows of a table, and a segment of a video for each camera that the table does not embed."""

    def __init__(self, dataset: _Dataset, listed: _Listed) -> None:
        self.path = listed.table
        self._dataset = dataset
        self._listed = listed

    @property
    def table_rows(self) -> int:
        start, stop = self._span()
        return stop - start

    @property
    def length(self) -> int:
        """The rows for which every video has a frame. Reading on would run into the next episode's frames."""
        video_frames = [
            round((segment.stop - segment.start) * self._dataset.fps)
            for segment in self._listed.segments.values()
            if segment.stop is not None
        ]
        return max(0, min([self.table_rows, *video_frames]))

    def files(self, names: Sequence[str]) -> list[Path]:
        segments = self._listed.segments
        return [self.path, *(segments[name].path for name in names if name in segments)]

    def stamp(self, names: Sequence[str]) -> str:
        starts = [segment.start for segment in self._listed.segments.values()]
        return f"{super().stamp(names)}:{self._listed.number}:{starts}:{self._dataset.fps}"

    def counts(self, names: Sequence[str]) -> list[int]:
        return [self.length] * len(names)

    def rows(self, name: str) -> Iterator[np.ndarray]:
        dataset = self._dataset
        if name in self._listed.segments:
            segment = self._listed.segments[name]
            yield from video.read_segment(segment.path, dataset.limits, segment.start, self.length, dataset.fps)
            return
        start, _ = self._span()
        shape = dataset.columns[name].shape if name in dataset.columns else ()
        with reading(self.path):
            for batch in batches(self.path, dataset.limits, [name], between=(start, start + self.length)):
                yield from to_rows(batch[name], shape, self.path, dataset.limits)

    def _span(self) -> tuple[int, int]:
        span = self._dataset.spans(self.path).get(self._listed.number)
        if span is None:
            raise InputError(f"{self.path} has no rows of episode {self._listed.number}, which the metadata puts there")
        return span


def open_lerobot(root: Path, limits: Limits) -> Source:
    """Open the data set whose `meta` and `data` folders lie in `root`."""
    with reading_metadata(root / INFO):
        info = read_json(root / INFO)
        version = str(info["codebase_version"])
        if version not in _VERSIONS:
            raise InputError(f"{root} is LeRobot {version}, and gambol reads v2.0, v2.1 and v3.0")
        dataset = _Dataset(root, info, limits)
    episodes = _episodes_v3(dataset) if version == "v3.0" else _episodes_v2(dataset)
    for episode in episodes[:1]:
        _, *videos = episode.files(dataset.videos)
        video.warn_of_hdr([path for path in videos if path.exists() and video.is_hdr(path, limits)])

    names = list(dataset.columns)
    source = Source(
        format=f"LeRobot {version}",
        episodes=list(episodes),
        cameras=dataset.cameras,
        columns=dataset.columns,
        actions=_whole_or_parts(ACTIONS, names),
        states=_whole_or_parts(_STATE_NAMES, names),
        fps=dataset.fps,
        value_names=_value_names(info["features"], dataset.columns),
    )
    name_outcomes(source, names, prefix="next.")
    source.convention = Convention(
        actions=FROM, rewards=FROM, ends=TO if source.terminations == "is_terminal" else FROM
    )
    return source


def _cameras(features: Mapping[str, Any]) -> list[str]:
    """Return the cameras, with depth maps last."""
    shapes = {
        name: tuple(feature.get("shape") or ())
        for name, feature in features.items()
        if feature["dtype"] in ("video", "image")
    }

    def is_depth_map(name: str) -> bool:
        details = features[name].get("info") or features[name].get("video_info") or {}
        return bool(details.get("is_depth_map") or details.get("video.is_depth_map"))

    return sorted(colour_first(shapes), key=is_depth_map)


def _value_names(features: Mapping[str, Any], columns: Mapping[str, Column]) -> dict[str, list[str]]:
    """Return the names of each vector's values. Writers store them as a list, a list in a list, or under "motors"."""
    found = {}
    for name, column in columns.items():
        names = features[name].get("names")
        if isinstance(names, dict):
            names = list(names.values())
        if isinstance(names, list) and len(names) == 1 and isinstance(names[0], list):
            (names,) = names
        if isinstance(names, list) and len(names) == column.width and all(isinstance(each, str) for each in names):
            found[name] = names
    return found


def _whole_or_parts(roots: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return one column such as "action", or else all its parts, such as "actions.joint.position"."""
    whole = first_of(roots, names)
    if whole is not None:
        return [whole]
    for root in roots:
        parts = [name for name in names if name.startswith((f"{root}.", f"{root}/"))]
        if parts:
            return parts
    return []


def _read_spans(table: Path, limits: Limits) -> dict[int, tuple[int, int]]:
    parts = [batch[_EPISODE].to_numpy() for batch in batches(table, limits, [_EPISODE])]
    if not parts:
        return {}
    numbers = np.concatenate(parts)
    found, firsts, counts = np.unique(numbers, return_index=True, return_counts=True)
    if np.count_nonzero(np.diff(numbers)) != len(found) - 1:
        raise ValueError("the rows of its episodes are mixed, and each episode's must lie together")
    return {
        int(number): (int(first), int(first + count))
        for number, first, count in zip(found, firsts, counts, strict=True)
    }


def _parquet_files(folder: Path) -> list[Path]:
    files, _ = walk(folder) if folder.is_dir() else ([], 0)
    return [path for path in files if path.suffix == ".parquet"]


def _episodes_v2(dataset: _Dataset) -> list[LeRobotEpisode]:
    """Each episode has a table of its own, and a video for each camera."""
    listing = dataset.root / "meta/episodes.jsonl"
    with reading_metadata(listing), listing.open(encoding="utf-8-sig") as lines:
        numbers = sorted({int(json.loads(line)[_EPISODE]) for line in lines if line.strip()})
    episodes = []
    with reading_metadata(dataset.root / INFO):
        chunk_size = int(dataset.info.get("chunks_size", _DEFAULT_CHUNK_SIZE))
        for number in numbers:
            place = {_EPISODE: number, "episode_chunk": number // chunk_size}
            segments = {
                name: _Segment(dataset.path("video_path", video_key=name, **place), start=0.0, stop=None)
                for name in dataset.videos
            }
            episodes.append(LeRobotEpisode(dataset, _Listed(number, dataset.path("data_path", **place), segments)))
    return episodes


def _episodes_v3(dataset: _Dataset) -> list[LeRobotEpisode]:
    """Tables and videos each hold many episodes."""
    listing = _read_listing_v3(dataset)
    _end_segments_at_the_next(listing)
    episodes = []
    without_rows = []
    for listed in listing:
        table = dataset.table_of(listed)
        if table is None and listed.table.exists():
            without_rows.append(listed.number)
        else:
            episodes.append(LeRobotEpisode(dataset, listed._replace(table=table or listed.table)))
    if without_rows:
        message = f"no table in {dataset.root / 'data'} has rows of episode {without_rows[0]}, which the metadata lists"
        if not episodes:
            raise InputError(message)
        log.warning(f"Skipped {len(without_rows):,} of {len(listing):,} episodes: {message}.")

    cut = [episode for episode in episodes if episode.path.exists() and episode.length < episode.table_rows]
    if cut:
        log.warning(
            f"In {len(cut):,} of {len(episodes):,} episodes a video is shorter than the table, such as {cut[0].length} "
            f"frames for {cut[0].table_rows} rows of {cut[0].path}. Leaving out the rows that have no frame."
        )
    return episodes


def _read_listing_v3(dataset: _Dataset) -> list[_Listed]:
    folder = dataset.root / "meta/episodes"
    paths = _parquet_files(folder)
    if not paths:
        raise InputError(f"{folder / 'chunk-000/file-000.parquet'} is missing")
    listing = []
    for path in paths:
        with reading_metadata(path), open_parquet(path, dataset.limits, streamed=False) as file:
            wanted = [name for name in file.schema_arrow.names if name.startswith((_EPISODE, "data/", "videos/"))]
            for row in file.read(wanted).to_pylist():
                segments = {name: _segment(dataset, row, name) for name in dataset.videos}
                listing.append(_Listed(int(row[_EPISODE]), dataset.path("data_path", **_place(row, "data")), segments))
    return listing


def _segment(dataset: _Dataset, row: Mapping[str, Any], camera: str) -> _Segment:
    prefix = f"videos/{camera}"
    start = float(row[f"{prefix}/from_timestamp"])
    stop = row.get(f"{prefix}/to_timestamp")
    if not np.isfinite([start, stop or 0]).all():
        raise ValueError(f"an episode runs from {start} s to {stop} s")
    path = dataset.path("video_path", video_key=camera, **_place(row, prefix))
    return _Segment(path, start, stop=None if stop is None else float(stop))


def _place(row: Mapping[str, Any], prefix: str) -> dict[str, int]:
    return {name: int(row[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}


def _end_segments_at_the_next(listing: Sequence[_Listed]) -> None:
    """Let no segment reach past the start of the next one in its file, whatever its `to_timestamp` says."""
    by_video = defaultdict(list)
    for listed in listing:
        for camera, segment in listed.segments.items():
            by_video[camera, segment.path].append(listed.segments)
    for (camera, _), episodes in by_video.items():
        episodes.sort(key=lambda segments: segments[camera].start)
        for earlier, later in pairwise(episodes):
            segment = earlier[camera]
            if segment.stop is None or segment.stop > later[camera].start:
                earlier[camera] = segment._replace(stop=later[camera].start)
