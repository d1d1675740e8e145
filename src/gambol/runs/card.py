"""The card that describes a saved model on the Hugging Face hub."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gambol.storage import write_atomically
from gambol.version import __version__

_MARK = "<!-- Saving again rewrites this card. Delete this line to keep your own words. -->"


class ModelKind(NamedTuple):
    """What a card says of every model of one kind."""

    noun: str
    tags: tuple[str, ...]
    usage: str  # lines of Python


def write_card(folder: Path, kind: ModelKind, facts: Mapping[str, Any]) -> None:
    """Write the folder's README.md, unless it holds one that is someone's own."""
    path = folder / "README.md"
    if path.exists() and _MARK.encode() not in path.read_bytes():
        return
    width = max(map(len, facts))
    lines = [
        "---",
        "library_name: gambol",
        "pipeline_tag: reinforcement-learning",
        f"tags: [{', '.join(kind.tags)}]",
        "---",
        _MARK,
        "",
        f"# A {kind.noun} trained with gambol {__version__}",
        "",
        f"```python\nimport gambol\n\n{kind.usage}\n```",
        "",
        "## Training",
        "",
        # An indented block is never read as markup, whatever a name holds.
        *(f"    {name:{width}}  {' '.join(str(value).split())}" for name, value in facts.items()),
    ]
    write_atomically(path, ("\n".join(lines) + "\n").encode(errors="replace"))
