"""Finding the checkpoint that a path means, and saving a trained thing on its own."""

import os
from pathlib import Path

from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.errors import InputError
from gambol.runs.checkpoint import AGENT, Checkpoint, read_checkpoint, write_checkpoint
from gambol.runs.folder import RunFolder

POLICY_FILE, WORLD_FILE = "policy.safetensors", "world.safetensors"


def holds_saved(name: str) -> bool:
    """Whether a name that might be an env's is the path of a run or of a saved model."""
    path = Path(os.path.expanduser(name))
    return path.suffix == ".safetensors" or RunFolder(path).holds_run() or os.path.isfile(path / WORLD_FILE)


def find_checkpoint(path: str | os.PathLike[str], checkpoint: str | None = None) -> tuple[Path, Checkpoint]:
    """Of a run, "latest" or "best"; if unset, an agent's latest and a world model's best."""
    source = Path(parse_value(values.path, path, "path"))
    which = checkpoint and parse_value(values.choice("latest", "best"), checkpoint, "checkpoint")
    folder = RunFolder(source)
    if folder.holds_run():
        is_best = which == "best" or (not which and folder.best.exists() and folder.holds_world())
        return folder.read_best() if is_best else folder.read_latest()
    if folder.sweep.is_file():
        raise InputError(f"{source} holds a sweep; name one of the runs inside it")
    if which == "best":
        raise InputError(f"{source} is no run folder, so it has no best checkpoint")
    for file in (source, source / POLICY_FILE, source / WORLD_FILE):
        if os.path.isfile(file):
            return file, read_checkpoint(file)
    raise InputError(f"found no run or saved policy at {path}, and no world model")


def save_alone(path: str | os.PathLike[str], checkpoint: Checkpoint) -> Path:
    """Into the folder `path`, or as that file if it ends in .safetensors. Returns the file."""
    target = Path(parse_value(values.path, path, "path"))
    own, other = (POLICY_FILE, WORLD_FILE) if checkpoint.header.kind == AGENT else (WORLD_FILE, POLICY_FILE)
    if RunFolder(target).holds_run():
        raise InputError(f"{target} holds a run, which `load` would read instead. Save elsewhere.")
    if os.path.exists(target / other):
        raise InputError(f"{target} holds {other}, and `load` reads one thing from a folder. Save elsewhere.")
    target = target if target.suffix == ".safetensors" else target / own
    write_checkpoint(target, checkpoint)
    return target
