"""Each supervised stage learns by itself, on clips that it does not train on."""

import numpy as np
import puck

from gambol.config.world import TrainOptions
from gambol.episodes import open_episodes
from gambol.world.splits import split_clips
from gambol.world.stages import DynamicsStage, TokenizerStage


def validated_before_and_after(kind, network, data):
    split = split_clips(open_episodes(data, state="none").clips(5, quiet=True), 0.05)
    stage = kind(network, split, TrainOptions(tokenizer_batch=8))
    random = np.random.default_rng(0)
    before = stage.validate(16)
    for step in range(60):
        stage.update(random, step / 60)
    return before, stage.validate(16)


def test_the_tokenizer_and_then_the_dynamics_learn(data):
    world = puck.train(data, steps=2, learning_rate=1e-9, clips=16)
    before, after = validated_before_and_after(TokenizerStage, world.network, data)
    assert after["mae"] < 0.25 * before["mae"]
    assert after["mae"] < world.results["repeat_last"]["mae"]

    before, after = validated_before_and_after(DynamicsStage, world.network, data)
    assert after["loss"] < 0.85 * before["loss"]
    assert after["reward_loss"] < 0.2 * before["reward_loss"]
