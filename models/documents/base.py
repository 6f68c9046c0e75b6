"""What all documents share. The hooks for pydantic need no import of it, so the client stays light."""

from datetime import UTC, datetime
from typing import Annotated, Any

from typing_extensions import TypedDict  # Before Python 3.12, pydantic cannot read the one in `typing`.

from ledgerflow.models.graphs.kinds import Kind


class Document(TypedDict):
    """A plain dict of JSON data. The docstring of a field is also its description in the OpenAPI document."""


class _InOpenApi:
    def __init__(self, **schema: str) -> None:
        self._schema = schema

    def __get_pydantic_json_schema__(self, *_: object) -> dict[str, str]:
        return dict(self._schema)


NodeKind = Annotated[Kind, _InOpenApi(type="string")]  # Not an enum, or a new kind would break generated clients.
"""What a node is: "step", "action", "approval", "each" and so on. Later releases may add more."""

Time = Annotated[str, _InOpenApi(type="string", format="date-time")]
"""A moment in ISO 8601 and UTC, such as `2031-12-24T09:00:00.000+00:00`. `datetime.fromisoformat` reads it."""

JsonSchema = dict[str, Any]
"""A JSON Schema, made from one of the workflow's own types."""


def time(seconds: float) -> Time:
    """`seconds` since the epoch, as documents give times."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def optional_time(seconds: float | None) -> Time | None:
    return None if seconds is None else time(seconds)


class Cause(Document):
    """Why something failed or was refused."""

    code: str
    """Stable, for programs."""
    message: str
    """The cause and the remedy, for people."""
