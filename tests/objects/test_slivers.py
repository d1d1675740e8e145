"""Mining drops the slivers that a slow arm leaves, and keeps things that are really thin."""

import numpy as np
import pytest
from scenes import best_ious, mottle, swinging

from gambol.objects import ObjectCache, mine
from gambol.objects.slivers import SliverFilter


def mined(frames):
    cache = ObjectCache(min_size=1, seed=0)
    mine(frames, cache)
    return cache


def ious_without_and_with_the_filter(monkeypatch, frames, masks):
    filtered = best_ious(mined(frames), masks)
    monkeypatch.setattr(SliverFilter, "is_sliver", lambda *_: False)
    return best_ious(mined(frames), masks), filtered


@pytest.mark.parametrize(
    "arm", [{"width": 24, "swing": 8}, {"width": 16, "swing": 12}, {"width": 10, "swing": 4, "size": (64, 64)}], ids=str
)
def test_a_slow_arm_is_found_whole_or_not_at_all(monkeypatch, arm):
    unfiltered, filtered = ious_without_and_with_the_filter(monkeypatch, *swinging(0, **arm))
    assert (unfiltered < 0.5).sum() >= 10
    assert sorted(filtered) == sorted(unfiltered[unfiltered >= 0.5])


@pytest.mark.parametrize(
    "rod", [{"width": 2}, {"width": 3, "noise": 6}, {"width": 3, "shadow": True}, {"width": 24}], ids=str
)
def test_a_thin_rod_survives_and_so_does_an_arm_that_swings_clear(monkeypatch, rod):
    unfiltered, filtered = ious_without_and_with_the_filter(monkeypatch, *swinging(0, swing=36, **rod))
    assert (filtered > 0.5).sum() == (unfiltered > 0.5).sum() >= 16


def test_a_bright_stripe_on_a_slow_dark_arm_is_no_object(monkeypatch):
    frames = np.repeat(mottle(np.random.default_rng(0), (96, 128), 12)[None], 12, 0).astype(np.uint8)
    masks = np.zeros(frames.shape[:3], bool)
    for time, frame in enumerate(frames):
        masks[time, 20:80, 40 + time : 80 + time] = True
        frame[masks[time]] = (0, 0, 90)
        frame[35:65, 58 + time : 61 + time] = 255
    unfiltered, filtered = ious_without_and_with_the_filter(monkeypatch, frames, masks)
    stripe = 3 * 30 / (60 * 40)
    assert np.isclose(unfiltered, stripe).sum() >= 8
    assert (filtered > 0.5).all()


def test_small_things_in_formation_are_all_kept():
    frames = np.repeat(mottle(np.random.default_rng(0), (96, 128), 12)[None], 16, 0).astype(np.uint8)
    for time, frame in enumerate(frames):
        for top, colour in ((30, (250, 10, 10)), (40, (10, 250, 10)), (50, (10, 10, 250))):
            frame[top : top + 6, 20 + 4 * time : 26 + 4 * time] = colour
    assert len(mined(frames)) == 3 * 15


def test_a_video_of_nothing_but_slivers_names_the_cure(run):
    np.savez("arm.npz", image=swinging(0, width=24, swing=4)[0])
    status, message = run("objects", "mine", "arm.npz", "--out", "arm.objects")
    assert status == 2
    assert "slivers" in message
    assert "--masks" in message
