"""Goes away once the queries return the types of models/documents."""

from typing import Any

from ledgerflow.models.documents.base import optional_time as time
from ledgerflow.models.queries.describe import spent as typed_spent

__all__ = ["Document", "spent", "time"]
Document = dict[str, Any]


def spent(amounts: dict[str, float] | None) -> dict[str, Any]:
    return dict(typed_spent(amounts))
