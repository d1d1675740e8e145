"""An algorithm from outside the package trains, resumes and reports."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import reinforce
from helpers import crash_at, rows, train
from toy_envs import Match

import gambol
from gambol.config.algorithms import ALGORITHMS
from gambol.config.declare import option
from gambol.config.options import OPTIONS, register_algorithm
from gambol.config.values import real
from gambol.errors import InputError


@pytest.fixture(autouse=True)
def _registered():
    register_algorithm("reinforce", reinforce.SPEC)
    yield
    del ALGORITHMS["reinforce"], OPTIONS["baseline_rate"]


def test_it_takes_under_sixty_lines():
    assert len(Path(reinforce.__file__).read_text().splitlines()) < 60


def test_it_learns_the_best_action():
    agent = train(Match, algo="reinforce", steps=20_000, envs=16, hidden=[16], normalize_obs=False)
    assert agent.predict(np.array([7, 8]))[0]["side"].tolist() == [3, 4]


def test_it_resumes_bit_for_bit_and_reports(run):
    options = {"algo": "reinforce", "baseline_rate": 0.25, "steps": 320, "log_every": 1, "signals": ["rnd"]}
    alone = train("CartPole-v1", out="alone", **options)
    with pytest.raises(SystemExit):
        train("CartPole-v1", out="stopped", callback=crash_at(192), **options)
    resumed = gambol.resume("stopped", quiet=True)
    assert resumed.results["resumed_from"] == 160
    assert resumed.results["weights_sha256"] == alone.results["weights_sha256"]
    assert rows("stopped") == rows("alone")
    page = Path("stopped/report.html").read_text()
    assert "REINFORCE" in page
    assert "baseline-rate" in page
    assert "clip-range" not in page

    status, _ = run("train", "CartPole-v1", "--steps", 64, "--final-episodes", 1, "--out", "ppo")
    assert status == 0
    assert run("report", "alone", "ppo")[0] == 0


def test_its_options_are_flags_that_only_it_takes(run):
    brief = ("--steps", 8, "--n-steps", 4, "--final-episodes", 0, "--eval-every", 0, "--baseline-rate", 0.1)
    assert run("train", "CartPole-v1", "--algo", "reinforce", "--out", "run", *brief)[0] == 0
    assert gambol.load("run").options["baseline_rate"] == 0.1
    assert run("train", "CartPole-v1", *brief) == (2, "error: --baseline-rate applies only to reinforce\n")
    with pytest.raises(InputError, match="applies only to ppo, a2c and a3c"):
        train("CartPole-v1", algo="reinforce", ent_coef=0.1)
    with pytest.raises(InputError, match="reinforce has no kernels"):
        train("CartPole-v1", algo="reinforce", backend="compiled")


def test_an_option_that_every_run_has_cannot_be_declared_again():
    @dataclass(frozen=True)
    class Clashing:
        gamma: float = option(0.5, real(0, 1), "another discount")

    with pytest.raises(InputError, match="already: gamma"):
        register_algorithm("clashing", replace(reinforce.SPEC, options=Clashing))
    assert "clashing" not in ALGORITHMS
