"""A replay buffer on disk."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from goal_envs import Reach, expert
from helpers import ROOT, TINY, TOYS, command, crash_at, flags, rows, train
from toy_envs import Walk

import gambol
from gambol.errors import InputError
from gambol.storage import encode_tree, read_tree

SAC = {"algo": "sac", "critic_hidden": [8], "batch_size": 16, "learning_starts": 40, "n_steps": 8, "log_every": 1}


def files(run):
    return sorted(Path(run, "checkpoints/replay").iterdir())


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Walk, {"prior": "RBF_1", "frame_stack": 2}),
        (Walk, {"signals": ["rnd", "e3b"], "updates_per_step": 0.3, "backend": "torch", "steps": 320}),
        (Reach, {"demos": "demos", "env_kwargs": {"ends": "observed"}}),
        (Walk, {"buffer_size": 1000, "steps": 4000, "n_steps": 100, "updates_per_step": 0.02}),
    ],
)
def test_a_crashed_run_resumes_bit_for_bit(env, options):
    options = SAC | {"steps": 160} | options
    if "demos" in options:
        gambol.record(expert, Reach, episodes=3, frames=False, out="demos", quiet=True)
    alone = train(env, out="alone", **options)
    with pytest.raises(SystemExit):
        train(env, out="run", callback=crash_at(0.9 * options["steps"]), **options)
    shutil.rmtree("demos", ignore_errors=True)  # the run has its own copy
    resumed = gambol.resume("run", env=env, quiet=True)
    assert 0 < resumed.results["resumed_from"] < options["steps"]
    assert resumed.results["weights_sha256"] == alone.results["weights_sha256"]
    assert rows("run") == rows("alone")


def test_the_steps_survive_kill_9():
    options = TINY | SAC | {"envs": 1, "steps": 160, "checkpoint_every": 32}
    options["replay_cap"] = 100
    env = f"{TOYS}:Walk"
    killed = command("train", env, "--out", "run", "--env-kwargs", "fault=SIGKILL", "at=110", *flags(**options))
    assert killed.returncode == -signal.SIGKILL
    resumed = gambol.resume("run", env=env, quiet=True)
    assert resumed.results["resumed_from"] == 96
    assert resumed.results["weights_sha256"] == train(env, **options).results["weights_sha256"]


def test_a_checkpoint_writes_only_new_steps_and_overwritten_ones_are_deleted():
    written = {}

    def watch(metrics):
        if Path("run/checkpoints/replay").exists():
            for path in files("run"):
                stamp = path.stat().st_mtime_ns, len(read_tree(path)["rows"]["action"])
                assert written.setdefault(path.name, stamp) == stamp

    options = {"envs": 1, "steps": 5000, "n_steps": 250, "buffer_size": 1000, "checkpoint_every": 250}
    train(Walk, out="run", callback=watch, **SAC | options | {"learning_starts": 10**6})
    assert len(written) == 19
    assert all(250 < count < 290 for _, count in written.values())  # a row for each step, and for each episode's end
    assert len(files("run")) < 10
    Path("run/checkpoints/latest.safetensors").write_bytes(b"cut short")
    assert gambol.resume("run", env=Walk, quiet=True).results["resumed_from"] == 4750


def test_a_damaged_file_costs_its_own_steps_and_no_others(notices):
    train(Walk, out="run", **SAC | {"envs": 1, "steps": 160, "checkpoint_every": 40})
    files("run")[1].write_bytes(b"cut short")
    gambol.resume("run", env=Walk, steps=200, quiet=True)
    assert any("steps-" in text and "without the steps that it held" in text for text in notices())


def test_a_file_of_a_newer_format_is_refused():
    train(Walk, out="run", **SAC)
    path = files("run")[0]
    path.write_bytes(encode_tree(read_tree(path) | {"format_version": 2}))
    with pytest.raises(InputError, match="newer than this gambol reads"):
        gambol.resume("run", env=Walk, steps=200, quiet=True)


def test_a_buffer_too_large_for_memory_is_refused_with_its_size_and_nothing_is_written():
    with pytest.raises(InputError, match=r"1,000,000,000 steps needs 12,\d{3}\.\d GB.*Lower --buffer-size"):
        train(Walk, out="run", pixels=True, **SAC | {"steps": 10**9, "buffer_size": 10**9})
    assert not Path("run").exists()


def test_the_sample_of_format_1_still_resumes(notices):
    run = shutil.copytree(ROOT / "tests/samples/format-1/sac", "run")
    action, _ = gambol.load(run).predict(np.float32([1, 0, 0]))
    np.testing.assert_allclose(action, np.load(Path(run, "action.npy")), atol=1e-5)
    seen = []
    assert gambol.resume(run, steps=32, quiet=True, callback=seen.append).results["resumed_from"] == 24
    assert seen[-1]["replay/rows"] == 33
    assert not any("without the steps" in text for text in notices())
