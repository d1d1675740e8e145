"""Perceptual distances, in two steps, so that the truth is encoded once for all candidates."""

import os
from collections.abc import Callable, Sequence
from importlib import resources

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from gambol.config.data import DISTANCES
from gambol.config.resolve import parse_value
from gambol.config.values import choice
from gambol.errors import InputError
from gambol.motion.backbones import ALEXNET, RESNET18, VGG16, Backbone
from gambol.motion.weights import load_weights

Features = Sequence[Tensor]


class Distance:
    """Call it with two (N, 3, H, W) batches in [−1, 1] for N distances. A subclass defines its two steps."""

    name, min_side = "the distance", 1

    def encode(self, images: Tensor) -> Features:
        """Tensors with a row for each image."""
        return [images]

    def compare(self, first: Features, second: Features) -> Tensor:
        """(M, N) distances between features (M, N, ...) and features (M, 1, ...)."""
        raise NotImplementedError

    def check_size(self, height: int, width: int) -> None:
        if min(height, width) < self.min_side:
            raise InputError(f"{self.name} needs at least {self.min_side} pixels a side, and got {height}×{width}")

    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        self.check_size(*first.shape[-2:])
        return self.compare(*([part[:, None] for part in self.encode(images)] for images in (first, second)))[:, 0]


class _Function(Distance):
    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        self._function = function

    def compare(self, first: Features, second: Features) -> Tensor:
        pairs = first[0].flatten(0, 1), second[0].expand_as(first[0]).flatten(0, 1)
        distances = torch.as_tensor(self._function(*pairs), device=first[0].device)
        if distances.numel() != len(pairs[0]):
            raise InputError(f"the perceptual function gave {tuple(distances.shape)} for {len(pairs[0])} pairs")
        return distances.reshape(first[0].shape[:2])


class _SSIM(Distance):
    """1 − SSIM (Wang et al. 2004) of each channel, with a Gaussian window of 11 and σ 1.5, where it fits whole."""

    name, min_side = "ssim", 11

    def encode(self, images: Tensor) -> Features:
        images = images / 2  # centred, so that the variances lose fewer digits
        mean = self._blur(images)
        return images, mean, self._blur(images.square()) - mean.square()

    def compare(self, first: Features, second: Features) -> Tensor:
        (x, mean_x, variance_x), (y, mean_y, variance_y) = first, second
        structure = (2 * (self._blur(x * y) - mean_x * mean_y) + 0.03**2) / (variance_x + variance_y + 0.03**2)
        mean_x, mean_y = mean_x + 0.5, mean_y + 0.5
        luminance = (2 * mean_x * mean_y + 0.01**2) / (mean_x.square() + mean_y.square() + 0.01**2)
        return 1 - (luminance * structure).mean(dim=(-3, -2, -1))

    @staticmethod
    def _blur(images: Tensor) -> Tensor:
        taps = (-torch.arange(-5, 6, device=images.device, dtype=images.dtype).square() / (2 * 1.5**2)).softmax(dim=0)
        # Each plane as a channel of one image: a depthwise convolution is far quicker than many of one channel.
        planes = images.flatten(0, -3)[None]
        for shape in ((11, 1), (1, 11)):
            planes = functional.conv2d(
                planes, taps.view(shape).expand(planes.shape[1], 1, *shape), groups=planes.shape[1]
            )
        return planes.reshape(*images.shape[:-2], *planes.shape[-2:])


class _Deep(Distance):
    """Σ over layers of the mean over places of Σ over channels of w · (x̂ − ŷ)², with x̂ of length 1 at each place.

    With learnt w this is LPIPS (Zhang et al. 2018). Without, w is 1 over the number of layers.
    """

    def __init__(self, name: str, backbone: Backbone, weights: dict[str, Tensor], linear: dict[str, Tensor]) -> None:
        self.name, self.min_side, self._backbone = name, backbone.min_side, backbone
        self._weights, self._linear = weights, [linear[key] for key in sorted(linear)]

    def encode(self, images: Tensor) -> Features:
        if next(iter(self._weights.values())).device != images.device:
            self._weights = {name: tensor.to(images.device) for name, tensor in self._weights.items()}
            self._linear = [tensor.to(images.device) for tensor in self._linear]
        # ImageNet's means and deviations, for images in [-1, 1].
        shift, scale = images.new_tensor([[-0.030, -0.088, -0.188], [0.458, 0.448, 0.450]])[..., None, None]
        images = ((images - shift) / scale).contiguous(memory_format=torch.channels_last)
        layers = (layer.permute(0, 2, 3, 1).flatten(1, 2) for layer in self._backbone.layers(self._weights, images))
        return [layer / (torch.linalg.vector_norm(layer, dim=-1, keepdim=True) + 1e-10) for layer in layers]

    def compare(self, first: Features, second: Features) -> Tensor:
        means = [(x - y).square_().mean(dim=-2) for x, y in zip(first, second, strict=True)]
        if not self._linear:
            return torch.stack([mean.sum(dim=-1) for mean in means]).mean(dim=0)
        return torch.stack([mean @ weight for mean, weight in zip(means, self._linear, strict=True)]).sum(dim=0)


_BACKBONES = {"lpips-vgg": VGG16, "lpips-alex": ALEXNET, "resnet18": RESNET18}


def make_distance(
    perceptual: str | Callable[[Tensor, Tensor], Tensor], weights: str | os.PathLike[str] | None = None
) -> Distance:
    """A distance by its name, or from a function of two batches.

    `weights` is a .safetensors file, a folder that holds one, or hf://OWNER/NAME. Without it they come from the hub.
    """
    name = None if callable(perceptual) else parse_value(choice(*DISTANCES), perceptual, "perceptual")
    if name not in _BACKBONES:
        if weights is not None:
            raise InputError(f"{name or 'a perceptual function'} takes no weights")
        if isinstance(perceptual, str):
            return _SSIM()
        return perceptual if isinstance(perceptual, Distance) else _Function(perceptual)
    stored = safetensors.torch.load(resources.files(__package__).joinpath("lpips.safetensors").read_bytes())
    linear = {key: tensor for key, tensor in stored.items() if key.startswith(f"{name}.")}
    return _Deep(name, _BACKBONES[name], load_weights(name, _BACKBONES[name], weights), linear)
