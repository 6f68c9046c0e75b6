"""A run's id, whole or short. A short id is the end of the whole one, which is its random part."""

import re

from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries.reads import no_such_run
from ledgerflow.models.queries.scope import Scope

# We print 12 digits. Among a million runs, some two share them one time in 560; with 8, about 116 pairs would.
_SHORT = re.compile(r"[0-9a-f]{8,12}")
_WHOLE = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def whole(text: str) -> str | None:
    return found[0] if (found := _WHOLE.fullmatch(text.strip().lower())) else None


def short(text: str) -> str | None:
    return found[0] if (found := _SHORT.fullmatch(text.strip().lower())) else None


def shortened(id: str) -> str:
    return id[-12:]


def ending_with(digits: str) -> list[str]:
    """Conditions on the runs `r`, for a parameter that holds a short id: one for ended runs, one for live ones.

    Only ended runs are in the index of short ids, so that a run is entered once and not at each change of status.
    """
    last_bytes = f"substr(uuid_send(r.id), 13) = decode(right({digits}, 8), 'hex')"
    test = f"{last_bytes} AND right(r.id::text, length({digits})) = {digits}"
    # The subqueries keep an ORDER BY around this from making Postgres walk all runs.
    return [
        f"r.id = ANY (ARRAY(SELECT r.id FROM ledgerflow.runs r WHERE r.ended_at {state} AND {test}))"
        for state in ("IS NOT NULL", "IS NULL")
    ]


def resolve(db: Database, given: object, scope: Scope) -> str:
    """The whole id. Only a short one is looked up, among the runs in `scope`."""
    text = str(given)
    if id := whole(text):
        return id
    if not (digits := short(text)):
        raise no_such_run(text)
    ends = " UNION ALL ".join(f"SELECT * FROM ledgerflow.runs r WHERE {one}" for one in ending_with("%(digits)s"))
    sql = f"SELECT r.id::text FROM ({ends}) r WHERE {scope.sql('r')}"
    found: list[str] = [id for (id,) in db.query(sql, {"digits": digits, **scope.params})]
    if not found:
        raise no_such_run(text)
    if len(found) > 1:
        raise InvalidInput(f"{len(found)} runs have an id that ends in {digits}. Give more of it.")
    return found[0]
