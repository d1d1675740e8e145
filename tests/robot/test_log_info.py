"""--log-info puts numbers from the env's info into the metrics, TensorBoard and the report."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import crash_at, rows, train
from lone_robot import GAUGES, Gauges
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_envs import Counter

import gambol
from gambol.envs.info import NOT_A_NUMBER, read_numbers

KEYS = ["t", "motor.is_hot", "bonus"]
EXPECTED = {"info/t": 2.5, "info/motor.is_hot": 0.25, "info/bonus": 7.5}
EXPECTED |= {"info_final/t": 4, "info_final/motor.is_hot": 1, "info_final/bonus": 7.5}


def logged(row):
    return {tag: value for tag, value in row.items() if tag.startswith("info")}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"envs": 1, "eval_every": 16},
        {"vector": "subprocess", "env_processes": 2},
        {"algo": "sac", "envs": 1, "real_time": 5000, "learning_starts": 999},
    ],
)
def test_means_over_steps_and_at_the_ends_of_episodes(options, notices):
    train(GAUGES, out="run", log_info=KEYS, **options)
    assert logged(next(row for row in reversed(rows("run")) if "info/t" in row)) == EXPECTED
    assert not notices()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_envs_reset_is_not_counted_as_a_step(mode):
    n_steps = 20 if mode is AutoresetMode.NEXT_STEP else 16
    train(lambda: SyncVectorEnv([Gauges] * 2, autoreset_mode=mode), out="run", log_info=KEYS, n_steps=n_steps)
    assert logged(rows("run")[-1]) == EXPECTED


def test_the_mean_is_that_of_the_recent_steps_and_survives_resuming():
    class Clock(Counter):
        def step(self, action):
            return *super().step(action)[:4], {"now": float(self.count[0])}

    options = {"env_kwargs": {"length": 999}, "log_info": "now", "log_every": 64, "steps": 192, "checkpoint_every": 32}
    train(Clock, out="alone", **options)
    assert [row["info/now"] for row in rows("alone")] == [16.5, 48.5, 80.5]
    with pytest.raises(SystemExit):
        train(Clock, out="run", callback=crash_at(128), **options)
    gambol.resume("run", env=Clock, quiet=True)
    assert rows("run") == rows("alone")


def test_keys_that_never_appear_or_are_no_numbers_get_one_notice_each(notices):
    train(Gauges, out="run", log_info=["mode", "pose", "torque", "t"])
    assert notices() == [
        "--log-info: the info's 'mode' is not a single finite number. Such values are left out.",
        "--log-info: the info's 'pose' is not a single finite number. Such values are left out.",
        "--log-info: no step's info has held 'torque' so far. It will be logged if it appears.",
    ]
    assert logged(rows("run")[-1]).keys() == {"info/t", "info_final/t"}


def test_a_missing_key_is_named_even_if_no_episode_ends(notices):
    train(Counter, env_kwargs={"length": 999}, log_info="torque", final_episodes=0)
    assert "'torque'" in notices()[0]


def test_what_counts_as_a_number():
    numbers = [3, np.float32(3), np.array([[3]]), torch.tensor(3.0)]
    others = ["3", [3], np.array("3"), np.ones(2), np.nan, {"a": 3}, 3j]
    assert [read_numbers({"key": value}, ["key"])[0] for value in numbers + others] == [3] * 4 + [NOT_A_NUMBER] * 7
    assert read_numbers({"a.b": 1, "a": {"b": 2}}, ["a.b"]) == [1]


def test_the_values_reach_tensorboard_and_the_report(run):
    words = ["--steps", 32, "--n-steps", 16, "--envs", 2, "--log-info", "t", "--log-info", "<b>$x^$"]
    assert run("train", GAUGES, "--out", "run", *words)[0] == 0
    assert EventAccumulator("run").Reload().Scalars("info/t")[-1].value == 2.5
    page = Path("run/report.html").read_text()
    assert "<figcaption>info[&#39;t&#39;]" in page
    assert "<figcaption>info[&#39;&lt;b&gt;$x^$&#39;]" in page
