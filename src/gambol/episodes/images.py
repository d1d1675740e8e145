"""Image files, which have no actions.

A folder of stills is an episode, with a camera for each series of names in it. A file of several frames is one too.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from gambol.episodes.decoding import count_frames, decode_frames, decode_image
from gambol.episodes.files import reading
from gambol.episodes.pixels import colour_first, is_colour
from gambol.episodes.series import DEFAULT_CAMERA, group_into_episodes
from gambol.episodes.source import Limits, Source, StoredEpisode
from gambol.errors import InputError

SUFFIXES = (".png", ".apng", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".pnm", ".pfm")


class StillsEpisode(StoredEpisode):
    """An episode with a file for each frame of each camera."""

    def __init__(self, series: Mapping[str, list[Path]], limits: Limits) -> None:
        self.first_file = next(iter(series.values()))[0]
        self.path = self.first_file.parent
        self.cameras = list(series)
        self.series = dict(series)
        self._limits = limits

    def files(self, names: Sequence[str]) -> list[Path]:
        return [path for name in names for path in self._files_of(name)]

    def counts(self, names: Sequence[str]) -> list[int]:
        return [len(self._files_of(name)) for name in names]

    def rows(self, name: str) -> Iterator[np.ndarray]:
        for path in self._files_of(name):
            with reading(path):
                yield decode_image(path, self._limits)

    def _files_of(self, camera: str) -> list[Path]:
        if camera not in self.series:
            raise _other_cameras(self.path, self.cameras, camera)
        return self.series[camera]


class AnimationEpisode(StoredEpisode):
    """A multi-page TIFF, or an animated WebP or PNG."""

    def __init__(self, path: Path, count: int, limits: Limits) -> None:
        self.first_file = path
        self.path = path
        self.cameras = [DEFAULT_CAMERA]
        self._count = count
        self._limits = limits

    def counts(self, names: Sequence[str]) -> list[int]:
        for name in names:
            if name not in self.cameras:
                raise _other_cameras(self.path, self.cameras, name)
        return [self._count] * len(names)

    def rows(self, name: str) -> Iterator[np.ndarray]:
        return decode_frames(self.path, self._limits)


def open_images(files: Sequence[Path], limits: Limits) -> Source:
    """Open image files, which are in order. The first episode decides which cameras there are."""
    counts = {path: count_frames(path, limits) for path in files}
    stills = [path for path in files if counts[path] <= 1]
    episodes: list[StillsEpisode | AnimationEpisode] = []
    episodes += [StillsEpisode(series, limits) for series in group_into_episodes(stills)]
    episodes += [AnimationEpisode(path, count, limits) for path, count in counts.items() if count > 1]
    positions = {path: position for position, path in enumerate(files)}
    episodes.sort(key=lambda episode: positions[episode.first_file])

    source = Source("images", list(episodes), episodes[0].cameras)
    if len(source.cameras) > 1:
        shapes = {camera: next(episodes[0].rows(camera)).shape for camera in source.cameras}
        source.cameras = colour_first(shapes)
        in_colour = [camera for camera, shape in shapes.items() if is_colour(camera, shape)]
        if len(in_colour) == 1 and DEFAULT_CAMERA not in shapes:
            _call_it_image(source, in_colour[0])
    return source


def _call_it_image(source: Source, camera: str) -> None:
    """The only colour camera has the name that it would have without the depth maps or masks beside it."""
    source.cameras[source.cameras.index(camera)] = DEFAULT_CAMERA
    source.camera_aliases = {camera: DEFAULT_CAMERA}
    for episode in source.episodes:
        if isinstance(episode, StillsEpisode) and camera in episode.series:
            episode.series[DEFAULT_CAMERA] = episode.series[camera]


def _other_cameras(path: Path, cameras: Sequence[str], wanted: str) -> InputError:
    return InputError(
        f"the images of {path} form the series {', '.join(cameras)}, and those of the first episode form {wanted}. "
        "Name the files of all episodes alike."
    )
