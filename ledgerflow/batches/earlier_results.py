"""Tells a file that `ledgerflow results` wrote, so that its failed rows can be mended and started again."""

from collections.abc import Collection
from typing import Any

from ledgerflow.models.documents.results import Result
from ledgerflow.results.columns import DETAILS

_IN_EVERY_TABLE = {"status", *DETAILS}
_ADDED = {*_IN_EVERY_TABLE, "output", "workflow", "row"}


def added_columns(header: list[str], fields: Collection[str]) -> set[int]:
    """The places of the columns that were added to the input's. Empty unless it is a table of results."""
    if not _IN_EVERY_TABLE.issubset(header) or _IN_EVERY_TABLE.issubset(fields):
        return set()
    after_input = range(header.index("status"), len(header))
    return {place for place in after_input if header[place].partition(".")[0].partition(" (part ")[0] in _ADDED}


def is_result(value: Any, fields: Collection[str]) -> bool:
    """Whether a JSON value is a result, and not an input with these fields."""
    names = Result.__annotations__.keys()
    return isinstance(value, dict) and value.keys() == names and not names <= set(fields)


def may_have_worked(status: Any) -> bool:
    """A deleted run may have completed. A row that someone added has no status."""
    return status not in ("failed", "cancelled", "", None)
