"""Torch has no kernels on Apple's GPUs for `eigh`, `lu_solve` and `log_ndtr`, and no float64 there."""

from torch import Tensor


def off_mps(tensor: Tensor) -> Tensor:
    """Move a tensor from an Apple GPU to the CPU, and leave any other where it is. Gradients flow back."""
    return tensor.cpu() if tensor.device.type == "mps" else tensor
