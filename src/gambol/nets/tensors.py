"""Moving between numpy, torch and devices."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.errors import InputError

_MAX_ROWS_PER_PASS = 4096
_MAX_VALUES_PER_PASS = 2**19


def checked_device(name: Any) -> torch.device:
    """Return the device of that name, or refuse one that this machine lacks."""
    device = torch.device(parse_value(values.device, str(name), "device"))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name}: torch {torch.__version__} sees {torch.cuda.device_count()} CUDA devices")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError(f"device {name}: torch {torch.__version__} finds no Apple GPU")
    return device


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Put an array on a device. On the CPU the tensor shares its memory, and elsewhere float64 becomes float32."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    if tensor.dtype == torch.float64:  # Apple's GPUs have no float64.
        tensor = tensor.float()
    return tensor.to(device)


def frames_to_tensor(frames: np.ndarray, device: torch.device) -> Tensor:
    """Turn uint8 frames (..., H, W, 3) into float (..., 3, H, W) in [0, 1]."""
    return to_tensor(frames, device).movedim(-1, -3).contiguous() / 255


def to_tensors(arrays: Mapping[str, np.ndarray], device: torch.device) -> dict[str, Tensor]:
    return {name: to_tensor(array, device) for name, array in arrays.items()}


def to_nested_tensors(tree: Any, device: torch.device) -> Any:
    """Turn the arrays in nested mappings and sequences into tensors."""
    if isinstance(tree, Mapping):
        return {key: to_nested_tensors(value, device) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(to_nested_tensors(value, device) for value in tree)
    return to_tensor(tree, device) if isinstance(tree, np.ndarray) else tree


def rows_per_pass(features: int) -> int:
    """Return how many rows to send through a network at once, so that the activations stay in the CPU's cache."""
    return max(1, min(_MAX_ROWS_PER_PASS, _MAX_VALUES_PER_PASS // features))


def to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """Copy tensors into arrays that share no memory with them."""
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def to_plain(tree: Any) -> Any:
    """Turn the tensors in nested mappings and sequences into arrays, which can be stored."""
    if isinstance(tree, Mapping):
        return {key: to_plain(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [to_plain(value) for value in tree]
    return tree.detach().cpu().numpy() if isinstance(tree, Tensor) else tree


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Let torch use `count` threads within the block."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
