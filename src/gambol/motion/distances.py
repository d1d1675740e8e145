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

# The constants of SSIM, for values that span 1.
_SSIM_WINDOW = 11
_SSIM_SIGMA = 1.5
_SSIM_C1 = 0.01**2
_SSIM_C2 = 0.03**2
# ImageNet's means and standard deviations, for images in [-1, 1].
_IMAGENET_MEAN = (-0.030, -0.088, -0.188)
_IMAGENET_STD = (0.458, 0.448, 0.450)


class Distance:
    """A distance between images. Call it with two (N, 3, H, W) batches in [−1, 1] for N distances.

    A subclass defines `compare`, and `encode` if some of the work depends on one image alone.
    """

    name = "the distance"
    min_side = 1

    def encode(self, images: Tensor) -> Features:
        """Return the features of (N, 3, H, W) images, as tensors with a row for each image."""
        return [images]

    def compare(self, first: Features, second: Features) -> Tensor:
        """Return the (M, N) distances between features (M, N, ...) and features (M, 1, ...)."""
        raise NotImplementedError

    def check_size(self, height: int, width: int) -> None:
        """Refuse images that are too small for it."""
        if min(height, width) < self.min_side:
            raise InputError(f"{self.name} needs at least {self.min_side} pixels a side, and got {height}×{width}")

    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        self.check_size(*first.shape[-2:])
        first_features = [part[:, None] for part in self.encode(first)]
        second_features = [part[:, None] for part in self.encode(second)]
        return self.compare(first_features, second_features)[:, 0]


class _Function(Distance):
    """A user's function of two batches of images."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        self._function = function

    def compare(self, first: Features, second: Features) -> Tensor:
        (images,) = first
        (references,) = second
        pairs = images.shape[:2]
        result = self._function(images.flatten(0, 1), references.expand_as(images).flatten(0, 1))
        distances = torch.as_tensor(result, device=images.device)
        if distances.numel() != pairs.numel():
            raise InputError(f"the perceptual function gave {tuple(distances.shape)} for {pairs.numel()} pairs")
        return distances.reshape(pairs)


class _SSIM(Distance):
    """1 − SSIM (Wang et al. 2004) of each channel, with a Gaussian window of 11 and σ 1.5, where it fits whole."""

    name = "ssim"
    min_side = _SSIM_WINDOW

    def encode(self, images: Tensor) -> Features:
        """Return the images, and their local means and variances."""
        images = images / 2  # centred, so that the variances lose fewer digits
        mean = self._blur(images)
        variance = self._blur(images.square()) - mean.square()
        return images, mean, variance

    def compare(self, first: Features, second: Features) -> Tensor:
        x, mean_x, variance_x = first
        y, mean_y, variance_y = second
        covariance = self._blur(x * y) - mean_x * mean_y
        structure = (2 * covariance + _SSIM_C2) / (variance_x + variance_y + _SSIM_C2)
        mean_x = mean_x + 0.5  # back to [0, 1]
        mean_y = mean_y + 0.5
        luminance = (2 * mean_x * mean_y + _SSIM_C1) / (mean_x.square() + mean_y.square() + _SSIM_C1)
        return 1 - (luminance * structure).mean(dim=(-3, -2, -1))

    @staticmethod
    def _blur(images: Tensor) -> Tensor:
        """Apply the Gaussian window to the last two axes, without padding."""
        radius = _SSIM_WINDOW // 2
        offsets = torch.arange(-radius, radius + 1, device=images.device, dtype=images.dtype)
        taps = (-offsets.square() / (2 * _SSIM_SIGMA**2)).softmax(dim=0)
        # Each plane is a channel of one image, because a depthwise convolution is far quicker than a large batch.
        planes = images.flatten(0, -3)[None]
        channels = planes.shape[1]
        for shape in ((_SSIM_WINDOW, 1), (1, _SSIM_WINDOW)):
            planes = functional.conv2d(planes, taps.view(shape).expand(channels, 1, *shape), groups=channels)
        return planes.reshape(*images.shape[:-2], *planes.shape[-2:])


class _Deep(Distance):
    """Σ over layers of the mean over places of Σ over channels of w · (x̂ − ŷ)², with x̂ of length 1 at each place.

    With learnt w this is LPIPS (Zhang et al. 2018). Without, w is 1 over the number of layers.
    """

    def __init__(self, name: str, backbone: Backbone, weights: dict[str, Tensor], linear: dict[str, Tensor]) -> None:
        self.name = name
        self.min_side = backbone.min_side
        self._backbone = backbone
        self._weights = weights
        self._linear = [linear[key] for key in sorted(linear)]  # w, for each layer

    def encode(self, images: Tensor) -> Features:
        """Return each layer's features, scaled to a length of 1 at each place."""
        if next(iter(self._weights.values())).device != images.device:
            self._weights = {name: tensor.to(images.device) for name, tensor in self._weights.items()}
            self._linear = [tensor.to(images.device) for tensor in self._linear]
        mean = images.new_tensor(_IMAGENET_MEAN)[:, None, None]
        std = images.new_tensor(_IMAGENET_STD)[:, None, None]
        images = ((images - mean) / std).contiguous(memory_format=torch.channels_last)
        # Each layer becomes (N, places, channels).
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
    """Make a distance by its name, or from a function of two batches.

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
    backbone = _BACKBONES[name]
    return _Deep(name, backbone, weights=load_weights(name, backbone, weights), linear=linear)
