import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from gambol.episodes import open_episodes
from gambol.errors import GambolError, InputError
from gambol.motion import Distance, MotionReward, motion_regions

CASES = ["bair-robot-arm", "frame-smaller-than-crop", "speck-below-one-percent", "square-moves-then-rests"]


def squared(first, second):
    return (first - second).square().mean(dim=(1, 2, 3))


def as_tensor(frames):
    return torch.tensor(frames).movedim(-1, -3) / 255


def moving_squares(seed, clips, length, height, width):
    """(clips, length, 3, H, W), on a still texture."""
    rng = np.random.default_rng(seed)
    frames = np.repeat(rng.random((clips, 1, 3, height, width), np.float32), length, axis=1)
    for frame in frames.reshape(-1, 3, height, width):
        y, x, side = rng.integers([height, width, 9])
        frame[:, y : y + side, x : x + side] = rng.random()
    return torch.tensor(frames)


@pytest.mark.parametrize("name", CASES)
def test_the_reference_cases(shared, name):
    case = np.load(shared / "cases/motion-reward" / f"{name}.npz")
    candidates, truth, previous = (as_tensor(case[key]) for key in ("candidates", "truth", "previous"))
    masks, crops, fallback = motion_regions(truth, previous)
    for found, key in ((masks[:, 0], "masks"), (crops, "crops"), (fallback, "roi_fallback")):
        np.testing.assert_array_equal(found, case[key])
    reward = MotionReward(squared, case["alpha"], case["beta"], case["scales"])
    parts = reward.components(candidates, truth, previous)
    for key, found in (parts | {"reward": reward.combine(parts)}).items():
        if key != "mse":
            np.testing.assert_allclose(found, case[key], atol=1e-6, rtol=0, err_msg=key)


@given(st.integers(0, 999), st.integers(8, 60), st.integers(8, 60), st.sampled_from([0.5, 0.9, 0.99]))
def test_regions_equal_numpy_and_scipys(seed, height, width, quantile):
    video = moving_squares(seed, 1, 4, height, width)[0]
    regions = motion_regions(video[1:], video[0], quantile=quantile, dilation=5, min_crop=20, min_area=0.05)
    for motion, mask, crop, fallback in zip(video.diff(dim=0).abs().mean(dim=1).numpy(), *regions, strict=True):
        expected = ndimage.binary_dilation(motion > max(np.quantile(motion, quantile), 0.02), np.ones((5, 5)))
        assert fallback == (expected.mean() < 0.05)
        np.testing.assert_array_equal(mask[0], expected | bool(fallback))
        (box,) = ndimage.find_objects(mask[0].numpy().astype(int))
        for span, start, end, size in zip(box, crop[::2], crop[1::2], (height, width), strict=True):
            assert 0 <= start <= span.start < span.stop <= end <= size
            assert end - start == min(size, max(20, span.stop - span.start))


@given(st.integers(0, 999), st.integers(1, 3), st.integers(1, 4), st.integers(1, 3), st.integers(1, 20))
def test_a_batch_in_chunks_equals_each_candidate_alone(seed, clips, count, length, images):
    video = moving_squares(seed, clips, length + 1, 30, 40)
    candidates = moving_squares(seed + 1, clips * count, length, 30, 40).unflatten(0, (clips, count))
    batched = MotionReward(chunk_pixels=images * 30 * 40, min_crop=16).components(candidates, video[:, 1:], video[:, 0])
    for b, n in np.ndindex(clips, count):
        alone = MotionReward(min_crop=16).components(candidates[b, n, None], video[b, 1:], video[b, 0])
        for key, part in alone.items():
            torch.testing.assert_close(batched[key][b] if part.ndim == 1 else batched[key][b, n, None], part)


def test_the_truth_is_encoded_once_and_no_chunk_is_larger_than_asked():
    class Counting(Distance):
        def encode(self, images):
            sizes.append(len(images))
            return [images]

        def compare(self, first, second):
            return (first[0] - second[0]).abs().mean(dim=(2, 3, 4))

    video, sizes = moving_squares(0, 1, 8, 32, 32)[0], []
    MotionReward(Counting(), chunk_pixels=5 * 32 * 32)(video[1:].expand(16, -1, -1, -1, -1), video[1:], video[0])
    assert (sum(sizes), max(sizes)) == (17 * 7, 5)


def test_calibrated_terms_weigh_as_alpha_and_beta_say():
    video, reward = moving_squares(0, 3, 4, 80, 80), MotionReward(squared, alpha=0.5, beta=0.25)
    parts = [reward.components(video[1:, 1:] * gain, video[0, 1:], video[0, 0]) for gain in (0.5, 1)]
    whole, _, _ = reward.calibrate(iter(parts))
    assert torch.cat([reward.combine(part) for part in parts]).mean().item() == pytest.approx(-1.75 * whole)
    with pytest.raises(InputError, match="cannot calibrate"):
        reward.calibrate(reward.components(video[:1, 1:], video[0, 1:], video[0, 0]))


@pytest.mark.parametrize(("path", "start"), [("bair", 4), ("rt1", 4), ("lerobot-v2.1", 15), ("video", 12)])
def test_on_real_clips_a_frozen_object_is_worse_than_the_same_error_in_the_background(shared, path, start):
    data = open_episodes(shared / "data" / path, stride=6 if start > 4 else 1, size=96)
    video = as_tensor(next(iter(data[0].frames.values()))[start : start + 4])
    previous, truth = video[0], video[1:]
    masks, _, fallback = motion_regions(truth, previous)
    assert not fallback.any()
    frozen = torch.where(masks, previous, truth)
    shift = (frozen - truth).abs().sum() / (3 * (~masks).sum())
    spread = torch.where(masks, truth, truth + shift * torch.where(truth[:1] < 0.5, 1, -1))
    reward = MotionReward("ssim")
    parts = reward.components(torch.stack([frozen, spread]), truth, previous)
    assert parts["mae"][0].mean().item() == pytest.approx(parts["mae"][1].mean().item(), rel=1e-4)
    assert reward.combine(parts).argmax() == 1


VIDEO = moving_squares(0, 1, 3, 16, 16)[0]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: MotionReward()(VIDEO[None] * torch.nan, VIDEO, VIDEO[0]), r"candidate \[0\] is not finite: see mae"),
        (lambda: MotionReward()(VIDEO, VIDEO, VIDEO[0]), r"must be \(N, 3, 3, 16, 16\)"),
        (lambda: MotionReward()(255 * VIDEO[None], VIDEO, VIDEO[0]), r"about \[0, 1\]"),
        (lambda: motion_regions(2 * VIDEO - 1, VIDEO[0]), r"truth must lie in \[0, 1\]"),
        (lambda: motion_regions(VIDEO.byte(), VIDEO[0]), "float tensor"),
        (lambda: motion_regions(VIDEO.movedim(1, 3), VIDEO[0]), r"\(T, 3, H, W\)"),
        (lambda: motion_regions(VIDEO, VIDEO[0], dilation=4), "odd"),
        (lambda: MotionReward(scales=(1, 0, 1)), "scales"),
        (lambda: MotionReward(min_corp=3), "min_crop"),
        (lambda: MotionReward(lambda a, b: a - b)(VIDEO[None], VIDEO, VIDEO[0]), "for 3 pairs"),
    ],
)
def test_bad_use_is_named(use, message):
    with pytest.raises(GambolError, match=message):
        use()
