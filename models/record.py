"""The base of the typed JSON objects that we store: a row's state, a node's options, an error, an event's data.

A subclass declares its fields as a dataclass does. Only those that differ from their default are stored, so a new
field changes no stored object and no graph's version. Assigning the default removes the key. Keys that the class
does not know are kept, and written back.

Defaults are shared, so they are immutable: replace a list or a mapping, do not change it in place.
"""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, replace
from operator import attrgetter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

import orjson

EMPTY: Mapping[Any, Any] = MappingProxyType({})
Convert = Callable[[Any], Any]


@dataclass(frozen=True)
class _Field:
    default: Any
    key: str = ""
    always: bool = False
    load: Convert | None = None
    named_tuple: Convert | None = None


def stored(default: Any = MISSING, *, key: str = "", always: bool = False, load: Convert | None = None) -> Any:
    """A field that needs more than a default.

    `key` is its name in the JSON, and `load` makes records of the objects inside its value. With `always`, it is stored
    once assigned, even at its default, because release 0.1 reads it or hashed it so; `del` removes it.
    """
    return _Field(default, key, always, load)


def nested(load: Callable[[Any], "Record"], *, key: str = "", always: bool = False) -> Any:
    """A field that holds another record, or None."""
    return _Field(None, key, always, load)


def as_array(load: Callable[[Any], tuple[Any, ...]], *, key: str = "") -> Any:
    """A field that holds a named tuple, or None. orjson writes none, so it is kept as a list and made when read."""
    return _Field(None, key, named_tuple=load)


@dataclass_transform(kw_only_default=True, eq_default=False)
class Record:
    """An instance's `__dict__` is the stored object, and the defaults are on the class.

    So reading a field costs no more than any attribute, and orjson, which writes a dataclass's `__dict__`, writes a
    record with no help.
    """

    _fields: ClassVar[dict[str, _Field]]
    _loaders: ClassVar[dict[str, Convert]]  # By key.

    def __init_subclass__(cls) -> None:
        cls._fields = {}
        for name in cls.__annotations__:
            given = vars(cls).get(name, MISSING)
            field = given if isinstance(given, _Field) else _Field(given)
            cls._fields[name] = replace(field, key=field.key or name)
            setattr(cls, name, None)
        dataclass(init=False, repr=False, eq=False)(cls)
        cls._loaders = {field.key: field.load for field in cls._fields.values() if field.load}
        for name, field in cls._fields.items():
            delattr(cls, name)
            if field.key != name and (field.key in cls._fields or hasattr(cls, field.key)):
                raise TypeError(f"The key {field.key!r} of {cls.__name__}.{name} is taken. Choose another.")
            if field.default is not MISSING:
                setattr(cls, field.key, field.default)
            if field.named_tuple:
                setattr(cls, name, _tuple_reader(field.key, field.named_tuple))
            elif field.key != name:
                setattr(cls, name, property(attrgetter(field.key)))

    def __init__(self, **values: Any) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    @classmethod
    def load(cls, data: Any) -> Self:
        """From parsed JSON."""
        record = object.__new__(cls)
        if data:
            own = record.__dict__
            own.update(data)
            for key in own.keys() & cls._loaders.keys():
                if own[key] is not None:
                    own[key] = cls._loaders[key](own[key])
        return record

    def dump(self) -> dict[str, Any]:
        """Plain data, as it is stored."""
        data: dict[str, Any] = orjson.loads(orjson.dumps(self))
        return data

    def clone(self) -> Self:
        """A deep copy."""
        return self.load(self.dump()) if self.__dict__ else object.__new__(type(self))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.__dict__ == other.__dict__

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__dict__})"

    if not TYPE_CHECKING:  # With these in sight, mypy would let a misspelt assignment pass.

        def __setattr__(self, name: str, value: Any) -> None:
            if (field := self._fields.get(name)) is None:
                raise AttributeError(f"{type(self).__name__} has no field {name!r}.")
            if not field.always and type(value) is type(field.default) and value == field.default:
                self.__dict__.pop(field.key, None)
            else:
                self.__dict__[field.key] = list(value) if field.named_tuple else value

        def __delattr__(self, name: str) -> None:
            self.__dict__.pop(self._fields[name].key, None)


def json_key(record: type[Record], field: str) -> str:
    """The key under which a field is stored, for SQL that looks inside a JSON column."""
    return record._fields[field].key


def _tuple_reader(key: str, load: Convert) -> property:
    return property(lambda record: load(record.__dict__[key]) if key in record.__dict__ else None)
