"""pyproject.toml and constraints.txt agree."""

from pathlib import Path

import requirements
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CONSTRAINTS = (Path(__file__).parent.parent / "constraints.txt").read_text().splitlines()


def by_name(pins):
    return {canonicalize_name(name): version for name, version in (pin.split("==") for pin in pins)}


def test_every_requirement_has_one_floor_and_a_pin_and_allows_both():
    floors = by_name(requirements.floors())
    assert len(floors) == len(requirements.floors())
    pins = by_name(line for line in CONSTRAINTS if not line.startswith("#"))
    for requirement in map(Requirement, requirements.for_users()):
        name = canonicalize_name(requirement.name)
        assert floors[name] in requirement.specifier
        assert pins[name] in requirement.specifier
