"""Carries the mark of a secret from a field to the type of whatever is read from it."""

import types
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import Field
from pydantic.fields import FieldInfo

_MARK = Field(json_schema_extra={"writeOnly": True})


def of_field(info: FieldInfo) -> Any:
    """A model's field's type, which pydantic keeps apart from its marks."""
    return Annotated[info.annotation, _MARK] if _is_mark(info) else info.annotation


def inherit(whole: Any, part: Any) -> Any:
    """The type of a field or an item: secret if what holds it is."""
    return Annotated[part, _MARK] if part is not None and is_secret(whole) else part


def is_secret(type_: Any) -> bool:
    if get_origin(type_) is Annotated:
        return any(map(_is_mark, get_args(type_)[1:]))
    return get_origin(type_) in (Union, types.UnionType) and any(map(is_secret, get_args(type_)))


def _is_mark(mark: object) -> bool:
    extra = mark.json_schema_extra if isinstance(mark, FieldInfo) else None
    return isinstance(extra, dict) and bool(extra.get("writeOnly"))
