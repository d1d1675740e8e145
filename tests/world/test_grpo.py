import copy
import math

import numpy as np
import puck
import pytest
import torch

import gambol
from gambol.config.world import MetricOptions, TuneOptions
from gambol.episodes import open_episodes
from gambol.motion import MotionReward
from gambol.world.rewards import ClipReward
from gambol.world.splits import split_clips
from gambol.world.stages.grpo import TuningStage, cell_advantages, clipped_loss, group_advantages, k3


@pytest.fixture(scope="module")
def world(data):
    return puck.train(data, steps=40)


def test_advantages_are_standard_scores_and_equal_rewards_give_none():
    rewards = torch.tensor([[1.0, 2, 6], [-0.1, -0.1, -0.1], [0, 0, 0]])
    torch.testing.assert_close(group_advantages(rewards), torch.tensor([[-2, -1, 3], [0] * 3, [0] * 3]) / math.sqrt(7))


def test_a_cell_is_compared_with_the_same_cell_of_its_group_on_one_scale():
    rewards = torch.tensor([[[11.0, 0], [9, 0]], [[3, -4], [5, 10]]]).view(2, 2, 1, 1, 1, 2)
    expected = torch.tensor([[[2**0.5, 0], [-(2**0.5), 0]], [[-1 / 5, -7 / 5], [1 / 5, 7 / 5]]])
    torch.testing.assert_close(cell_advantages(rewards).view(2, 2, 2), expected)


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "learns"),
    [
        (1.1, 2, -2.2, True),
        (1.5, 2, -2.4, False),
        (0.5, 2, -1, True),
        (0.5, -2, 1.6, False),
        (2, -2, 4, True),
        (5, -2, 6, False),
    ],
)
def test_the_clips(ratio, advantage, loss, learns):
    new = torch.tensor(math.log(ratio), requires_grad=True)
    found = clipped_loss(new, torch.tensor(0.0), torch.tensor(float(advantage)), clip=0.2, dual_clip=3)
    assert found.item() == pytest.approx(loss)
    assert torch.autograd.grad(found, new)[0].item() == pytest.approx(loss * learns)


def test_the_mean_of_k3_is_the_kl():
    new, reference = (torch.distributions.Categorical(torch.tensor(p)) for p in ([0.7, 0.2, 0.1], [0.2, 0.3, 0.5]))
    expected = torch.distributions.kl_divergence(new, reference)
    torch.testing.assert_close(new.probs @ k3(new.logits, reference.logits), expected)


class FirstDigit(TuningStage):
    """Rewards the mean of the first digit, which can reach 3."""

    def _score(self, batch, futures):
        return futures.codes[..., 0].flatten(1).mean(dim=1).view(len(batch.starts), -1), {}


@pytest.mark.parametrize("epochs", [1, 2])
def test_grpo_raises_a_known_reward_and_the_kl_holds_it_back(world, data, epochs):
    split, ends = split_clips(open_episodes(data, state="none").clips(5, quiet=True), 0.05), {}
    for kl in (0, 30):
        network, random = copy.deepcopy(world.network), np.random.default_rng(0)
        options = TuneOptions(
            learning_rate=0.02, kl=kl, epochs=epochs, credit="rollout", batch_size=1, keep_motion=False
        )
        stage = FirstDigit(network, split, options, None)
        before = stage.validate(16)["reward"]
        rows = [stage.update(random, 0) for _ in range(60 // epochs)]
        ends[kl] = (stage.validate(16)["reward"] - before) / (3 - before), rows[-1]["kl"]
        # Only a second epoch sees weights that differ from those that drew its samples.
        assert (rows[0]["kl"] > 1e-6) == (epochs > 1)
        assert (max(row["clip_fraction"] for row in rows) > 0) == (epochs > 1)
        for name in ("tokenizer", "readout"):
            frozen = zip(*(getattr(each, name).parameters() for each in (network, world.network)), strict=True)
            assert all(torch.equal(*pair) for pair in frozen)
    assert ends[0][0] > 0.5
    assert ends[30][0] < 0.2
    assert ends[30][1] < ends[0][1] / 5


def test_the_default_tuning_improves_samples_of_held_out_clips(data):
    """No option of the method is set: it has the per-cell advantage, the motion reward and the price of motion."""
    world = puck.train(data, steps=100, tokenizer_share=0.7, tokenizer_batch=8)
    results = gambol.tune_world(world, steps=30, clips=16, validations=1, threads=1, quiet=True).results
    assert results["after"]["mae"] < 0.96 * results["before"]["mae"]
    assert results["after"]["reward"] > results["before"]["reward"] + 0.02


def test_tuning_by_the_gradient_improves_greedy_predictions_of_held_out_clips(data):
    world = puck.train(data, steps=100, tokenizer_share=0.7, tokenizer_batch=8)
    tuned = gambol.tune_world(world, method="gradient", steps=30, clips=16, validations=1, threads=1, quiet=True)
    assert tuned.results["after"]["roi_mae"] < 0.98 * tuned.results["before"]["roi_mae"]
    torch.testing.assert_close(tuned.network.tokenizer.state_dict(), world.network.tokenizer.state_dict())


def test_motion_is_paid_for_only_while_it_falls_short(world, data):
    split, prices = split_clips(open_episodes(data, state="none").clips(5, quiet=True), 0.05), {}
    options = TuneOptions(keep_motion=True, learning_rate=1e-9)
    for share in (0.01, 100):
        network, random = copy.deepcopy(world.network), np.random.default_rng(0)
        stage = TuningStage(network, split, options, ClipReward(network, MetricOptions(), options, min_motion=0.02))
        stage.calibrate()
        stage.motion.share *= share
        prices[share] = [stage.update(random, 0)["motion_price"] for _ in range(2)]
    assert prices[0.01] == [0, 0]
    assert 0 < prices[100][0] <= prices[100][1]


def test_a_cell_is_blamed_for_errors_near_it_now_and_later(world):
    frames = torch.zeros(1, 5, 1, 3, 24, 24)
    futures = frames[:, None, 2:].clone()
    futures[0, 0, 1, 0, :, :8, :8] = 1
    blame = -ClipReward(world.network, MetricOptions(), TuneOptions(reward="global"), min_motion=0.02).by_cell(
        futures, frames
    )[0, 0]
    assert blame[1, 0, 0, 0] > blame[0, 0, 0, 0] > blame[0, 0, 1, 1] > 0
    assert not blame[2].any()
    assert not blame[:, 0, 2].any()


@pytest.mark.parametrize(("reward", "weights"), [("motion", (0.5, 0.25)), ("global", (0, 0))])
def test_tuning_logs_the_parts_of_its_calibrated_reward(world, reward, weights):
    rows, before = [], copy.deepcopy(world.network.state_dict())
    tuned = gambol.tune_world(world, reward=reward, steps=2, group=4, clips=4, callback=rows.append, quiet=True)
    row, scales = (
        {name.removeprefix("tuning/"): torch.tensor([value]) for name, value in rows[0].items()},
        tuned.results["scales"],
    )
    assert {"mae", "perceptual", "roi_mae", "roi_perceptual", "kl", "entropy"} < row.keys()
    assert 0 < row["entropy"] < math.log(4375)
    torch.testing.assert_close(row["reward"][0], MotionReward("ssim", *weights, scales).combine(row))
    assert scales == pytest.approx([row[name].item() for name in ("global_loss", "roi_loss", "delta_loss")], rel=0.5)
    assert tuned.results["before"] == gambol.evaluate_world(world, clips=4, quiet=True)["sampled"]
    assert tuned.results["after"] == gambol.evaluate_world(tuned, clips=4, quiet=True)["sampled"]
    assert all(torch.equal(before[name], weights) for name, weights in world.network.state_dict().items())
