"""Learning beside acting. Nothing here depends on how fast the machine is; benchmarks/real_time.py measures that."""

import gc
import os
import sys
import threading
import time
from functools import partial
from pathlib import Path

import forked
import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from helpers import flags, rows, trainer
from lone_robot import ROBOT, SAC, Robot, calls, check_steps_happened, lives, stored_steps

import gambol
from gambol.algorithms.sac.algorithm import SAC as Algorithm
from gambol.errors import DivergedError, EnvError, InputError, Interrupted
from gambol.training.placement.real_time import chain_steps

FAST = SAC | {"real_time": 2000, "eval_every": 0, "final_episodes": 0}
ENDLESS = FAST | {"steps": 10**5}
PATIENCE = 60  # seconds, after which a test that would otherwise hang fails


def train(env=Robot, **options):
    return gambol.train(env, quiet=True, out="run", **FAST | options)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def check_no_step_is_lost():
    steps = stored_steps()
    check_steps_happened(steps)
    assert gambol.load("run").steps == len(steps) == len(calls("step"))
    assert lives() == ["open", "close"]


@pytest.mark.parametrize("options", [{}, {"backend": "torch"}, {"pixels": True, "image_size": 12, "image_features": 4}])
def test_the_calling_thread_alone_touches_the_env_and_keeps_the_rate_in_evaluations_too(options):
    before = (sys.getswitchinterval(), gc.get_freeze_count() > 0, threading.active_count())
    agent = train(real_time=500, steps=48, eval_every=16, final_episodes=1, **options)
    assert {entry["thread"] for entry in calls()} == {threading.get_ident()}
    assert (agent.steps, lives()) == (48, ["open", "close"])
    assert len(calls("step")) >= 48 + 4 * 7
    for entry in calls("reset", "step"):
        if entry["call"] == "reset":
            began = entry["time"]
        else:
            assert entry["time"] - began >= (entry["t"] - 1) / 500
    wait_until(lambda: (sys.getswitchinterval(), gc.get_freeze_count() > 0, threading.active_count()) == before)


def test_acting_goes_on_while_the_learner_is_held_up_and_the_real_ratio_is_reported():
    def hold_up(metrics):
        wait_until(lambda: Path("robot.log").read_text().count('"step"') == 96)

    class Gated(Robot):
        def step(self, action):
            if self.total == 8:  # so that the learner's first rollout is not the whole run
                assert has_begun.wait(PATIENCE)
            return super().step(action)

    has_begun = threading.Event()
    results = train(Gated, callback=[lambda _: has_begun.set(), hold_up], updates_per_step=0.5).results
    check_no_step_is_lost()
    assert rows("run")[-1]["train/n_updates"] == 4  # one rollout's worth, of the (96 − 16) / 2 that were due
    assert results["updates_per_step"] == pytest.approx(4 / 80)


def test_a_learner_catches_up_during_a_reset_but_never_exceeds_its_ratio(monkeypatch):
    seen = []
    update = Algorithm.update

    def spy(self, count, remaining):
        metrics = update(self, count, remaining)
        seen.append((self.steps, self.updates_made))
        return metrics

    class SlowHoming(Robot):
        def reset(self, **arguments):
            if self.total == 48:
                wait_until(lambda: seen and seen[-1][0] > 40 and seen[-1][1] == 2 * (seen[-1][0] - 16))
            return super().reset(**arguments)

    monkeypatch.setattr(Algorithm, "update", spy)
    train(partial(SlowHoming, length=48), updates_per_step=2, steps=56)
    assert all(updates <= 2 * max(0, steps - 16) for steps, updates in seen)
    assert seen[-1][1] > 48


def test_the_env_is_acted_in_only_with_whole_sets_of_weights(monkeypatch):
    """The learner's weights are broken for most of each update, and then make the policy's action +1."""
    finished = []

    def update(self, count, remaining):
        with torch.no_grad():
            for parameter in self.policy.parameters():
                parameter.fill_(np.nan)
            time.sleep(0.003)
            for parameter in self.policy.parameters():
                parameter.zero_()
            self.policy.actor.head.bias.fill_(50)
        finished.append(True)
        return {}

    class Waiting(Robot):
        def step(self, action):
            if self.total == 90:
                wait_until(lambda: len(finished) > 1)
            return super().step(action)

    monkeypatch.setattr(Algorithm, "update", update)
    train(Waiting)
    actions = np.array([entry["action"] for entry in calls("step")])
    assert np.isfinite(actions).all()
    assert actions[0] < 1 == actions[-1]


def test_a_missed_deadline_has_its_own_row_and_shows_in_the_report(run):
    words = flags(**FAST | {"real_time": 200, "steps": 32, "env_kwargs": ["fault=stall", "at=10"]})
    _, results = run("train", ROBOT, "--out", "run", "--json", *words)
    missed = {row["step"]: row["real_time/late_ms"] for row in rows("run") if "real_time/late_ms" in row}
    assert missed[11] >= 45
    assert results["missed_deadlines"] == len(missed) == rows("run")[-1]["real_time/missed_deadlines"]
    assert results["worst_late_ms"] == max(missed.values())
    assert results["actions_on_time"] == 1 - len(missed) / (32 - 5)
    assert "Missed deadlines, in ms late" in Path("run/report.html").read_text()


@pytest.mark.parametrize(("fault", "steps"), [("raise", 28), ("reset", 35)])
def test_a_fault_of_the_env_stops_the_learner_and_loses_no_step(fault, steps):
    with pytest.raises(EnvError, match=rf"(?s)at step {steps}:.*Go on from step {steps} "):
        train(partial(Robot, fault=fault, at=29))
    check_no_step_is_lost()


def test_a_fault_of_the_learner_stops_the_env_and_loses_no_step(monkeypatch):
    monkeypatch.setattr(Algorithm, "update", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(**ENDLESS)
    check_no_step_is_lost()


def test_weights_that_diverge_reach_neither_the_env_nor_a_checkpoint(monkeypatch):
    update = Algorithm.update

    def diverge(self, count, remaining):
        if self.updates_made:
            self.learner.actor_optimizer.weights.fill_(np.nan)
        return update(self, count, remaining)

    monkeypatch.setattr(Algorithm, "update", diverge)
    with pytest.raises(DivergedError):
        train(**ENDLESS, backend="torch")
    assert np.isfinite([entry["action"] for entry in calls("step")]).all()
    assert np.isfinite(gambol.load("run").predict(np.zeros(3))[0]).all()
    assert lives() == ["open", "close"]


def test_a_callback_ends_the_run_with_every_step_saved():
    agent = train(callback=lambda metrics: metrics["time/total_timesteps"] < 20, **ENDLESS)
    check_no_step_is_lost()
    assert 20 <= agent.steps < ENDLESS["steps"]


def test_ctrl_c_sends_no_further_action_and_the_run_resumes(notices):
    with pytest.raises(Interrupted, match=r"and saved.* from step 30 "):
        train(partial(Robot, fault="SIGINT", at=30))
    check_no_step_is_lost()
    results = gambol.resume("run", env=Robot, quiet=True).results
    assert (results["resumed_from"], len(calls("step")), len(stored_steps())) == (30, 96, 96)
    assert all(following[1] == seen[1] + 1 for seen, _, following in stored_steps())
    assert results["missed_deadlines"] == sum("real_time/late_ms" in row for row in rows("run"))
    with pytest.raises(InputError, match="cannot apply to a run in real time"):
        gambol.resume("run", env=Robot, replay_cap=99)


def test_without_a_folder_ctrl_c_stops_both_sides():
    threads = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        gambol.train(partial(Robot, fault="SIGINT", at=30), quiet=True, **ENDLESS)
    assert (lives(), len(calls("step"))) == (["open", "close"], 30)
    wait_until(lambda: threading.active_count() == threads)


def test_a_killed_run_resumes():
    options = FAST | {"real_time": 200, "backend": "torch", "checkpoint_every": 8}
    killed = forked.command("train", ROBOT, "--out", "run", "--env-kwargs", "fault=SIGKILL", "at=60", *flags(**options))
    assert killed.returncode == -9
    saved = gambol.load("run").steps
    os.rmdir("port")
    results = gambol.resume("run", env=ROBOT, env_kwargs={"fault": None}, quiet=True).results
    assert (results["resumed_from"], results["steps"], len(calls("step"))) == (saved, 96, 60 + 96 - saved)


def test_eval_and_record_keep_the_runs_rate_unless_told_otherwise():
    agent = train(real_time=500, steps=8)
    assert gambol.evaluate(agent, Robot, episodes=1)["control_hz"] < 600
    assert gambol.record(agent, Robot, episodes=1, out="data", quiet=True)["control_hz"] < 600
    assert "control_hz" not in gambol.evaluate(agent, Robot, episodes=1, real_time=0)
    tuned = gambol.train(Robot, init="run", steps=8, final_episodes=0, eval_every=0, quiet=True)
    assert tuned.options["real_time"] == 500


def test_single_steps_chain_into_the_rollout_that_one_collection_gives():
    options = {"algo": "sac", "envs": 1, "prior": "BROWN", "max_action_change": 0.2, "log_info": ["t"]}
    with trainer(Robot, **options) as whole:
        expected = whole.placement.collector.collect(16)
    with trainer(Robot, **options) as pieces:
        chained = chain_steps([pieces.placement.collector.collect(1) for _ in range(16)])
    np.testing.assert_equal(
        vars(chained) | {"ends": vars(chained.ends)}, vars(expected) | {"ends": vars(expected.ends)}
    )


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Robot, {"algo": "ppo", "envs": 1}, "needs --algo sac"),
        (Robot, {"envs": 2}, "needs --envs 1"),
        (Robot, {"workers": 1}, "no --workers"),
        (Robot, {"vector": "subprocess"}, "cannot apply"),
        (lambda: SyncVectorEnv([Robot]), {}, "is a vector env"),
    ],
)
def test_what_cannot_run_in_real_time_is_refused(env, options, message):
    with pytest.raises(InputError, match=message):
        gambol.train(env, out="run", **{"algo": "sac", "real_time": 50} | options)
    assert (lives(), Path("run").exists()) == (["open", "close"], False)
