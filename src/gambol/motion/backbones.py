"""The layers that perceptual distances compare, as functions of weights under torchvision's and timm's names."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

Weights = Mapping[str, Tensor]


class Backbone(NamedTuple):
    repository: str | None  # on the Hugging Face hub
    min_side: int
    shapes: dict[str, tuple[int, ...]]
    layers: Callable[[Weights, Tensor], Iterator[Tensor]]


class _Convolution(NamedTuple):
    place: int  # in `features`
    filters: int
    kernel: int = 3
    stride: int = 1
    pool: int = 0  # the side of a max pooling before it


def _plain_layers(plan: list[list[_Convolution]], weights: Weights, images: Tensor) -> Iterator[Tensor]:
    for stage in plan:
        for place, _, kernel, stride, pool in stage:
            images = functional.max_pool2d(images, pool, 2) if pool else images
            weight, bias = weights[f"features.{place}.weight"], weights[f"features.{place}.bias"]
            images = functional.conv2d(images, weight, bias, stride, min(kernel // 2, 2)).relu_()
        yield images


def _plain(repository: str | None, min_side: int, plan: list[list[_Convolution]]) -> Backbone:
    shapes: dict[str, tuple[int, ...]] = {}
    channels = 3
    for place, filters, kernel, *_ in (layer for stage in plan for layer in stage):
        shapes |= {
            f"features.{place}.weight": (filters, channels, kernel, kernel),
            f"features.{place}.bias": (filters,),
        }
        channels = filters
    return Backbone(repository, min_side, shapes, partial(_plain_layers, plan))


_VGG_STAGES = ((64, (0, 2)), (128, (5, 7)), (256, (10, 12, 14)), (512, (17, 19, 21)), (512, (24, 26, 28)))
VGG16 = _plain(
    "timm/vgg16.tv_in1k",
    16,
    [[_Convolution(at, filters, pool=2 * (0 < at == places[0])) for at in places] for filters, places in _VGG_STAGES],
)
_ALEXNET_LAYERS = ((0, 64, 11, 4), (3, 192, 5, 1, 3), (6, 384, 3, 1, 3), (8, 256), (10, 256))
ALEXNET = _plain(None, 31, [[_Convolution(*layer)] for layer in _ALEXNET_LAYERS])

_NORM = ("running_mean", "running_var", "weight", "bias")


def _resnet_shapes() -> dict[str, tuple[int, ...]]:
    units = [("conv1", "bn1", (64, 3, 7, 7))]
    for stage, width in enumerate((64, 128, 256, 512), 1):
        before = max(64, width // 2)
        for block, number in ((0, 1), (0, 2), (1, 1), (1, 2)):
            shape = width, before if (block, number) == (0, 1) else width, 3, 3
            units.append((f"layer{stage}.{block}.conv{number}", f"layer{stage}.{block}.bn{number}", shape))
        if stage > 1:
            units.append((f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", (width, before, 1, 1)))
    shapes: dict[str, tuple[int, ...]] = {f"{convolution}.weight": shape for convolution, _, shape in units}
    return shapes | {f"{norm}.{part}": shape[:1] for _, norm, shape in units for part in _NORM}


def _resnet_layers(weights: Weights, images: Tensor) -> Iterator[Tensor]:
    """The stem, and each of the four stages."""

    def unit(values: Tensor, convolution: str, norm: str, stride: int = 1) -> Tensor:
        weight, (mean, variance, gain, bias) = weights[f"{convolution}.weight"], (weights[f"{norm}.{x}"] for x in _NORM)
        values = functional.conv2d(values, weight, None, stride, weight.shape[-1] // 2)
        return functional.batch_norm(values, mean, variance, gain, bias)

    yield (images := unit(images, "conv1", "bn1", 2).relu_())
    images = functional.max_pool2d(images, 3, 2, 1)
    for stage in range(1, 5):
        for block in range(2):
            name, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
            skip = unit(images, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride == 2 else images
            images = unit(images, f"{name}.conv1", f"{name}.bn1", stride).relu_()
            images = (unit(images, f"{name}.conv2", f"{name}.bn2") + skip).relu_()
        yield images


RESNET18 = Backbone("timm/resnet18.a1_in1k", 1, _resnet_shapes(), _resnet_layers)
