"""The quantiser, the sampler, the coding of actions, the splits and the optimiser, against known answers."""

import itertools
from pathlib import Path

import numpy as np
import puck
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from gambol.episodes import open_episodes
from gambol.errors import InputError
from gambol.nets.muon import Muon, orthogonalize
from gambol.spaces.flat import flatten_action, unflatten_action
from gambol.world import fsq
from gambol.world.actions import ActionFeatures
from gambol.world.sampling import MEAN, Sampler
from gambol.world.splits import LearntEpisodes, split_clips
from gambol.world.stages.dynamics import step_weights
from gambol.world.stages.tokenizer import crop_around_motion
from gambol.world.statistics import ColumnStats


def test_every_code_survives_the_round_trip():
    codes = torch.arange(4375)[:, None]
    digits = fsq.to_digits(codes)
    assert {*map(tuple, digits.tolist())} == {*itertools.product(range(-3, 4), *[range(-2, 3)] * 4)}
    assert torch.equal(fsq.to_codes(digits), codes)
    assert torch.equal(fsq.to_codes(digits.view(-1, 25)), codes.view(-1, 5))
    assert torch.equal(fsq.quantize(torch.atanh(digits / (fsq.largest_digits(digits) + 0.45))), digits)


@pytest.mark.parametrize("code", [-1, 4375, 2.0])
def test_a_code_out_of_range_is_an_error(code):
    with pytest.raises(InputError, match="from 0 to 4,374"):
        fsq.to_digits(torch.tensor([code]))


def test_a_mean_digit_is_the_expectation_of_its_levels():
    probabilities = torch.tensor([0.4, 0, 0, 0, 0.1, 0.2, 0.3])[:, None]  # of the levels from −3 to 3
    assert MEAN(probabilities.log()).item() == pytest.approx(-1.2 + 0.1 + 0.4 + 0.9)


def test_rounding_is_bounded_and_passes_the_gradient_straight_through():
    latents = torch.tensor([[1e9, -1e9, 0.3, -0.1, 2]], requires_grad=True)
    digits = fsq.quantize(latents)
    digits.sum().backward()
    assert digits.tolist() == [[3, -2, 1, 0, 2]]
    torch.testing.assert_close(latents.grad, torch.tensor([3.45, *[2.45] * 4]) / latents.detach().cosh() ** 2)


@pytest.mark.parametrize(
    ("temperature", "top_k", "expected"),
    [
        (1, None, [0.1, 0.6, 0.3]),
        (0.5, None, np.array([1, 36, 9]) / 46),
        (1, 2, [0, 2 / 3, 1 / 3]),
        (0, None, [0, 1, 0]),
    ],
)
def test_digits_are_drawn_with_their_probabilities(temperature, top_k, expected):
    logits = torch.tensor([0, 0, 0.1, 0.6, 0.3, 0, 0]).log()[None, :, None].expand(20_000, 7, 1)
    digits = Sampler.seeded(0, temperature=temperature, top_k=top_k)(logits)
    assert digits.abs().max() <= 1
    np.testing.assert_allclose([(digits == digit).float().mean() for digit in (-1, 0, 1)], expected, atol=0.012)


@given(st.integers(0, 2**32), st.lists(st.integers(1, 40), min_size=2, max_size=5))
def test_column_statistics_agree_with_numpy(seed, lengths):
    random = np.random.default_rng(seed)
    episodes = [np.c_[random.normal(1e4, 3, length), np.full(length, 7)] for length in lengths]
    spread, rows = ColumnStats.measure(episodes, 2), np.concatenate(episodes)
    np.testing.assert_allclose(spread.mean, rows.mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(spread.std, [rows[:, 0].std(), 1], rtol=1e-5)
    assert not spread.standardize(rows)[:, 1].any()


def test_column_statistics_find_the_autocorrelation_of_an_autoregressive_process():
    from scipy.signal import lfilter

    rows = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(50_000, 1)), axis=0)
    np.testing.assert_allclose(ColumnStats.measure([rows], 1).autocorrelation[:4, 0], 0.8 ** np.arange(1, 5), atol=0.02)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.Box(-np.inf, 3, (2, 2), np.float64),
        spaces.MultiBinary(3),
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]]),
        spaces.Dict(
            grip=spaces.Discrete(2), arm=spaces.Tuple([spaces.Box(0, 9, (2,), np.int64), spaces.Box(1, 1, ())])
        ),
    ],
    ids=lambda space: type(space).__name__,
)
def test_an_action_of_any_space_comes_back_from_its_features(space):
    space.seed(0)
    actions = [space.sample() for _ in range(60)]
    rows = np.array([flatten_action(space, action) for action in actions])
    coding = ActionFeatures.measure(lambda: [rows], [False] * rows.shape[1], space, stride=1)
    coding = ActionFeatures.from_state(coding.state_dict())
    assert coding.space == space
    for action, row in zip(actions, coding.decode(coding.encode(rows)), strict=True):
        np.testing.assert_allclose(
            spaces.flatten(space, unflatten_action(space, row)), spaces.flatten(space, action), atol=1e-5
        )
    wild = coding.decode(np.random.default_rng(0).normal(0, 9, (20, coding.features)))
    assert all(unflatten_action(space, row) in space for row in wild)


def test_whole_numbers_are_choices_unless_there_are_too_many():
    rows = np.float32([[2, 0], [4, 1000], [3, 5]])
    coding = ActionFeatures.measure(lambda: [rows], [True, True], None, stride=1)
    assert coding.space == spaces.Tuple([spaces.Discrete(3, start=2), spaces.Box(0, 1000, (1,))])
    with pytest.raises(InputError, match="is 5, and the model knows only the whole numbers from 2 to 4"):
        coding.encode(np.float32([[5, 0]]))


@pytest.mark.parametrize(("episodes", "length"), [(1, 35), (1, 400), (2, 40), (4, 30), (5, 7), (60, 8)])
def test_no_frame_is_in_two_parts_of_a_split(episodes, length):
    clips = open_episodes(puck.write(Path("data"), episodes, length, (8, 8))).clips(7, quiet=True)
    split = split_clips(clips, 0.05)
    frames = [{*clips.rows(part.take(range(len(part)))).ravel()} for part in split]
    assert all(frames)
    assert sum(map(len, frames)) == len(set.union(*frames))
    again = split_clips(clips, 0.05, LearntEpisodes().including(split.train))
    assert all(np.array_equal(first.spans, second.spans) for first, second in zip(split, again, strict=True))


def test_what_is_held_out_depends_on_content_and_avoids_what_was_learnt():
    def held_out(learnt=()):
        clips = open_episodes("data").clips(7, quiet=True)
        return split_clips(clips, 0.1, LearntEpisodes(frozenset(learnt))).test.digests

    puck.write(Path("data"), 20, 7, (8, 8))
    first = held_out()
    for at, path in enumerate(sorted(Path("data").iterdir(), reverse=True)):
        path.rename(f"data/other {at}.npz")
    assert {*held_out()} == {*first}
    assert not {*held_out(first)} & {*first}


def test_the_weights_make_every_step_of_an_episode_count_alike():
    clips = open_episodes(puck.write(Path("data"), 1, 13, (8, 8))).clips(7, quiet=True)
    batch = clips.take(range(len(clips)))
    totals = np.bincount(clips.rows(batch)[:, 2:].ravel(), step_weights(batch, clips).ravel())
    np.testing.assert_allclose(totals, [0, 0, *[5] * 11], rtol=1e-6)


def test_a_crop_holds_what_moved_and_says_where_it_is():
    pairs = np.zeros((30, 2, 61, 90, 3), np.uint8)
    pairs[:, 1, 40:44, 70:74] = 255
    crops, rows, columns = crop_around_motion(pairs, np.random.default_rng(0), cells=(4, 4), patch=8)
    for crop, row, column in zip(crops, rows[:, 0], columns[:, 0], strict=True):
        assert np.argwhere(crop[1, ..., 0]).min(axis=0).tolist() == [40 - 8 * row, 70 - 8 * column]


def test_orthogonalize_keeps_the_singular_vectors_and_levels_the_values():
    matrices = torch.randn(2, 64, 32, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    inner = left.mT @ orthogonalize(matrices) @ right.mT
    values = inner.diagonal(dim1=1, dim2=2)
    assert 0.6 < values.min() < values.max() < 1.25
    torch.testing.assert_close(inner, values.diag_embed(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("matrices", [False, True])
def test_the_optimizer_matches_torchs(matrices):
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Linear(32, 48, bias=not matrices) for _ in range(2))
    theirs.load_state_dict(start := {name: weights.clone() for name, weights in ours.state_dict().items()})
    muon, inputs = Muon(ours, matrices), torch.randn(256, 32)
    peer = (
        torch.optim.Muon(theirs.parameters(), 0.01, weight_decay=0.02, momentum=0.9)
        if matrices
        else torch.optim.Adam(theirs.parameters(), 0.01, (0.9, 0.99))
    )
    for _ in range(3):
        for layer in (ours, theirs):
            (layer(inputs) - 1).square().mean().backward()
        muon.step(0.01, max_norm=1e9)
        peer.step()
        peer.zero_grad()
    moved, expected = (layer.weight.detach() - start["weight"] for layer in (ours, theirs))
    assert (moved - expected).norm() < (0.05 if matrices else 1e-4) * expected.norm()  # torch's Muon is in bfloat16
