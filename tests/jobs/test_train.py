import json
import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from helpers import BACKENDS, rows, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_envs import Counter, Walk

import gambol
from gambol.errors import InputError


@pytest.mark.parametrize("backend", BACKENDS)
def test_training_writes_nothing_and_leaves_global_state_alone(backend):
    def state():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),  # noqa: NPY002
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
        )

    before = state()
    train("HalfCheetah-v5", backend=backend, threads=2, eval_step_limit=5)
    assert state() == before
    assert not list(Path().iterdir())


def test_the_seed_alone_decides_the_weights():
    first, again, other = (train(Walk, seed=seed).results["weights_sha256"] for seed in (1, 1, 2))
    assert first == again != other


def test_a_runs_files_and_metrics():
    seen = []
    train(Walk, out="run", steps=320, log_every=64, eval_every=96, eval_episodes=3, callback=seen.append)
    names = {path.name.partition(".out.")[0] for path in Path("run").rglob("[!.]*.*")}
    assert names == {
        *("config.json", "metrics.jsonl", "events", "summary.json", "report.html"),
        *("latest.safetensors", "previous.safetensors", "best.safetensors"),
    }
    assert json.loads(Path("run/config.json").read_text())["format_version"] == 1
    assert [metrics["time/total_timesteps"] for metrics in seen] == list(range(32, 321, 32))
    assert [row["step"] for row in rows("run")] == [64, 96, 128, 192, 256, 288, 320]
    assert seen[-1].keys() >= {
        *("rollout/ep_rew_mean", "rollout/ep_len_mean", "rollout/success_rate", "eval/mean_reward", "time/fps"),
        *("eval/success_rate", "train/approx_kl", "train/clip_fraction", "train/entropy_loss", "train/std"),
        *("train/explained_variance", "train/policy_gradient_loss", "train/value_loss", "time/learn_seconds"),
    }
    board = EventAccumulator("run").Reload()
    assert [event.value for event in board.Scalars("train/loss")] == pytest.approx(
        [r["train/loss"] for r in rows("run")]
    )

    best = max((row["eval/mean_reward"], row["step"]) for row in rows("run") if "eval/mean_reward" in row)
    assert gambol.load("run", checkpoint="best").steps == best[1]


def test_keywords_win_over_a_config_file():
    Path("c.yaml").write_text("gamma: 0.5\nlr: 1e-2\nout: run")
    options = train(Walk, config="c.yaml", gamma=0.7).options
    assert gambol.load("run").options == options
    assert (options["gamma"], options["learning_rate"]) == (0.7, 0.01)
    Path("c.yaml").write_text("Noise: pnik")
    with pytest.raises(InputError, match=r"c\.yaml: Noise: unknown noise 'PNIK'"):
        train(Walk, config="c.yaml")


def test_a_run_prints_its_preset(capsys):
    for env, preset in [
        ("Pendulum-v1", "Pendulum-v1"),
        (lambda: gymnasium.make("Pendulum-v1"), "Pendulum-v1"),
        (Walk, "none"),
    ]:
        gambol.train(env, steps=1, final_episodes=0, eval_every=0)
        printed = capsys.readouterr()
        assert f"preset   {preset}" in printed.err
        assert (printed.out, "\x1b" in printed.err) == ("", False)


def test_evaluation_equals_a_plain_loop_over_predict():
    agent, env, returns, successes = train(Walk, prior="RBF_1", learning_rate=0.01, steps=2000), Walk(), [], []
    for seed in range(5, 205):  # enough for some to succeed by luck
        (observation, _), state, total, done = env.reset(seed=seed), None, 0.0, False
        while not done:
            action, state = agent.predict(observation, state)
            observation, reward, terminated, truncated, info = env.step(action)
            total, done = total + reward, terminated or truncated
        returns.append(total)
        successes.append(info["success"])
    results = gambol.evaluate(agent, Walk, episodes=200, seed=5)
    assert results["returns"] == pytest.approx(returns, rel=1e-4)
    assert (results["return_std"], results["success_rate"]) == pytest.approx(
        (np.std(returns), np.mean(successes)), rel=1e-4
    )
    assert 0 < results["success_rate"] < 1
    assert gambol.evaluate(train("Pendulum-v1"), episodes=1)["success_rate"] is None


def test_fine_tuning_starts_from_the_runs_policy():
    source = train(Walk, hidden=[5, 6], prior="RBF_1", learning_rate=0.01, out="source")
    source.save("policy")
    for init in ("source", "policy"):
        tuned = gambol.train(Walk, init=init, steps=1, learning_rate=0, quiet=True, final_episodes=0, eval_every=0)
        assert (tuned.options["hidden"], tuned.options["prior"]) == ((5, 6), "RBF_1")
        torch.testing.assert_close(list(tuned.policy.parameters()), list(source.policy.parameters()), atol=0, rtol=0)
    seen = []
    train(Walk, init="source", hidden=[5, 6], learning_rate=0, reset_std=True, init_std=0.25, callback=seen.append)
    assert seen[0]["train/std"] == pytest.approx(0.25)
    for env, options, message in [
        (Walk, {"hidden": [9]}, r"\(9,\).*\(5, 6\)"),
        (Walk, {"hidden": [5, 6], "init_std": 0.5}, "--reset-std"),
        (Counter, {}, "the policy observes"),
    ]:
        with pytest.raises(InputError, match=message):
            train(env, init="source", **options)
