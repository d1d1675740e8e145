"""The cache's laws."""

import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from scenes import boxes, cache_of, numbers_of
from scipy import stats

from gambol.errors import GambolError, InputError
from gambol.objects import ObjectCache
from gambol.storage import encode_tree, read_tree


def held(cache):
    return set(numbers_of(cache.sample(len(cache), augment=False))) if len(cache) else set()


@given(st.integers(1, 12), st.lists(st.integers(0, 15), max_size=6), st.integers(0, 99))
def test_free_places_fill_first_and_a_push_never_overwrites_itself(capacity, counts, seed):
    cache, start = ObjectCache(capacity, seed, min_size=1), 0
    for count in counts:
        before, new = held(cache), set(range(start, start := start + count))
        cache.push(*boxes(sorted(new)))
        assert len(cache) == len(held(cache)) == min(capacity, start)
        assert held(cache) <= before | new
        assert len(held(cache) & new) == min(count, capacity)


@pytest.mark.parametrize(("first", "second"), [(8, 3), (6, 5), (0, 11)])
def test_what_is_lost_is_chosen_uniformly(first, second):
    lost = Counter()
    for seed in range(250):
        cache = ObjectCache(8, seed)
        cache.push(*boxes(list(range(first))))
        cache.push(*boxes(list(range(first, first + second))))
        lost.update(set(range(11)) - held(cache))
    assert lost.keys() == set(range(first or 11))
    assert stats.chisquare(list(lost.values())).pvalue > 0.01


def test_it_gives_none_until_ready_and_then_distinct_uniform_draws():
    cache, early = ObjectCache(10, seed=0), ObjectCache(10, seed=0, min_size=4)
    for each in (cache, early):
        each.push(*boxes(list(range(9))))
    assert cache.sample(1) is None
    assert len(early.sample(9).masks) == 9
    cache.push(*boxes([9]))
    draws = [numbers_of(cache.sample(4)) for _ in range(300)]
    assert {len(set(draw)) for draw in draws} == {4}
    assert stats.chisquare(np.bincount(np.ravel(draws), minlength=10)).pvalue > 0.01
    with pytest.raises(InputError, match="11 distinct objects from the 10"):
        cache.sample(11)


def test_the_augmentation_has_its_distribution_and_mirrors_motion_with_the_picture():
    cache, (mask, image, _) = cache_of([9] * 100), boxes([9])
    masks, images, motions = (torch.cat(parts) for parts in zip(*(cache.sample(100) for _ in range(20)), strict=True))
    factors, mirrored = motions[:, 1] / 2, masks[:, 0, 3, 1] == 0
    assert stats.kstest(factors.abs(), stats.uniform(0.8, 0.7).cdf).pvalue > 0.01
    assert stats.chisquare(np.bincount(2 * mirrored + (factors < 0))).pvalue > 0.01
    torch.testing.assert_close(motions[:, 0], 10 * factors * (1 - 2 * mirrored))
    expected = torch.where(mirrored.view(-1, 1, 1, 1), (mask * image).flip(3), mask * image)
    torch.testing.assert_close(masks * images, expected)


def test_entries_never_change():
    pushed, cache = boxes([1, 2, 3]), ObjectCache(3, seed=0)
    cache.push(*pushed)
    for part in (*pushed, *cache.sample(3), *cache.sample(3, augment=False)):
        part.zero_()
    found = cache.sample(3, augment=False)
    masks, images, motions = boxes(numbers_of(found))
    assert held(cache) == {1, 2, 3}
    torch.testing.assert_close(
        (found.masks, found.masks * found.images, found.motions), (masks, masks * images, motions)
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda masks, images, motions: (masks.bool(), (255 * images).round().byte(), motions.long()),
        lambda masks, images, motions: (255 * masks.byte(), images.double(), motions.double()),
        lambda *parts: [part.requires_grad_() for part in parts],
        lambda *parts: [part.numpy() for part in parts],
    ],
)
def test_any_dtype_gives_the_same_entries(change):
    (cache := ObjectCache(2, seed=0)).push(*change(*boxes([7, 8])))
    torch.testing.assert_close(tuple(cache.sample(2)), tuple(cache_of([7, 8]).sample(2)))


def test_after_a_change_of_size_older_objects_and_their_motions_are_scaled():
    (cache := ObjectCache(2, seed=0)).push(*boxes([1]))
    cache.push(*boxes([2], size=(24, 48)))
    masks, _, motions = (part[numbers_of(drawn).index(1)] for drawn in [cache.sample(2, False)] for part in drawn)
    assert masks.sum() == masks[0, 4:14, 3:15].sum() == 120
    assert motions.tolist() == [6, 4]


def test_empty_masks_are_skipped_and_bad_input_changes_nothing():
    cache, (masks, images, motions) = ObjectCache(5), boxes([1, 2, 3])
    masks[0], motions[0] = 0, torch.nan
    cache.push(masks, images, motions)
    for bad, message in (
        ((masks, images, motions * torch.tensor([[1], [1], [torch.inf]])), "object 2 .* finite"),
        ((masks, images * 255, motions), r"images .* \[0, 1\]"),
        ((masks[:, 0], images, motions), "expected masks"),
    ):
        with pytest.raises(InputError, match=message):
            cache.push(*bad)
    assert len(cache) == 2


def test_a_loaded_cache_goes_on_as_the_saved_one():
    (cache := cache_of()).sample(2)
    cache.save("my objects")
    both = cache, ObjectCache.load("my objects")
    for each in both:
        each.push(*boxes([5, 6]))
    torch.testing.assert_close(*(tuple(each.sample(4)) for each in both))


def test_files_that_hold_no_sound_cache_are_refused():
    cache_of().save("good")
    tree = read_tree(Path("good"))
    for content, message in (
        (pickle.dumps(cache_of()), "damaged|safetensors"),
        (Path("good").read_bytes()[:-9], "damaged"),
        (encode_tree(tree | {"format_version": 2}), "newer"),
        (encode_tree(tree | {"table": tree["table"] * 10**4}), "outside its frame"),
        (encode_tree(tree | {"bytes": tree["bytes"][:-3]}), "does not fit"),
    ):
        Path("bad").write_bytes(content)
        with pytest.raises(GambolError, match=message):
            ObjectCache.load("bad")


def test_a_cache_of_format_1_opens_whole():
    found = ObjectCache.load(ROOT / "tests/samples/format-1/objects.safetensors").sample(4, augment=False)
    masks, images, motions = boxes(numbers_of(found))
    assert sorted(numbers_of(found)) == [240, 245, 250, 255]
    torch.testing.assert_close((found.masks * found.images, found.motions), (masks * images, motions))
