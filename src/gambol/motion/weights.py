"""A backbone's pretrained weights, from a safetensors file on disk or on the Hugging Face hub."""

import os
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from gambol import hub
from gambol.config import values
from gambol.errors import GambolError, InputError
from gambol.motion.backbones import Backbone

_FILE = "model.safetensors"
_CONVERT = "Convert torchvision's with safetensors.torch.save_file(model.state_dict(), 'model.safetensors')."


def load_weights(name: str, backbone: Backbone, source: str | os.PathLike[str] | None) -> dict[str, Tensor]:
    """Read the tensors that `backbone` needs from `source`, or else from the backbone's own repository."""
    if source is None and backbone.repository is None:
        raise InputError(f"{name} needs --weights: a folder, a .safetensors file or {hub.PREFIX}OWNER/NAME. {_CONVERT}")
    place = f"{hub.PREFIX}{backbone.repository}" if source is None else os.fspath(source)
    path = _download(name, place) if hub.is_address(place) else _find(Path(values.path(place)))
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            stored = set(file.keys())
            for key, shape in backbone.shapes.items():
                found = tuple(file.get_slice(key).get_shape()) if key in stored else "missing"
                if found != shape:
                    raise InputError(f"{place} does not hold the backbone of {name}: {key} is {found}, not {shape}")
            weights = {key: file.get_tensor(key).float() for key in backbone.shapes}
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path} is not a safetensors file ({error}), and gambol unpickles nothing. {_CONVERT}"
        ) from error
    return {key: _channels_last(tensor) for key, tensor in weights.items()}


def _channels_last(tensor: Tensor) -> Tensor:
    """Lay out a convolution's kernel (out, in, height, width) with its channels last, and leave other tensors."""
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _find(path: Path) -> Path:
    """The file that a local path means: itself, or the one file of weights in that folder."""
    if not path.exists():
        raise InputError(f"found no weights at {path}; for the hub, write {hub.PREFIX}OWNER/NAME")
    if not path.is_dir():
        return path
    if (path / _FILE).exists():
        return path / _FILE
    found = sorted(path.glob("[!.]*.safetensors"))
    if not found:
        raise InputError(f"{path} holds 0 .safetensors files; name one. {_CONVERT}")
    if len(found) > 1:
        raise InputError(f"{path} holds {len(found)} .safetensors files; name one.")
    return found[0]


def _download(name: str, address: str) -> Path:
    try:
        return hub.download_weights(address, [_FILE])
    except GambolError as error:
        advice = f"Give a folder that holds the weights of {name} with --weights, or choose another distance."
        raise type(error)(f"{error}\n{advice}") from error.__cause__
