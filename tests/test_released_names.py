"""Every released name, argument, command and flag still works. `public_names.py` writes the list."""

import importlib
import inspect
import json
from pathlib import Path

import pytest
from public_names import MODULES, foreign_bases, has_member, parameters

import gambol
from gambol.cli import main
from gambol.cli.parser import parse_arguments

RELEASED = json.loads(Path(__file__).with_name("released_names.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def broken_calls(released, present):
    """The ways in which a call that fits the released parameters could fail, or change its meaning."""
    by_name = {name: (place, kind, default) for place, (name, kind, *default) in enumerate(present)}
    for place, (name, kind, *default) in enumerate(released):
        if kind in VARIADIC:
            if not any(parameter[1] == kind for parameter in present):
                yield f"no longer takes *{name}"
        elif name not in by_name:
            yield f"lost the argument {name}"
        else:
            new_place, new_kind, new_default = by_name[name]
            if new_kind not in (kind, "POSITIONAL_OR_KEYWORD") or (kind in POSITIONAL and new_place != place):
                yield f"moved the argument {name}"
            if default and new_default != default:
                yield f"changed the default of {name}"
    known = {parameter[0] for parameter in released}
    for name, (_, kind, default) in by_name.items():
        if name not in known and kind not in VARIADIC and not default:
            yield f"requires the new argument {name}"


def broken_promises(module, path, released):
    name, _, member = path.partition(".")
    if name not in module.__all__:
        yield "is not exported"
        return
    value = getattr(module, name)
    if member:
        if not has_member(value, member):
            yield "is gone"
            return
        value = getattr(value, member, None)
        if "parameters" not in released and inspect.isfunction(value):
            yield "was an attribute, and is a method"
    if "parameters" in released:
        yield from broken_calls(released["parameters"], parameters(value)) if callable(value) else ["is not callable"]
    if "fields" in released and list(value._fields) != released["fields"]:
        yield "unpacks into other fields"
    for base in released.get("bases", ()):
        if base not in foreign_bases(value):
            yield f"is not a {base}"


@pytest.mark.parametrize("module_name", MODULES)
def test_released_names_and_arguments_still_work(module_name):
    module = importlib.import_module(module_name)
    prefix = f"{module_name}:"
    names = {key.removeprefix(prefix): entry for key, entry in RELEASED["python"].items() if key.startswith(prefix)}
    assert names
    broken = [f"{path} {how}" for path, entry in names.items() for how in broken_promises(module, path, entry)]
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_released_commands_take_their_arguments_and_flags(command):
    released = RELEASED["commands"][command]
    words = [*command.split(), *["x"] * released["arguments"]]
    for flag, values in released["flags"].items():
        words += [flag, *["1"] * values]
    assert parse_arguments(words).command == command


def test_the_version_is_an_attribute_and_a_flag(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out.split() == ["gambol", gambol.__version__]


@pytest.mark.parametrize(
    ("present", "expected"),
    [
        (lambda a, b=1, new=0, *, c=2, **more: None, []),
        (lambda a=0, b=1, c=2, **more: None, []),
        (lambda a, new=0, b=1, *, c=2, **more: None, ["moved the argument b"]),
        (lambda a, *, b=1, c=2, **more: None, ["moved the argument b"]),
        (lambda a, b=1, **more: None, ["lost the argument c"]),
        (lambda a, b=3, *, c=2, **more: None, ["changed the default of b"]),
        (lambda a, b=1, *, c=2, new, **more: None, ["requires the new argument new"]),
        (lambda a, b=1, *, c=2: None, ["no longer takes *more"]),
    ],
)
def test_the_comparison_allows_additions_and_nothing_else(present, expected):
    released = parameters(lambda a, b=1, *, c=2, **more: None)
    assert list(broken_calls(released, parameters(present))) == expected
