"""The query that selects runs, for every route that takes a selection."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Request
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, create_model

from ledgerflow.client import Client, Selection
from ledgerflow.client.selection import MAX_LIST
from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.documents import RunStatus
from ledgerflow.models.queries.filters import FILTERS, parse_age, parse_labels
from ledgerflow.web.forms import Label

Moment = Annotated[
    datetime,
    BeforeValidator(lambda text: parse_age(str(text)) or text),
    AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC)),
]
_TYPES: dict[str, Any] = {"text": Label, "status": RunStatus, "time": Moment, "labels": list[str]}
_REPEATED = ("labels", "label")

if TYPE_CHECKING:
    _Declared = BaseModel
else:
    _Declared = create_model(
        "Filters",
        **{name: (_TYPES[one.takes] | None, Field(None, description=one.help)) for name, one in FILTERS.items()},
    )


class Filters(_Declared):
    """Subclass it to add a route's own parameters, and take it as `Annotated[..., Query()]`. Times are in UTC."""

    model_config = ConfigDict(extra="forbid")
    label: list[str] | None = Field(default=None, description="The same as `labels`.")

    def select(self, client: Client, request: Request) -> Selection:
        for name in request.query_params:
            if name not in _REPEATED and len(request.query_params.getlist(name)) > 1:
                raise InvalidInput(f"The filter {name!r} takes one value. Make a request for each.")
        given = {name: getattr(self, name) for name in FILTERS}
        given["labels"] = parse_labels([text for name in _REPEATED for text in getattr(self, name) or ()])
        return client.select(**given)


class PageOfRuns(Filters):
    cursor: str | None = Field(default=None, description="A page's `next_cursor`.")
    limit: int = Field(default=50, ge=1, le=MAX_LIST)
