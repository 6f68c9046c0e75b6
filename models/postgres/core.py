"""SQLAlchemy Core, for writing queries against `schema/tables.py`. They run on our own psycopg connections.

Write a new query in Core. Importing SQLAlchemy costs a process about 200 ms of CPU time and 15 MB, so `sa`, `pg` and
`tables` are imported on first use: use them only inside functions. Raw SQL is only for:

- what runs on every step or run: the guarded write and its loads, dispatch, notifications, what an attempt reads or
  stores, and the reads of one run by a client that follows it;
- what a worker, an orchestrator or a beat runs at its start or on every poll, even with nothing to do;
- what `ledgerflow runs` and `ledgerflow inbox` read, since the import would take much of their time.
"""

import functools
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, cast

from ledgerflow.models.record import Record, json_key

__all__ = [
    "Expression",
    "Query",
    "compiled",
    "epoch",
    "id_text",
    "json_text",
    "json_value",
    "param",
    "pg",
    "sa",
    "tables",
]

P = ParamSpec("P")
Expression: TypeAlias = "sa.ColumnElement[Any]"
Query: TypeAlias = "sa.ClauseElement"


class _LazyModule:
    """Unlike `importlib.util.LazyLoader` in Python 3.11, this is safe between threads."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # Tools that inspect a module's globals must not cause the import.
            raise AttributeError(attribute)
        importlib.import_module("ledgerflow.models.schema.tables")  # One order of imports for all threads.
        return getattr(importlib.import_module(self._name), attribute)


if TYPE_CHECKING:
    import sqlalchemy as sa
    from sqlalchemy.dialects import postgresql as pg

    from ledgerflow.models.schema import tables
else:
    sa = _LazyModule("sqlalchemy")
    pg = _LazyModule("sqlalchemy.dialects.postgresql")
    tables = _LazyModule("ledgerflow.models.schema.tables")


@functools.cache
def _dialect() -> "sa.Dialect":
    from sqlalchemy.dialects.postgresql.base import PGCompiler, PGDialect

    class Compiler(PGCompiler):
        def visit_bindparam(self, *args: Any, **kwargs: Any) -> Any:
            """Writes every constant into the SQL. The option `literal_binds` alone does not reach RETURNING."""
            return super().visit_bindparam(*args, **kwargs | {"literal_binds": True})  # type: ignore[no-untyped-call]

    # With this style of parameter, it leaves the % of a `param` alone.
    dialect = PGDialect(paramstyle="named")  # type: ignore[no-untyped-call]
    dialect.statement_compiler = Compiler
    return dialect


def compiled(build: Callable[P, Query]) -> Callable[P, str]:
    """Makes a function that builds a statement return its SQL, which is compiled once for each set of arguments.

    The arguments choose the statement's shape. Values go in through `param`. Constants are written into the SQL, since
    a cached plan can use a partial index only if it sees them. A constant that holds a % has to be a `param`.
    """

    def sql(*args: P.args, **kwargs: P.kwargs) -> str:
        return str(build(*args, **kwargs).compile(dialect=_dialect()))

    return cast("Callable[P, str]", functools.lru_cache(maxsize=256)(sql))


def param(name: str, type_: "sa.types.TypeEngine[Any] | type[sa.types.TypeEngine[Any]] | None" = None) -> Expression:
    """A value that is given when the statement runs. It needs a type only where Postgres cannot infer one."""
    placeholder = f"%({name})s"
    return sa.literal_column(placeholder) if type_ is None else sa.cast(sa.text(placeholder), type_)


def epoch(time: Expression) -> Expression:
    """A time or an interval, in seconds."""
    return sa.func.date_part("epoch", time)


def id_text(id: Expression) -> Expression:
    """A run's id as text, where psycopg would give a `UUID`. The label keeps ORDER BY from taking it for the column."""
    return sa.cast(id, sa.Text).label(None)


def json_value(column: Expression, record: type[Record], field: str) -> Expression:
    """A field of the record in a JSON column, as JSON."""
    return column.op("->", precedence=100)(sa.literal(json_key(record, field)))


def json_text(column: Expression, record: type[Record], field: str) -> Expression:
    """A field of the record in a JSON column, as text."""
    return column.op("->>", precedence=100, return_type=sa.Text)(sa.literal(json_key(record, field)))
