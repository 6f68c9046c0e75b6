"""The base of the typed JSON objects that we store: a row's state, a node's options, an error, an event's data.

A subclass declares its fields as a dataclass does. Only those that differ from their default are stored, so a new
field changes no stored object and no graph's version. Assigning the default removes the key. Keys that the class
does not know are kept, and written back.

Defaults are shared, so they are immutable: replace a list or a mapping, do not change it in place.
"""

from collections.abc import Callable, Mapping
from dataclasses import MISSING
from types import MappingProxyType
from typing import Any, ClassVar, Self, dataclass_transform

import orjson

EMPTY: Mapping[Any, Any] = MappingProxyType({})


class _Field:
    def __init__(
        self,
        default: Any,
        key: str = "",
        always: bool = False,
        read: Callable[[Any], Any] | None = None,
        write: Callable[[Any], Any] | None = None,
    ) -> None:
        self.default, self.key, self.always, self.read, self.write = default, key, always, read, write

    def __get__(self, record: "Record", owner: type) -> Any:
        value = record.get(self.key, self.default)
        return value if self.read is None or value is self.default else self.read(value)

    def __set__(self, record: "Record", value: Any) -> None:
        if not self.always and type(value) is type(self.default) and value == self.default:
            record.pop(self.key, None)
        else:
            record[self.key] = value if self.write is None else self.write(value)

    def __delete__(self, record: "Record") -> None:
        record.pop(self.key, None)


def stored(
    default: Any = MISSING,
    *,
    key: str = "",
    always: bool = False,
    read: Callable[[Any], Any] | None = None,
    write: Callable[[Any], Any] | None = None,
) -> Any:
    """A field that needs more than a default.

    `key` is its name in the JSON. `read` and `write` convert from and to the JSON's value. With `always`, it is stored
    once assigned, even at its default, because release 0.1 reads it or hashed it so; `del` removes it.
    """
    return _Field(default, key, always, read, write)


# TEMPORARY: a record is a dict until all string-keyed access has been converted.
@dataclass_transform(kw_only_default=True, eq_default=False)
class Record(dict[str, Any]):
    _fields: ClassVar[dict[str, _Field]] = {}

    def __init_subclass__(cls) -> None:
        cls._fields = {}
        for name in cls.__annotations__:
            default = vars(cls).get(name, MISSING)
            field = cls._fields[name] = default if isinstance(default, _Field) else _Field(default)
            field.key = field.key or name
            setattr(cls, name, field)

    def __init__(self, pairs: Any = (), /, **values: Any) -> None:
        if pairs:
            self.update(pairs)
        for name, value in values.items():
            self._fields[name].__set__(self, value)

    @classmethod
    def load(cls, data: Any) -> Self:
        """From parsed JSON, which it takes over. A record is returned as it is."""
        return data if isinstance(data, cls) else cls(data)

    def dump(self) -> dict[str, Any]:
        """Plain data, as it is stored."""
        data: dict[str, Any] = orjson.loads(orjson.dumps(self))
        return data

    def clone(self) -> Self:
        """A deep copy."""
        return self.load(self.dump() if self else {})


class _Nested(_Field):
    def __get__(self, record: Record, owner: type) -> Any:
        value = record.get(self.key)
        if type(value) is dict and self.read:
            value = record[self.key] = self.read(value)
        return value


def nested(load: Callable[[Any], Record], *, key: str = "", always: bool = False) -> Any:
    """A field that holds another record, or None."""
    return _Nested(None, key, always, load)


def json_key(record: type[Record], field: str) -> str:
    """The key under which a field is stored, for SQL that looks inside a JSON column."""
    return record._fields[field].key
