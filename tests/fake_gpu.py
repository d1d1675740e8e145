"""A stand-in for a CUDA device, which computes on the CPU and keeps CUDA's rules about where tensors may meet.

Memory that was asked for on "cuda" is marked. Its tensors report that device, refuse `.numpy()`, and refuse to meet a
tensor or a generator of the CPU. Every read by the host is listed. It says nothing about CUDA's kernels or its speed.
"""

from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CUDA = torch.device("cuda:0")
READ_VALUES = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__"}
WAIT_FOR_A_RESULT = {"nonzero", "argwhere", "masked_select", "unique", "bincount", "equal", "allclose"}
IGNORE_DEVICES = {"__set__", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type", "_parse_to"}
IN_PLACE = {"__iadd__", "__isub__", "__imul__", "__itruediv__", "__ior__", "__iand__"}
RealGenerator = torch.Generator


class Read(NamedTuple):
    """The host has waited for the device, and got this many values."""

    operation: str
    values: int


class Generator(RealGenerator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_gpu = is_cuda(device)

    @property
    def device(self):
        return CUDA if self.on_gpu else torch.device("cpu")


def is_cuda(device):
    return str(device).startswith("cuda")


def on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "on_gpu")


def tensors_in(tree):
    if isinstance(tree, Tensor):
        return [tree]
    if isinstance(tree, dict):
        tree = list(tree.values())
    return [tensor for part in tree for tensor in tensors_in(part)] if isinstance(tree, list | tuple) else []


def marked(result):
    for tensor in tensors_in(result):
        tensor.untyped_storage().on_gpu = True
    return result


class FakeGPU(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.reads = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        if name in IGNORE_DEVICES or function is torch.device:
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return self.move(name, *args, **kwargs)
        inputs = tensors_in([args, kwargs])
        has_gpu_input = any(map(on_gpu, inputs))
        if name == "__get__" and has_gpu_input:
            fakes = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            attribute = getattr(function.__self__, "__name__", None)
            return fakes[attribute] if attribute in fakes else marked(function(*args))
        if kwargs.get("device") is not None:
            return self.make(function, args, kwargs, has_gpu_input)
        check_generator(name, kwargs, has_gpu_input)
        if not has_gpu_input:
            return function(*args, **kwargs)
        self.check(name, args, inputs)
        result = function(*args, **kwargs)
        return result if name == "copy_" else marked(result)

    def move(self, name, tensor, *args, **kwargs):
        target = {"cpu": "cpu", "cuda": "cuda"}.get(name) or kwargs.pop("device", None)
        if args and isinstance(args[0], Tensor):
            target, args = ("cuda" if on_gpu(args[0]) else "cpu"), (args[0].dtype,)
        elif args and not isinstance(args[0], torch.dtype):
            target, args = args[0], args[1:]
        to_gpu = on_gpu(tensor) if target is None else is_cuda(target)
        result = tensor.to("cpu", *args, **kwargs)
        if to_gpu != on_gpu(tensor):
            result = result.clone()
            if not to_gpu:
                self.reads.append(Read(name, tensor.numel()))
        return marked(result) if to_gpu else result

    def make(self, function, args, kwargs, has_gpu_input):
        """Call a function that was given a device."""
        to_gpu = is_cuda(kwargs["device"])
        check_generator(function.__name__, kwargs, to_gpu)
        result = function(*args, **kwargs | {"device": "cpu"})
        if function.__name__ in ("tensor", "as_tensor", "asarray") and to_gpu != has_gpu_input:
            result = result.clone()
            if has_gpu_input:
                self.reads.append(Read(function.__name__, result.numel()))
        return marked(result) if to_gpu else result

    def check(self, name, args, inputs):
        """Apply CUDA's rules to a call that has a tensor on the GPU."""
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in READ_VALUES:
            self.reads.append(Read(name, args[0].numel()))
        if name in WAIT_FOR_A_RESULT:
            self.reads.append(Read(name, 1))
        is_indexing = name in ("__getitem__", "__setitem__")
        indices = tensors_in(args[1]) if is_indexing else []
        if any(on_gpu(index) and (index.dtype == torch.bool or not index.ndim) for index in indices):
            self.reads.append(Read(name, 1))
        if name == "copy_" or (name == "__setitem__" and not any(index.ndim for index in indices)):
            if not on_gpu(args[0]):
                self.reads.append(Read(name, inputs[-1].numel()))
            return
        if is_indexing and on_gpu(args[0]):  # Its indices may be on either device.
            inputs = tensors_in([args[0], args[2:]])
        is_in_place = name in IN_PLACE or (name.endswith("_") and not name.endswith("__"))
        if (is_in_place and not on_gpu(inputs[0])) or any(tensor.ndim and not on_gpu(tensor) for tensor in inputs):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found cuda:0 and cpu")


def check_generator(name, kwargs, draws_on_gpu):
    generator = kwargs.get("generator")
    if generator is not None and is_cuda(generator.device) != draws_on_gpu:
        raise RuntimeError(f"{name} got a generator on {generator.device} for a tensor on another device")


@contextmanager
def fake_gpu():
    """Within the block, and in this thread, there is one CUDA device. Gives the list of the host's reads."""
    with (
        mock.patch("torch.cuda.device_count", return_value=1),
        mock.patch("torch.cuda.synchronize"),
        mock.patch("torch.Generator", Generator),
        FakeGPU() as mode,
    ):
        yield mode.reads
