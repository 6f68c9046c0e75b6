"""Resolves a function's annotations, also those whose names are imported only under `if TYPE_CHECKING:`."""

import ast
import contextlib
import inspect
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

from ledgerflow.authoring.options import Resource

Namespace = dict[str, Any]


def resolve(annotation: Any, home: Callable[..., Any], local_names: Namespace) -> Any:
    """Raises `NameError` if it cannot."""
    module = getattr(home, "__globals__", None) or vars(inspect.getmodule(home) or typing)
    try:
        return _evaluate(annotation, module, local_names)
    except NameError:
        pass
    # A resource's type is never looked at, so what is costly or impossible to import is left alone.
    with contextlib.suppress(NameError, TypeError):
        loose = _supplying(annotation, module, local_names, lambda name: _Unknown)
        if resources := [mark for mark in typing.get_args(loose)[1:] if isinstance(mark, Resource)]:
            return typing.Annotated[Any, resources[0]]
    return _supplying(annotation, module, local_names, lambda name: _imported(name, home, module))


class _AnyType(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __getitem__(cls, arguments: object) -> Any:
        return cls


class _Unknown(metaclass=_AnyType):
    pass


def _evaluate(annotation: Any, module: Namespace, local_names: Namespace) -> Any:
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    return typing.get_type_hints(holder, module, local_names, include_extras=True)["value"]


def _supplying(annotation: Any, module: Namespace, local_names: Namespace, supply: Callable[[str], Any]) -> Any:
    names = dict(local_names)
    while True:
        try:
            return _evaluate(annotation, module, names)
        except NameError as error:
            if not error.name or error.name in names:
                raise
            names[error.name] = supply(error.name)


def _imported(name: str, home: Callable[..., Any], module: Namespace) -> Any:
    """Runs the module's own import of this name."""
    found: Namespace = {key: module.get(key) for key in ("__name__", "__package__", "__spec__")}
    for statement in _imports_for_type_checking(home):
        own = [one for one in statement.names if (one.asname or one.name.partition(".")[0]) == name]
        if own:
            statement.names = own
            try:
                exec(compile(ast.Module([statement], []), "<TYPE_CHECKING>", "exec"), found)
            except ImportError as error:
                raise NameError(
                    f"{name!r} is imported under TYPE_CHECKING, and importing it now fails ({error})"
                ) from None
    if name not in found:
        raise NameError(f"name {name!r} is not defined")
    return found[name]


def _imports_for_type_checking(home: Callable[..., Any]) -> Iterator[ast.Import | ast.ImportFrom]:
    try:
        source = "".join(inspect.findsource(home)[0])
    except (OSError, TypeError):
        return
    for block in ast.walk(ast.parse(source)):
        if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
            inside = (node for statement in block.body for node in ast.walk(statement))
            yield from (node for node in inside if isinstance(node, ast.Import | ast.ImportFrom))
