"""Finds a kind's module by its file name, so that adding a kind means adding a file and editing no list."""

import functools
import importlib
import pkgutil
from typing import TypeVar

T = TypeVar("T")


@functools.cache
def modules(package: str) -> dict[str, str]:
    """The modules in a package and its sub-packages: the full name of each, by its file name. None is imported."""
    found: dict[str, str] = {}
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        path = f"{package}.{module.name}"
        found |= modules(path) if module.ispkg else {module.name: path}
    return found


def subclass_in(package: str, name: str, base: type[T]) -> type[T] | None:
    """Import the package's module of this name, and return the one subclass of `base` that it defines.

    None if there is no such module.
    """
    if (path := modules(package).get(name)) is None:
        return None
    classes = (one for one in vars(importlib.import_module(path)).values() if isinstance(one, type))
    own = [one for one in classes if one.__module__ == path and issubclass(one, base)]
    if len(own) != 1:
        raise TypeError(f"{path} must define exactly one subclass of {base.__name__}, but it has {len(own)}.")
    return own[0]
