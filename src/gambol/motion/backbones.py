"""The layers that perceptual distances compare, as functions of weights under torchvision's and timm's names."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

Weights = Mapping[str, Tensor]


class Backbone(NamedTuple):
    """A pretrained network, without its weights."""

    repository: str | None  # on the Hugging Face hub
    min_side: int
    shapes: dict[str, tuple[int, ...]]  # of the weights that it needs, by name
    layers: Callable[[Weights, Tensor], Iterator[Tensor]]  # yields the features that are compared


class _Convolution(NamedTuple):
    """A convolution with a ReLU, in a network that is a plain sequence of them."""

    position: int  # in torchvision's `features`
    filters: int
    kernel: int = 3
    stride: int = 1
    padding: int = 1
    pool: int = 0  # the side of a max pooling before it, if there is one


_Stages = list[list[_Convolution]]


def _sequential_layers(stages: _Stages, weights: Weights, images: Tensor) -> Iterator[Tensor]:
    """Yield the output of each stage."""
    features = images
    for stage in stages:
        for layer in stage:
            if layer.pool:
                features = functional.max_pool2d(features, layer.pool, stride=2)
            weight = weights[f"features.{layer.position}.weight"]
            bias = weights[f"features.{layer.position}.bias"]
            features = functional.conv2d(features, weight, bias, stride=layer.stride, padding=layer.padding).relu_()
        yield features


def _sequential(*, repository: str | None, min_side: int, stages: _Stages) -> Backbone:
    shapes: dict[str, tuple[int, ...]] = {}
    channels = 3
    for stage in stages:
        for layer in stage:
            shapes[f"features.{layer.position}.weight"] = (layer.filters, channels, layer.kernel, layer.kernel)
            shapes[f"features.{layer.position}.bias"] = (layer.filters,)
            channels = layer.filters
    return Backbone(repository, min_side, shapes, layers=partial(_sequential_layers, stages))


def _vgg_stage(*, positions: list[int], filters: int, pool: int = 2) -> list[_Convolution]:
    first, *rest = positions
    return [_Convolution(first, filters, pool=pool), *(_Convolution(position, filters) for position in rest)]


VGG16 = _sequential(
    repository="timm/vgg16.tv_in1k",
    min_side=16,
    stages=[
        _vgg_stage(positions=[0, 2], filters=64, pool=0),
        _vgg_stage(positions=[5, 7], filters=128),
        _vgg_stage(positions=[10, 12, 14], filters=256),
        _vgg_stage(positions=[17, 19, 21], filters=512),
        _vgg_stage(positions=[24, 26, 28], filters=512),
    ],
)
ALEXNET = _sequential(
    repository=None,
    min_side=31,
    stages=[
        [_Convolution(position=0, filters=64, kernel=11, stride=4, padding=2)],
        [_Convolution(position=3, filters=192, kernel=5, padding=2, pool=3)],
        [_Convolution(position=6, filters=384, pool=3)],
        [_Convolution(position=8, filters=256)],
        [_Convolution(position=10, filters=256)],
    ],
)

_RESNET_WIDTHS = (64, 128, 256, 512)
_BLOCKS_PER_STAGE = 2
_NORM_PARTS = ("running_mean", "running_var", "weight", "bias")


def _resnet_shapes() -> dict[str, tuple[int, ...]]:
    """List the weights of each convolution and of the batch normalisation after it."""
    channels = _RESNET_WIDTHS[0]
    units = [("conv1", "bn1", (channels, 3, 7, 7))]
    for stage, width in enumerate(_RESNET_WIDTHS, start=1):
        stage_inputs = channels
        for block in range(_BLOCKS_PER_STAGE):
            name = f"layer{stage}.{block}"
            units.append((f"{name}.conv1", f"{name}.bn1", (width, channels, 3, 3)))
            units.append((f"{name}.conv2", f"{name}.bn2", (width, width, 3, 3)))
            channels = width
        if stage > 1:
            name = f"layer{stage}.0.downsample"
            units.append((f"{name}.0", f"{name}.1", (width, stage_inputs, 1, 1)))
    shapes: dict[str, tuple[int, ...]] = {f"{convolution}.weight": shape for convolution, _, shape in units}
    return shapes | {f"{norm}.{part}": shape[:1] for _, norm, shape in units for part in _NORM_PARTS}


def _resnet_layers(weights: Weights, images: Tensor) -> Iterator[Tensor]:
    """Yield the output of the stem, and of each of the four stages."""

    def conv_norm(inputs: Tensor, convolution: str, norm: str, *, stride: int = 1) -> Tensor:
        weight = weights[f"{convolution}.weight"]
        mean, variance, gain, bias = (weights[f"{norm}.{part}"] for part in _NORM_PARTS)
        outputs = functional.conv2d(inputs, weight, stride=stride, padding=weight.shape[-1] // 2)
        return functional.batch_norm(outputs, mean, variance, gain, bias)

    features = conv_norm(images, "conv1", "bn1", stride=2).relu_()
    yield features
    features = functional.max_pool2d(features, kernel_size=3, stride=2, padding=1)
    for stage in range(1, len(_RESNET_WIDTHS) + 1):
        for block in range(_BLOCKS_PER_STAGE):
            name = f"layer{stage}.{block}"
            stride = 2 if stage > 1 and block == 0 else 1
            shortcut = features
            if stride > 1:
                shortcut = conv_norm(features, f"{name}.downsample.0", f"{name}.downsample.1", stride=stride)
            features = conv_norm(features, f"{name}.conv1", f"{name}.bn1", stride=stride).relu_()
            features = (conv_norm(features, f"{name}.conv2", f"{name}.bn2") + shortcut).relu_()
        yield features


RESNET18 = Backbone(repository="timm/resnet18.a1_in1k", min_side=1, shapes=_resnet_shapes(), layers=_resnet_layers)
