"""Describe the public names, signatures, commands and flags of the gambol that Python imports.

At a release, store its list with `python tests/public_names.py > tests/released_names.json`.
"""

import argparse
import ast
import functools
import importlib
import inspect
import json
import textwrap

MODULES = ["gambol"] + [
    f"gambol.{name}" for name in ("episodes", "errors", "explore", "motion", "objects", "sb3", "signals", "world")
]
SPECIAL_METHODS = {"__init__", "__call__", "__len__", "__getitem__", "__iter__", "__enter__", "__exit__"}
REGISTERING_CALLS = {"register_buffer", "register_parameter"}


def is_ours(cls):
    return cls.__module__.partition(".")[0] == "gambol"


def parameters(function):
    """Each parameter as [name, kind], or as [name, kind, default] if it has one."""
    described = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        shown = [] if default is parameter.empty else [getattr(default, "__name__", None) or repr(default)]
        described.append([parameter.name, parameter.kind.name, *shown])
    return described


@functools.cache
def own_attributes(cls):
    """The names that a class annotates, that its methods assign on `self`, or that it registers with torch."""
    names = set(inspect.get_annotations(cls))
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(cls)))
    except (OSError, TypeError):  # a built-in class has no source
        return names
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                names.add(node.attr)
            case ast.Call(func=ast.Attribute(attr=call), args=[ast.Constant(value=name), *_]):
                if call in REGISTERING_CALLS:
                    names.add(name)
    return names


def has_member(cls, name):
    return hasattr(cls, name) or any(name in own_attributes(base) for base in cls.__mro__)


def describe(value):
    if not inspect.isclass(value):
        return {"parameters": parameters(value)} if inspect.isroutine(value) else {}
    if issubclass(value, tuple):
        return {"bases": foreign_bases(value), "fields": list(value._fields), "parameters": parameters(value)}
    return {"bases": foreign_bases(value)}


def foreign_bases(cls):
    """What `isinstance` and `except` can rely on: other libraries' classes, and gambol's public ones."""
    public = {name for module in MODULES for name in importlib.import_module(module).__all__}
    bases = [base for base in cls.__mro__[1:-1] if not is_ours(base) or base.__name__ in public]
    return [base.__name__ for base in bases if base.__name__ not in ("ABC", "Generic")]


def members(cls):
    ours = [base for base in cls.__mro__ if is_ours(base)]
    names = {name for base in ours for name in (*vars(base), *own_attributes(base))}
    return sorted(name for name in names if not name.startswith("_") or name in SPECIAL_METHODS)


def python_names():
    """Keys are "module:name" and "module:Class.member"."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            found[f"{module.__name__}:{name}"] = describe(value)
            if inspect.isclass(value):
                for member in members(value):
                    method = getattr(value, member, None)
                    found[f"{module.__name__}:{name}.{member}"] = describe(method) if inspect.isroutine(method) else {}
    return found


def commands(parser, words=()):
    """Each command's number of arguments, and how many values each flag takes. Two stands for several."""
    found = {}
    flags = {}
    arguments = 0
    for action in parser._actions:
        values = {0: 0, None: 1, "?": 1, "+": 2, "*": 2}.get(action.nargs)
        if isinstance(action, argparse._SubParsersAction):
            for word, child in action.choices.items():
                found |= commands(child, (*words, word))
        elif not action.option_strings:
            arguments += values
        elif action.dest != "help":
            flags |= dict.fromkeys(action.option_strings, values)
    return found or {" ".join(words): {"arguments": arguments, "flags": flags}}


def one_line_each(entries):
    return "{\n" + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()) + "\n}"


if __name__ == "__main__":
    from gambol.cli.parser import build_parsers

    print(f'{{"python": {one_line_each(python_names())},\n"commands": {one_line_each(commands(build_parsers()[0]))}}}')
