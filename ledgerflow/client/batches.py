"""Starts a run for each row of a file that has none yet, and records which row got which run."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ledgerflow.batches.records import Contents, Options
from ledgerflow.client import scoping
from ledgerflow.client.run import Run
from ledgerflow.common.errors import InvalidInput, KeyConflict
from ledgerflow.models.documents import base
from ledgerflow.models.documents.results import BatchSummary
from ledgerflow.models.ledger.rows import new_run_id
from ledgerflow.models.stores import batches
from ledgerflow.models.values import payloads

if TYPE_CHECKING:
    from ledgerflow.batches.rows import Row
    from ledgerflow.client.client import Client

R = TypeVar("R")  # A `Run` or an `AsyncRun`.
ROWS_AT_ONCE = 2000  # A run that is being planned takes several times the memory of its row.


@dataclass(frozen=True, slots=True)
class StartedRow(Generic[R]):
    """What became of a row: its number in the file, its `key`, its `run`, and whether that run is `new`."""

    row: int
    key: str
    run: R
    new: bool


@dataclass(frozen=True)
class StartedBatch(Generic[R]):
    """A batch's `id`, its `rows` in the file's order, and `notes` on what was left out of the file."""

    id: str
    rows: list[StartedRow[R]] = field(repr=False)
    notes: list[str]
    place: Callable[[int], str] = field(repr=False)
    """Names a row for people, as in "Line 4 of march.csv"."""


def read(client: "Client", workflow: str, file: str | Path | bytes, name: str | None, layout: Options) -> Contents:
    from ledgerflow.batches import reading, text

    if not isinstance(file, bytes):
        name = name or str(file)
        try:
            with Path(file).open("rb") as opened:
                file = opened.read(text.MAX_FILE_BYTES + 1)
        except OSError as error:
            raise InvalidInput(f"Cannot read {name[:200]}: {error.strerror}.") from None
    return reading.read(name or "the file", file, client.graph(workflow).input, layout)


def start(
    client: "Client", workflow: str, contents: Contents, layout: Options, prefix: str | None, **options: Any
) -> StartedBatch[Run]:
    """`options` are those of `Client.start_many`."""
    from ledgerflow.batches import rows

    db, by = client.session.db, client.session.actor(options.get("by"))
    checked = rows.checked(contents, client.graph(workflow).input, layout, prefix=prefix)
    started, now = _start_rows(client, workflow, contents, checked, options), db.now()
    batch = BatchSummary(
        id=new_run_id(now),
        workflow=workflow,
        name=payloads.storable(PurePath(contents.file_name or contents.name).name[: payloads.MAX_LABEL]),
        by=by,
        created_at=base.time(now),
        rows=len(started),
        started=sum(row.new for row in started),
    )
    batches.add(db, batch, json.dumps(payloads.storable(contents.fields)), [(row.row, row.run.id) for row in started])
    return StartedBatch(batch["id"], started, contents.notes, contents.place)


def _start_rows(
    client: "Client", workflow: str, contents: Contents, rows: "list[Row]", options: dict[str, Any]
) -> list[StartedRow[Run]]:
    asked = {row.key for row in rows} | {row.earlier[0] for row in rows if row.earlier}
    stored = client.session.ledger.runs_by_key(workflow, list(asked))
    scoping.check_started(client.session, [(key, id) for key, (id, _) in stored.items()])
    digests = {key: digest for key, (_, digest) in stored.items()}
    keys = [_key(row, digests, contents) for row in rows]
    runs = {key: Run(client.session, run_id) for key, (run_id, _) in stored.items()}
    new: dict[str, Row] = {}
    for key, row in zip(keys, rows, strict=True):
        if key not in runs:
            new.setdefault(key, row)
    pending = iter(new)
    while part := list(islice(pending, ROWS_AT_ONCE)):
        started = client.start_many(workflow, [new[key].input for key in part], keys=part, **options)
        runs.update(zip(part, started, strict=True))
    return [StartedRow(row.number, key, runs[key], new.get(key) is row) for key, row in zip(keys, rows, strict=True)]


def _key(row: "Row", digests: dict[str, str | None], contents: Contents) -> str:
    """The key of the row's run. `digests` has the input of each key in use, and gains this one."""
    if row.earlier and digests.get(row.earlier[0]) == row.earlier[1]:
        return row.earlier[0]
    if digests.setdefault(row.key, row.digest) != row.digest:
        raise KeyConflict(
            f"{contents.place(row.number)} has the key {row.key!r}, which a run or a row above has with other input. "
            "No run was started. Restore the row, or give it a new key."
        )
    return row.key
