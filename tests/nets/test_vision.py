import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from helpers import collect, train, trainer
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from toy_envs import AnySpaces

import gambol
from gambol.errors import InputError
from gambol.nets.vision import Convolution, ImageEncoder, Layer, plan_layers
from gambol.spaces.images import find_image
from gambol.spaces.observations import ObservationLayout


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


IMAGES = {
    "HWC": (pixels(37, 45, 3), (37, 45, 3)),
    "CHW": (pixels(3, 21, 16), (21, 16, 3)),
    "grey": (pixels(9, 13), (9, 13, 1)),
    "grey with a channel": (pixels(1, 8, 8), (8, 8, 1)),
    "smallest": (pixels(7, 7, 3), (7, 7, 3)),
    "strip": (pixels(7, 301, 4), (7, 301, 4)),
    "stacked": (pixels(2, 10, 11, 3), (10, 11, 6)),
    "floats": (Box(-1, 1, (12, 12, 3), np.float64), (12, 12, 3)),
    "depth": (Box(0, np.inf, (12, 12, 1)), (12, 12, 1)),
    "wide integers": (Box(0, 65535, (8, 8), np.uint16), (8, 8, 1)),
    "binary": (MultiBinary([8, 8, 2]), (8, 8, 2)),
    "codes": (MultiDiscrete(np.full((7, 7, 2), 3), start=np.full((7, 7, 2), -1)), (7, 7, 2)),
}


def encoder_of(space):
    (field,) = ObservationLayout(space).fields
    encoder = ImageEncoder(field, plan_layers(field), 8, "elu", "bounds")
    encoder.initialize(torch.Generator().manual_seed(0), orthogonal=True)
    return encoder


@pytest.mark.parametrize("name", IMAGES)
def test_every_kind_of_image_trains_with_signals_and_is_saved(name):
    space, size = IMAGES[name]
    agent = train(lambda: AnySpaces(space), signals=["curiosity", "rnd"], steps=64, image_features=8)
    image = agent.policy.cameras[0].image
    assert (image.height, image.width, image.channels) == size
    agent.save("policy")
    observation = space.sample()
    np.testing.assert_array_equal(gambol.load("policy").predict(observation)[0], agent.predict(observation)[0])


@pytest.mark.parametrize("space", [Box(-1, 1, (5, 5)), Box(-np.inf, np.inf, (8, 17)), pixels(128)])
def test_tables_and_vectors_are_no_images(space):
    assert find_image(space) is None


def test_several_cameras_train_beside_vectors_and_are_stored_as_bytes():
    space = Dict(
        eyes=Tuple([pixels(20, 20, 3), pixels(3, 8, 9)]), joints=Box(-1, 1, (2,)), gear=Discrete(3), say=Text(4)
    )
    options = {"memory": "lstm", "frame_stack": 2, "signals": "e3b", "prior": "RBF_1", "image_features": 8}
    with trainer(lambda: AnySpaces(space), **options) as run:
        before = [encoder.convolutions[0].weight.clone() for encoder in run.policy.trunk.encoders]
        run.advance()
        stored = collect(run, 3).observations
        assert [stored[field.name].dtype for field in run.policy.cameras] == [np.uint8] * 2
        for encoder, old in zip(run.policy.trunk.encoders, before, strict=True):
            assert not torch.equal(encoder.convolutions[0].weight, old)


def test_one_picture_is_encoded_alike_in_any_layout_and_range():
    picture = torch.randint(256, (2, 17, 19, 3), generator=torch.Generator().manual_seed(0)).byte()
    expected = encoder_of(pixels(17, 19, 3))(picture)
    torch.testing.assert_close(encoder_of(pixels(3, 17, 19))(picture.permute(0, 3, 1, 2)), expected)
    torch.testing.assert_close(encoder_of(Box(-1, 1, (17, 19, 3)))(picture / 127.5 - 1), expected)


@given(st.integers(7, 90), st.integers(7, 90))
def test_every_pixel_reaches_the_encoding(height, width):
    image = torch.full((1, height, width, 1), 0.5, requires_grad=True)
    (gradient,) = torch.autograd.grad(encoder_of(Box(0, 1, (height, width, 1)))(image).sum(), image)
    assert gradient.all()


@given(st.integers(1, 14), st.integers(1, 14), st.integers(1, 4), st.integers(1, 3))
def test_each_way_to_convolve_equals_torchs(height, width, kernel, stride):
    layer, generator = Convolution(2, (height, width), Layer(3, kernel, stride)), torch.Generator().manual_seed(0)
    images = torch.randn(2, height, width, 2, generator=generator)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, generator=generator)
    first = [tensor.permute(0, 3, 1, 2) for tensor in (images, layer.weight)]
    torch.testing.assert_close(
        layer(images), functional.conv2d(*first, layer.bias, stride, layer.padding).movedim(1, 3)
    )


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (Box(-1, 1, (3,)), {"image_features": 8}, "needs an image"),
        (pixels(1024, 1024, 3), {"cnn": False}, "limit"),
        (pixels(512, 512, 3), {"n_steps": 4096}, "limit is 16 GB"),
        (MultiDiscrete(np.full((7, 7, 1), 10_000)), {}, "codes; the limit"),
    ],
)
def test_what_cannot_be_seen_is_refused(space, options, message):
    with pytest.raises(InputError, match=message):
        train(lambda: AnySpaces(space), **options)
