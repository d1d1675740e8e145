"""Walk nested Dict and Tuple spaces."""

from collections.abc import Callable, Iterator
from typing import Any

from gymnasium import Space, spaces

KeyPath = tuple[Any, ...]


def leaves(space: Space, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Space]]:
    """Yield each space that is not a container, with the keys that lead to it."""
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            yield from leaves(child, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from leaves(child, (*path, index))
    else:
        yield path, space


def map_leaves(space: Space, change: Callable[[Space], Space]) -> Space:
    """Return the same nesting of spaces, with `change` applied to each leaf."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, map_leaves(child, change)) for key, child in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map_leaves(child, change) for child in space.spaces)
    return change(space)


def pick(value: Any, path: KeyPath) -> Any:
    """Follow the keys of `path` into a nested value."""
    for key in path:
        value = value[key]
    return value


def assemble(space: Space, parts: Iterator[Any]) -> Any:
    """Nest values, given in the order of `leaves`, as the space nests them."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(child, parts) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(child, parts) for child in space.spaces)
    return next(parts)


def map_values(space: Space, change: Callable[[Any], Any], value: Any) -> Any:
    """Return a value that is nested as the space is, with `change` applied to each leaf."""
    return assemble(space, (change(pick(value, path)) for path, _ in leaves(space)))


def stored_name(root: str, path: KeyPath) -> str:
    """Return a leaf's name in a data set, such as `observation/arm/0`."""
    return "/".join([root, *map(str, path)])


def leaf_name(root: str, path: KeyPath) -> str:
    """Return a leaf's name in messages, such as `observation['arm'][0]`."""
    return root + "".join(f"[{key!r}]" for key in path)
