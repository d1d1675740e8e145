"""Each tutorial runs in an empty folder, with budgets of a few steps. The robot's has a test of its own."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from helpers import ROOT

SHORTER = {
    r"(gambol train .*)--steps \d+k": r"\1--steps 32 --n-steps 4 --final-episodes 1 --eval-every 0 --backend torch",
    r"gambol imitate (?=data)": "gambol imitate --steps 2 --batch-size 16 --episodes 1 ",
    r"--episodes 100": "--episodes 1",
    r"episodes=30": "episodes=2",
    r"--minutes 6": "--steps 2 --clips 2",
    r"record data/pushes": "record data/pushes --steps 150",
    r"--video plans.gif": "--video plans.gif --tasks 1",
}
RESULTS = {
    "first-agent.md": "comparison.html",
    "demonstrations.md": "runs/imitated/report.html",
    "pixels-to-plan.md": "plans.gif",
    "sparse-reward.md": "maze.html",
}


def test_no_tutorial_is_left_out():
    assert {page.name for page in (ROOT / "docs/tutorials").glob("*.md")} == {*RESULTS, "robot.md"}


@pytest.mark.usefixtures("own_cache")
@pytest.mark.parametrize("name", RESULTS)
def test_it_runs_from_an_empty_folder(name, run, monkeypatch):
    page = (ROOT / "docs/tutorials" / name).read_text()
    for pattern, replacement in SHORTER.items():
        page = re.sub(pattern, replacement, page)
    for example in re.findall(r"\]\(\.\./\.\./(examples/\w+\.py)\)", page):
        shutil.copy(ROOT / example, ".")
    monkeypatch.syspath_prepend(Path.cwd())
    for language, file, code in re.findall(r'```(sh|python)(?: title="(.*?)")?\n(.*?)```', page, re.DOTALL):
        if file:
            Path(file).write_text(code)
            monkeypatch.setitem(sys.modules, Path(file).stem, None)  # The tests have a module `puck` of their own.
            del sys.modules[Path(file).stem]
        elif language == "python":
            exec(code, {})
        else:
            for program, *words in map(shlex.split, code.splitlines()):
                if program == "python":
                    monkeypatch.setattr(sys, "argv", words)
                    runpy.run_path(words[0], run_name="__main__")
                else:
                    status, message = run(*words)
                    assert status == 0, message
    assert Path(RESULTS[name]).stat().st_size > 1000
