"""`ledgerflow start`: one run, or a batch."""

import sys
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import click

from ledgerflow.cli import output, progress
from ledgerflow.models.errors import InvalidInput

if TYPE_CHECKING:
    from ledgerflow.cli.batches import Row
    from ledgerflow.client import Client, Run

_FORMATS = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}


@click.command()
@click.argument("name")
@click.option("--input", "-i", "given", metavar="FILE", help="A file, - for standard input, or the JSON itself.")
@click.option("--format", "format_", type=click.Choice(["json", "jsonl", "csv"]), help="[default: by the file's name]")
@click.option("--key", help="The same key gives the same run. For a batch, it goes before each row's key.")
@click.option("--key-column", metavar="NAME", help="The column or field that holds each row's key.")
@click.option("--ignore-column", "ignored", metavar="NAME", multiple=True, help="Leave it out. May be repeated.")
@click.option("--priority", type=int, default=0, help="Higher goes first.")
@click.option("--tenant", help="Tenants take turns.")
@progress.change_options
def start(
    name: str,
    given: str | None,
    format_: str | None,
    key: str | None,
    key_column: str | None,
    ignored: tuple[str, ...],
    priority: int,
    tenant: str | None,
    how: progress.How,
) -> None:
    """Start a run from JSON, or a batch from JSON Lines or CSV.

    A batch with a bad row starts nothing, and running a file again starts only its new rows.
    """
    from ledgerflow.cli import batches, files, sheets

    source = files.file_or_json(given or "{}")
    client = output.connect(how.by)
    schema = client.graph(name).input
    format_ = format_ or _FORMATS.get(PurePath(source.name).suffix.lower(), "json")
    where = f"Line %d of {source.name}"
    records: Iterable[tuple[int, Any]]
    if format_ == "csv":
        records = sheets.rows(source, schema, [*ignored, *filter(None, [key_column])])
    else:
        records = list(files.json_values(source))
        if len(records) == 1:
            value = records[0][1]
            if isinstance(value, list) and schema.get("type") != "array":
                records, where = enumerate(value, 1), f"Item %d of {source.name}"
            elif value is None:
                raise InvalidInput(f"The input for {name!r} must be a JSON object, not null.")
            elif format_ == "json" and not (key_column or ignored):
                _report_one(client.start(name, value, key=key, priority=priority, tenant=tenant), how)
                return
    rows = batches.checked(records, schema, where, name=key, key_column=key_column, ignored=ignored)
    _start_batch(client, name, rows, how, priority=priority, tenant=tenant)


def _report_one(run: "Run", how: progress.How) -> None:
    if how.wait or how.as_json:
        progress.conclude(run, how)
    else:
        output.say(run.id)
        output.note(f"Follow it with: ledgerflow show {run.id} --watch")


def _start_batch(client: "Client", name: str, rows: "list[Row]", how: progress.How, **options: Any) -> None:
    keys = [row.key for row in rows]
    known = set(client.find_many(name, keys))
    runs = client.start_many(name, [row.input for row in rows], keys=keys, **options)
    report: list[dict[str, Any]] = []
    for row, run in zip(rows, runs, strict=True):
        report.append({"row": row.number, "id": run.id, "key": row.key, "new": row.key not in known})
        known.add(row.key)
    new = sum(entry["new"] for entry in report)
    again = f" {len(rows) - new} had been started before; a new --key starts them afresh." if new < len(rows) else ""
    output.note(f"Started {new} of {len(rows)} rows.{again}")
    if how.wait:
        for entry, status in zip(report, _wait_for_all(runs, how.timeout), strict=True):
            entry["status"] = status
    if how.as_json:
        output.print_json(report)
    else:
        output.table(list(report[0]), ({**entry, "new": "yes" if entry["new"] else "no"}.values() for entry in report))
    if how.wait:
        statuses = Counter(entry["status"] for entry in report)
        output.note(", ".join(f"{count} {status}" for status, count in statuses.most_common()))
        click.get_current_context().exit(min(filter(None, map(progress.exit_code, statuses)), default=0))


def _wait_for_all(runs: "list[Run]", timeout: float | None) -> list[str]:
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    with click.progressbar(
        runs, label="Waiting", show_pos=True, file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as bar:
        for run in bar:
            with suppress(TimeoutError):
                run.wait(max(0, deadline - time.monotonic()))
    return [run.status() for run in runs]
