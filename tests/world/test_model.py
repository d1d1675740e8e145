"""`WorldModel` takes what users hold, and refuses the rest."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import puck
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from helpers import ROOT
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import gambol
from gambol.episodes import open_episodes
from gambol.errors import InputError
from gambol.world.metrics import motion_threshold

CONTEXT, ACTIONS = np.stack([puck.draw((8, 9)), puck.draw((10, 9))]), np.float32([[1, 0], [0, 1], [-1, 0.5], [0, 0]])


@pytest.fixture(scope="module")
def world(data):
    return puck.shaken(puck.train(data))


def test_frames_come_back_in_the_form_given(world):
    expected = world.predict(CONTEXT, ACTIONS)
    assert (expected.dtype, expected.shape) == (np.uint8, (4, 24, 24, 3))
    floats = world.predict(torch.tensor(CONTEXT).permute(0, 3, 1, 2) / 255, torch.tensor(ACTIONS))
    assert np.array_equal((255 * floats).round().permute(0, 2, 3, 1), expected)
    assert np.array_equal(world.predict(np.r_[CONTEXT[::-1], CONTEXT], ACTIONS.tolist()), expected)
    assert np.array_equal(world.predict(CONTEXT.repeat(3, 1).repeat(2, 2), ACTIONS), expected)
    assert np.array_equal(world.predict({"image": CONTEXT}, ACTIONS)["image"], expected)
    assert np.array_equal(world.predict(CONTEXT[0], ACTIONS), world.predict(CONTEXT[[0, 0]], ACTIONS))


def test_a_batch_is_its_clips_one_by_one(world, monkeypatch):
    monkeypatch.setattr(type(world.network), "frames_at_once", 2)
    contexts, actions = np.stack([CONTEXT, CONTEXT[::-1], 255 - CONTEXT]), np.stack([ACTIONS, -ACTIONS, ACTIONS])
    alone = [world.predict(*pair) for pair in zip(contexts, actions, strict=True)]
    np.testing.assert_allclose(world.predict(contexts, actions), alone, atol=1)
    assert world.search(contexts, actions, candidates=3, beam=2).shape == (3, 4, 24, 24, 3)


def test_a_seed_repeats_a_sample_and_top_k_of_one_is_the_likeliest(world, monkeypatch):
    first, again, other = (world.predict(CONTEXT, ACTIONS, temperature=1, seed=seed) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    top = world.predict(CONTEXT, ACTIONS, temperature=1, top_k=1)
    assert not np.array_equal(top, world.predict(CONTEXT, ACTIONS))
    monkeypatch.setattr(world.network, "options", dataclasses.replace(world.network.options, greedy="likeliest"))
    assert np.array_equal(top, world.predict(CONTEXT, ACTIONS))


def test_a_saved_model_predicts_the_same_and_is_an_env_without_its_data(tmp_path):
    world = puck.shaken(puck.train(data := puck.record(tmp_path / "data")))
    world.save("saved")
    data.rename("elsewhere")
    assert np.array_equal(gambol.load("saved").predict(CONTEXT, ACTIONS), world.predict(CONTEXT, ACTIONS))
    starts = [episode.frames["image"][1] for episode in open_episodes("elsewhere")]
    assert any(np.array_equal(gambol.load("saved").as_env().reset(seed=0)[0], start) for start in starts)
    with pytest.raises(InputError, match="no longer at"):
        gambol.evaluate_world("saved")
    assert (
        gambol.evaluate_world("saved", "elsewhere", clips=4, quiet=True)["repeat_last"] == world.results["repeat_last"]
    )


def test_codes_decode_and_one_out_of_range_is_an_error(world):
    codes = world.encode(CONTEXT)
    assert (codes.shape, world.decode(codes, CONTEXT[0]).shape) == ((2, 1, 3, 3, 1), CONTEXT.shape)
    with pytest.raises(InputError, match="from 0 to 4,374"):
        world.decode(codes + 4375, CONTEXT[0])


@pytest.mark.parametrize(
    ("context", "actions", "options", "message"),
    [
        (CONTEXT, ACTIONS[:, :1], {}, r"shape \(steps, 2\), and got \(4, 1\)"),
        (CONTEXT, None, {}, "takes actions of 2 values"),
        (CONTEXT, ACTIONS[:0], {}, "1 to 100,000 actions"),
        (CONTEXT, ACTIONS * np.nan, {}, "NaN"),
        (CONTEXT[None], ACTIONS, {}, r"shape \(1, steps, 2\)"),
        (CONTEXT * 1.0, ACTIONS, {}, "float64 from 30 to 220"),
        (CONTEXT[..., 0], ACTIONS, {}, r"got uint8 \(2, 24, 24\)"),
        ({"top": CONTEXT}, ACTIONS, {}, "cameras are image, and context has top"),
        ("frames.mp4", ACTIONS, {}, "finite numbers"),
        (CONTEXT, ACTIONS, {"state": [[1], [2]]}, "takes no state"),
        (CONTEXT, ACTIONS, {"temperature": -1}, "temperature"),
    ],
)
def test_bad_input_names_its_cause(world, context, actions, options, message):
    with pytest.raises(InputError, match=message):
        world.predict(context, actions, **options)


def test_without_actions_it_predicts_steps_and_neither_plans_nor_is_an_env():
    world = puck.train(puck.write(Path("data")))
    assert world.results["shuffled_actions"] is None
    assert (len(world.predict(CONTEXT)), len(world.predict(CONTEXT, steps=7))) == (3, 7)
    for attempt in (lambda: world.plan(CONTEXT, CONTEXT[0]), world.as_env, lambda: world.predict(CONTEXT, ACTIONS)):
        with pytest.raises(InputError, match="actions"):
            attempt()


@pytest.mark.filterwarnings("ignore:.*(not having a spec|infinity)")
def test_discrete_actions_two_cameras_and_a_state():
    arrays = {"action": lambda random, rows: random.integers(-1, 2, rows), "state": puck.floats(3)}
    world = puck.train(puck.write(Path("data"), cameras=("a", "b"), **arrays), camera=["a", "b"], state="state")
    context, state = {"a": CONTEXT, "b": CONTEXT}, np.zeros((2, 3))
    assert world.action_space == spaces.Discrete(3, start=-1)
    assert world.imagine(context, [1, -1], state=state).states.shape == (2, 3)
    assert {*world.plan(context, {"a": CONTEXT[0], "b": CONTEXT[0]}, state=state, population=9)} <= {-1, 0, 1}
    with pytest.raises(InputError, match="3 values, from state"):
        world.predict(context, [1])
    with pytest.raises(InputError, match="had no rewards"):
        world.as_env()
    check_env(world.as_env(reward=lambda observation: observation["state"][0]))


def test_a_reward_function_may_take_one_two_or_three_arguments(world):
    def reward_of(function):
        env = world.as_env(function)
        return env.reset(seed=0)[0].mean(), *env.step(np.float32([0.25, 0]))[:2]

    assert (found := reward_of(lambda frame: frame.mean()))[2] == found[1].mean()
    assert reward_of(lambda frame, action: action[0])[2] == 0.25
    assert (found := reward_of(lambda before, action, after: after.mean() - before.mean()))[2] == found[
        1
    ].mean() - found[0]


def test_a_stride_stacks_the_actions(data):
    assert puck.train(data, stride=2).action_space.shape == (4,)


@pytest.mark.parametrize("options", [{"precision": "bfloat16"}, {"accumulate": 3}, {"patch": 6, "key_pool": 3}])
def test_other_settings_learn(data, options):
    world = puck.train(data, steps=40, tokenizer_share=0.7, **options)
    assert world.results["tokenizer"]["mae"] < 0.7 * puck.train(data, steps=2, **options).results["tokenizer"]["mae"]


def test_the_figures_agree_with_scikit_image(world):
    data = puck.write(Path("other"), episodes=1, length=6, action=puck.floats(2))
    found, (episode,) = gambol.evaluate_world(world, data, quiet=True), open_episodes(data)
    frames = episode.frames["image"] / 255
    for row, predict in {
        "model": lambda start: world.predict(frames[start : start + 2], episode.actions[start + 1 : start + 4]),
        "shuffled_actions": lambda start: world.predict(frames[start : start + 2], episode.actions[2 - start :][:3]),
        "repeat_last": lambda start: frames[[start + 1] * 3],
    }.items():
        truth, predicted = np.r_[frames[2:5], frames[3:6]], np.r_[predict(0), predict(1)]
        moves = np.r_[tuple(np.diff(np.r_[frames[[start + 1]], predict(start)], axis=0) for start in (0, 1))]
        true_moves, pairs = np.diff(frames, axis=0)[[1, 2, 3, 2, 3, 4]], list(zip(truth, predicted, strict=True))
        ssim = {"channel_axis": 2, "data_range": 1, "gaussian_weights": True, "use_sample_covariance": False}
        expected = {
            "mae": np.abs(truth - predicted).mean(),
            "delta_loss": np.abs(moves - true_moves).mean(),
            "psnr": np.mean([peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs]),
            "ssim": np.mean([structural_similarity(*pair, **ssim) for pair in pairs]),
            "motion_share": np.abs(moves).sum() / np.abs(true_moves).sum(),
            "repeated_frames": float(row == "repeat_last"),
        }
        assert {name: found[row][name] for name in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("noise", "expected"), [(0, 0.02), (4, 0.067), (40, 0.1)])
def test_the_threshold_of_motion_rises_with_a_cameras_noise(noise, expected):
    np.save("film.npy", np.random.default_rng(0).normal(128, noise, (20, 32, 32, 3)).clip(0, 255).astype(np.uint8))
    assert motion_threshold(open_episodes("film.npy").clips(5, quiet=True)) == pytest.approx(expected, abs=0.004)


def test_a_model_of_format_1_still_predicts_the_same():
    sample = ROOT / "tests/samples/format-1/world"
    predicted = gambol.load(sample / "tuned").predict(CONTEXT[:, ::2, ::2], ACTIONS)
    np.testing.assert_allclose(predicted, np.load(sample / "predicted.npy"), atol=1)
    for run in ("trained", "tuned"):
        shutil.copytree(sample / run, run)
        assert gambol.resume(run, data=sample / "data", steps=8, quiet=True).steps == 8
