"""Which runs a caller may reach. A query that serves such a caller adds `Scope.sql` to its conditions."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ledgerflow.common.errors import NotAllowed
from ledgerflow.models.ledger.view import INPUT
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.values import payloads

NOBODY = ""  # No name is empty, so as `started_by` this matches no run.


@dataclass(frozen=True)
class Scope:
    """A field that is None sets no limit."""

    workflows: Sequence[str] | None = None
    tenants: Sequence[str] | None = None
    started_by: str | None = None
    approver: tuple[str, Sequence[str]] | None = None
    """A name and its groups. The requests that they may decide are in reach, whoever started the run."""

    @property
    def is_everything(self) -> bool:
        return self.workflows is None and self.tenants is None and self.started_by is None

    @property
    def limits(self) -> "Scope":
        """All runs of its workflows and tenants, whoever started them."""
        return Scope(self.workflows, self.tenants)

    def sql(self, runs: str) -> str:
        """A condition on the table or alias `runs`. It holds no values: those are `params`."""
        conditions = []
        if self.workflows is not None:
            conditions.append(f"{runs}.workflow = ANY (%(scope_workflows)s)")
        if self.tenants is not None:
            conditions.append(f"{runs}.tenant = ANY (%(scope_tenants)s)")
        if self.started_by == NOBODY:
            conditions.append("false")
        elif self.started_by is not None:
            created = f"SELECT data->>'by' FROM ledgerflow.events WHERE run_id = {runs}.id AND seq = {INPUT}"
            conditions.append(f"({created}) = %(scope_started_by)s")
        return " AND ".join(conditions) or "true"

    def sql_by_id(self, run_id: str) -> str:
        """The same condition, for a table that has only the run's id, in the qualified column `run_id`."""
        if self.is_everything:
            return "true"
        return f"EXISTS (SELECT FROM ledgerflow.runs scoped WHERE scoped.id = {run_id} AND {self.sql('scoped')})"

    @property
    def params(self) -> dict[str, Any]:
        return {
            "scope_workflows": list(self.workflows or ()),
            "scope_tenants": stored_tenants(self.tenants or ()),
            "scope_started_by": self.started_by,
        }

    def has_workflow(self, name: str) -> bool:
        return self.workflows is None or name in self.workflows

    def check_workflow(self, name: str) -> None:
        """The refusal is the same whether or not that workflow exists."""
        if not self.has_workflow(name):
            those = ", ".join(self.workflows or ())
            raise NotAllowed(f"Your access is limited to the workflows {those}. Ask an administrator for more.")

    def outside(self, db: Database, run_ids: Iterable[str]) -> set[str]:
        """Those of these runs that are out of reach."""
        ids = set(run_ids)
        if self.is_everything or not ids:
            return set()
        sql = f"SELECT r.id::text FROM ledgerflow.runs r WHERE r.id = ANY (%(ids)s::uuid[]) AND {self.sql('r')}"
        return ids - {id for (id,) in db.query(sql, {"ids": list(ids), **self.params})}


EVERYTHING = Scope()


def stored_tenants(names: Iterable[str]) -> list[str]:
    """What `runs.tenant` may hold for these tenants: a name given at the start, or the hash of an input's field."""
    stored = []
    for name in names:
        values: list[str | int] = [name]
        with contextlib.suppress(ValueError):
            if str(int(name)) == name:
                values.append(int(name))
        stored += [name, *map(payloads.short_digest, values)]
    return stored
