"""The results of a selection, with their secrets masked."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ledgerflow.batches import fields
from ledgerflow.models.documents import base
from ledgerflow.models.documents.results import Result
from ledgerflow.models.graphs.graph import Graph
from ledgerflow.models.queries import results
from ledgerflow.models.stores import batches
from ledgerflow.models.values import payloads, redaction
from ledgerflow.models.values.schemas import Schema
from ledgerflow.results import files
from ledgerflow.results.columns import Columns

if TYPE_CHECKING:
    from ledgerflow.client.selection import Selection


def read(selection: "Selection", columns: Columns | None = None) -> Iterator[Result]:
    """`columns` is told of the fields that the file and the workflows have, before the results that have them."""
    session, columns = selection.session, columns or Columns()
    db, graphs, workflow = session.db, dict[str, Graph](), ""
    if batch := batches.whole_id(db, selection.filters.get("batch", "")):
        is_whole = len(selection.filters) == 1 and session.scope.is_everything
        found = results.in_order_of_file(db, selection.criteria, batch, with_deleted=is_whole)
        workflow, named = batches.layout(db, batch)
    else:
        found, named = results.oldest_first(db, selection.criteria), []
    for id, row, run in found:
        if run is None:
            yield _deleted(id, workflow, row)
            continue
        if (graph := graphs.get(run.version)) is None:
            graph = graphs[run.version] = session.ledger.registry.graph(run.version)
            columns.expect("input", [name.split(".") for name in named] or _top_fields(graph.input))
            columns.expect("output", _top_fields(graph.root.output))
        yield Result(
            id=id,
            workflow=run.workflow,
            key=run.key,
            row=row,
            input=_masked(run.input, graph.input, graph),
            status=run.status,
            output=_masked(run.output, graph.root.output, graph),
            reason=run.reason,
            error=run.error,
            created_at=base.time(run.created_at),
            ended_at=base.optional_time(run.ended_at),
        )


def save(selection: "Selection", file: str | Path | IO[bytes], format_: str | None) -> int:
    columns = Columns()
    if isinstance(file, str | Path):
        return files.save(Path(file), files.format_of(file, format_), read(selection, columns), columns)
    return files.write(file, files.format_of(getattr(file, "name", ""), format_), read(selection, columns), columns)


def _masked(text: str | None, schema: Schema, graph: Graph) -> Any:
    data = payloads.loads(text)
    return redaction.redact(data, schema) if graph.has_secrets else data


def _top_fields(schema: Schema) -> list[list[str]]:
    return [[name] for form in fields.forms_of(schema, schema) for name in form.get("properties", ())]


def _deleted(id: str, workflow: str, row: int | None) -> Result:
    return Result(
        id=id,
        workflow=workflow,
        key=None,
        row=row,
        input=None,
        status="deleted",
        output=None,
        reason=None,
        error=None,
        created_at=None,
        ended_at=None,
    )
