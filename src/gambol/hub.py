"""Addresses on the Hugging Face hub. Parsing and fetching are `huggingface_hub`'s, which is imported at first use."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from gambol.errors import GambolError, InputError
from gambol.version import __version__

if TYPE_CHECKING:
    from huggingface_hub import HfUri

PREFIX = "hf://"
_WEB_PREFIXES = ("https://huggingface.co/", "https://hf.co/")


def is_address(value: object) -> bool:
    """Whether a value names a place on the hub, as hf://... or as the address of its web page."""
    return isinstance(value, str) and value.strip().startswith((PREFIX, *_WEB_PREFIXES))


def parse_address(address: str) -> "HfUri":
    """Split hf://[TYPE/]OWNER/NAME[@REVISION][/PATH] into its parts."""
    from huggingface_hub import parse_hf_uri

    try:
        uri = parse_hf_uri(address.strip())
    except ValueError as error:
        raise InputError(f"expected {PREFIX}[datasets/]OWNER/NAME[@REVISION][/PATH]. {error}") from None
    if uri.is_bucket:
        raise InputError(f"{address} is a bucket, and gambol reads repositories. Copy it with `hf buckets sync`.")
    if ".." in PurePosixPath(uri.path_in_repo).parts:
        raise InputError(f"{address} has '..' in its path; write the path from the top of OWNER/NAME")
    return uri


def download_weights(address: str, names: Sequence[str]) -> Path:
    """Fetch the .safetensors file that an address names, or else the first of `names` in the folder that it names."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    uri = parse_address(address)
    place = PurePosixPath(uri.path_in_repo)
    files = [str(place)] if place.suffix == ".safetensors" else [str(place / name) for name in names]
    with _reporting(address):
        unreachable = None
        for file in files:
            try:
                found = hf_hub_download(
                    uri.id,
                    file,
                    repo_type=uri.type,
                    revision=uri.revision,
                    library_name="gambol",
                    library_version=__version__,
                )
                return Path(found)
            except LocalEntryNotFoundError as error:  # the hub did not answer, but the next file may be in the cache
                unreachable = error
            except EntryNotFoundError:
                continue
        if unreachable is not None:
            raise unreachable
    raise InputError(f"{address} holds no {' or '.join(files)}")


def download_data(address: str) -> Path:
    """Fetch the repository, folder or file that an address names into the hub's cache, and return its path there."""
    from huggingface_hub import snapshot_download

    uri = parse_address(address)
    pattern = glob.escape(uri.path_in_repo)
    with _reporting(address):
        snapshot = snapshot_download(
            uri.id,
            repo_type=uri.type,
            revision=uri.revision,
            allow_patterns=[pattern, f"{pattern}/*"] if pattern else None,
            library_name="gambol",
            library_version=__version__,
        )
    path = Path(snapshot, uri.path_in_repo)
    if not path.exists():
        raise InputError(f"{address}: the repository holds no {uri.path_in_repo or 'files'}")
    return path


@contextmanager
def _reporting(address: str) -> Iterator[None]:
    """Pass on what the hub reports. A wrong address or a missing right is bad input, and all else is a failure."""
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:  # a kind of RepositoryNotFoundError, so it comes first
        raise InputError(
            f"{address} is gated. Ask for access on its page, and log in with `hf auth login`. {_one_line(error)}"
        ) from error
    except errors.RepositoryNotFoundError as error:
        is_model = parse_address(address).type == "model"
        hint = f" A data set's address starts with {PREFIX}datasets/." if is_model else ""
        raise InputError(f"the hub has no {address}. If it is private, log in with `hf auth login`.{hint}") from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{address}: the repository has no revision {parse_address(address).revision}") from error
    except Exception as error:  # the hub's own, and those of its HTTP client, whose kinds vary with its version
        raise GambolError(f"cannot fetch {address}: {_one_line(error)}") from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
