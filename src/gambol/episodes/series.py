"""Tell from their names which image files are one camera's frames of one episode."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from os.path import commonpath
from pathlib import Path

from gambol.episodes.files import in_order, number_pattern
from gambol.errors import log

DEFAULT_CAMERA = "image"
Series = dict[str, list[Path]]  # each camera's files, in order

# A number after one of these words does not count frames.
_CAMERA_NUMBER = re.compile(r"(?<![a-z])(cam|camera|view|sensor)[-_ ]?(\d+)")
_EPISODE_NUMBER = re.compile(r"(?<![a-z])(ep|episode|traj|trajectory|demo|rollout|run|seq|take|trial|clip)[-_ ]?(\d+)")
_CAMERA_FOLDER = re.compile(r"(?<![a-z])(rgb|colou?r|depth|cam|camera|wrist|masks?)(?![a-z])", re.IGNORECASE)
# Folders named in these words alone hold one kind of picture. Depth and its kin are no episodes beside colour.
_PICTURE_WORD = re.compile(r"(rgb|colou?r|image|img|frame|ir|infrared|map)s?|cam(era)?\d*")
_MAP_WORD = re.compile(r"(depth|disparity|mask|seg|segmentation|normal|flow)s?")
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"[^\W\d_]+")


def group_into_episodes(files: Sequence[Path]) -> list[Series]:
    """Group stills, which are in order, into episodes."""
    by_folder = defaultdict(list)
    for path in files:
        by_folder[path.parent].append(path)
    found = {
        folder: [_split_cameras(episode) for episode in _split_episodes(_without_strays(paths))]
        for folder, paths in by_folder.items()
    }
    siblings = defaultdict(list)
    for folder in found:
        siblings[folder.parent].append(folder)

    episodes: list[Series] = []
    for folders in siblings.values():
        is_one_series = all(len(found[folder]) == 1 and len(found[folder][0]) == 1 for folder in folders)
        if is_one_series and _are_cameras([folder.name for folder in folders]):
            episodes.append({folder.name: found[folder][0][DEFAULT_CAMERA] for folder in folders})
        else:
            episodes += [episode for folder in folders for episode in found[folder]]
    episodes = _without_maps(episodes)
    _warn_of_two_counters(episodes)
    return episodes


def _are_cameras(folder_names: Sequence[str]) -> bool:
    """Folders such as rgb and depth, or cam0 and cam1, are one episode's cameras. Folders rgb_1 and rgb_2 are not."""
    labels = {_label(name) for name in folder_names}
    if not len(labels) == len(folder_names) > 1:
        return False
    others = [name for name in folder_names if not _CAMERA_FOLDER.search(name) and not _names_a_map(name)]
    has_map = any(_names_a_map(name) for name in folder_names)
    return not others or (has_map and all(_names_pictures(name) for name in others))


def _names_pictures(folder_name: str) -> bool:
    words = _label(folder_name)
    return bool(words) and all(_PICTURE_WORD.fullmatch(word) or _MAP_WORD.fullmatch(word) for word in words)


def _names_a_map(folder_name: str) -> bool:
    """Whether a name such as depth_images or masks says that the folder holds no colour."""
    return _names_pictures(folder_name) and any(_MAP_WORD.fullmatch(word) for word in _label(folder_name))


def _without_maps(episodes: list[Series]) -> list[Series]:
    """Leave out the folders of depth maps and masks that are no episode's camera, unless there is nothing else."""
    if not episodes:
        return episodes
    folders = [Path(commonpath([paths[0].parent for paths in episode.values()])) for episode in episodes]
    root = commonpath(folders)
    maps = [folder for folder in folders if any(_names_a_map(name) for name in folder.relative_to(root).parts)]
    if not maps or len(maps) == len(episodes):
        return episodes
    log.warning(
        f"Skipped {len(maps):,} of the folders for holding depth or masks. To read {maps[0]}, give its path as the "
        "data."
    )
    skipped = set(maps)
    return [episode for episode, folder in zip(episodes, folders, strict=True) if folder not in skipped]


def _without_strays(paths: list[Path]) -> list[Path]:
    """Leave out a few files without a number, such as preview.png, from among numbered frames."""
    strays = [path for path in paths if not _DIGIT.search(path.stem)]
    if not strays or 2 * len(strays) >= len(paths):
        return paths
    log.warning(f"Skipped {len(strays):,} of the images for having no frame number, such as {strays[0]}.")
    return [path for path in paths if _DIGIT.search(path.stem)]


def _split_episodes(paths: list[Path]) -> list[list[Path]]:
    """Split names such as ep3_frame12 by their episode."""
    episodes = defaultdict(list)
    for path in paths:
        stem = path.stem.lower()
        marked = _EPISODE_NUMBER.search(stem)
        if marked is None or not _counters(_EPISODE_NUMBER.sub("", stem, count=1)):
            return [paths]
        episodes[marked[1], int(marked[2])].append(path)
    return list(episodes.values())


def _split_cameras(paths: list[Path]) -> Series:
    """Files whose names have the same words are one camera's."""
    groups = defaultdict(list)
    has_twin_names = len({path.stem for path in paths}) < len(paths)  # such as 1.jpg in colour and 1.png of depth
    for path in paths:
        groups[_label(path.name if has_twin_names else path.stem)].append(path)
    sequence = in_order(paths) if len(groups) == 1 else _as_one_sequence(paths, list(groups.values()))
    if sequence is not None:
        return {DEFAULT_CAMERA: sequence}
    shared_words = set.intersection(*(set(label) for label in groups))
    names = ["_".join(word for word in label if word not in shared_words) or DEFAULT_CAMERA for label in groups]
    if len(set(names)) < len(names):
        names = ["_".join(label) for label in groups]
    cameras = sorted(zip(names, groups.values(), strict=True), key=lambda camera: len(camera[1]) == 1)
    return {name: in_order(group) for name, group in cameras}  # a lone picture is not the default


def _as_one_sequence(paths: Sequence[Path], groups: Sequence[Sequence[Path]]) -> list[Path] | None:
    """Put the files in order if the words in their names only describe each frame, as in 0_reach, 1_reach, 2_grasp.

    Return None if the `groups`, each of names with the same words, are cameras. Those share numbers, or take turns.
    """
    if not all(_counters(path.stem) for path in paths):
        return in_order(paths)
    pattern = number_pattern(paths)
    numbers = {path: tuple(Decimal(text) for text in pattern.findall(_frame_part(path.stem))) for path in paths}
    if len(set(numbers.values())) < len(paths):
        return None
    by_number = sorted(paths, key=lambda path: numbers[path])
    gaps = {numbers[later][0] - numbers[earlier][0] for earlier, later in pairwise(by_number)}
    is_even = len(gaps) == 1 and 0 not in gaps
    if 2 * len(groups) > len(paths):
        return by_number if is_even else in_order(paths)

    group_of = {path: number for number, group in enumerate(groups) for path in group}
    turns = [group_of[path] for path in by_number]
    if turns[len(groups) :] == turns[: -len(groups)]:
        return None
    changes = sum(earlier != later for earlier, later in pairwise(turns))
    begin_alike = len({_DIGIT.split(path.stem)[0] for path in paths}) == 1
    are_phases = begin_alike and changes == len(groups) - 1
    return by_number if is_even or are_phases else None


def _label(name: str) -> tuple[str, ...]:
    """Return the words of a name, with a camera's number but without the others."""
    name = name.lower()
    cameras = [f"{word}{number}" for word, number in _CAMERA_NUMBER.findall(name)]
    if not _counters(name) and not _CAMERA_NUMBER.fullmatch(name):
        cameras = []
    return (*cameras, *_WORD.findall(_frame_part(name)))


def _frame_part(name: str) -> str:
    return _CAMERA_NUMBER.sub(" ", name.lower())


def _counters(name: str) -> list[str]:
    """Return the numbers in a name that may count frames."""
    return re.findall(r"\d+", _frame_part(name))


def _warn_of_two_counters(episodes: Sequence[Series]) -> None:
    """Names such as 3_12 may count cameras or episodes with one number, or be a time in seconds and frames."""
    for episode in episodes:
        paths = next(iter(episode.values()))
        pattern = number_pattern(paths)
        numbers = [pattern.findall(_frame_part(path.stem)) for path in paths]
        if len({len(row) for row in numbers}) > 1:
            continue
        varying = [count for count in (len(set(place)) for place in zip(*numbers, strict=True)) if count > 1]
        if len(varying) == 2 and max(varying) < len(paths):
            log.warning(
                f"Two numbers count up in names such as {paths[-1]}. Reading the files as one sequence; if a number "
                "counts cameras or episodes, put cam or ep before it, or give each episode a folder."
            )
            return
