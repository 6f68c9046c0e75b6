"""The runs that match some filters: list them, count them, and act on them all."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from ledgerflow.client import describe
from ledgerflow.client.run import Run
from ledgerflow.client.session import Session
from ledgerflow.common.errors import InvalidInput
from ledgerflow.models import documents
from ledgerflow.models.queries import run_ids, selection
from ledgerflow.models.queries.filters import Filters, checked
from ledgerflow.models.queries.selection import Criteria

MAX_LIST = 1000


@dataclass(frozen=True)
class Page:
    """Run summaries, newest first. Pass `next_cursor` as `cursor` for the next page; it is None on the last."""

    runs: list[documents.Summary]
    next_cursor: str | None


class Selection:
    """The runs that match every filter given to `client.select`. Each call finds them afresh.

    Iterating gives each as a `Run`, newest first. `filters` has the filters that were given.
    """

    def __init__(self, session: Session, criteria: Criteria, filters: Mapping[str, Any]) -> None:
        self.session, self.criteria, self.filters = session, criteria, filters

    def __repr__(self) -> str:
        return f"<Selection {dict(self.filters)}>"

    def __iter__(self) -> Iterator[Run]:
        for ids in selection.ids(self.session.db, self.criteria, MAX_LIST):
            yield from (Run(self.session, id) for id in ids)

    def select(self, **filters: Unpack[Filters]) -> "Selection":
        """Those of its runs that also match these filters."""
        given = checked(filters)
        return Selection(self.session, self.criteria.matching(given), {**self.filters, **given})

    def count(self) -> int:
        """How many runs match."""
        return selection.count(self.session.db, self.criteria)

    def page(self, *, cursor: str | None = None, limit: int = 50) -> Page:
        """A page of summaries, newest first."""
        found = selection.page(self.session.db, self.criteria, checked_limit(limit) + 1, _before(cursor))
        return Page([describe.summary(run) for run in found[:limit]], found[limit - 1].id if found[limit:] else None)


def checked_limit(limit: int) -> int:
    if not (isinstance(limit, int) and 1 <= limit <= MAX_LIST):
        raise InvalidInput(f"limit must be from 1 to {MAX_LIST}.")
    return limit


def _before(cursor: str | None) -> str | None:
    if cursor is not None and run_ids.whole(str(cursor)) is None:
        raise InvalidInput("The cursor is not one that a list gave. Pass a page's next_cursor.")
    return cursor and run_ids.whole(str(cursor))
