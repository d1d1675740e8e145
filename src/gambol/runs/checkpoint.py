"""A checkpoint: named component states, with the run's kind, a format version and the resolved options."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gambol.errors import InputError
from gambol.storage import DamagedFileError, Tree, check_version, encode_tree, read_tree, write_atomically
from gambol.version import __version__

FORMAT_VERSION = 1
AGENT, WORLD, TUNING = "agent", "world", "tuning"
_SUBJECTS = {AGENT: "env", WORLD: "data", TUNING: "data"}  # the key under which each kind names what it learns from


class Header(NamedTuple):
    """What config.json holds, and what each checkpoint starts with."""

    kind: str
    subject: str
    options: Tree

    def to_json(self) -> Tree:
        versions = {"format_version": FORMAT_VERSION, "kind": self.kind, "gambol": __version__}
        return versions | {_SUBJECTS[self.kind]: self.subject, "options": self.options}


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    step: int
    components: Tree


def parse_header(document: Tree, path: Path) -> Header:
    check_version(document, FORMAT_VERSION, path)
    if not isinstance(kind := document.get("kind"), str) or kind not in _SUBJECTS:
        raise InputError(f"{path} is of kind {kind!r}, and this gambol reads only {', '.join(_SUBJECTS)}")
    if not isinstance(document.get(_SUBJECTS[kind]), str) or not isinstance(document.get("options"), dict):
        raise DamagedFileError(f"{path} lacks its {_SUBJECTS[kind]} or its options")
    return Header(kind, document[_SUBJECTS[kind]], document["options"])


def write_checkpoint(path: Path, checkpoint: Checkpoint, *, keep_old_as: Path | None = None) -> None:
    tree = checkpoint.header.to_json() | {"step": checkpoint.step} | checkpoint.components
    write_atomically(path, encode_tree(tree), keep_old_as=keep_old_as)


def read_checkpoint(path: Path) -> Checkpoint:
    tree = read_tree(path)
    header = parse_header(tree, path)
    if not isinstance(tree.get("step"), int):
        raise DamagedFileError(f"{path} lacks its step")
    components = {name: state for name, state in tree.items() if name not in (*header.to_json(), "step")}
    return Checkpoint(header, tree["step"], components)
