"""What models have cost across runs, and the budgets that runs share."""

from typing import Literal, NotRequired

from ledgerflow.models.documents.base import Document, Time
from ledgerflow.models.documents.model_calls import Spent
from ledgerflow.models.graphs.options import Period

SpendGroup = Literal["day", "workflow", "tenant", "model"]
"""What spend can be summed by."""


class SpendTotal(Spent):
    """Requests that were sent, and the tokens and cost of their replies."""

    input_tokens: int
    output_tokens: int
    unpriced: int
    """Replies from a model with no price. They add nothing to `cost`."""


class SpendRow(SpendTotal):
    """One group's spend. It has only the fields that it was grouped by."""

    day: NotRequired[str]
    """In UTC, such as `2031-12-24`."""
    workflow: NotRequired[str]
    tenant: NotRequired[str | None]
    """None for the runs that have no tenant."""
    model: NotRequired[str]


class Spend(Document):
    """The use of models over whole days."""

    by: list[SpendGroup]
    since: str | None
    """The first day that counts."""
    until: str | None
    """The last day that counts."""
    total: SpendTotal
    """Of all groups, even those that the limit left out."""
    groups: int
    """How many there are in all."""
    rows: list[SpendRow]
    """Oldest day first, then dearest first. The limit leaves out the oldest and the cheapest."""


class BudgetAddition(Document):
    """An operator's addition to a shared budget."""

    by: str
    at: Time
    amounts: dict[str, float]


class BudgetAccount(Document):
    """The current period of a shared budget, for one value of its key."""

    name: str
    key: str | None
    """The key's value, or a hash of it if it is secret."""
    per: Period
    ends_at: Time
    allowed: dict[str, float]
    """The most `requests`, `tokens` or `cost`, with the additions."""
    used: Spent
    """A request in flight counts with the most that it can use."""
    additions: list[BudgetAddition]
    waiting: int
    """How many runs wait for it."""
