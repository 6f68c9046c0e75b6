"""Reports of spend, and the accounts of shared budgets."""

import contextlib
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Any

from ledgerflow.client.session import Session
from ledgerflow.common.errors import InvalidInput, NotFound, suggest
from ledgerflow.models import documents
from ledgerflow.models.documents.base import time
from ledgerflow.models.documents.model_calls import spent
from ledgerflow.models.queries import spend
from ledgerflow.models.queries.filters import parse_time
from ledgerflow.models.stores import budget_accounts
from ledgerflow.models.stores.budget_accounts import Listed
from ledgerflow.models.stores.spend_journal import GROUPS
from ledgerflow.models.values import payloads

if TYPE_CHECKING:
    from ledgerflow.authoring.options import Budget

Day = date | datetime | timedelta | str | None
MAX_ROWS = 100_000


def report(
    session: Session, by: str | Sequence[str], since: Day, until: Day, filters: dict[str, str | None], limit: int
) -> documents.Spend:
    given = {name: payloads.label(value, f"The {name}") for name, value in filters.items() if value is not None}
    now = datetime.fromtimestamp(session.ledger.db.now(), UTC)
    first, last = _day(since, now, "since"), _day(until, now, "until")
    if first and last and first > last:
        raise InvalidInput(f"since ({first}) is after until ({last}), so no day would count. Swap them.")
    return spend.report(session.db, session.scope.limits, _groups(by), (first, last), given, _checked(limit))


def accounts(session: Session, name: str | None, key: str | None, limit: int) -> list[documents.BudgetAccount]:
    return [_document(one) for one in _current(session, name, key, _checked(limit))]


def add(session: Session, name: str, more: "Budget", key: str | None, by: str) -> list[documents.BudgetAccount]:
    from ledgerflow.orchestrator.dispatch import releases

    if not hasattr(more, "amounts"):
        raise InvalidInput("Give the amount as a Budget, as in add_budget(name, Budget(cost=10)).")
    found = _current(session, payloads.label(name, "The budget's name"), "" if key is None else key, MAX_ROWS)
    if not found:
        raise _no_account(session, name, key)
    amounts, limited = more.amounts(), {measure for one in found for measure in one.account.terms.limits}
    for measure in sorted(amounts.keys() - limited):
        raise InvalidInput(f"The budget {name!r} does not limit {measure}. Add to {' or '.join(sorted(limited))}.")
    for terms in (one.account.terms for one in found):
        if its := {measure: amount for measure, amount in amounts.items() if measure in terms.limits}:
            budget_accounts.add(session.ledger.db, terms.id, its, by)
    releases.release_batch(session.ledger)  # The orchestrator releases the rest.
    return accounts(session, name, "" if key is None else key, MAX_ROWS)


def _current(session: Session, name: str | None, key: str | None, most: int) -> list[Listed]:
    if not all(isinstance(text, str | None) for text in (name, key)):
        raise InvalidInput("A budget's name and key are text. For a number, give its digits, as in key='7'.")
    return budget_accounts.current(session.ledger.db, most, *payloads.storable([name, key]))


def _no_account(session: Session, name: str, key: str | None) -> NotFound:
    known = [one.account.terms for one in _current(session, None, None, MAX_ROWS)]
    keys = [terms.key for terms in known if terms.name == name]
    if not keys:
        hint = suggest(name, {terms.name for terms in known}, "budgets") if known else "So there is none to add to."
        return NotFound(f"No request has used a budget {name!r} in this period. {hint}")
    if key is None:
        return NotFound(f"The budget {name!r} has a key. Say whose to add to, such as {keys[0]!r}.")
    hint = suggest(key[:100], keys, "keys") if any(keys) else "It has no key, so leave that out."
    return NotFound(f"No request of {key[:100]!r} has used the budget {name!r} in this period. {hint}")


def _document(listed: Listed) -> documents.BudgetAccount:
    account, terms = listed.account, listed.account.terms
    return {
        "name": terms.name,
        "key": terms.key or None,
        "per": terms.per,
        "ends_at": time(terms.ends_at),
        "allowed": {measure: account.allowed(measure) for measure in terms.limits},
        "used": spent(account.used),
        "additions": [{"by": one["by"], "at": time(one["at"]), "amounts": one["amounts"]} for one in listed.additions],
        "waiting": listed.waiting,
    }


def _groups(by: Any) -> list[documents.SpendGroup]:
    given = by if isinstance(by, list | tuple) else [by]
    names: list[Any] = [name.strip() for text in given for name in str(text).split(",")]
    for name in names or [""]:
        if name not in GROUPS:
            raise InvalidInput(f"Spend cannot be summed by {name[:40]!r}. Choose from {', '.join(GROUPS)}.")
    return list(dict.fromkeys(names))


def _day(given: Day, now: datetime, what: str) -> date | None:
    """The day in UTC on which a time falls. A bare date is that very day, in any zone."""
    try:
        if isinstance(given, str):
            with contextlib.suppress(ValueError):
                return date.fromisoformat(given)
            given = parse_time(given)
        given = now - given if isinstance(given, timedelta) else given
        if isinstance(given, datetime):
            return given.astimezone(UTC).date()
        if isinstance(given, date | None):
            return given
    except (ValueError, OverflowError):
        pass
    raise InvalidInput(f"{what} takes a day such as 2031-12-24, a time, or an age such as 30d, not {given!r:.60}.")


def _checked(limit: int) -> int:
    if not (isinstance(limit, int) and 1 <= limit <= MAX_ROWS):
        raise InvalidInput(f"limit must be from 1 to {MAX_ROWS}.")
    return limit
