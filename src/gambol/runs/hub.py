"""Saved models on the Hugging Face hub, and the card that describes one there."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gambol.config.values import HUB
from gambol.errors import GambolError, InputError
from gambol.storage import write_atomically
from gambol.version import __version__

_MARK = "<!-- Saving again rewrites this card. Delete this line to keep your own words. -->"


def download(address: str, names: tuple[str, ...]) -> Path:
    """The first of these files at hf://OWNER/NAME[@REVISION][/FOLDER], or the .safetensors file that it names."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError, RepositoryNotFoundError
    from huggingface_hub.errors import RevisionNotFoundError as NoRevision

    if not (match := re.fullmatch(rf"{HUB}([\w.-]+/[\w.-]+)(?:@([^/]+))?((?:/\w[^/]*)*)/?", address.strip())):
        raise InputError(f"expected {HUB}OWNER/NAME, perhaps followed by @REVISION and /PATH; got {address}")
    repository, revision, place = match.groups()
    files = [place] if place.endswith(".safetensors") else [f"{place}/{name}" for name in names]
    for file in files:
        try:
            return Path(hf_hub_download(repository, file[1:], revision=revision, library_name="gambol"))
        except (RepositoryNotFoundError, NoRevision):
            raise InputError(f"the hub has no {address}. If it is private, log in with `hf auth login`.") from None
        except Exception as error:  # the hub's own, and those of its HTTP client
            is_unreachable = isinstance(error, LocalEntryNotFoundError) or not isinstance(error, EntryNotFoundError)
            if is_unreachable and file is files[-1]:  # until then, the next may be in the cache
                raise GambolError(f"cannot fetch {address}: {str(error).strip().splitlines()[0]}") from error
    raise InputError(f"{address} holds no {' or '.join(file[1:] for file in files)}, so gambol did not save it")


def write_card(folder: Path, kind: str, use: str, facts: Mapping[str, Any]) -> None:
    """A README.md that is someone's own is left alone."""
    path = folder / "README.md"
    if path.exists() and _MARK.encode() not in path.read_bytes():
        return
    tags = "reinforcement-learning, gambol" + (", world-model" if kind != "policy" else "")
    width = max(map(len, facts))
    # An indented block is never read as markup, whatever a name holds.
    listed = "\n".join(f"    {name:{width}}  {' '.join(str(value).split())}" for name, value in facts.items())
    header = f"---\nlibrary_name: gambol\npipeline_tag: reinforcement-learning\ntags: [{tags}]\n---\n{_MARK}"
    code = f"```python\nimport gambol\n\n{use}\n```"
    text = f"{header}\n\n# A {kind} trained with gambol {__version__}\n\n{code}\n\n## Training\n\n{listed}\n"
    write_atomically(path, text.encode(errors="replace"))
