import errno
import json
import os
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import crash_at, rows, stop_at, train
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from toy_envs import Counter, Walk

import gambol
from gambol.errors import GambolError, InputError
from gambol.explore import make_noise
from gambol.explore.noise_table import NOISES
from gambol.runs.folder import RunFolder

LONG = {"steps": 640, "checkpoint_every": 128, "log_every": 1, "eval_every": 200, "eval_episodes": 1}


def resume(env=None, **options):
    return gambol.resume("run", env=env, quiet=True, **options)


def crash(env, at=350, **options):
    with pytest.raises(SystemExit):
        train(env, out="run", callback=crash_at(at), **LONG | options)


def event_steps(run):
    events = [event for path in sorted(Path(run).glob("events.*")) for event in LegacyEventFileLoader(str(path)).Load()]
    return [event.step for event in events if event.HasField("summary")]


@pytest.mark.parametrize(
    ("env", "options"),
    [
        *((Walk, {"noise": noise}) for noise in NOISES),
        (Walk, {"prior": "RBF_1", "lr_schedule": "linear", "action_rate_penalty": 1, "std": "CONT_HYBRID"}),
        (Walk, {"prior": "BROWN", "std": "CONT_FULL"}),
        (Walk, {"prior": lambda s, t: 0.5 ** abs(s - t)}),
        (Walk, {"algo": "a2c", "backend": "torch"}),
        (Walk, {"vector": "subprocess", "env_processes": 1}),
        (Walk, {"signals": ["curiosity", "rnd", "e3b"], "fade_signals": True}),
        (Walk, {"memory": "lstm", "prior": "BROWN", "signals": "curiosity"}),
        (Walk, {"memory": "gru", "algo": "a2c"}),
        (Walk, {"pixels": True, "image_size": 12, "signals": "rnd"}),
        ("MiniGrid-DoorKey-5x5-v0", {"signals": "e3b", "eval_step_limit": 20}),
        ("PointMaze_UMaze-v3", {"env_kwargs": {"max_episode_steps": 50}, "vector": "sync"}),
        ("ALE/Breakout-v5", {"env_kwargs": {"max_episode_steps": 200}, "image_features": 8, "n_epochs": 1}),
        ("CartPole-v1", {"noise": "pink"}),
        ("FrozenLake-v1", {}),
        ("Blackjack-v1", {}),
        ("Pendulum-v1", {"wrappers": ["FrameStackObservation:stack_size=3"]}),
        ("Hopper-v5", {}),
        ("HalfCheetah-v5", {"eval_step_limit": 20}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else None,
)
def test_a_resumed_run_equals_one_left_alone_bit_for_bit(env, options, notices):
    alone = train(env, out="alone", **LONG | options).results
    crash(env, **options)
    resumed = resume(None if isinstance(env, str) else env).results
    assert resumed["resumed_from"] == 256
    for key in ("weights_sha256", "jitter", "return_mean", "sampled_return_mean"):
        assert resumed[key] == alone[key]
    assert rows("run") == rows("alone")
    assert event_steps("run") == [row["step"] for row in rows("run")] == list(range(32, 641, 32))
    assert not [notice for notice in notices() if not re.search("step limit|MuJoCo|Text is left out", notice)]


@pytest.fixture(autouse=True)
def _skip_the_report(monkeypatch):
    monkeypatch.setattr("gambol.report.page.write_report", lambda *_: None)


def test_evaluating_logging_and_saving_change_no_weight():
    options = {"steps": 640, "noise": "pink"}
    assert (
        train(Walk, **options).results["weights_sha256"]
        == train(Walk, out="run", **LONG | options).results["weights_sha256"]
    )


def test_a_finished_run_is_extended_but_never_shortened():
    finished = train(Walk, out="run", lr_schedule="constant").results
    assert resume(Walk).results["weights_sha256"] == finished["weights_sha256"]
    with pytest.raises(InputError, match="already taken 96"):
        resume(Walk, steps=50)
    longer = train(Walk, steps=200, lr_schedule="constant").results
    assert resume(Walk, steps=200).results["weights_sha256"] == longer["weights_sha256"]
    assert json.loads(Path("run/config.json").read_text())["options"]["steps"] == 200


def test_a_run_that_a_callback_stopped_goes_on():
    assert train(Walk, out="run", callback=stop_at(64), **LONG).steps == 64
    assert resume(Walk).results["weights_sha256"] == train(Walk, **LONG).results["weights_sha256"]


def test_a_custom_noise_must_be_given_again():
    def factory(shape, seed):
        return make_noise("PERLIN", shape, seed)

    crash(Walk, noise=factory)
    with pytest.raises(InputError, match="noise="):
        resume(Walk)
    assert (
        resume(Walk, noise=factory).results["weights_sha256"]
        == train(Walk, noise="perlin", **LONG).results["weights_sha256"]
    )


@pytest.mark.parametrize(
    ("env", "options", "reason"),
    [
        (partial(Walk, "unseeded"), {}, "another result"),
        ("Pendulum-v1", {"replay_cap": 50}, "--replay-cap"),
        ("CartPole-v1", {"vector": "native"}, "vector env"),
    ],
)
def test_envs_that_cannot_be_replayed_start_anew_and_say_so(env, options, reason, notices):
    crash(env, **options)
    assert resume(env).steps >= 640
    (notice,) = notices()
    assert "Starting new episodes in 2 of 2 envs" in notice
    assert reason in notice


def flip_a_bit(content):
    return content[:-50] + bytes([content[-50] ^ 1]) + content[-49:]


@pytest.mark.parametrize("damage", [flip_a_bit, lambda content: content[:999], lambda content: b"", None])
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(damage, notices):
    crash(Walk)
    latest = Path("run/checkpoints/latest.safetensors")
    latest.unlink() if damage is None else latest.write_bytes(damage(latest.read_bytes()))
    with Path("run/metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 352, "cut off')
    assert gambol.load("run").steps == 128
    resumed = resume(Walk).results
    assert (resumed["resumed_from"], resumed["weights_sha256"]) == (128, train(Walk, **LONG).results["weights_sha256"])
    assert [row["step"] for row in rows("run")] == list(range(32, 641, 32))
    assert "Falling back" in notices()[-1]


def test_with_no_whole_checkpoint_nothing_is_touched():
    crash(Walk)
    for path in Path("run/checkpoints").iterdir():
        path.write_bytes(b"junk")
    before = rows("run")
    with pytest.raises(InputError, match="damaged"):
        resume(Walk)
    assert rows("run") == before


@pytest.mark.parametrize("failing_call", range(7, 14))
def test_a_full_disk_at_any_write_loses_nothing(failing_call, monkeypatch):
    calls = iter(range(999))

    def fsync(_descriptor):
        if next(calls) >= failing_call:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", fsync)
        with pytest.raises(GambolError, match=r"(?s)cannot write run.*No space left.*Go on from step"):
            train(Walk, out="run", **LONG)
    assert not list(Path("run").rglob("*.partial"))
    assert resume(Walk).results["weights_sha256"] == train(Walk, **LONG).results["weights_sha256"]
    assert event_steps("run") == [row["step"] for row in rows("run")] == list(range(32, 641, 32))


def test_one_writer_at_a_time_and_no_second_run_in_a_folder():
    crash(Walk)
    with RunFolder(Path("run")).locked(), pytest.raises(InputError, match="another process"):
        resume(Walk)
    with pytest.raises(InputError, match="gambol resume run"):
        train(Walk, out="run")


def test_what_defines_a_run_cannot_change():
    crash("Pendulum-v1")
    with pytest.raises(InputError, match="gamma cannot change"):
        resume(gamma=0.5)
    with pytest.raises(InputError, match="the policy observes"):
        resume("MountainCarContinuous-v0")
    config = Path("run/config.json")
    config.write_text(config.read_text().replace('"envs": 2', '"envs": 3'))
    with pytest.raises(InputError, match=r"edited.*envs"):
        resume()


class IgnoresItsSeed(Counter):
    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.observe(), {}


class OwnGenerator(Counter):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.rng.normal(), *rest


@pytest.mark.parametrize("length", [16, 23, 999])  # at the checkpoint: an episode's start, its middle, the first one
@pytest.mark.parametrize("kind", [IgnoresItsSeed, OwnGenerator])
def test_envs_that_do_not_use_np_random_resume_exactly(kind, length, notices):
    crash(env := partial(kind, length))
    assert resume(env).results["weights_sha256"] == train(env, **LONG).results["weights_sha256"]
    assert not notices()


def test_a_ready_env_gets_the_runs_wrappers_again():
    options = {"wrappers": ["TimeLimit:max_episode_steps=7"], "envs": 1, "eval_every": 0, "replay_cap": 99}
    crash(Counter(99), **options)
    resumed = resume(Counter(99))
    assert resumed.results["weights_sha256"] == train(Counter(99), **LONG | options).results["weights_sha256"]
    assert gambol.evaluate(resumed, Counter(99))["return_mean"] == 7


def test_a_changed_env_is_announced_and_earns_its_own_best(notices):
    crash(Counter, env_kwargs={"length": 8})
    resume(Counter, env_kwargs={"length": 2})
    assert "env_kwargs from {'length': 8} to {'length': 2}" in notices()[0]
    assert gambol.load("run", checkpoint="best").options["env_kwargs"] == {"length": 2}


def test_a_lower_step_limit_earns_its_own_best():
    train(Counter, eval_every=32, out="run")
    gambol.resume("run", env=Counter, eval_step_limit=2, steps=128, quiet=True)
    assert gambol.load("run", checkpoint="best").steps == 128
