"""The manual's links lead somewhere, its commands and its Python run, and its reference is current."""

import os
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from helpers import ROOT
from PIL import Image
from scenes import scene

from gambol.config.resolve import resolve
from gambol.frames import VideoWriter

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The tutorials' commands have tests of their own.
OTHER_PAGES = [ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
BRIEF = {"steps": 16, "n_steps": 8, "final_episodes": 1, "eval_episodes": 1, "eval_step_limit": 10, "backend": "torch"}
SHAPES = {"episodes.md": ("batch.frames['image']", (16, 7, 32, 32, 3)), "motion.md": ("scores", (16,))}
SHAPES |= {"world.md": ("frames", (5, 64, 64, 3)), "objects.md": ("pair.flow", (2, 96, 128))}


@pytest.mark.parametrize("page", PAGES + OTHER_PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text() == runpy.run_path(ROOT / "docs/reference.py")["page"]()


def shortened(line):
    """With budgets of a few steps."""
    steps = "2" if " world " in line else "32"
    if line.startswith("gambol record"):
        steps = "60 --env-kwargs max_episode_steps=12"
    line = re.sub(r"--steps \d+k|--steps 20\b", f"--steps {steps}", re.sub(r"--episodes \d+", "--episodes 1", line))
    if line.startswith("gambol world loop"):
        return re.sub(r"--steps 2 --minutes \d+", "--steps 80 --updates 2 --rounds 1 --clips 2 --no-paste", line)
    return re.sub(r"--minutes \d+", "--steps 2", line) + " --clips 2" * bool(re.search("world (train|tune|eval)", line))


@pytest.fixture
def a_users_folder(monkeypatch):
    os.symlink(ROOT / "examples", "examples")
    with (video := VideoWriter(Path("street.mp4"))).recording(10):
        for frame in scene(0)[0]:
            video.add(frame)
    Image.new("RGB", (64, 64), "white").save("goal.png")
    monkeypatch.setattr("gambol.training.setup.resolve", lambda *given: resolve(*given).replace(**BRIEF))


@each_page
@pytest.mark.usefixtures("own_cache", "a_users_folder")
def test_the_commands_and_the_python_run(page, run, monkeypatch):
    """Commands that start Ray are run by tests/distributed, in a network namespace."""
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *words = shlex.split(shortened(line.partition("  #")[0]))
            if program == "gambol" and "--workers" not in words:
                status, message = run(*words)
                assert status == 0, f"{line}\n{message}"
            elif program == "python":
                monkeypatch.setattr(sys, "argv", words)
                runpy.run_path(words[0], run_name="__main__")
    if page.name in SHAPES:
        assert eval(SHAPES[page.name][0], names).shape == SHAPES[page.name][1]
