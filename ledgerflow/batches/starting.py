"""Starts a run for each row of a batch that has none yet."""

from dataclasses import dataclass
from typing import Any

from ledgerflow.batches.rows import Row
from ledgerflow.client import Client, Run


@dataclass(frozen=True, slots=True)
class Started:
    row: int
    key: str
    run: Run
    new: bool


def start(client: Client, workflow: str, rows: list[Row], **options: Any) -> list[Started]:
    """What became of each row, in order. `options` are those of `Client.start_many`."""
    keys = {row.key for row in rows} | {row.earlier[0] for row in rows if row.earlier}
    stored = client.session.ledger.runs_by_key(workflow, list(keys))
    started: dict[int, Started] = {}
    for index, row in enumerate(rows):
        if row.earlier and (found := stored.get(row.earlier[0])) and found[1] == row.earlier[1]:
            started[index] = Started(row.number, row.earlier[0], Run(client.session, found[0]), new=False)
    rest = {index: row for index, row in enumerate(rows) if index not in started}
    inputs, rest_keys = [row.input for row in rest.values()], [row.key for row in rest.values()]
    known = set(stored)
    runs = client.start_many(workflow, inputs, keys=rest_keys, **options)
    for (index, row), run in zip(rest.items(), runs, strict=True):
        started[index] = Started(row.number, row.key, run, new=row.key not in known)
        known.add(row.key)
    return [started[index] for index in range(len(rows))]
