"""Starts a run for each row of a batch that has none yet."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

from ledgerflow.batches.records import Contents
from ledgerflow.batches.rows import Row
from ledgerflow.client import Client, Run
from ledgerflow.common.errors import KeyConflict

ROWS_AT_ONCE = 2000  # A run that is being planned takes several times the memory of its row.


@dataclass(frozen=True, slots=True)
class Started:
    row: int
    key: str
    run: Run
    new: bool


def start(client: Client, workflow: str, contents: Contents, rows: list[Row], **options: Any) -> list[Started]:
    """What became of each row, in order. `options` are those of `Client.start_many`."""
    asked = {row.key for row in rows} | {row.earlier[0] for row in rows if row.earlier}
    stored = client.session.ledger.runs_by_key(workflow, list(asked))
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
    return [Started(row.number, key, runs[key], new.get(key) is row) for key, row in zip(keys, rows, strict=True)]


def _key(row: Row, digests: dict[str, str | None], contents: Contents) -> str:
    """The key of the row's run. `digests` has the input of each key in use, and gains this one."""
    if row.earlier and digests.get(row.earlier[0]) == row.earlier[1]:
        return row.earlier[0]
    if digests.setdefault(row.key, row.digest) != row.digest:
        raise KeyConflict(
            f"{contents.place(row.number)} has the key {row.key!r}, which a run or a row above has with other input. "
            "No run was started. Restore the row, or give it a new key."
        )
    return row.key
