"""The graphs that workers have registered, and which version of each workflow new runs get."""

import time
from collections.abc import Iterable

from ledgerflow.common.errors import NotFound, UnknownWorkflow, suggest
from ledgerflow.models.graphs.graph import Graph
from ledgerflow.models.postgres.core import Query, compiled, param, pg, sa, tables
from ledgerflow.models.postgres.database import Connection, Database
from ledgerflow.models.values.payloads import storable

CURRENT_SECONDS = 0.25  # How long a workflow's current version is trusted without asking again.


@compiled
def _register(*, promote: bool) -> Query:
    """One statement on the version's row, so pruning comes wholly before it or after it."""
    g, now = tables.graphs.c, sa.func.now()
    given = {name: param(name) for name in ("version", "workflow", "graph")}
    insert = pg.insert(tables.graphs).values(**given, registered_at=now)
    changes = {"graph": sa.func.coalesce(g.graph, insert.excluded.graph), "published_at": now}  # It may be pruned.
    upsert = insert.on_conflict_do_update(
        index_elements=[g.version], set_={**changes, "registered_at": now if promote else g.registered_at}
    )
    stored = upsert.returning(g.workflow, g.version, g.registered_at).cte("stored").c
    now_current = sa.select(stored.workflow, stored.version).where(stored.registered_at == now)
    point = pg.insert(tables.workflows).from_select(["name", "version"], now_current)
    return point.on_conflict_do_update(index_elements=["name"], set_={"version": point.excluded.version})


class Registry:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._graphs: dict[str, Graph] = {}
        self._current: dict[str, tuple[str, float]] = {}

    def register(self, graphs: Iterable[Graph], *, promote: bool = False) -> None:
        """A version never seen before becomes current. One seen before does so only with `promote`."""
        for graph in graphs:
            row = {"version": graph.version, "workflow": graph.workflow, "graph": graph.to_json()}
            self._db.query(_register(promote=promote), row)
            self._graphs[graph.version] = graph
            self._current.pop(graph.workflow, None)

    def graph(self, version: str, conn: Connection | None = None) -> Graph:
        if version not in self._graphs:
            sql = "SELECT graph FROM ledgerflow.graphs WHERE version = %s"
            rows = conn.execute(sql, (version,)).fetchall() if conn else self._db.query(sql, (storable(version),))
            if not rows:
                raise NotFound(f"There is no workflow version {version!r}.")
            if rows[0][0] is None:
                raise NotFound(
                    f"Version {version} was pruned, since no run or worker had it any more. "
                    "To go back to it, run `ledgerflow promote` with its code."
                )
            self._graphs[version] = Graph.from_json(rows[0][0], version)
        return self._graphs[version]

    def versions(self) -> dict[str, str]:
        """The current version of every workflow."""
        return dict(self._db.query("SELECT name, version FROM ledgerflow.workflows ORDER BY name"))

    def current(self, workflow: str) -> Graph:
        version, seen = self._current.get(workflow, ("", float("-inf")))
        if time.monotonic() - seen > CURRENT_SECONDS:
            versions = self.versions()
            if workflow not in versions:
                raise UnknownWorkflow(
                    f"There is no workflow {workflow[:100]!r}. {suggest(workflow[:100], versions, 'workflows')} "
                    "A workflow is known once a worker has started with it in LEDGERFLOW_APP."
                )
            version = versions[workflow]
            self._current[workflow] = version, time.monotonic()
        return self.graph(version)
