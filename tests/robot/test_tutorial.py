"""The robot tutorial's commands and Python run, with budgets of a few steps and without waiting for the clock."""

import os
import re
import shlex
import sys

from helpers import ROOT

import gambol

PAGE = (ROOT / "docs/tutorials/robot.md").read_text()
SHORTER = {
    r"real_time=[Tt]rue": "real_time=False",
    r"--real-time 50": "--real-time 10000",
    r"--episodes \d+": "--episodes 1",
    r"episodes=10": "episodes=2",
    r"gambol imitate": "gambol imitate --steps 2 --batch-size 16",
    r"gambol eval runs/arm": "gambol eval runs/arm --episodes 1",
    r"--steps 5k": "--steps 16 --eval-every 0 --final-episodes 1",
    r"--steps 6k": "--steps 24",
}


def test_the_tutorial_runs_from_the_first_command_to_the_exported_graph(run, monkeypatch):
    os.symlink(ROOT / "examples", "examples")
    monkeypatch.syspath_prepend(os.getcwd())
    monkeypatch.delitem(sys.modules, "examples", raising=False)
    monkeypatch.setattr("gambol.report.imitation.write_imitation_report", lambda *_: None)
    monkeypatch.setattr("gambol.training.distillation._FEWEST_UPDATES", 2)
    monkeypatch.setattr("gambol.training.distillation._PASSES", 1)
    page = PAGE
    for pattern, replacement in SHORTER.items():
        page, count = re.subn(pattern, replacement, page)
        assert count, pattern
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", "").splitlines():
            status, message = run(*shlex.split(line)[1:])
            assert status == 0, f"{line}\n{message}"
    assert (gambol.load("runs/arm").steps, names["truncated"]) == (24, True)
