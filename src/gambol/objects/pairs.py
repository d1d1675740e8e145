"""Pasting onto a pair of frames, with the flow and the occlusions that follow."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gambol.errors import InputError
from gambol.objects.cache import Drawn


class PastedPair(NamedTuple):
    """Two frames with pasted objects, and labels for the first one's pixels. All have its batch axis, if any."""

    first: Tensor
    second: Tensor
    flow: Tensor  # (2, H, W), as (dx, dy)
    valid: Tensor  # bool (1, H, W): where the flow is known
    occluded: Tensor  # bool (1, H, W): covered by a pasted object in the second frame, or gone from it
    objects: Tensor  # bool (1, H, W): where a pasted object is


def warp(images: Tensor, flow: Tensor) -> Tensor:
    """Sample (B, C, H, W) images bilinearly at p + flow for each pixel p, with 0 outside them.

    `flow` is (B, 2, H, W), or (B, 2, 1, 1) for one shift of each image.
    """
    height, width = images.shape[-2:]
    grid = (2 * _targets(flow, height, width) + 1) / flow.new_tensor([width, height]) - 1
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
    if first.ndim == 4:
        return _paste_batch(first, second, objects, flow, valid)
    flow = None if flow is None else flow[None]
    valid = None if valid is None else valid[None]
    batch = _paste_batch(first[None], second[None], objects, flow, valid)
    return PastedPair(*(part[0] for part in batch))


def _paste_batch(
    first: Tensor, second: Tensor, objects: Drawn, flow: Tensor | None, valid: Tensor | None
) -> PastedPair:
    count, _, height, width = first.shape
    if valid is None:
        valid = first.new_full((count, 1, height, width), fill_value=flow is not None, dtype=torch.bool)
    valid = valid.bool()
    flow = first.new_zeros(count, 2, height, width) if flow is None else flow.to(first)
    pasted = torch.zeros_like(valid)
    occluded = torch.zeros_like(valid)

    layers, motions = _layers_for(first, objects)
    # Each turn of the loop puts one more object on every pair.
    layers_by_turn = layers.unflatten(0, (count, -1)).unbind(dim=1)
    motions_by_turn = motions[..., None, None].unflatten(0, (count, -1)).unbind(dim=1)
    for layer, motion in zip(layers_by_turn, motions_by_turn, strict=True):
        moved = warp(layer, -motion)
        first = _composite(layer, first)
        second = _composite(moved, second)
        is_object = layer[:, 3:] > 0.5
        lands_under_object = warp(moved[:, 3:], flow) > 0.5
        occluded = (occluded | lands_under_object) & ~is_object
        flow = torch.where(is_object, motion, flow)
        pasted = pasted | is_object

    targets = _targets(flow, height, width)
    leaves_frame = ((targets < -0.5) | (targets > flow.new_tensor([width, height]) - 0.5)).any(dim=-1)
    return PastedPair(
        first, second, flow, valid=valid | pasted, occluded=occluded | leaves_frame[:, None], objects=pasted
    )


def _layers_for(frames: Tensor, objects: Drawn) -> tuple[Tensor, Tensor]:
    """Return the objects as premultiplied RGBA (N, 4, H, W), and their motions (N, 2), at the frames' size."""
    height, width = frames.shape[2:]
    masks, images, motions = (part.to(frames) for part in objects)
    layers = torch.cat([images * masks, masks], dim=1)
    if layers.shape[2:] != (height, width):
        motions = motions * motions.new_tensor([width / layers.shape[3], height / layers.shape[2]])
        layers = functional.interpolate(layers, (height, width), mode="bilinear", antialias=True)
    return layers, motions


def _composite(layer: Tensor, frames: Tensor) -> Tensor:
    """Lay premultiplied RGBA over RGB frames."""
    return layer[:, :3] + (1 - layer[:, 3:]) * frames


def _targets(flow: Tensor, height: int, width: int) -> Tensor:
    """Return the (x, y) to which the flow takes each pixel, as (B, H, W, 2)."""
    xs = torch.arange(width, device=flow.device, dtype=flow.dtype)
    ys = torch.arange(height, device=flow.device, dtype=flow.dtype)
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1) + flow.permute(0, 2, 3, 1)


def _check(first: Tensor, second: Tensor, objects: Drawn | None, flow: Tensor | None, valid: Tensor | None) -> None:
    if objects is None:
        raise InputError("objects is None. A cache's sample() returns None until the cache is ready.")
    if not all(torch.is_tensor(x) and x.is_floating_point() and x.ndim in (3, 4) for x in (first, second)):
        raise InputError("the frames must be float tensors, (3, H, W) or (B, 3, H, W)")
    if valid is not None and flow is None:
        raise InputError("valid says where a flow holds, and no flow is given")
    for name, part, channels in (("first", first, 3), ("second", second, 3), ("flow", flow, 2), ("valid", valid, 1)):
        shape = (*first.shape[:-3], channels, *first.shape[-2:])
        if part is not None and part.shape != shape:
            raise InputError(f"{name} must have the shape {shape}, got {tuple(part.shape)}")
    if first.ndim == 4 and len(objects[0]) % len(first):
        raise InputError(f"{len(objects[0])} objects cannot be shared equally among {len(first)} pairs")
