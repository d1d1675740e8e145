from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import cache_of, compare, mottle, scene

from gambol.episodes import open_episodes
from gambol.errors import InputError
from gambol.objects import ObjectCache, mine


def mined(frames, masks=None):
    mine(frames, cache := ObjectCache(min_size=1, seed=0), masks)
    return cache


@pytest.mark.parametrize("more", [{}, {"shadows": True}, {"exposure": 0.12}, {"noise": 6}, {"size": (64, 64)}], ids=str)
def test_masks_and_motions_match_the_truth(more):
    frames, labels, motions = scene(0, **more)
    ious, errors = compare(mined(frames), labels, motions)
    assert 40 <= len(ious) <= 46
    assert ious.mean() > 0.8
    assert errors.mean() < 0.5


@pytest.mark.parametrize(
    "form", [lambda labels: labels, lambda labels: labels > 0, lambda labels: np.stack([labels == 1, labels == 2], 1)]
)
def test_given_masks_are_kept_as_they_are(form):
    frames, labels, motions = scene(1, frames=12)
    ious, errors = compare(mined(frames, form(labels)), labels, motions)
    assert ious.tolist() == [1] * 22
    assert errors.max() < 0.5


def test_noise_flicker_specks_shadows_and_a_panning_camera_are_no_objects():
    random = np.random.default_rng(0)
    floor = mottle(random, (96, 200), 40)
    still = np.repeat(floor[None, :, :128], 20, 0)
    specks, shadow = still.copy(), still.copy()
    for time in range(20):
        specks[time, 40:42, 3 * time : 3 * time + 2] = 255
        shadow[time, 30:60, 4 * time : 4 * time + 30] *= 0.55
    flicker = still * random.uniform(0.7, 1.3, (20, 1, 1, 1))
    pan = [floor[:, 2 * time : 2 * time + 128] for time in range(20)]
    for film in (still + random.normal(0, 8, still.shape), flicker, specks, shadow, pan):
        assert not len(mined(np.clip(film, 0, 255).astype(np.uint8)))


def test_frames_and_masks_must_fit():
    frames, labels, _ = scene(0, frames=8)
    for given, message in (
        ((frames / 255,), "uint8"),
        ((frames, labels[1:]), "fewer"),
        ((frames, labels[:, 1:]), "shape"),
    ):
        with pytest.raises(InputError, match=message):
            mined(*given)


def test_the_commands_mine_add_and_paste(run):
    frames, labels, _ = scene(0)
    np.savez("a.npz", image=frames, segments=labels, action=np.arange(46.0).reshape(23, 2))
    assert 40 < run("objects", "mine", "a.npz", "--out", "my things", "--json")[1]["objects"] <= 46
    assert Image.open("my things.png").width > 200
    before = Path("my things").read_bytes()
    status, message = run("objects", "mine", "a.npz", "--out", "my things")
    assert (status, "--add" in message, Path("my things").read_bytes()) == (2, True, before)
    more = run("objects", "mine", "a.npz", "--masks", "segments", "--out", "my things", "--add", "--json")[1]
    assert (more["found"], more["objects"] > 86) == (46, True)

    paste = "objects", "paste", "a.npz", "--objects", "my things", "--out"
    assert run(*paste, "b.npz", "--save-masks")[0] == run(*paste, "b.mp4")[0] == run(*paste, "folder")[0] == 0
    pasted = np.load("b.npz")
    assert np.array_equal(pasted["image"][~pasted["objects"]], frames[~pasted["objects"]])
    assert (pasted["image"] != frames).any(axis=(1, 2, 3)).all()
    assert open_episodes("folder")[0].actions.ravel().tolist() == list(range(46))
    assert open_episodes("b.mp4").lengths == [24]


def test_a_video_without_objects_writes_nothing(run):
    np.savez("still.npz", image=scene(0, things=1)[0][[0] * 10])
    status, message = run("objects", "mine", "still.npz", "--out", "things")
    assert (status, "found no moving object" in message, Path("things").exists()) == (2, True, False)
    cache_of().save("things")
    assert run("objects", "paste", "still.npz", "--objects", "things", "--out", "still.npz")[0] == 2


def test_real_cars_are_compact_and_drive_along_the_road(run, shared):
    assert run("objects", "mine", shared / "data/video/car-detection.mp4", "--size", "216x384", "--out", "cars")[0] == 0
    cars = ObjectCache.load("cars").sample(100, augment=False)
    assert cars.masks.mean(dim=(1, 2, 3)).max() < 0.2
    assert (cars.motions[:, 1].abs() > cars.motions[:, 0].abs()).float().mean() > 0.9
