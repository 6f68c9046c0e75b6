"""A file of inputs: every row checked, and given a key that makes the file safe to run again."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ledgerflow.models import payloads, schemas
from ledgerflow.models.errors import InvalidInput
from ledgerflow.models.schemas import Schema

MAX_ROWS = 250_000
MAX_PROBLEMS = 10


@dataclass(frozen=True)
class Row:
    number: int
    key: str
    input: Any


def checked(
    records: Iterable[tuple[int, Any]],
    schema: Schema,
    where: str,
    *,
    name: str | None,
    key_column: str | None,
    ignored: Sequence[str],
) -> list[Row]:
    """`where` names a row, given its number as `%d`. A record that could not be read is an `InvalidInput`."""
    rows: list[Row] = []
    problems: list[str] = []
    seen: Counter[str] = Counter()
    dropped = {*ignored, *({key_column} - schema.get("properties", {}).keys())}
    for number, record in records:
        what = where.replace("%d", str(number), 1)
        try:
            if isinstance(record, InvalidInput):
                raise record
            data = {k: v for k, v in record.items() if k not in dropped} if isinstance(record, dict) else record
            schemas.checked(data, schema, what)
            if key_column:
                key = _own_key(record, key_column, what)
            else:
                # By content and not position, so that fixing, adding or moving a row leaves the others' keys alone.
                seen[digest := payloads.digest(data)] += 1
                key = f"row-{digest}-{seen[digest]}"
            rows.append(Row(number, payloads.label(f"{name}:{key}" if name else key, f"{what}: its key"), data))
        except InvalidInput as error:
            problems.append(str(error))
        if len(problems) == MAX_PROBLEMS:
            problems.append("The rows after these were not checked.")
            break
        if len(rows) > MAX_ROWS:
            raise InvalidInput(f"A batch holds at most {MAX_ROWS:,} rows. Split the file. No run was started.")
    if problems:
        raise InvalidInput("\n".join([*problems, "No run was started. Fix the file, and run the same command again."]))
    if not rows:
        raise InvalidInput("The batch has no rows, so no run was started.")
    return rows


def _own_key(record: Any, column: str, what: str) -> str:
    key = record.get(column) if isinstance(record, dict) else None
    if isinstance(key, bool) or not isinstance(key, str | int) or key == "":
        raise InvalidInput(f"{what} has no key: {column!r} must hold text or a whole number.")
    return str(key)
