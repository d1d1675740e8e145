"""Finding the checkpoint that a path means, and saving a trained model on its own."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gambol import hub
from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.errors import InputError
from gambol.runs.card import ModelKind, write_card
from gambol.runs.checkpoint import POLICY_KINDS, Checkpoint, read_checkpoint, write_checkpoint
from gambol.runs.folder import RunFolder
from gambol.storage import holds_tree

POLICY_FILE = "policy.safetensors"
WORLD_FILE = "world.safetensors"
_CARDS = {
    POLICY_FILE: ModelKind(
        noun="policy",
        tags=("reinforcement-learning", "gambol"),
        usage='agent = gambol.load("hf://OWNER/NAME")\naction, state = agent.predict(observation, state)',
    ),
    WORLD_FILE: ModelKind(
        noun="world model",
        tags=("reinforcement-learning", "gambol", "world-model"),
        usage='world = gambol.load("hf://OWNER/NAME")\nframes = world.predict(context, actions)',
    ),
}
# Hosts, paths and projects, which are kept off a public card.
_PRIVATE_OPTIONS = ("address", "demos", "init", "objects", "tracker_project", "weights")


def holds_saved(name: str) -> bool:
    """Whether a name that might be an env's is the path of a run or of a saved model."""
    path = Path(os.path.expanduser(name))
    return (
        hub.is_address(name)
        or path.suffix == ".safetensors"
        or RunFolder(path).holds_run()
        or os.path.isfile(path / WORLD_FILE)
    )


def holds_world(name: str) -> bool:
    """As `holds_saved`, but not for an agent's run, whose folder may well be named after its env."""
    folder = RunFolder(Path(os.path.expanduser(name)))
    return folder.holds_world() if folder.holds_run() else holds_saved(name)


def find_checkpoint(path: str | os.PathLike[str], checkpoint: str | None = None) -> tuple[Path, Checkpoint]:
    """Read the checkpoint of a run, a saved model or an address on the hub, and return its file too.

    Of a run, `checkpoint` is "latest" or "best". If it is unset, an agent gives its latest and a world model its best.
    """
    if hub.is_address(path):
        path = hub.download_weights(str(path), (POLICY_FILE, WORLD_FILE))
    source = Path(parse_value(values.path, path, "path"))
    which = checkpoint and parse_value(values.choice("latest", "best"), checkpoint, "checkpoint")
    folder = RunFolder(source)
    if folder.holds_run():
        is_best = which == "best" or (not which and folder.best.exists() and folder.holds_world())
        return folder.read_best() if is_best else folder.read_latest()
    if folder.sweep.is_file():
        raise InputError(f"{source} holds a sweep; name one of the runs inside it")
    if which == "best":
        raise InputError(f"{source} is not a run folder, so it has no best checkpoint")
    for file in (source, source / POLICY_FILE, source / WORLD_FILE):
        if os.path.isfile(file):
            return file, read_checkpoint(file)
    raise InputError(f"found no run or saved policy at {path}, and no world model either")


def save_alone(path: str | os.PathLike[str], checkpoint: Checkpoint, facts: Mapping[str, Any]) -> None:
    """Save into the folder `path`, or as that file if it ends in .safetensors. `facts` go on a folder's card."""
    target = Path(parse_value(values.output_path, path, "path"))
    is_agent = checkpoint.header.kind in POLICY_KINDS
    own_file = POLICY_FILE if is_agent else WORLD_FILE
    other_file = WORLD_FILE if is_agent else POLICY_FILE
    if RunFolder(target).holds_run():
        raise InputError(f"{target} holds a run, which `load` would read instead. Save elsewhere.")
    if os.path.exists(target / other_file):
        raise InputError(f"{target} holds {other_file}, and `load` reads one thing from a folder. Save elsewhere.")
    if target.suffix == ".safetensors":
        write_checkpoint(target, checkpoint)
        return
    if os.path.exists(target / own_file) and not holds_tree(target / own_file):
        raise InputError(
            f"{target / own_file} is there already, and is not a model that gambol saved. Save elsewhere, or give that "
            "file's own path to replace it."
        )
    write_checkpoint(target / own_file, checkpoint)
    options = {name: value for name, value in checkpoint.header.options.items() if name not in _PRIVATE_OPTIONS}
    write_card(target, _CARDS[own_file], {**facts, "steps taken": f"{checkpoint.step:,}", **options})
