"""Reports of spend, and the accounts of shared budgets."""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Any

from ledgerflow.client.run import amounts_of
from ledgerflow.client.session import Session
from ledgerflow.common.errors import InvalidInput, NotFound, suggest
from ledgerflow.models import documents
from ledgerflow.models.documents.base import time
from ledgerflow.models.documents.model_calls import spent
from ledgerflow.models.graphs import input_keys
from ledgerflow.models.graphs.graph import ROOT, Graph, Spec
from ledgerflow.models.graphs.options import SharedBudget
from ledgerflow.models.queries import spend
from ledgerflow.models.queries.filters import parse_time
from ledgerflow.models.stores import budget_accounts
from ledgerflow.models.stores.budget_accounts import Account, Listed, Terms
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
    wanted = "" if key is None else key
    if not (found := _current(session, payloads.label(name, "The budget's name"), wanted, MAX_ROWS)):
        raise _no_account(session, name, key)
    amounts, limited = amounts_of(more), {measure for one in found for measure in one.account.terms.limits}
    for measure in sorted(amounts.keys() - limited):
        raise InvalidInput(f"The budget {name!r} does not limit {measure}. Add to {' or '.join(sorted(limited))}.")
    for terms in (one.account.terms for one in found):
        if its := {measure: amount for measure, amount in amounts.items() if measure in terms.limits}:
            budget_accounts.add(session.ledger.db, terms, its, by)
    releases.release_batch(session.ledger)  # The orchestrator releases the rest.
    return accounts(session, name, wanted, MAX_ROWS)


def _current(session: Session, name: str | None, key: str | None, most: int) -> list[Listed]:
    if not all(isinstance(text, str | None) for text in (name, key)):
        raise InvalidInput("A budget's name and key are text. For a number, give its digits, as in key='7'.")
    name, key = payloads.storable([name, key])
    found = budget_accounts.current(session.ledger.db, most, name, key)
    unused = {terms.id: terms for terms in _declared(session, name, key)}
    # A key that was given as its hash has found its account, and is no value to open another for.
    hashed = {one.account.terms.name for one in found if key and one.account.terms.id not in unused}
    for one in found:
        unused.pop(one.account.terms.id, None)
    found += [Listed(Account(terms, {}, {}, 0), [], 0) for terms in unused.values() if terms.name not in hashed]
    return found[:most]


def _in_current_code(session: Session) -> Iterator[tuple[Graph, Spec, SharedBudget]]:
    registry = session.ledger.registry
    for graph in map(registry.graph, registry.versions().values()):
        for spec in graph.specs.values():
            yield from ((graph, spec, budget) for budget in spec.options.shared_budgets)


def _declared(session: Session, name: str | None, key: str | None) -> Iterator[Terms]:
    """The accounts that a request would open now: those for this key, or else those that have none."""
    now = session.ledger.db.now()
    for graph, spec, budget in _in_current_code(session):
        if name not in (None, budget.name):
            continue
        if budget.key and key:
            while not spec.traits.is_workflow:
                spec = graph.specs[spec.parent or ROOT]
            yield Terms.of(budget, key, input_keys.typed(graph, spec, key, budget.key).shown, now)
        elif not budget.key and not key:
            yield Terms.of(budget, None, "", now)


def _no_account(session: Session, name: str, key: str | None) -> NotFound:
    has_key = {one.account.terms.name: bool(one.account.terms.key) for one in _current(session, None, None, MAX_ROWS)}
    has_key |= {budget.name: bool(budget.key) for *_, budget in _in_current_code(session)}
    if name not in has_key:
        hint = suggest(name, has_key, "budgets") if has_key else "No workflow has a Budget with per=."
        return NotFound(f"There is no shared budget {name!r}. {hint}")
    if not has_key[name]:
        return NotFound(f"The budget {name!r} has no key, so leave that out.")
    if not key:
        return NotFound(f"The budget {name!r} has a key. Say whose to add to.")
    return NotFound(f"Only older code has the budget {name!r}, and no request of {key[:100]!r} has used it lately.")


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
        given = now - abs(given) if isinstance(given, timedelta) else given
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
