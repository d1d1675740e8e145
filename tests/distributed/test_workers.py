import json
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import isolation
import pytest
import ray  # noqa: F401 (it brings psutil)
from helpers import TOYS, flags, rows, train
from toy_envs import Walk

from gambol.config.resolve import Task, parse_settings, resolve
from gambol.errors import InputError
from gambol.explore import make_noise
from gambol.runs.seeds import derive_seeds


def config_of(**options):
    return resolve(parse_settings(options.items()), Task("Some-v0", False))


def test_a3c_has_rllibs_defaults_and_names():
    learn = SimpleNamespace(**config_of(algo="a3c").flat())
    assert (learn.gae_lambda, learn.gamma, learn.n_steps, learn.learning_rate) == (1, 0.99, 10, 1e-4)
    assert (learn.max_grad_norm, learn.vf_coef, learn.ent_coef, learn.use_critic, learn.use_gae) == (
        40,
        0.5,
        0.01,
        1,
        1,
    )
    names = {"vf_loss_coeff": 1, "entropy_coeff": 2, "grad_clip": 3, "rollout_fragment_length": 4, "lambda": 0.5}
    config = config_of(algo="a3c", num_workers=6, **names)
    learn = SimpleNamespace(**config.flat())
    assert (learn.vf_coef, learn.ent_coef, learn.max_grad_norm, learn.n_steps, learn.gae_lambda) == (1, 2, 3, 4, 0.5)
    assert config.all_envs == 6


def test_workers_share_the_default_envs_and_each_takes_those_given():
    assert [config_of(workers=count).all_envs for count in (0, 2, 3, 16)] == [8, 8, 9, 16]
    assert config_of(workers=4, envs=3).all_envs == 12


def test_no_two_seeds_are_equal():
    assert len(set(derive_seeds(0, "envs", 200_000))) == 200_000


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Walk, {"algo": "a3c", "workers": 0}, "at least one worker"),
        (Walk, {"address": "auto"}, "without --workers"),
        (Walk, {"workers": 1, "max_staleness": 0}, "only to a3c"),
        (Walk, {"workers": 1, "address": "ray://head"}, "HOST:PORT"),
        (Walk(), {"workers": 1, "envs": 1}, "makes its own envs"),
        (Walk, {"workers": 1, "noise": make_noise("pink", (2, 2), 0)}, "its own noise"),
        (lambda unsendable=(x for x in ()): Walk(), {"workers": 1}, "cannot send"),
    ],
)
def test_what_cannot_work_is_refused_before_ray_starts(env, options, message, monkeypatch):
    monkeypatch.setattr("gambol.training.placement.worker_pool.open_cluster", None)
    with pytest.raises(InputError, match=message):
        train(env, out="run", **options)
    assert not os.listdir()


def test_resume_joins_no_cluster_that_only_a_config_names(run):
    train("CartPole-v1", out="run")
    config = json.loads(Path("run/config.json").read_text())
    config["options"] |= {"workers": 1, "address": "127.0.0.1:1"}
    Path("run/config.json").write_text(json.dumps(config))
    assert "Pass --address 127.0.0.1:1" in run("resume", "run")[1]


def test_a_wrong_address_is_refused():
    program = "-m", "gambol", "train", "CartPole-v1", *flags(workers=1, address="127.0.0.1:1", backend="torch")
    _, errors, status = isolation.finish(isolation.start(*program))
    assert (status, "found no Ray at 127.0.0.1:1" in errors, os.listdir()) == (2, True, [])


def test_on_one_ray():
    isolation.run(
        "-m",
        "pytest",
        Path(__file__).with_name("on_one_ray.py"),
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        "--basetemp=.t",
    )


def family_once_learning(process, past):
    import psutil

    while not (Path("run/checkpoints/previous.safetensors").exists() and rows_so_far()[-1]["step"] > past):
        assert process.poll() is None, process.communicate()
        time.sleep(0.1)
    return [driver := psutil.Process(process.pid), *driver.children(recursive=True)]


def rows_so_far():
    lines = Path("run/metrics.jsonl").read_text().splitlines(keepends=True)
    return [{"step": 0}, *(json.loads(line) for line in lines if line.endswith("\n"))]


def listening(family):
    """The address of each socket of theirs that has no peer, from the tables of their own namespace."""
    owned = {
        os.path.realpath(fd).rpartition("/")[2] for each in family for fd in Path(f"/proc/{each.pid}/fd").iterdir()
    }
    tables = (Path(f"/proc/{family[0].pid}/net", name) for name in ("tcp", "tcp6", "udp", "udp6"))
    sockets = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    return [row[1].split(":")[0] for row in sockets if row[2].endswith(":0000") and f"socket:[{row[9]}]" in owned]


def survivors(family):
    import psutil

    alive = psutil.wait_procs(family[1:], timeout=30)[1]
    return [each.cmdline() for each in alive if each.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.skipif(not os.path.isdir("/proc"), reason="reads other processes' sockets")
def test_a_private_ray_is_on_loopback_and_goes_with_its_driver_which_then_resumes():
    env, options = f"{TOYS}:Walk", flags(algo="a3c", steps="1M", checkpoint_every=100, log_every=50, backend="torch")
    process = isolation.start("-m", "gambol", "train", env, *options, "--out", "run")
    family = family_once_learning(process, 300)
    hosts = listening(family)
    assert len(hosts) >= 4
    assert set(hosts) <= {"0100007F", "0000000000000000FFFF00000100007F"}  # 127.0.0.1, plain and within IPv6
    (raylet,) = (member.environ() for member in family if member.name() == "raylet")
    assert (raylet["RAY_USAGE_STATS_ENABLED"], raylet["RAY_AUTH_MODE"]) == ("0", "token")
    process.kill()
    assert not survivors(family)
    isolation.finish(process)

    reached = rows_so_far()[-1]["step"]
    process = isolation.start("-m", "gambol", "resume", "run", "--env", env)
    family = family_once_learning(process, reached + 200)
    process.send_signal(signal.SIGTERM)
    _, errors, status = isolation.finish(process)
    assert (status, "Stopped and saved" in errors, "resumed from" in errors) == (130, True, True), errors
    assert not survivors(family)
    assert (steps := [row["step"] for row in rows("run")]) == sorted(set(steps))
