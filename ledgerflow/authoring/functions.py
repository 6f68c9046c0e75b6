"""A user's function, with what the engine must know to call it and to store what it returns."""

import inspect
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ledgerflow.authoring import typecheck
from ledgerflow.authoring.context import Context
from ledgerflow.authoring.options import Resource
from ledgerflow.authoring.values import ALL_ROUNDS
from ledgerflow.models import payloads
from ledgerflow.models.errors import BuildError, InvalidInput
from ledgerflow.models.schemas import Schema

Namespace = dict[str, Any]


class Codec:
    """Turns values of one type into payload text, and stored data back into values."""

    def __init__(self, type_: Any, what: str) -> None:
        self.type = type_
        try:
            self.adapter: TypeAdapter[Any] = TypeAdapter(type_)
            self.schema: Schema = self.adapter.json_schema(by_alias=False)
        except PydanticUserError:
            raise BuildError(
                f"{what} has the type {typecheck.describe(type_)}, which cannot be stored as JSON. Use a pydantic "
                "model, a dataclass or plain data; inject clients with Annotated[..., Resource(factory)]."
            ) from None

    @cached_property
    def _mode(self) -> typing.Literal["json", "python"]:
        # JSON mode would mask secrets and turn NaN into null; only it can write keys such as dates and enums.
        text = str(self.adapter.core_schema)
        return "json" if "keys_schema" in text and "propertyNames" in str(self.schema) else "python"

    def load(self, data: Any, what: str) -> Any:
        try:
            return self.adapter.validate_python(data, strict=False, by_name=True)
        except ValidationError as error:
            raise InvalidInput(f"{what} does not fit {typecheck.describe(self.type)}: {problems(error)}") from None

    def dump(self, value: Any, what: str, limit: int = payloads.MAX_BYTES) -> str:
        if self.type is not Any:
            value = self.adapter.dump_python(self.load(value, what), mode=self._mode, by_alias=False, round_trip=True)
        return payloads.dumps(value, what, limit)


def problems(error: ValidationError) -> str:
    """Without the values, which may be secret."""
    found = error.errors(include_input=False, include_url=False)[:5]
    return "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}".removeprefix(": ") for one in found)


@dataclass
class Parameter:
    name: str
    type: Any = Any
    optional: bool = False
    history: bool = False
    resource: Resource | None = None
    context: bool = False
    path: str | None = None  # What it reads, if that is not its name.
    codec: Codec = field(init=False)  # Set when the parameter is bound to a name.

    @property
    def injected(self) -> bool:
        return self.context or self.resource is not None


@dataclass
class Function:
    call: Callable[..., Any]
    parameters: list[Parameter]
    returns: Any = Any
    is_async: bool = False

    @classmethod
    def of(cls, call: Callable[..., Any], what: str, namespace: Namespace | None = None) -> "Function":
        """`namespace` holds the local names that postponed annotations may use."""
        if not callable(call):
            raise BuildError(f"{what} must be a function, not {call!r}.")
        if inspect.isgeneratorfunction(call) or inspect.isasyncgenfunction(call):
            raise BuildError(f"{what} is a generator. Return a list instead.")
        try:
            signature = inspect.signature(call, eval_str=True, locals=namespace)
        except NameError as error:
            raise BuildError(f"{what} has an annotation that cannot be resolved: {error}. Define it first.") from None
        parameters = [_parameter(parameter, what) for parameter in signature.parameters.values()]
        returns = Any if signature.return_annotation is signature.empty else signature.return_annotation
        if returns in (typing.NoReturn, typing.Never):
            returns = Any
        is_async = inspect.iscoroutinefunction(call) or inspect.iscoroutinefunction(type(call).__call__)
        return cls(call, parameters, returns, is_async)


def caller_namespace() -> Namespace:
    """The local names of the nearest caller outside this package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("ledgerflow.authoring"):
        frame = frame.f_back
    return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)


def _parameter(parameter: inspect.Parameter, what: str) -> Parameter:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise BuildError(f"{what} takes {parameter}, but values are passed by name. Give each its own parameter.")
    type_ = Any if parameter.annotation is parameter.empty else parameter.annotation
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
