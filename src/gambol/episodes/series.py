"""Tell from their names which image files are one camera's frames of one episode."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

from gambol.episodes.files import in_order, number_pattern
from gambol.errors import log

DEFAULT_CAMERA = "image"
Series = dict[str, list[Path]]  # each camera's files, in order

# A number after one of these words does not count frames.
_CAMERA_NUMBER = re.compile(r"(?<![a-z])(cam|camera|view|sensor)[-_ ]?(\d+)")
_EPISODE_NUMBER = re.compile(r"(?<![a-z])(ep|episode|traj|trajectory|demo|rollout|run|seq|take|trial|clip)[-_ ]?(\d+)")
_CAMERA_FOLDER = re.compile(r"(?<![a-z])(rgb|colou?r|depth|cam|camera|wrist|masks?)(?![a-z])", re.IGNORECASE)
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
    _warn_of_two_counters(episodes)
    return episodes


def _are_cameras(folder_names: Sequence[str]) -> bool:
    """Folders such as rgb and depth, or cam0 and cam1, are one episode's cameras. Folders rgb_1 and rgb_2 are not."""
    labels = {_label(name) for name in folder_names}
    return len(labels) == len(folder_names) > 1 and all(_CAMERA_FOLDER.search(name) for name in folder_names)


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
    if len(groups) == 1 or _is_one_sequence(paths, len(groups)):
        return {DEFAULT_CAMERA: in_order(paths)}
    shared_words = set.intersection(*(set(label) for label in groups))
    names = ["_".join(word for word in label if word not in shared_words) or DEFAULT_CAMERA for label in groups]
    if len(set(names)) < len(names):
        names = ["_".join(label) for label in groups]
    return {name: in_order(group) for name, group in zip(names, groups.values(), strict=True)}


def _is_one_sequence(paths: Sequence[Path], label_count: int) -> bool:
    """Whether the words in the names only describe each frame, as in 0_reach, 1_reach, 2_grasp."""
    counters = [_counters(path.stem.lower()) for path in paths]
    if not all(counters):
        return True
    firsts = sorted(int(numbers[0]) for numbers in counters)
    gaps = {later - earlier for earlier, later in pairwise(firsts)}
    if 0 in gaps:
        pattern = number_pattern(paths)
        numbers = [tuple(Decimal(text) for text in pattern.findall(_frame_part(path.stem))) for path in paths]
        return len(set(numbers)) == len(paths) and 2 * label_count > len(paths)
    return len(gaps) == 1 or 2 * label_count > len(paths)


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
