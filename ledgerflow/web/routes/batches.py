"""A file goes in as a batch, and results come out as a file."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from ledgerflow.batches.records import DateOrder, DecimalMark, Format, HiddenRows
from ledgerflow.client.selection import MAX_LIST
from ledgerflow.common.phrases import Phrase
from ledgerflow.models import documents
from ledgerflow.models.documents import Document
from ledgerflow.models.queries.filters import parse_labels
from ledgerflow.results import files
from ledgerflow.web import access, bodies
from ledgerflow.web.access import Follower, ScopedClient, Starter
from ledgerflow.web.filters import Filters
from ledgerflow.web.forms import Label
from ledgerflow.web.replies import Json

router = access.router("batches", "/api")
CHUNK_BYTES = 2**18
MAX_REFUSALS = 100


class Upload(BaseModel):
    """The options of `ledgerflow start`."""

    model_config = ConfigDict(extra="forbid")
    filename: Label | None = Field(default=None, description="For people, and to tell the format.")
    format: Format | None = None
    key: Label | None = Field(default=None, description="Goes before each row's key.")
    key_column: Label | None = None
    ignore_column: list[Label] = []
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None
    encoding: Label | None = None
    sheet: Label | None = None
    hidden_rows: HiddenRows | None = None
    priority: int = 0
    tenant: Label | None = None
    label: list[str] = Field(default=[], description="For each run, as NAME=VALUE.")


class Download(Filters):
    format: files.Format = "csv"


class RefusedRow(Document):
    row: int
    message: str
    detail: str | None
    """What the validators said."""


class Uploaded(documents.BatchProgress):
    notes: list[str]
    """What was left out of the file."""
    note_phrases: list[dict[str, Any]]
    """The same, as the workbench translates them."""
    refused: list[RefusedRow]
    """The first 100 rows that the input's validators refused. Their runs have failed with `invalid_input`."""


class Batches(Document):
    batches: list[documents.BatchSummary]


async def _file(request: Request) -> bytes:
    return await request.body()


@router.post("/workflows/{name}/batches", response_model=Uploaded, openapi_extra=bodies.FILE)
def start_batch(
    who: Starter,
    client: ScopedClient,
    name: str,
    query: Annotated[Upload, Query()],
    file: Annotated[bytes, Depends(_file)],
) -> Json:
    """The body is a CSV, XLSX or JSON Lines file. Sending it again starts only the rows that have no run."""
    options = query.model_dump(exclude={"filename", "ignore_column", "label"})
    options |= {"name": query.filename, "ignore_columns": query.ignore_column, "labels": parse_labels(query.label)}
    batch = client.start_batch(name, file, **options, by=who.name)
    refused = [
        {"row": row.row, "message": str(why), "detail": why.detail} for row in batch.rows if (why := row.run.refusal)
    ]
    notes = {
        "notes": batch.notes,
        "note_phrases": [note.document() for note in batch.notes if isinstance(note, Phrase)],
    }
    return Json({**client.batch(batch.id), **notes, "refused": refused[:MAX_REFUSALS]})


@router.get("/batches", response_model=Batches)
def list_batches(
    _: Follower,
    client: ScopedClient,
    workflow: Label | None = None,
    limit: Annotated[int, Query(ge=1, le=MAX_LIST)] = 20,
) -> Json:
    """Newest first."""
    return Json({"batches": client.batches(workflow=workflow, limit=limit)})


@router.get("/batches/{batch_id}", response_model=documents.BatchProgress)
def get_batch(_: Follower, client: ScopedClient, batch_id: str) -> Json:
    return Json(client.batch(batch_id))


@router.get(
    "/results",
    response_class=StreamingResponse,
    responses={200: {"content": {media_type: {} for media_type in files.MEDIA_TYPES.values()}}},
)
def get_results(
    _: Follower, client: ScopedClient, request: Request, query: Annotated[Download, Query()]
) -> StreamingResponse:
    """The input, status and output of each run that matches: in the file's order for a batch, or else oldest first."""
    selection = query.select(client, request)
    # The file is finished first, so a failure is an error and never a file that looks whole.
    with ExitStack() as unless_sent:
        file = unless_sent.enter_context(tempfile.TemporaryFile())
        selection.save_results(file, format=query.format)
        when_sent = unless_sent.pop_all()

    def chunks() -> Iterator[bytes]:
        with when_sent:
            file.seek(0)
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    about = f"{selection.filters.get('workflow', '')} results {selection.filters.get('batch', '')[-12:]}"
    name = f"{'-'.join(re.findall('[A-Za-z0-9_]+', about))}.{query.format}"
    headers = {"Content-Length": str(file.tell()), "Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(chunks(), headers=headers, media_type=files.MEDIA_TYPES[query.format])
