from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from lpips_weights import write_backbone
from skimage import data as photographs
from skimage.metrics import structural_similarity

from gambol.errors import GambolError, InputError
from gambol.motion import make_distance
from gambol.motion.backbones import RESNET18

# From the official LPIPS code.
REFERENCE = {"lpips-vgg": ([0.453837, 0.059183, 0.083433], 16), "lpips-alex": ([0.813954, 0.084960, 0.017839], 31)}


def reference_pairs():
    c, y, x = torch.meshgrid(*map(torch.arange, (3, 64, 64)), indexing="ij")
    squares = [((y >= 24) & (y < 40) & (x >= left) & (x < left + 16)).float() for left in (16, 20)]
    waves = [0.5 + 0.5 * torch.sin(0.2 * x + 0.1 * y + c + phase) for phase in (0, 0.5)]
    return (2 * torch.stack([0 * waves[0] + side, squares[side], waves[side]]) - 1 for side in (0, 1))


@pytest.mark.parametrize("name", REFERENCE)
def test_lpips_equals_the_official_figures(name, tmp_path):
    distance, (expected, least) = make_distance(name, write_backbone(name, tmp_path)), REFERENCE[name]
    assert distance(*reference_pairs()).tolist() == pytest.approx(expected, abs=1e-5)
    assert distance(*torch.zeros(2, 1, 3, least, least)).item() == 0
    with pytest.raises(InputError, match=f"at least {least} pixels"):
        distance(*torch.zeros(2, 1, 3, 64, least - 1))


def test_vgg_asks_the_hub_for_timms_weights_and_never_falls_back(tmp_path, monkeypatch):
    def download(repository, file, **_):
        if (repository, file) != ("timm/vgg16.tv_in1k", "model.safetensors"):
            raise ConnectionError("no such model")
        return write_backbone("lpips-vgg", tmp_path) / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert make_distance("lpips-vgg")(*reference_pairs())[0] == pytest.approx(0.453837, abs=1e-5)
    with pytest.raises(GambolError, match=r"(?s)hf://me/alexnet: no such model.*--weights"):
        make_distance("lpips-alex", "hf://me/alexnet")


def test_resnet18_from_the_hub_recognises_a_photograph():
    try:
        head = safetensors.torch.load_file(hf_hub_download(RESNET18.repository, "model.safetensors"))
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    distance = make_distance("resnet18")
    cat, coffee = (
        torch.tensor(photo()[:300, :450]).permute(2, 0, 1)[None] / 255
        for photo in (photographs.cat, photographs.coffee)
    )
    for photo, classes in ((cat, range(281, 286)), (coffee, (967, 968))):  # ImageNet's cats; espresso and cup
        standardised = (photo - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / 0.226
        *_, last = RESNET18.layers(distance._weights, standardised)
        assert (head["fc.weight"] @ last.mean(dim=(0, 2, 3)) + head["fc.bias"]).argmax() in classes
    cat, coffee = 2 * cat - 1, 2 * coffee - 1
    assert 0 == distance(cat, cat) < distance(cat, cat.roll(2, 3)) < distance(cat, coffee) <= 2


@given(st.integers(11, 30), st.integers(11, 30), st.floats(0, 1), st.integers(0, 99))
def test_ssim_equals_scikit_images(height, width, mix, seed):
    first, other = np.random.default_rng(seed).random((2, 2, 3, height, width))
    second = mix * first + (1 - mix) * other**2
    settings = {"channel_axis": 0, "data_range": 1, "gaussian_weights": True, "use_sample_covariance": False}
    expected = [1 - structural_similarity(a, b, **settings) for a, b in zip(first, second, strict=True)]
    found = make_distance("ssim")(*(torch.tensor(2 * images - 1).float() for images in (first, second)))
    assert found.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "weights", "message"),
    [
        ("lpips-alex", None, "needs --weights"),
        ("lpips-alex", "absent", "found no weights"),
        ("lpips-alex", "alexnet.pth", "unpickles nothing"),
        ("lpips-vgg", ".", r"features.0.weight is \(64, 3, 11, 11\)"),
        ("ssim", ".", "takes no weights"),
        ("lpips-vg", None, "lpips-vgg"),
    ],
)
def test_wrong_weights_are_named(name, weights, message):
    write_backbone("lpips-alex", Path())
    torch.save({}, "alexnet.pth")
    with pytest.raises(InputError, match=message):
        make_distance(name, weights)
