"""A user's function, with what the engine must know to call it."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, get_args, get_origin

from ledgerflow.authoring.building import annotations, typecheck
from ledgerflow.authoring.building.codec import Codec as Codec
from ledgerflow.authoring.context import Context
from ledgerflow.authoring.options import Resource
from ledgerflow.authoring.values import ALL_ROUNDS
from ledgerflow.common.errors import BuildError

Namespace = dict[str, Any]


@dataclass
class Parameter:
    name: str
    type: Any = Any
    optional: bool = False
    history: bool = False
    resource: Resource | None = None
    context: bool = False
    path: str | None = None  # What it reads, if that is not its name.
    given: Any = Any  # The type of what it reads.
    # The rest is set when the parameter is bound to a name.
    codec: Codec = field(init=False)
    source: Codec = field(init=False)  # Of the whole value that it reads, or reads a field of.
    converts: bool = False  # It asks for another type than it is given.

    @property
    def injected(self) -> bool:
        return self.context or self.resource is not None


@dataclass
class Function:
    call: Callable[..., Any]
    parameters: list[Parameter]
    returns: Any = Any
    is_async: bool = False
    passes_on: bool = False  # Ours, not the user's: it only arranges its arguments, so they need no restoring.

    @functools.cached_property
    def resources(self) -> dict[str, Resource]:
        """What has to be injected, by parameter."""
        return {one.name: one.resource for one in self.parameters if one.resource}

    @classmethod
    def of(cls, call: Callable[..., Any], what: str, namespace: Namespace | None = None) -> "Function":
        """`namespace` holds the local names that postponed annotations may use."""
        if not callable(call):
            raise BuildError(f"{what} must be a function, not {call!r}.")
        if inspect.isgeneratorfunction(call) or inspect.isasyncgenfunction(call):
            raise BuildError(f"{what} is a generator. Return a list instead.")
        try:
            signature = inspect.signature(call)
            hints = _hints(call, signature, namespace)
        except ValueError:
            raise BuildError(f"{what} has no parameters that can be read. Wrap {call!r} in a function.") from None
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            raise BuildError(f"{what} has an annotation that cannot be resolved: {error}. Define it first.") from None
        fixed = call.keywords if isinstance(call, functools.partial) else {}
        free = (parameter for name, parameter in signature.parameters.items() if name not in fixed)
        parameters = [_parameter(parameter, hints.get(parameter.name, Any), what) for parameter in free]
        returns = hints.get("return", Any)
        if returns in (typing.NoReturn, typing.Never):
            returns = Any
        is_async = inspect.iscoroutinefunction(call) or inspect.iscoroutinefunction(type(call).__call__)
        return cls(call, parameters, returns, is_async)


def _hints(call: Callable[..., Any], signature: inspect.Signature, namespace: Namespace | None) -> dict[str, Any]:
    written = {name: one.annotation for name, one in signature.parameters.items()}
    written["return"] = signature.return_annotation
    home = inspect.unwrap(call.func if isinstance(call, functools.partial) else call)
    given = {name: one for name, one in written.items() if one is not signature.empty}
    return {name: annotations.resolve(one, home, namespace or {}) for name, one in given.items()}


def caller_namespace() -> Namespace:
    """The local names of the nearest caller outside this package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("ledgerflow.authoring"):
        frame = frame.f_back
    return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)


def _parameter(parameter: inspect.Parameter, type_: Any, what: str) -> Parameter:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise BuildError(f"{what} takes {parameter}, but values are passed by name. Give each its own parameter.")
    type_ = typecheck.unaliased(type_)
    marks = [mark for one in (type_, *get_args(type_)) if get_origin(one) is Annotated for mark in get_args(one)[1:]]
    is_list = get_origin(type_) is list  # The marks of its items are not its own.
    return Parameter(
        parameter.name,
        type_,
        optional=parameter.default is not parameter.empty,
        history=not is_list and any(mark is ALL_ROUNDS for mark in marks),
        resource=next((mark for mark in marks if isinstance(mark, Resource)), None),
        context=Context in typecheck.members(type_) or (type_ is Any and parameter.name == "ctx"),
    )
