"""Many runs at once. The query selects them, as it does for the list of runs."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Query, Request
from pydantic import Field

from ledgerflow.authoring.options import Budget
from ledgerflow.client import Client
from ledgerflow.client.selection import MAX_LIST, Action, Cause, Report
from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.documents import Document
from ledgerflow.web import access, forms
from ledgerflow.web.access import Follower, Operator, ScopedClient
from ledgerflow.web.filters import Filters
from ledgerflow.web.replies import Json

router = access.router("selections", "/api/runs")


class Count(Document):
    count: int


class Causes(Document):
    causes: list[Cause]


class PageOfCauses(Filters):
    limit: int = Field(default=MAX_LIST, ge=1, le=MAX_LIST)


class ForMany(forms.Form):
    dry_run: bool = Field(default=False, description="Only count. The reply's `shown` stands for what was counted.")
    shown: forms.Label | None = Field(default=None, description="From a reply. Runs that it did not count are left.")
    limit: int | None = Field(default=None, ge=1, description="Stop after this many runs, and give a `next_cursor`.")
    cursor: forms.Label | None = Field(default=None, description="The `next_cursor` of the last reply.")


class RetryMany(ForMany):
    add_budget: forms.Budget | None = None


class CancelMany(ForMany):
    wait_for_jobs: bool = True


@router.get("/count", response_model=Count)
def count_runs(_: Follower, client: ScopedClient, request: Request, query: Annotated[Filters, Query()]) -> Json:
    return Json({"count": query.select(client, request).count()})


@router.get("/causes", response_model=Causes)
def list_causes(_: Follower, client: ScopedClient, request: Request, query: Annotated[PageOfCauses, Query()]) -> Json:
    """The failed runs, grouped by workflow, node and reason, largest group first."""
    return Json({"causes": [asdict(cause) for cause in query.select(client, request).causes(limit=query.limit)]})


@router.post("/retry", response_model=Report)
def retry_runs(
    who: Operator,
    client: ScopedClient,
    request: Request,
    query: Annotated[Filters, Query()],
    form: RetryMany | None = None,
) -> Json:
    """Retry each failed run that matches. It takes at least one filter."""
    form = form or RetryMany()
    budget = Budget(**dict(form.add_budget)) if form.add_budget else None
    return _act("retry", client, request, query, form, add_budget=budget, by=who.name)


@router.post("/cancel", response_model=Report)
def cancel_runs(
    who: Operator,
    client: ScopedClient,
    request: Request,
    query: Annotated[Filters, Query()],
    form: CancelMany | None = None,
) -> Json:
    """Cancel each live run that matches. It takes at least one filter."""
    form = form or CancelMany()
    return _act("cancel", client, request, query, form, wait_for_jobs=form.wait_for_jobs, by=who.name)


def _act(action: Action, client: Client, request: Request, query: Filters, form: ForMany, **options: Any) -> Json:
    runs = query.select(client, request)
    if not runs.filters:
        raise InvalidInput(f"Say which runs to {action} in the query, as in ?workflow=orders. Nothing was changed.")
    if form.dry_run:
        return Json(asdict(runs.preview(action, shown=form.shown)))
    return Json(asdict(getattr(runs, action)(shown=form.shown, cursor=form.cursor, limit=form.limit, **options)))
