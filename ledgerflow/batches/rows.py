"""Checks every record of a batch, and gives it a key that makes the file safe to run again."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from ledgerflow.batches import fields
from ledgerflow.batches.records import Contents, Options
from ledgerflow.common.errors import InvalidInput
from ledgerflow.common.phrases import Phrase, joined, phrase, said
from ledgerflow.models.values import payloads, redaction, schemas
from ledgerflow.models.values.schemas import Schema

MAX_ROWS = 250_000
MAX_PROBLEMS = 10


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    input: Any
    key: str
    digest: str
    earlier: tuple[str, str] | None = None  # The key and input digest of its run, if 0.1.0 started it.


def checked(contents: Contents, schema: Schema, options: Options, *, prefix: str | None = None) -> list[Row]:
    """Raises InvalidInput, naming the bad rows, unless all are good. `prefix` goes before each key."""
    rows: list[Row] = []
    problems: list[Phrase] = []
    seen: Counter[str] = Counter()
    has_secrets, left_out = redaction.has_secrets(schema), 0
    dropped = {*options.ignored, *({options.key_column} - fields.by_name(schema).keys())}

    def input_of(record: Any) -> Any:
        return {k: v for k, v in record.items() if k not in dropped} if isinstance(record, dict) else record

    def identify(record: Any, what: str) -> tuple[str, str]:
        seen[digest := payloads.digest(input_of(record))] += 1
        # By content and not position, so that fixing, adding or moving a row leaves the others' keys alone.
        key = _own_key(record, options.key_column, what) if options.key_column else f"row-{digest}-{seen[digest]}"
        return payloads.label(f"{prefix}:{key}" if prefix else key, f"{what}: its key"), digest

    for number, record, verbatim, has_run in contents.records:
        what = contents.place(number)
        try:
            if has_run and not prefix:  # Its key cannot guard it: it may have been started with another, or none.
                seen[payloads.digest(None if isinstance(record, InvalidInput) else input_of(record))] += 1
                left_out += 1
                continue
            if isinstance(record, InvalidInput):
                raise record
            schemas.checked(data := input_of(record), schema, what)
            if has_secrets and redaction.MASK in redaction.secrets_in(data, schema):
                raise InvalidInput(phrase("{what} has [secret] in place of a secret. Put its value back.", what=what))
            key, digest = identify(record, what)
            rows.append(Row(number, data, key, digest, None if verbatim == record else identify(verbatim, what)))
        except InvalidInput as error:
            problems.append(said(error))
        if len(problems) == MAX_PROBLEMS:
            problems.append(phrase("The rows after these were not checked."))
            break
        if len(rows) > MAX_ROWS:
            raise InvalidInput(
                phrase("A batch holds at most {rows} rows. Split the file. No run was started.", rows=f"{MAX_ROWS:,}")
            )
    if problems:
        raise InvalidInput(joined([*problems, phrase("No run was started. Fix the file, and start it again.")], "\n"))
    notes = [_note_on_results(left_out)] if left_out else []
    if not rows:
        raise InvalidInput(joined([phrase("The batch has no rows, so no run was started."), *notes], " "))
    contents.notes += notes
    return rows


def _note_on_results(left_out: int) -> Phrase:
    return phrase(
        "Rows that were left out, since their runs did not fail and were not cancelled: {rows}. "
        "To start one, clear its status. To start all, give a new --key.",
        rows=f"{left_out:,}",
    )


def _own_key(record: Any, column: str, what: str) -> str:
    key = record.get(column) if isinstance(record, dict) else None
    if isinstance(key, bool) or not isinstance(key, str | int) or key == "":
        raise InvalidInput(
            phrase("{what} has no key: {column} must hold text or a whole number.", what=what, column=repr(column))
        )
    return str(key)
