"""A digest of everything that numba freezes into a kernel.

numba compiles the functions that a kernel calls into it, takes global values as constants, and reads the fields of a
named tuple by position. Its own cache notices none of these when they change in another file.
"""

import builtins
import dis
import enum
import hashlib
import inspect
import typing
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.extending import is_jitted

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def fingerprint(function: FunctionType) -> str:
    """Digest the function's bytecode and all that it refers to. Comments and unrelated code do not count."""
    facts = _describe_function(function, seen={function})
    return hashlib.sha256("\n".join(facts).encode()).hexdigest()


def _describe_function(function: FunctionType, seen: set[Any]) -> Iterator[str]:
    yield from _describe_code(function.__code__, function, seen)
    yield from _describe(function.__defaults__, seen)
    for cell in function.__closure__ or ():
        yield from _describe(cell.cell_contents, seen)
    yield from _describe_annotations(function, seen)


def _describe_code(code: CodeType, function: FunctionType, seen: set[Any]) -> Iterator[str]:
    """Yield each instruction, and the value of each global that it loads, also through a module as `dense.forward`."""
    loaded = None
    for instruction in dis.get_instructions(code):
        operation = instruction.opname
        argument = instruction.argval
        if operation == "EXTENDED_ARG":
            continue
        yield operation
        if operation == "LOAD_GLOBAL":
            loaded = _look_up(argument, function)
        elif operation in _ATTRIBUTE_LOADS and isinstance(loaded, ModuleType):
            loaded = getattr(loaded, argument)
        else:
            loaded = argument
        if isinstance(loaded, CodeType):
            yield from _describe_code(loaded, function, seen)
        else:
            yield from _describe(loaded, seen)


def _look_up(name: str, function: FunctionType) -> Any:
    if name in function.__globals__:
        return function.__globals__[name]
    if name == function.__name__:  # A recursive kernel has no global name yet.
        return function
    if hasattr(builtins, name):
        return getattr(builtins, name)
    raise NameError(f"the kernel {function.__name__} uses {name}, which must be defined above its entry point")


def _describe(value: Any, seen: set[Any]) -> Iterator[str]:
    if value is None or isinstance(value, str | int | float):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    elif isinstance(value, tuple | frozenset):
        yield f"{type(value).__name__} {len(value)} {getattr(value, '_fields', '')}"
        for item in value if isinstance(value, tuple) else sorted(value, key=repr):
            yield from _describe(item, seen)
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif callable(value):
        yield from _describe_callable(value, seen)
    else:
        yield repr(value)


def _describe_callable(value: Any, seen: set[Any]) -> Iterator[str]:
    """Follow kernels, named tuples, enums and all of gambol's code. A library's function is known by its name."""
    module = getattr(value, "__module__", None) or ""
    yield f"{module}.{getattr(value, '__name__', type(value).__name__)}"
    if value in seen:
        return
    seen.add(value)
    if is_jitted(value):
        yield repr(sorted(value.targetoptions.items()))
        yield from _describe_function(value.py_func, seen)
    elif isinstance(value, enum.EnumType):
        yield repr(list(value))
    elif isinstance(value, type) and hasattr(value, "_fields"):
        yield repr(value._fields)
        yield from _describe(tuple(getattr(value, "_field_defaults", {}).values()), seen)
        yield from _describe_annotations(value, seen)
    elif module.startswith("gambol.") and isinstance(value, type):  # such as one that emits LLVM's instructions
        for member in vars(value).values():
            if isinstance(member, FunctionType):
                yield from _describe_function(member, seen)
    elif module.startswith("gambol.") and isinstance(inspect.unwrap(value), FunctionType):
        yield from _describe_function(inspect.unwrap(value), seen)


def _describe_annotations(owner: Any, seen: set[Any]) -> Iterator[str]:
    """Annotations are the only place where a kernel names the tuples that it is passed."""
    pending = list(typing.get_type_hints(owner).values())
    while pending:
        annotation = pending.pop()
        pending += typing.get_args(annotation)
        if isinstance(annotation, type):
            yield from _describe(annotation, seen)
