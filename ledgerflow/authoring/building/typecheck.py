"""Compares the type that one node gives with the type that another wants."""

import dataclasses
import functools
import operator
import re
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from enum import Enum
from typing import Annotated, Any, Literal, get_args, get_origin

import pydantic
from pydantic import BaseModel
from typing_extensions import is_typeddict

from ledgerflow.authoring.building import secrecy
from ledgerflow.common.errors import BuildError, suggest

NoneType = type(None)
# Classes that only mark a constraint: their values are of another type.
_MARKERS: dict[Any, type] = {
    pydantic.EmailStr: str,
    **dict.fromkeys((pydantic.PastDate, pydantic.FutureDate), date),
    **dict.fromkeys((pydantic.AwareDatetime, pydantic.NaiveDatetime), datetime),
    **dict.fromkeys((pydantic.PastDatetime, pydantic.FutureDatetime), datetime),
}


def unaliased(type_: Any) -> Any:
    """What a `type X = ...` stands for. A recursive alias stays as it is."""
    while type(type_).__name__ == "TypeAliasType" and not re.search(rf"\b{type_.__name__}\b", str(type_.__value__)):
        type_ = type_.__value__
    return type_


def bare(type_: Any) -> Any:
    """Without `Annotated`, `NewType` and aliases around it."""
    while True:
        type_ = unaliased(type_)
        if get_origin(type_) is Annotated:
            type_ = get_args(type_)[0]
        elif hasattr(type_, "__supertype__"):
            type_ = type_.__supertype__
        elif type(get_origin(type_) or type_).__name__ == "TypeAliasType":
            return Any  # Recursive or generic; the value is still validated when it is read.
        elif isinstance(type_, type):
            return _MARKERS.get(type_, type_)
        else:
            return NoneType if type_ is None else type_


def members(type_: Any) -> list[Any]:
    type_ = bare(type_)
    if get_origin(type_) in (typing.Union, types.UnionType):
        return [member for option in get_args(type_) for member in members(option)]
    return [type_]


def union(options: Iterable[Any]) -> Any:
    kept = [NoneType if option is None else option for option in options]
    if not kept:
        return NoneType
    return Any if Any in kept else functools.reduce(operator.or_, kept)


def without_none(type_: Any) -> Any:
    return union(member for member in members(type_) if member is not NoneType)


def split(type_: Any) -> tuple[Any, tuple[Any, ...]]:
    """A generic type's origin and arguments, for pydantic's generics too."""
    generic = getattr(type_, "__pydantic_generic_metadata__", None)
    if generic and generic["origin"]:
        return generic["origin"], generic["args"]
    return get_origin(type_) or type_, get_args(type_)


def fits(given: Any, wanted: Any) -> bool:
    return all(any(_fits(one, other) for other in members(wanted)) for one in members(given))


def _fits(given: Any, wanted: Any) -> bool:
    if given is Any or wanted in (Any, object) or isinstance(given, typing.TypeVar) or given == wanted:
        return True
    (origin, arguments), (wanted_origin, wanted_arguments) = split(given), split(wanted)
    if origin is Literal:
        if wanted_origin is Literal:
            return set(arguments) <= set(wanted_arguments)
        return all(_fits(type(value), wanted) for value in arguments)
    if wanted_origin is Literal:
        return False
    if not isinstance(origin, type) or not isinstance(wanted_origin, type):
        return True
    if is_typeddict(wanted_origin):
        return issubclass(origin, dict)
    if (origin, wanted_origin) == (int, float) or typing.Protocol in wanted_origin.__bases__:
        return True
    if is_typeddict(origin):
        arguments = (str, union(origin.__annotations__.values()) if origin.__annotations__ else Any)
    if not issubclass(origin, wanted_origin):
        return False
    pairs = zip(arguments, wanted_arguments, strict=False)
    return all(fits(one, other) for one, other in pairs if one is not ... and other is not ...)


def says_more(given: Any, wanted: Any) -> bool:
    """Whether `wanted` is vaguer than a `given` that fits it, as a base class or a bare `list` is."""
    pairs = ((one, other) for one in members(given) for other in members(wanted) if _fits(one, other))
    return any(_says_more(one, other) for one, other in pairs)


def _says_more(given: Any, wanted: Any) -> bool:
    if given is Any or wanted in (Any, object):
        return given is not Any
    (origin, arguments), (wanted_origin, wanted_arguments) = split(given), split(wanted)
    if not isinstance(origin, type) or is_typeddict(wanted_origin) or wanted_origin is float:
        return False
    if any(bare(argument) is Any for argument in arguments) and wanted_arguments:
        return False
    if origin is not wanted_origin or (arguments and not wanted_arguments):
        return True
    return any(says_more(one, other) for one, other in zip(arguments, wanted_arguments, strict=False))


def field_type(type_: Any, path: Sequence[str], what: str) -> Any:
    """The type at the end of a dotted path."""
    for name in path:
        type_ = secrecy.inherit(type_, union(_field(member, name, what) for member in members(type_)))
    return type_


def _field(type_: Any, name: str, what: str) -> Any:
    origin, arguments = split(type_)
    if type_ in (Any, NoneType):
        return type_
    if isinstance(type_, type) and issubclass(type_, BaseModel):
        fields = {field: secrecy.of_field(info) for field, info in type_.model_fields.items()}
    elif dataclasses.is_dataclass(type_) or is_typeddict(type_):
        try:
            fields = typing.get_type_hints(type_)
        except NameError:  # Postponed annotations that use local names.
            fields = dict.fromkeys(type_.__annotations__, Any)
    elif isinstance(origin, type) and issubclass(origin, Mapping):
        return arguments[1] if arguments else Any
    else:
        fields = {}
    if name not in fields:
        raise BuildError(f"{what}: {describe(type_)} has no field {name!r}. {suggest(name, fields, 'fields')}")
    return fields[name]


def item_type(type_: Any) -> Any | None:
    """The type of a list's items, or None if this is not a list."""
    found = []
    for origin, arguments in map(split, members(without_none(type_))):
        if origin is not Any and origin not in (list, tuple, Sequence):
            return None
        found += [argument for argument in arguments if argument is not ...] or [Any]
    return secrecy.inherit(type_, union(found))


def choices(type_: Any) -> list[Any] | None:
    """Every value of a Literal, an Enum or bool; None for a type with no such list."""
    values: list[Any] = []
    for member in members(type_):
        if get_origin(member) is Literal:
            values += get_args(member)
        elif member in (bool, NoneType):
            values += [True, False] if member is bool else [None]
        elif isinstance(member, type) and issubclass(member, Enum):
            values += list(member)
        else:
            return None
    return values


def describe(type_: Any) -> str:
    type_ = get_args(type_)[0] if get_origin(type_) is Annotated else type_
    text = type_.__name__ if isinstance(type_, type) and not get_args(type_) else str(type_)
    return re.sub(r"\b\w+\.(<locals>\.)?(?=[^\W\d])", "", text).replace("NoneType", "None")
