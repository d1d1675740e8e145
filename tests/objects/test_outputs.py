"""The commands that mine, paste and score lose no write, and replace no file that they did not make."""

import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import cache_of, numbers_of, scene

from gambol.config.data import DataOptions
from gambol.config.objects import MineOptions, MiningOptions
from gambol.episodes import open_episodes
from gambol.errors import InputError
from gambol.jobs import objects as job
from gambol.objects import ObjectCache
from gambol.objects.reservoir import merge_reservoir

MINE = ("objects", "mine", "a.npz", "--json", "--out")
OLD = cache_of(range(10))
NEW = cache_of(range(10, 30))


@pytest.fixture(autouse=True)
def _a_short_scene(_work_in_a_scratch_folder):
    np.savez("a.npz", image=scene(0, frames=10, size=(48, 64))[0])


def mine_in_two_threads(monkeypatch, **options):
    """Both finish mining before either saves. Gives each one's result or error."""
    both_have_mined, report, results = threading.Barrier(2, timeout=60), job.report_tally, []

    def wait_and_report(*arguments):
        both_have_mined.wait()
        report(*arguments)

    def work():
        try:
            given = MineOptions(out="cars.objects", **options)
            results.append(job.mine(Path("a.npz"), DataOptions(), given, MiningOptions(), quiet=True))
        except InputError as error:
            results.append(error)

    monkeypatch.setattr(job, "report_tally", wait_and_report)
    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results


def test_two_additions_at_once_both_arrive(run, monkeypatch):
    found = run(*MINE, "cars.objects")[1]["found"]
    results = mine_in_two_threads(monkeypatch, add=True)
    assert sorted(result["objects"] for result in results) == [2 * found, 3 * found]
    assert len(ObjectCache.load("cars.objects")) == 3 * found


def test_of_two_that_make_one_file_at_once_the_later_is_refused(monkeypatch):
    errors = [result for result in mine_in_two_threads(monkeypatch) if isinstance(result, InputError)]
    assert ["already exists" in str(error) for error in errors] == [True]


def test_past_the_capacity_old_and_new_objects_are_equally_likely_to_stay():
    counts, turns = np.zeros(30), 300
    for seed in range(turns):
        generator = np.random.default_rng(seed)
        cache = ObjectCache(10, seed=seed)
        cache.add_sprites(OLD.sprites)
        mined = ObjectCache(10, seed=seed + turns)
        mined.add_sprites(NEW.sprites)
        merge_reservoir(cache, mined, found=20, generator=generator)
        assert len(cache) == 10
        counts[[round(sprite.motion[0]) - 1 for sprite in cache.sprites]] += 1
    np.testing.assert_allclose(counts / turns, 1 / 3, atol=0.1)
    assert len(set(numbers_of(cache.sample(10)))) == 10


def test_a_users_picture_is_left_alone_and_a_sheet_is_redrawn(run):
    Image.new("RGB", (5, 5)).save("cars.png")
    mine = Path("cars.png").read_bytes()
    assert run(*MINE, "cars.objects")[1]["sheet"] == "cars-2.png"
    first = Path("cars-2.png").read_bytes()
    assert run(*MINE, "cars.objects", "--add")[1]["sheet"] == "cars-2.png"
    assert Path("cars-2.png").read_bytes() != first
    assert run(*MINE, "cars.other")[1]["sheet"] == "cars-3.png"
    status, message = run(*MINE, "more", "--sheet", "cars.png")
    assert (status, "cars.png already exists" in message, Path("more").exists()) == (2, True, False)
    assert Path("cars.png").read_bytes() == mine


def test_a_named_sheet_is_redrawn_but_is_never_the_file_of_objects(run):
    assert run(*MINE, "cars", "--sheet", "é.jpg")[0] == run(*MINE, "cars", "--sheet", "é.jpg", "--add")[0] == 0
    assert run(*MINE, "same.png", "--sheet", "same.png")[0] == 2


@pytest.mark.parametrize("name", ["p.mp4", "p.webm", "p.gif"])
def test_a_pasted_video_keeps_an_odd_size(run, name):
    cache_of().save("things")
    assert run("objects", "paste", "a.npz", "--size", "47x63", "--objects", "things", "--out", name)[0] == 0
    assert open_episodes(name).size == (47, 63)


def test_scoring_does_not_draw_over_a_users_video(run):
    Path("holiday.mp4").write_bytes(b"precious")
    status, message = run("score", "a.npz", "a.npz", "--video", "holiday.mp4")
    assert (status, "holiday.mp4 already exists" in message) == (2, True)
    assert Path("holiday.mp4").read_bytes() == b"precious"
