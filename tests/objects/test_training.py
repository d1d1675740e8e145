"""Objects in the training and the evaluation of agents and world models."""

import os

import gymnasium
import numpy as np
import puck
import pytest
import torch
from gymnasium import spaces
from helpers import collect, crash_at, prepare, rows, train, trainer
from scenes import cache_of

import gambol
from gambol.errors import InputError
from gambol.objects import ObjectCache
from gambol.world.stages import DynamicsStage

SMALL = {"image_features": 16, "n_epochs": 2}


def seeing():
    env = puck.Puck()
    return gymnasium.wrappers.TransformObservation(env, puck.draw, spaces.Box(0, 255, (24, 24, 3), np.uint8))


@pytest.fixture
def things():
    cache_of().save("things")
    return "things"


def test_the_ratio_is_taken_on_the_frames_that_were_acted_on(things):
    plain, idle, active = (
        train(seeing, backend="torch", **SMALL, **more).results["weights_sha256"]
        for more in ({}, {"objects": things, "consistency": 0, "invariance": 0}, {"objects": things})
    )
    assert plain == idle != active


def test_the_consistency_loss_is_the_kl_plus_half_the_values_squared_error(things):
    with trainer(seeing, objects=things, consistency=2, invariance=0, normalize_obs=False, **SMALL) as run:
        rollout = collect(run, 2)
        sight = prepare(run, rollout).inputs
        policy, consistency = run.policy, run.algorithm.consistency
        policy.actor.dense[-1].weight.data *= 100
        consistency._augment = lambda images: {name: 255 - image for name, image in images.items()}
        changed = type(sight)(sight.vectors, consistency._augment(sight.images), sight.memories, sight.places)
        features = [policy.features(each)[:8] for each in (sight, changed)]
        kl = torch.distributions.kl_divergence(*(torch.distributions.Normal(policy.actor(x)[1], 1) for x in features))
        expected = kl.sum(dim=1) + (policy.values(features[0]) - policy.values(features[1]))[:, 0] ** 2 / 2
        torch.testing.assert_close(consistency(sight, policy.features(sight)), 2 * expected.log1p().mean())


@pytest.mark.parametrize("source", ["things", "online"])
def test_a_run_keeps_its_cache_and_resumes_bit_for_bit(things, source):
    options = SMALL | {
        "objects": source,
        "signals": ["curiosity"],
        "steps": 192,
        "log_every": 1,
        "checkpoint_every": 32,
    }
    whole = train(seeing, out="whole", **options)
    with pytest.raises(SystemExit):
        train(seeing, out="cut", callback=crash_at(128), **options)
    os.remove(things)
    assert gambol.resume("cut", env=seeing, quiet=True).results["weights_sha256"] == whole.results["weights_sha256"]
    assert rows("cut") == rows("whole")
    assert {"train/consistency_loss", "Losses/Curiosity Consistency Loss"} < rows("cut")[-1].keys()
    kept = ObjectCache.load("cut/checkpoints/latest.safetensors")
    assert len(kept) == rows("cut")[-1]["objects/count"]
    masks, images, _ = kept.sample(4)
    assert (masks * images)[:, 0].sum() > 2 * (masks * images)[:, 2].sum()  # the red puck, or the red boxes


def test_distractors_reach_the_policy_in_an_evaluation(things):
    agent = train(seeing, **SMALL)
    clean, first, again = (gambol.evaluate(agent, seeing, episodes=2, distractors=d) for d in (None, things, things))
    assert clean["returns"] != first["returns"] == again["returns"]


def test_what_cannot_apply_is_refused(things, run):
    with pytest.raises(InputError, match="needs an image"):
        train("Pendulum-v1", objects=things)
    with pytest.raises(InputError, match="without --objects"):
        train(seeing, object_count=2)
    with pytest.raises(InputError, match="no file of objects"):
        train(seeing, objects="thongs", out="never")
    assert not os.path.exists("never")
    train("Pendulum-v1", out="vectors")
    assert "onto images" in run("eval", "vectors", "--distractors", things)[1]


@pytest.mark.usefixtures("own_cache")
@pytest.mark.parametrize("source", ["things", "online"])
def test_a_world_model_sees_pasted_contexts_and_clean_targets(things, source, monkeypatch, tmp_path):
    data, loss, changed = puck.record(tmp_path / "data"), DynamicsStage._loss, []

    def watch(stage, batch, digits):
        if torch.is_grad_enabled():
            changed.append((digits != stage._tokens.digits(batch)).flatten(2).any(dim=2))
        return loss(stage, batch, digits)

    monkeypatch.setattr(DynamicsStage, "_loss", watch)
    puck.train(data, objects=source, out="run", batch_size=4)
    share = torch.stack(changed).float().mean(dim=0)
    assert share[:2, :2].min() > 0.5
    assert share[2:].max() == share[:, 2:].max() == 0

    clean, distracted = (gambol.evaluate_world("run", distractors=d, quiet=True) for d in (None, things))
    assert distracted["repeat_last"]["mae"] > clean["repeat_last"]["mae"]
    assert 0 < distracted["outside_distractors"]["area"] < 1
    os.remove(things)
    assert gambol.resume("run", steps=8, quiet=True).steps == 8
