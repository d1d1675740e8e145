"""Tests that share one Ray. test_workers.py runs this file in a network namespace."""

import os
import shutil
import signal
import sys
import time

import cloudpickle
import gymnasium
import numpy as np
import pytest
import ray
from gymnasium import spaces
from helpers import ROOT, rows, train, trainer
from lone_robot import ROBOT, lives
from scenes import cache_of
from toy_envs import AnySpaces, Counter, Walk

import gambol
from gambol.distributed.cluster import open_cluster
from gambol.distributed.pool import _Host
from gambol.errors import EnvError
from gambol.signals import Signal

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # pytest gives it a name that nothing can import
CAMERA = spaces.Dict(image=spaces.Box(0, 255, (12, 12, 3), np.uint8), joints=spaces.Box(-1, 1, (2,)))


class KeptHosts:
    """Stands for the class of Ray's actors, and hands out those of earlier runs, which have imported torch already."""

    def __init__(self):
        self.idle = []
        self._actor_class = ray.remote(_Host).options(num_cpus=0)

    def options(self, **_):
        return self

    def remote(self):
        return self.idle.pop() if self.idle else self._actor_class.remote()


@pytest.fixture(scope="module")
def kept_hosts():
    with open_cluster(None, 3):
        yield KeptHosts()


@pytest.fixture(autouse=True)
def _keep_hosts(kept_hosts, request, monkeypatch):
    """Each run builds new workers in them. Where workers fail, they get new processes, and are really killed."""
    if "fail" not in request.node.name:
        monkeypatch.setattr(ray, "remote", lambda _: kept_hosts)
        monkeypatch.setattr(ray, "kill", kept_hosts.idle.append)


def seeing():
    return AnySpaces(CAMERA)


def weights(agent):
    return agent.results["weights_sha256"]


class Sluggish(Walk):
    """The first copy to reach `at` steps does `what`, for the rest of its life."""

    def __init__(self, what, at=20):
        super().__init__()
        self.what, self.when, self.is_chosen = what, at, False

    def step(self, action):
        if self.total == self.when:
            try:
                os.mkdir("chosen")
                self.is_chosen = True
            except FileExistsError:
                pass
        if self.is_chosen and self.what == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep({"hangs": 1000, "dawdles": 0.05}[self.what] if self.is_chosen else 0)
        return super().step(action)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("Pendulum-v1", {"noise": "pink", "prior": "RBF_1"}),
        (seeing, {"memory": "lstm", "image_features": 8, "signals": ["e3b", "rnd"], "n_steps": 64, "steps": 384}),
    ],
)
def test_with_one_worker_a3c_is_a2c(env, options):
    options = options | {"learning_rate": 1e-3, "ent_coef": 0.01}
    alone, worker = train(env, algo="a2c", **options), train(env, algo="a3c", workers=1, **options)
    for name, tensor in alone.policy.state_dict().items():
        np.testing.assert_allclose(worker.policy.state_dict()[name], tensor, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("algo", ["ppo", "a3c"])
def test_normalisers_are_merged_and_streams_differ(algo):
    seen = []
    with trainer("Pendulum-v1", algo=algo, workers=2, envs=2, noise="perlin") as run:
        add = run.statistics.add
        run.statistics.add = lambda rollout, *more, **named: seen.append(rollout) or add(rollout, *more, **named)
        for _ in range(8):
            run.advance()
        observations = np.concatenate([rollout.observations["observation"][:-1].reshape(-1, 3) for rollout in seen])
        np.testing.assert_allclose(run.policy.encoder.mean, observations.mean(axis=0), atol=1e-5)
        np.testing.assert_allclose(run.policy.encoder.variance, observations.var(axis=0), rtol=1e-4)
        assert run.algorithm.rewards.scale.state_dict()["count"] == run.step == len(observations)
    assert len(np.unique(observations, axis=0)) == len(observations)
    actions = np.concatenate([rollout.actions[..., 0].T for rollout in seen])
    assert (np.abs(actions[:, None] - actions).max(axis=2) + np.eye(len(actions))).min() > 0.02


def test_workers_in_step_resume_bit_for_bit():
    options = {"workers": 2, "envs": 1, "noise": "pink", "prior": "RBF_1", "memory": "gru", "signals": ["curiosity"]}
    options |= {"steps": 160, "checkpoint_every": 32, "log_every": 1}

    def copy_midway(metrics):
        if metrics["time/total_timesteps"] == 96:
            shutil.copytree("whole", "cut")

    whole = train(Walk, out="whole", callback=copy_midway, **options)
    resumed = gambol.resume("cut", env=Walk, quiet=True)
    assert 0 < resumed.results["resumed_from"] <= 96
    assert weights(resumed) == weights(whole)
    assert rows("cut") == rows("whole")


def test_one_workers_one_env_logs_its_info_and_never_has_a_second_copy():
    train(ROBOT, workers=1, envs=1, eval_every=32, log_info="t", out="run")
    assert lives() == ["open", "close"] * 3  # for its spaces, in the worker, and for the evaluations
    assert rows("run")[-1].keys() >= {"eval/mean_reward", "info/t"}
    assert rows("run")[-1]["info_final/t"] == 7


class Steps(Signal):
    """Counts each env's steps for itself, which must agree with what the env observes."""

    count, checked = None, 0

    def reward(self, batch):
        if self.count is None:
            self.count = np.zeros(batch.valid.shape[1])
        for seen, valid, ends in zip(*(x.numpy() for x in (batch.observations, batch.valid, batch.ends)), strict=True):
            assert np.array_equal(seen[valid, 0], self.count[valid])
            self.count, self.checked = (self.count + valid) * ~ends, self.checked + valid.sum()
        return batch.valid.float()


def test_a_signal_follows_each_workers_episodes_under_a3c():
    own = Steps(Counter.observation_space, Counter.action_space)
    agent = train(lambda: Counter(7), algo="a3c", workers=2, n_steps=5, steps=400, signals=[own])
    assert len(own.count) == 4
    assert own.checked >= agent.steps


def test_a3c_trains_against_objects():
    metrics = []
    train(seeing, algo="a3c", workers=1, image_features=8, objects=cache_of(), callback=metrics.append)
    assert metrics[-1]["train/consistency_loss"] > 0


def test_a_slow_worker_holds_no_other_back_and_its_stale_gradients_are_dropped():
    metrics, options = [], {"workers": 2, "envs": 1, "n_steps": 10, "steps": 10**6, "max_staleness": 5}

    def until_one_is_dropped(row):
        metrics.append(row)
        return not (os.path.exists("chosen") and row["workers/staleness_max"] > 10)

    train(lambda: Sluggish("dawdles"), algo="a3c", callback=until_one_is_dropped, **options)
    applied = [row["train/n_updates"] for row in metrics if "train/n_updates" in row]
    assert applied == list(range(1, len(metrics) - metrics[-1]["workers/dropped"] + 1))
    assert "train/n_updates" not in metrics[-1]
    assert {"train/policy_loss", "train/vf_loss", "train/policy_entropy", "train/grad_gnorm"} < metrics[0].keys()


@pytest.mark.parametrize(("algo", "what"), [("a3c", "dies"), ("ppo", "hangs")])
def test_a_failed_worker_is_replaced(algo, what, notices):
    metrics, more = [], {"worker_timeout": 4} if what == "hangs" else {}

    def until_replaced(row):
        metrics.append(row)
        return sum(each["workers/replaced"] for each in metrics) < 3

    train(lambda: Sluggish(what), algo=algo, workers=1, steps=10**6, callback=until_replaced, **more)
    assert metrics[-1]["workers/replaced"] == 1
    assert {"dies": "died", "hangs": "no answer for 4 s"}[what] in notices()[0]


def test_an_env_that_always_fails_stops_the_run_with_its_error():
    with pytest.raises(EnvError, match=r"(?s)2 times in a row.*the motor burnt out.*checkpoint is whole"):
        train(lambda: Walk("raise", at=40), algo="a3c", workers=1, steps=10**6, max_restarts=1, out="run")


def test_an_id_that_only_the_learner_registered_reaches_the_workers():
    gymnasium.register("Registered-v0", lambda: Counter(4))
    assert train("Registered-v0", algo="a2c", workers=1).results["return_mean"] == 4


@pytest.mark.parametrize("algo", ["ppo", "a3c"])
def test_the_samples_of_format_1_still_resume(algo):
    run = shutil.copytree(ROOT / "tests/samples/format-1/workers" / algo, "run")
    results = gambol.resume(run, steps=48, quiet=True).results
    assert (results["resumed_from"], results["steps"]) == (32, 48)


def test_one_worker_collects_for_sac_what_the_learner_itself_would():
    options = {"algo": "sac", "critic_hidden": [8], "batch_size": 16, "learning_starts": 32, "prior": "RBF_1"}
    assert weights(train(Walk, workers=1, **options)) == weights(train(Walk, **options))
