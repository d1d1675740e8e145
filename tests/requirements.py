"""Print requirements for pip, derived from pyproject.toml. The Makefile runs this before anything is installed.

`floors` pins every package that has a floor to it. `readers` lists what the tests of the readers need, without torch.
"""

import re
import sys
import tomllib
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0]


def for_users():
    """The requirements of gambol and of every extra but the test tools."""
    return PROJECT["dependencies"] + [each for extra in EXTRAS if extra != "dev" for each in EXTRAS[extra]]


def floors():
    matches = {requirement: re.search(r">=([\w.]+)", requirement) for requirement in for_users()}
    return sorted({f"{name_of(requirement)}=={floor[1]}" for requirement, floor in matches.items() if floor})


def readers():
    core = [requirement for requirement in PROJECT["dependencies"] if name_of(requirement) not in ("torch", "numba")]
    return [*core, *EXTRAS["video"], "hypothesis", "minari", "pytest", "tifffile"]


if __name__ == "__main__":
    print("\n".join({"floors": floors, "readers": readers}[sys.argv[1]]()))
