"""Pasting onto a pair of frames, with the flow and the occlusions that follow."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gambol.errors import InputError
from gambol.objects.cache import Drawn


class PastedPair(NamedTuple):
    """Labels are of the first frame's pixels, with its batch axis if it had one."""

    first: Tensor
    second: Tensor
    flow: Tensor  # (2, H, W), as (dx, dy)
    valid: Tensor  # bool (1, H, W): where the flow is known
    occluded: Tensor  # bool (1, H, W): covered by a pasted object in the second frame, or gone from it
    objects: Tensor  # bool (1, H, W): where a pasted object is


def warp(images: Tensor, flow: Tensor) -> Tensor:
    """At each pixel p of (B, C, H, W), the bilinear value at p + flow, and 0 outside. `flow` may be (B, 2, 1, 1)."""
    grid = (2 * _targets(flow, *images.shape[-2:]) + 1) / flow.new_tensor(images.shape[:1:-1]) - 1
    return functional.grid_sample(images, grid.expand(len(images), -1, -1, -1), align_corners=False)


def paste_pair(
    first: Tensor, second: Tensor, objects: Drawn, flow: Tensor | None = None, valid: Tensor | None = None
) -> PastedPair:
    """Put objects on the first frame, and on the second moved by their motions. Later objects lie on top.

    Args:
        first, second: Floats (3, H, W), or a batch of B, each of which takes an equal share of the objects.
        objects: A sample of a cache. It is resized to the frames.
        flow, valid: The scene's own flow (2, H, W), and where it holds (1, H, W); everywhere if unset. Without a flow,
            only the objects are valid, and occlusions are those of a still scene.
    """
    _check(first, second, objects, flow, valid)
    if first.ndim == 3:
        more = (None if part is None else part[None] for part in (flow, valid))
        return PastedPair(*(part[0] for part in paste_pair(first[None], second[None], objects, *more)))
    count, _, height, width = first.shape
    masks, images, motions = (part.to(first) for part in objects)
    layers = torch.cat([images * masks, masks], dim=1)
    if layers.shape[2:] != (height, width):
        motions = motions * motions.new_tensor([width / layers.shape[3], height / layers.shape[2]])
        layers = functional.interpolate(layers, (height, width), mode="bilinear", antialias=True)
    known = (
        first.new_full((count, 1, height, width), flow is not None, dtype=torch.bool) if valid is None else valid.bool()
    )
    flow = first.new_zeros(count, 2, height, width) if flow is None else flow.to(first)
    pasted, occluded = torch.zeros_like(known), torch.zeros_like(known)
    for layer, motion in zip(
        *(part.unflatten(0, (count, -1)).unbind(dim=1) for part in (layers, motions[..., None, None])), strict=True
    ):
        moved, is_under = warp(layer, -motion), layer[:, 3:] > 0.5
        first, second = (top[:, :3] + (1 - top[:, 3:]) * frame for top, frame in ((layer, first), (moved, second)))
        occluded = (occluded | (warp(moved[:, 3:], flow) > 0.5)) & ~is_under
        flow, pasted = torch.where(is_under, motion, flow), pasted | is_under
    targets = _targets(flow, height, width)
    has_left = ((targets < -0.5) | (targets > flow.new_tensor([width, height]) - 0.5)).any(dim=-1)
    return PastedPair(first, second, flow, known | pasted, occluded | has_left[:, None], pasted)


def _targets(flow: Tensor, height: int, width: int) -> Tensor:
    """(B, H, W, 2)"""
    axes = (torch.arange(side, device=flow.device, dtype=flow.dtype) for side in (width, height))
    return torch.stack(torch.meshgrid(*axes, indexing="xy"), dim=-1) + flow.permute(0, 2, 3, 1)


def _check(first: Tensor, second: Tensor, objects: Drawn | None, flow: Tensor | None, valid: Tensor | None) -> None:
    if objects is None:
        raise InputError("objects is None, as a cache's sample is until it is ready")
    if not all(torch.is_tensor(x) and x.is_floating_point() and x.ndim in (3, 4) for x in (first, second)):
        raise InputError("the frames must be float tensors, (3, H, W) or (B, 3, H, W)")
    if valid is not None and flow is None:
        raise InputError("valid says where a flow holds, and no flow is given")
    for name, part, channels in (("first", first, 3), ("second", second, 3), ("flow", flow, 2), ("valid", valid, 1)):
        if part is not None and part.shape != (shape := (*first.shape[:-3], channels, *first.shape[-2:])):
            raise InputError(f"{name} must have the shape {shape}, got {tuple(part.shape)}")
    if first.ndim == 4 and len(objects[0]) % len(first):
        raise InputError(f"{len(objects[0])} objects cannot be shared equally among {len(first)} pairs")
