"""`ledgerflow results` and `ledgerflow batches`."""

import sys
from typing import Any

import click

from ledgerflow.cli import display, output
from ledgerflow.cli.filters import filter_options


@click.command()
@click.option("--out", "-o", metavar="FILE", help="A .xlsx, .csv or .jsonl file.  [default: standard output]")
@click.option("--format", type=click.Choice(["csv", "xlsx", "jsonl"]), help="[default: by the file's name, or jsonl]")
@filter_options()
def results(out: str | None, format: str | None, filters: dict[str, Any]) -> None:
    """Write the input, status and output of runs as a spreadsheet or JSON Lines.

    They are in the file's order with --batch, and otherwise oldest first.
    """
    selection = output.connect().select(**filters)
    if out not in (None, "-"):
        count = selection.save_results(out or "", format=format)
        output.note(f"Wrote {count:,} result{'s' * (count != 1)} to {out}.")
    elif not sys.stdout.isatty():
        selection.save_results(sys.stdout.buffer, format=format or "jsonl")
    elif format in (None, "jsonl"):
        for result in selection.results():
            output.print_json(result, indent=None)
    else:
        raise click.UsageError(f"A terminal cannot show {format}. Give --out results.{format}.")


@click.command()
@click.argument("batch", required=False)
@click.option("--workflow", help="Only this workflow's.")
@click.option("--limit", type=int, default=20, show_default=True)
@output.json_option
def batches(batch: str | None, workflow: str | None, limit: int, as_json: bool) -> None:
    """List the files that were started, or show how far one has come."""
    client = output.connect()
    one = client.batch(batch) if batch else None
    found = [one] if one else client.batches(workflow=workflow, limit=limit)
    if as_json:
        output.print_json(one or found)
    elif not found:
        output.note("There are no batches. Start one with: ledgerflow start WORKFLOW --input FILE")
    else:
        names = ("id", "workflow", "name", "rows", "started", "by")
        headers = ("batch", "workflow", "file", "rows", "new", "by", "at")
        rows = ([*(dict(each)[name] for name in names), display.local(each["created_at"])] for each in found)
        output.table(headers, rows)
        if one:
            output.say(", ".join(f"{count:,} {status}" for status, count in one["statuses"].items()))
            output.note(f"Get its results with: ledgerflow results --batch {one['id']} --out results.xlsx")
