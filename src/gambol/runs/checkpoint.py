"""A checkpoint: named component states, with the run's kind, a format version and the resolved options."""

from dataclasses import dataclass
from pathlib import Path

from gambol.errors import InputError
from gambol.storage import DamagedFileError, Tree, check_version, encode_tree, read_tree, write_atomically
from gambol.version import __version__

FORMAT_VERSION = 1
KIND = "agent"


@dataclass(frozen=True)
class Checkpoint:
    env: str
    options: Tree
    step: int
    components: Tree


def header(env: str, options: Tree) -> Tree:
    """What config.json holds, and what each checkpoint starts with."""
    return {"format_version": FORMAT_VERSION, "kind": KIND, "gambol": __version__, "env": env, "options": options}


def check_header(document: Tree, path: Path) -> None:
    check_version(document, FORMAT_VERSION, path)
    if document.get("kind") != KIND:
        raise InputError(f"{path} is of kind {document.get('kind')!r}, and this gambol reads only {KIND!r}")
    if not isinstance(document.get("env"), str) or not isinstance(document.get("options"), dict):
        raise DamagedFileError(f"{path} lacks its env or its options")


def write_checkpoint(path: Path, checkpoint: Checkpoint, *, keep_old_as: Path | None = None) -> None:
    tree = header(checkpoint.env, checkpoint.options) | {"step": checkpoint.step} | checkpoint.components
    write_atomically(path, encode_tree(tree), keep_old_as=keep_old_as)


def read_checkpoint(path: Path) -> Checkpoint:
    tree = read_tree(path)
    check_header(tree, path)
    if not isinstance(tree.get("step"), int):
        raise DamagedFileError(f"{path} lacks its step")
    components = {name: state for name, state in tree.items() if name not in (*header("", {}), "step")}
    return Checkpoint(tree["env"], tree["options"], tree["step"], components)
