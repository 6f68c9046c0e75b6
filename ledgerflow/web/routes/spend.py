"""What models have cost, and the budgets that runs share."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field

from ledgerflow.authoring.options import Budget
from ledgerflow.client.spending import MAX_ROWS
from ledgerflow.models import documents
from ledgerflow.web import access, forms
from ledgerflow.web.access import Operator, ScopedClient, TheClient, Viewer
from ledgerflow.web.forms import Label
from ledgerflow.web.replies import Json

router = access.router("spend", "/api")


class SpendQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")
    by: list[Label] = Field(default=["day"], description="day, workflow, tenant or model. It may be repeated.")
    since: Label | None = Field(default=None, description="The first day: a date in UTC, or an age such as 30d.")
    until: Label | None = Field(default=None, description="The last day.")
    workflow: Label | None = None
    tenant: Label | None = None
    model: Label | None = None
    limit: int = Field(default=1000, ge=1, le=MAX_ROWS)


class AddToBudget(forms.Form):
    name: Label
    key: Label | None = None
    amounts: forms.Budget


class Budgets(documents.Document):
    budgets: list[documents.BudgetAccount]


@router.get("/spend", response_model=documents.Spend)
def get_spend(_: Viewer, client: ScopedClient, query: Annotated[SpendQuery, Query()]) -> Json:
    """Model requests, tokens and cost, even of runs that were pruned."""
    return Json(client.spend(**query.model_dump()))


@router.get("/budgets", response_model=Budgets)
def list_budgets(
    _: Viewer,
    client: TheClient,
    name: Label | None = None,
    key: Label | None = None,
    limit: Annotated[int, Query(ge=1, le=MAX_ROWS)] = 100,
) -> Json:
    """What each shared budget has used in this period. Those that runs wait for come first."""
    return Json({"budgets": client.budgets(name, key=key, limit=limit)})


@router.post("/budgets/add", response_model=Budgets)
def add_to_budget(who: Operator, client: TheClient, form: AddToBudget) -> Json:
    """Allow more in this period. Each call adds again."""
    amounts: dict[str, Any] = form.amounts.model_dump()
    return Json({"budgets": client.add_budget(form.name, Budget(**amounts), key=form.key, by=who.name)})
