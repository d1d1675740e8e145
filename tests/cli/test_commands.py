"""The command, mostly in processes of its own."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import forked
import pytest
from helpers import ROOT, TINY, TOYS, command, flags, rows, train

import gambol
from gambol.cli import main
from gambol.cli.about import ABOUT
from gambol.cli.parser import parse_arguments
from gambol.config.options import OPTIONS

WALK = f"{TOYS}:Walk"
SMALL = flags(**TINY, envs=2)
TRAIN_KEYS = {
    *("run", "steps", "seconds", "steps_per_second", "return_mean", "return_std", "sampled_return_mean"),
    *("success_rate", "jitter", "weights_sha256"),
}


def test_help_lists_every_option_and_imports_no_torch():
    program = [sys.executable, "-X", "importtime", "-m", "gambol", "train", "--help"]
    result = subprocess.run(program, capture_output=True, text=True, check=True)
    assert all(re.search(f"--(no-)?{name.replace('_', '-')}\\b", result.stdout) for name in OPTIONS)
    assert not re.search(r"\| +(torch|numpy|gymnasium)$", result.stderr, re.MULTILINE)


@pytest.mark.parametrize("name", ABOUT)
def test_help_shows_examples_that_parse(name, capsys):
    with pytest.raises(SystemExit):
        parse_arguments([*name.split()[1:], "--help"])
    shown = capsys.readouterr().out
    assert ABOUT[name].examples
    for example in ABOUT[name].examples:
        assert example.startswith(name)
        assert f"\n  {example}\n" in shown
        parse_arguments(example.split()[1:])


def test_train_resume_and_eval_print_one_json_object_each():
    Path("c.toml").write_text('noise = "perlin"\nseed = 5\nout = "overridden"')
    run = "mes essais/run é"
    result = command(
        "train", WALK, *SMALL, "--config", "c.toml", "--seed=1", "--env-kwargs", "chatty=true", "--out", run, "--json"
    )
    trained = json.loads(result.stdout)
    assert trained.keys() >= TRAIN_KEYS
    assert trained["weights_sha256"] == train(WALK, noise="perlin", seed=1).results["weights_sha256"]
    assert "a simulator's banner" in result.stderr
    resumed = json.loads(forked.command("resume", run, "--steps", "0.128k", "--env", WALK, "--json").stdout)
    assert (resumed["run"], resumed["resumed_from"], resumed["steps"]) == (run, 96, 128)
    evaluated = json.loads(
        forked.command("eval", run, "--env", WALK, "--episodes", 3, "--seed", 4, "--stochastic", "--json").stdout
    )
    assert evaluated == gambol.evaluate(run, WALK, episodes=3, seed=4, stochastic=True)
    assert evaluated.keys() >= {"return_mean", "return_std", "success_rate", "jitter", "episodes"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian Pendulum-v1", "Did you mean 'train'"),
        ("train", "required: ENV"),
        ("train Pendulum-v1 --nosie pink", "Did you mean '--noise'"),
        ("train Pendulum-v1 --noise pnik", "Did you mean 'PINK'"),
        ("train Pendulum-v1 --steps many", "--steps: expected a number"),
        ("train Pendulum-v1 --lr 1 --learning-rate 1", "twice"),
        ("train Pendulum-v1 --prior RBF_0.1 --cond-noise 0", "--cond-noise"),
        ("train CartPole-v1 --prior RBF", "continuous"),
        ("train Pendulum-v1 --preset mujoco --init-std 0.1", "0.12. For a new policy, lower that with --min-std"),
        ("train CartPole-v1 --config absent.yaml", "absent.yaml"),
        ("train CartPole-v1 --init absent", "absent"),
        ("train CartPole-v1 --jobs 2", "sweep"),
        ("train CartPole-v1 --seed 1 --seeds 2 3", "twice"),
        ("train Pendulum-v1 --sweep noise=white,pnik", "Did you mean 'PINK'"),
        ("train Pendulum-v1 --out /dev/null/run", "cannot write"),
        ("train '\x1b[2J[bold]-v0'", r"\x1b[2J[bold]"),
        ("resume absent", "found no run"),
        ("resume absent --gamma 0.5", "cannot change"),
        ("eval absent", "found no run"),
        ("eval absent --episodes 0", "episodes"),
    ],
)
def test_bad_input_exits_with_2_and_one_message_and_writes_nothing(line, message, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert main(shlex.split(line)) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n"), "\x1b" in printed.err) == ("", 1, False)
    assert message in printed.err
    assert not list(Path().iterdir())


def test_a_failing_env_exits_with_1_and_no_traceback():
    result = forked.command("train", WALK, *SMALL, "--env-kwargs", "fault=raise", "at=20")
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "the motor burnt out" in result.stderr
    assert gambol.load("runs/toy_envs-Walk-ppo-1").steps == 32


@pytest.mark.parametrize(
    ("name", "status", "step"), [("SIGINT", 130, 192), ("SIGTERM", 130, 192), ("SIGKILL", -9, 128)]
)
def test_a_signal_in_mid_rollout_and_then_resume(name, status, step):
    options = TINY | {"envs": 2, "steps": 320, "checkpoint_every": 128, "log_every": 1, "noise": "pink"}
    stopped = forked.command("train", WALK, *flags(**options), "--env-kwargs", f"fault={name}", "at=90", "--out", "run")
    assert stopped.returncode == status
    advice = ["resume", "run", "--env", WALK]
    assert status == -9 or stopped.stderr.endswith(f"step {step} with: gambol {shlex.join(advice)}\n")
    resumed = json.loads(forked.command(*advice, "--json").stdout)
    assert resumed["resumed_from"] == step
    assert resumed["weights_sha256"] == train(WALK, out="alone", **options).results["weights_sha256"]
    assert rows("run") == rows("alone")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_kills_at_arbitrary_moments_while_saving_constantly():
    options = TINY | {"envs": 2, "steps": "1000M", "checkpoint_every": 1, "log_every": 1}
    arguments = ["train", "CartPole-v1", *flags(**options), "--out", "run"]
    metrics = Path("run/metrics.jsonl")
    for size in (5_000, 15_000, 25_000):
        with forked.started(*arguments, "--quiet") as process:
            wait_for(lambda size=size: metrics.exists() and metrics.stat().st_size > size)
        assert process.exitcode == -signal.SIGKILL
        arguments = ["resume", "run"]
    options["steps"] = steps = 32 * (metrics.read_text().count("\n") + 3)
    resumed = gambol.resume("run", steps=steps, quiet=True).results
    assert resumed["weights_sha256"] == train("CartPole-v1", **options).results["weights_sha256"]
    assert [row["step"] for row in rows("run")] == list(range(32, steps + 1, 32))


def test_the_live_display_on_a_terminal():
    ours, theirs = pty.openpty()
    program = [sys.executable, "-m", "gambol", "train", WALK, *SMALL, "--out", "[bold]x\x1b[31m"]
    with subprocess.Popen(program, stdout=theirs, stderr=theirs, env={**os.environ, "TERM": "xterm", "COLUMNS": "100"}):
        os.close(theirs)
        shown = b""
        try:
            while chunk := os.read(ours, 4096):
                shown += chunk
        except OSError:  # how Linux says that the other end has closed
            os.close(ours)
    for text in ("━", "100%", "left", "return", "steps/s", "learn", r"[bold]x\x1b[31m"):
        assert text in shown.decode()


def test_a_sweep_equals_its_runs_alone_and_one_failure_spares_the_rest(monkeypatch):
    sweep = ["--sweep", "noise=white,pink", "env_kwargs=fault=none,fault=raise", "--seeds", 3]
    Path("walk.py").write_text("from toy_envs import Walk\ndef make(fault): return Walk(fault, at=9)")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    result = forked.command("train", "walk.py:make", *SMALL, *sweep, "--out", "sweep", "--json")
    runs = json.loads(result.stdout)["runs"]
    assert (result.returncode, "2 of 4 runs failed" in result.stderr) == (1, True)
    assert [Path(run["run"]).name for run in runs[::2]] == [
        f"noise={n},env_kwargs=fault-none,seed=3" for n in ("white", "pink")
    ]
    assert runs[2]["weights_sha256"] == train(WALK, noise="pink", seed=3).results["weights_sha256"]
    assert "the motor burnt out" in runs[1]["error"]


def test_an_interrupted_sweep_resumes():
    options = TINY | {"envs": 2, "steps": 8000}
    program = [sys.executable, "-m", "gambol", "train", "CartPole-v1"]
    program += flags(**options, seeds=[0, 1], jobs=1, out="sweep")
    with subprocess.Popen(program, stderr=subprocess.PIPE, text=True) as process:
        wait_for(Path("sweep/seed=0/checkpoints/previous.safetensors").exists)
        process.send_signal(signal.SIGINT)
        assert "gambol resume sweep" in process.communicate()[1]
    assert (process.returncode, Path("sweep/seed=1/checkpoints").exists()) == (130, False)
    Path("sweep/seed=0/checkpoints/latest.safetensors").write_bytes(b"damaged")
    resumed = forked.command("resume", "sweep", "--json")
    assert re.search("note: seed=0: .*Falling back", resumed.stderr)
    runs = json.loads(resumed.stdout)["runs"]
    alone = [train("CartPole-v1", seed=seed, **options).results["weights_sha256"] for seed in (0, 1)]
    assert [run["weights_sha256"] for run in runs] == alone
