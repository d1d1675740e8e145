"""A checkpoint: named component states, with the run's kind, a format version and the resolved options."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gambol.errors import InputError
from gambol.storage import DamagedFileError, Tree, check_version, encode_tree, read_tree, write_atomically
from gambol.version import __version__

FORMAT_VERSION = 1

# The kinds of run, and the key under which each names what it learns from.
AGENT = "agent"
WORLD = "world"
TUNING = "tuning"
IMITATION = "imitation"
LOOP = "loop"
POLICY_KINDS = (AGENT, IMITATION)
_SUBJECT_KEYS = {AGENT: "env", IMITATION: "data", WORLD: "data", TUNING: "data", LOOP: "env"}


class Header(NamedTuple):
    """What config.json holds, and what each checkpoint starts with."""

    kind: str
    subject: str  # the name of the env, or the path of the data
    options: Tree

    def to_json(self) -> Tree:
        return {
            "format_version": FORMAT_VERSION,
            "kind": self.kind,
            "gambol": __version__,
            _SUBJECT_KEYS[self.kind]: self.subject,
            "options": self.options,
        }


@dataclass(frozen=True)
class Checkpoint:
    """The state of a run after `step` steps, by the names of its components."""

    header: Header
    step: int
    components: Tree

    def encode(self) -> bytes:
        """The content of its safetensors file."""
        return encode_tree(self.header.to_json() | {"step": self.step} | self.components)


def parse_header(document: Tree, path: Path) -> Header:
    """Check and read the header of a config or a checkpoint. `path` is named in errors."""
    check_version(document, FORMAT_VERSION, path)
    kind = document.get("kind")
    if not isinstance(kind, str) or kind not in _SUBJECT_KEYS:
        raise InputError(f"{path} is of kind {kind!r}, and this gambol reads only {', '.join(_SUBJECT_KEYS)}")
    subject = document.get(_SUBJECT_KEYS[kind])
    options = document.get("options")
    if not isinstance(subject, str) or not isinstance(options, dict):
        raise DamagedFileError(f"{path} lacks its {_SUBJECT_KEYS[kind]} or its options")
    return Header(kind, subject, options)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write a checkpoint outside a run, whole or not at all. A run's own go through its `RunFolder`."""
    write_atomically(path, checkpoint.encode())


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint. One that is cut short or altered raises `DamagedFileError`."""
    tree = read_tree(path)
    header = parse_header(tree, path)
    if not isinstance(tree.get("step"), int):
        raise DamagedFileError(f"{path} lacks its step")
    components = {name: state for name, state in tree.items() if name not in (*header.to_json(), "step")}
    return Checkpoint(header, tree["step"], components)
