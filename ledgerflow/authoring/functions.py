"""A user's function, with what the engine must know to call it and to store what it returns."""

import functools
import inspect
import json
import re
import sys
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, SchemaValidator

from ledgerflow.authoring import keys, typecheck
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
            self.schema: Schema = self.adapter.json_schema(by_alias=False, schema_generator=keys.TextKeys)
        except PydanticUserError:
            raise BuildError(
                f"{what} has the type {typecheck.describe(type_)}, which cannot be stored as JSON. Use a pydantic "
                "model, a dataclass or plain data; inject clients with Annotated[..., Resource(factory)]."
            ) from None

    @cached_property
    def has_validators(self) -> bool:
        """Whether it can refuse a value that its JSON Schema allows."""
        marks = r"'function-|'post_init': [T']|'tz_constraint'|'now_op'|'type': '(decimal|url|timedelta)'"
        return re.search(marks, str(self.adapter.core_schema)) is not None

    @cached_property
    def _may_not_read_back(self) -> bool:
        """It has dicts with keys such as dates and enums, or a Literal of enum members."""
        marks = r"'keys_schema': \{'type': '(?!str'|int'|any')|'expected': \[<"
        return re.search(marks, str(self.adapter.core_schema)) is not None

    @cached_property
    def _has_close_union(self) -> bool:
        """Such as `datetime | date` or `float | Decimal`, which pydantic tells apart only when it reads JSON."""
        schema = str(self.adapter.core_schema)
        return "'type': 'union'" in schema and re.search("'type': '(date|decimal)'", schema) is not None

    @cached_property
    def _validator(self) -> Any:
        if not self._may_not_read_back:
            return self.adapter
        return SchemaValidator(keys.readable(self.adapter.core_schema), _use_prebuilt=False)  # Inside models too.

    def load(self, data: Any, what: str) -> Any:
        try:
            if self._has_close_union and (text := _plain_json(data)):
                return self._validator.validate_json(text, strict=False, by_name=True)
            return self._validator.validate_python(data, strict=False, by_name=True)
        except ValidationError as error:
            raise InvalidInput(f"{what} does not fit {typecheck.describe(self.type)}: {problems(error)}") from None

    def dump(self, value: Any, what: str, limit: int = payloads.MAX_BYTES) -> str:
        if self.type is Any:
            return payloads.dumps(value, what, limit)
        value, doubtful = self.load(value, what), self._may_not_read_back
        try:  # Not in JSON mode, which would mask secrets and turn NaN into null.
            data = self.adapter.dump_python(value, by_alias=False, round_trip=True, warnings="error")
        except PydanticSerializationError:  # A model that was changed after it was validated.
            data, doubtful = self.adapter.dump_python(value, by_alias=False, round_trip=True, warnings=False), True
        except TypeError as error:
            raise InvalidInput(f"{what} cannot be stored as JSON ({error}). Use a list for a set of models.") from None
        if not doubtful:
            return payloads.dumps(data, what, limit)
        text = payloads.dumps(keys.as_text(data, what), what, limit)
        self.load(payloads.loads(text), f"{what}, once it is JSON (where every key is text),")
        return text


def _plain_json(data: Any) -> bytes | None:
    """None if it is more than plain data, as a node's return value may be."""
    try:
        return json.dumps(data, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError, RecursionError):
        return None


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
    given: Any = Any  # The type of what it reads.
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
    holder = types.SimpleNamespace(__annotations__={k: v for k, v in written.items() if v is not signature.empty})
    home = inspect.unwrap(call.func if isinstance(call, functools.partial) else call)
    module = getattr(home, "__globals__", None) or vars(inspect.getmodule(home) or typing)
    return typing.get_type_hints(holder, module, namespace or {}, include_extras=True)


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
