"""Action masks. `Doors` raises an error at any illegal action, so a run that ends has taken none."""

import json
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import BACKENDS, collect, prepare, stop_at, train, trainer
from toy_envs import Doors

import gambol
from gambol.config.resolve import config_from_json
from gambol.errors import EnvError, InputError
from gambol.explore import Noise
from gambol.explore.noise_table import NOISES

BRANCHES = partial(Doors, counts=(3, 4))


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_noise_takes_an_illegal_action(backend):
    for noise in NOISES:
        with trainer(BRANCHES, noise=noise, backend=backend, envs=4) as run:
            assert not collect(run, 30).observations["action_masks"].all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_even_an_absurd_noise_takes_no_illegal_action(backend):
    with trainer(BRANCHES, backend=backend, envs=4, noise="white") as run:
        noise: Noise = run.placement.collector._noise
        rng = np.random.default_rng(0)
        noise.sample_array = lambda _: rng.choice(np.float32([-1e4, 1e4]), (4, 7))
        noise.sample = lambda hidden: torch.from_numpy(noise.sample_array(hidden))
        assert len(np.unique(collect(run, 30).actions, axis=0)) > 1


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (partial(BRANCHES, by="info"), {"algo": "a2c", "memory": "lstm"}),
        (partial(Doors, by="info"), {"memory": "gru", "frame_stack": 2, "signals": ["curiosity"]}),
        (Doors, {"vector": "subprocess", "env_processes": 1, "action_history": 1}),
        *(
            (
                lambda mode=mode, by=by: SyncVectorEnv(
                    [partial(Doors, by=by, length=n) for n in (3, 5)], autoreset_mode=mode
                ),
                {},
            )
            for mode in AutoresetMode
            for by in ("method", "info")
        ),
    ],
)
def test_training_and_evaluation_take_only_legal_actions(env, options):
    assert train(env, **options).policy.has_seen_masks


@pytest.mark.parametrize("backend", BACKENDS)
def test_likelihoods_and_gradients_equal_sb3_contribs(backend):
    maskable = pytest.importorskip("sb3_contrib.common.maskable.distributions")
    with trainer(BRANCHES, algo="a2c", ent_coef=0.3, vf_coef=0, backend=backend) as run:
        policy = run.policy
        policy.actor.dense[-1].weight.data *= 100
        samples = prepare(run, collect(run, 16))
        gradient, terms = run.algorithm.gradient(samples)
    theirs = maskable.MaskableMultiCategoricalDistribution([3, 4]).proba_distribution(
        policy.actor.forward(samples.inputs)[1]
    )
    theirs.apply_masking(samples.masks.numpy())
    log_probs = theirs.log_prob(samples.actions.long())
    loss = -(log_probs * samples.advantages).sum() - 0.3 * theirs.entropy().sum()
    torch.testing.assert_close(
        policy.log_prob_and_entropy(samples.inputs, samples.actions, samples.masks)[0], log_probs
    )
    assert terms.loss == pytest.approx(loss.item(), rel=1e-4)
    torch.testing.assert_close(gradient, run.algorithm.optimizer.gradient(loss), atol=1e-4, rtol=1e-3)


def test_it_learns_the_best_legal_action_and_predict_and_the_graph_follow_masks(notices):
    train(Doors, steps=4000, n_steps=64, learning_rate=0.01, gamma=0, out="run")
    agent = gambol.load("run")
    masks = np.array([[1, 0, 0, 0, 0], [1, 0, 1, 0, 0], [0, 1, 0, 1, 0], [1, 1, 1, 1, 1]], bool)
    observations = np.zeros((4, 1), np.float32)
    assert agent.predict(observations, action_masks=masks)[0].tolist() == [0, 2, 3, 4]
    assert agent.predict(observations[0], action_masks=[0, 1, 0, 0, 0], deterministic=False)[0] == 1
    assert not notices()
    agent.predict(observations)
    assert "pass action_masks" in notices()[0]

    agent.export_onnx("policy.onnx")
    masks[0] = False
    actions, valid = onnxruntime.InferenceSession("policy.onnx").run(
        None, {"observation": observations, "action_masks": masks}
    )
    assert (actions[1:].tolist(), valid.tolist()) == ([2, 3, 4], [False, True, True, True])
    for bad, message in [
        (masks, "forbids every"),
        (masks[1:], "each of the 4"),
        (np.ones((4, 3)), "3 flags"),
        (masks + 2, "only true"),
    ]:
        with pytest.raises(InputError, match=message):
            agent.predict(observations, action_masks=bad)


def test_recording_and_resuming_follow_masks():
    whole = train(BRANCHES)
    train(BRANCHES, out="run", callback=stop_at(32))
    assert gambol.resume("run", env=BRANCHES, quiet=True).results["weights_sha256"] == whole.results["weights_sha256"]
    for name, actor in (("noise", None), ("policy", whole)):
        assert gambol.record(actor, BRANCHES, steps=50, frames=False, out=name, quiet=True)["steps"] == 50


def test_masks_can_be_turned_off_and_are_off_in_a_run_that_was_stored_without_the_option():
    with pytest.raises(EnvError, match="is locked"):
        train(Doors, action_masks=False)
    stored = json.loads(json.dumps(train(Doors).config.to_json()))
    assert config_from_json(stored, "config.json").control.action_masks
    del stored["action_masks"]
    assert not config_from_json(stored, "config.json").control.action_masks


class Spoilt(gymnasium.Wrapper):
    def __init__(self, mask):
        super().__init__(Doors())
        self.mask = mask

    def action_masks(self):
        return self.mask if self.env.t == 3 else self.env.action_masks()


@pytest.mark.parametrize(
    ("mask", "message"),
    [([False] * 5, "step 3 of its episode: the action mask forbids every"), ([True], "1 flags"), (None, "then none")],
)
def test_a_bad_mask_names_its_cause(mask, message):
    with pytest.raises(EnvError, match=message):
        train(partial(Spoilt, mask))


def test_held_actions_cannot_follow_masks():
    with pytest.raises(InputError, match="may become illegal"):
        train(Doors, action_repeat=2, out="run")
    assert not Path("run").exists()
