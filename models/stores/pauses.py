"""The workflows that are paused."""

import logging
import math
import time

from ledgerflow.models.ledger.state import Pause
from ledgerflow.models.postgres.clock import elapsed
from ledgerflow.models.postgres.core import Query, compiled, param, pg, sa, tables
from ledgerflow.models.postgres.database import Connection, Database

log = logging.getLogger(__name__)
REFRESH_SECONDS, TRUSTED_SECONDS = 0.2, 0.5
_SELECT = "SELECT workflow, paused_by, date_part('epoch', at) FROM ledgerflow.pauses"


class KnownPauses:
    """A worker's copy of the table, which spares each step a query. `pause` waits until every copy has its row."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._known: tuple[frozenset[str], float] = frozenset(), -math.inf

    def refresh(self) -> None:
        asked = elapsed()
        self._known = frozenset(every(self._db)), asked + TRUSTED_SECONDS

    def rules_out(self, workflow: str) -> bool:
        """False if the workflow was paused, or if the copy is too old to say."""
        paused, trusted_until = self._known
        return workflow not in paused and elapsed() < trusted_until


def is_paused(conn: Connection, workflow: str) -> bool:
    return bool(conn.execute(f"{_SELECT} WHERE workflow = %s", (workflow,)).rowcount)


def every(db: Database) -> dict[str, Pause]:
    return {name: Pause(by=by, at=at, of_workflow=True) for name, by, at in db.query(f"{_SELECT} ORDER BY workflow")}


def pause(db: Database, workflow: str, by: str) -> None:
    """When this returns, no worker claims another node. A second pause leaves the first on record."""
    db.query(_insert(), {"workflow": workflow, "by": by})
    time.sleep(TRUSTED_SECONDS)


def resume(db: Database, workflow: str, by: str) -> None:
    db.query(_delete(), {"workflow": workflow})
    log.info("Workflow %r was resumed by %r", workflow, by)


@compiled
def _insert() -> Query:
    row = {"workflow": param("workflow"), "paused_by": param("by"), "at": sa.func.now()}
    return pg.insert(tables.pauses).values(row).on_conflict_do_nothing()


@compiled
def _delete() -> Query:
    return sa.delete(tables.pauses).where(tables.pauses.c.workflow == param("workflow"))
