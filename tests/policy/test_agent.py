import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, train
from toy_envs import Walk

import gambol
from gambol.errors import InputError
from gambol.policy.files import weights_sha256
from gambol.storage import encode_tree, read_tree

OBSERVATIONS = np.random.default_rng(0).normal(size=(4, 3, 3)).astype(np.float32)  # steps, envs, features


@pytest.fixture(scope="module")
def agent():
    return train("Pendulum-v1", prior="RBF_1", window=4, noise="perlin", learning_rate=0.01)


def play(agent, observations, **options):
    state, actions = None, []
    for observation in observations:
        action, state = agent.predict(observation, state, **options)
        actions.append(action)
    return np.array(actions), state


def test_a_batch_equals_its_members(agent):
    together, state = play(agent, OBSERVATIONS)
    for env in range(3):
        np.testing.assert_allclose(play(agent, OBSERVATIONS[:, env])[0], together[:, env], atol=1e-6)
    np.testing.assert_allclose(state["history"], together.transpose(1, 0, 2) / 2, atol=1e-6)


def test_episode_start_clears_only_its_envs_history(agent):
    _, state = play(agent, OBSERVATIONS)
    kept = state["history"].copy()
    mixed, _ = agent.predict(OBSERVATIONS[0], state, episode_start=np.array([True, False, False]))
    fresh, going = agent.predict(OBSERVATIONS[0])[0], agent.predict(OBSERVATIONS[0], state)[0]
    assert mixed.tolist() == [*fresh[:1].tolist(), *going[1:].tolist()] != going.tolist()
    np.testing.assert_array_equal(state["history"], kept)


def test_sampled_actions_carry_the_noise_of_training():
    def lag_one(noise):
        agent = train("Pendulum-v1", noise=noise, prior=None)
        actions, state = play(agent, np.zeros((600, 3)), deterministic=False)
        agent.seed(0)
        assert state is None
        assert agent.predict(np.zeros(3), deterministic=False)[0] == actions[0]
        return np.corrcoef(actions[1:, 0], actions[:-1, 0])[0, 1]

    assert (lag_one("white"), lag_one("perlin")) == pytest.approx((0, 0.92), abs=0.1)


def test_dropping_the_state_is_noticed(agent, notices):
    play(agent, np.zeros((30, 3)))
    assert not notices()
    for _ in range(50):
        agent.predict(np.zeros(3))
    assert len(notices()) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(4),), r"shape \(4,\).*\(3,\)"),
        (([0, np.nan, 0],), "nan"),
        (((np.zeros(3), {}),), "observation"),
        ((np.zeros(3), {"history": np.zeros((2, 4, 1))}), "state must be"),
        ((np.zeros(3), None, [True, False]), "episode_start"),
    ],
)
def test_bad_arguments_of_predict(agent, arguments, message):
    with pytest.raises(InputError, match=message):
        agent.predict(*arguments)


@pytest.mark.parametrize("path", ["~/ma politique é", "deep/one.safetensors"])
def test_a_saved_policy_acts_the_same(agent, path, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    agent.save(path)
    np.testing.assert_array_equal(play(gambol.load(path), OBSERVATIONS)[0], play(agent, OBSERVATIONS)[0])


def test_a_policy_with_a_custom_kernel_loads_without_it():
    agent = train("Pendulum-v1", prior=lambda s, t: 0.9 ** abs(s - t), learning_rate=0.01)
    agent.save("policy")
    np.testing.assert_array_equal(play(gambol.load("policy"), OBSERVATIONS)[0], play(agent, OBSERVATIONS)[0])


class Bomb:
    def __reduce__(self):
        return Path("exploded").touch, ()


def test_a_strangers_files_run_nothing():
    Path("evil.py").write_text("open('exploded', 'w')")
    for name, write in [("a.safetensors", lambda f: pickle.dump(Bomb(), f)), ("b.pt", lambda f: torch.save(Bomb(), f))]:
        with open(name, "wb") as file:
            write(file)
        with pytest.raises(InputError, match="not a gambol file"):
            gambol.load(name)
    train("Pendulum-v1", out="run")
    tree, config = (
        read_tree(Path("run/checkpoints/latest.safetensors")),
        json.loads(Path("run/config.json").read_text()),
    )
    changes = [
        {"env": "evil.py:make"},
        {"env": "evil:Pendulum-v1"},
        {"options": tree["options"] | {"wrappers": ["evil:W"]}},
    ]
    for change in changes:
        Path("run/checkpoints/latest.safetensors").write_bytes(encode_tree(tree | change))
        Path("run/config.json").write_text(json.dumps(config | change))
        assert gambol.load("run").steps == 96
        for command in (gambol.evaluate, gambol.resume):
            with pytest.raises(InputError, match=r"--env|--wrappers"):
                command("run")
    assert not Path("exploded").exists()
    assert "evil" not in sys.modules


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tree: tree.update(format_version=2), "newer"),
        (lambda tree: tree.update(kind="teapot"), "kind"),
        (lambda tree: tree["policy"]["weights"].popitem(), "does not hold"),
        (lambda tree: tree["policy"]["observation_space"].update(shape=[10**6, 10**6]), "limit"),
        (lambda tree: tree["options"].update(hidden=[8192] * 16), "limit"),
    ],
)
def test_unusable_checkpoints_are_refused(agent, change, message):
    agent.save(path := Path("policy.safetensors"))
    change(tree := read_tree(path))
    path.write_bytes(encode_tree(tree))
    with pytest.raises(InputError, match=message):
        gambol.load(path)


def test_a_run_from_a_newer_gambol_is_refused():
    train(Walk, out="run")
    config = Path("run/config.json")
    config.write_text(config.read_text().replace('"format_version": 1', '"format_version": 99'))
    for command in (gambol.load, gambol.resume):
        with pytest.raises(InputError, match="format version 99, which is newer"):
            command("run")


def test_the_samples_of_format_1_still_open():
    samples = ROOT / "tests/samples/format-1"
    expected = json.loads((samples / "expected.json").read_text())
    shutil.copytree(samples / "sweep", "sweep")
    for path in (samples / "policy", "sweep/seed=0"):
        actions, _ = play(gambol.load(path), expected["observations"])
        np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
    assert gambol.load("sweep/seed=0", checkpoint="best").steps == 64
    assert gambol.resume("sweep/seed=0", steps=96, quiet=True).results["resumed_from"] == 64


def test_the_sample_with_images_memory_and_signals_still_opens():
    run = shutil.copytree(ROOT / "tests/samples/format-1/seeing", "run")
    expected = json.loads(Path(run, "summary.json").read_text())["results"]
    assert weights_sha256(gambol.load(run).policy) == expected["weights_sha256"]
    assert gambol.resume(run, steps=16, quiet=True).results["resumed_from"] == 8


def test_changing_the_batch_size_does_not_replay_the_noise():
    agent = train("Pendulum-v1", init_std=0.1)
    firsts = [np.ravel(agent.predict(np.zeros(shape), deterministic=False)[0])[0] for shape in [3, (2, 3)] * 3]
    assert len(set(firsts)) == 6


def test_a_policy_is_not_saved_where_a_run_would_hide_it():
    with pytest.raises(InputError, match="holds a run"):
        train(Walk, out="run").save("run")


def test_fine_tuning_refuses_another_custom_kernel():
    train(Walk, prior=lambda s, t: 0.9 ** abs(s - t)).save("policy")
    with pytest.raises(InputError, match="prior differs"):
        train(Walk, init="policy", prior=lambda s, t: 0.5 ** abs(s - t))


def test_a_state_that_is_not_finite_is_refused_unless_its_episode_begins():
    agent = train("Pendulum-v1", prior="RBF_1", backend="torch")
    first, state = agent.predict(np.ones(3))
    state["history"][0, 0] = np.nan
    with pytest.raises(InputError, match=r"state\['history'\] holds a value that is not finite"):
        agent.predict(np.ones(3), state)
    assert agent.predict(np.ones(3), state, episode_start=True)[0] == first
