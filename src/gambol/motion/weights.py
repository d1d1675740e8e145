"""A backbone's pretrained weights, from a safetensors file on disk or on the Hugging Face hub."""

import os
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from gambol.config import values
from gambol.config.values import HUB
from gambol.errors import GambolError, InputError
from gambol.motion.backbones import Backbone

_FILE = "model.safetensors"
_CONVERT = "Convert torchvision's with safetensors.torch.save_file(model.state_dict(), 'model.safetensors')."


def load_weights(name: str, backbone: Backbone, source: str | os.PathLike[str] | None) -> dict[str, Tensor]:
    if source is None and backbone.repository is None:
        raise InputError(f"{name} needs --weights: a folder, a .safetensors file or {HUB}OWNER/NAME. {_CONVERT}")
    place = f"{HUB}{backbone.repository}" if source is None else os.fspath(source)
    path = _download(name, place.removeprefix(HUB)) if values.is_on_hub(place) else _find(Path(values.path(place)))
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
            f"{path} is no safetensors file ({error}), and gambol unpickles nothing. {_CONVERT}"
        ) from error
    return {key: x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for key, x in weights.items()}


def _find(path: Path) -> Path:
    if not path.is_dir():
        if not path.exists():
            raise InputError(f"found no weights at {path}; for the hub, write {HUB}OWNER/NAME")
        return path
    found = [path / _FILE] if (path / _FILE).exists() else sorted(path.glob("[!.]*.safetensors"))
    if len(found) != 1:
        raise InputError(f"{path} holds {len(found)} .safetensors files; name one. " + _CONVERT * (not found))
    return found[0]


def _download(name: str, repository: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, _FILE))
    except Exception as error:  # the hub's own, and those of its HTTP client
        cause = str(error).strip().partition("\n")[0]
        raise GambolError(
            f"cannot fetch the weights of {name} from {HUB}{repository}: {cause}\n"
            "Give a folder that holds them with --weights, or choose another distance."
        ) from error
