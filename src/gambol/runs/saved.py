"""Finding the checkpoint that a path means, and saving a trained thing on its own."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.errors import InputError
from gambol.runs import hub
from gambol.runs.checkpoint import AGENT, Checkpoint, read_checkpoint, write_checkpoint
from gambol.runs.folder import RunFolder

POLICY_FILE, WORLD_FILE = "policy.safetensors", "world.safetensors"
_USES = {
    POLICY_FILE: (
        "policy",
        'agent = gambol.load("hf://OWNER/NAME")\naction, state = agent.predict(observation, state)',
    ),
    WORLD_FILE: ("world model", 'world = gambol.load("hf://OWNER/NAME")\nframes = world.predict(context, actions)'),
}
_PRIVATE = ("address", "init", "objects", "weights")  # hosts and paths, which a public card does not show


def holds_saved(name: str) -> bool:
    """Whether a name that might be an env's is the path of a run or of a saved model."""
    path = Path(os.path.expanduser(name))
    return (
        values.is_on_hub(name)
        or path.suffix == ".safetensors"
        or RunFolder(path).holds_run()
        or os.path.isfile(path / WORLD_FILE)
    )


def find_checkpoint(path: str | os.PathLike[str], checkpoint: str | None = None) -> tuple[Path, Checkpoint]:
    """Of a run, "latest" or "best"; if unset, an agent's latest and a world model's best."""
    if values.is_on_hub(path):
        path = hub.download(str(path), (POLICY_FILE, WORLD_FILE))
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


def save_alone(path: str | os.PathLike[str], checkpoint: Checkpoint, facts: Mapping[str, Any]) -> None:
    """Into the folder `path`, or as that file if it ends in .safetensors. `facts` go on a folder's card."""
    target = Path(parse_value(values.path, path, "path"))
    own, other = (POLICY_FILE, WORLD_FILE) if checkpoint.header.kind == AGENT else (WORLD_FILE, POLICY_FILE)
    if RunFolder(target).holds_run():
        raise InputError(f"{target} holds a run, which `load` would read instead. Save elsewhere.")
    if os.path.exists(target / other):
        raise InputError(f"{target} holds {other}, and `load` reads one thing from a folder. Save elsewhere.")
    write_checkpoint(target if target.suffix == ".safetensors" else target / own, checkpoint)
    if target.suffix != ".safetensors":
        options = {name: value for name, value in checkpoint.header.options.items() if name not in _PRIVATE}
        hub.write_card(target, *_USES[own], {**facts, "steps taken": f"{checkpoint.step:,}", **options})
