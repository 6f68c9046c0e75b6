"""The graphs that workers have registered, and which version of each workflow new runs get."""

import time
from collections.abc import Iterable

from ledgerflow.common.errors import NotFound, UnknownWorkflow, suggest
from ledgerflow.models.graphs.graph import Graph
from ledgerflow.models.postgres.database import Connection, Database
from ledgerflow.models.values.payloads import storable

CURRENT_SECONDS = 0.25  # How long a workflow's current version is trusted without asking again.

# One statement on the version's row, so pruning comes wholly before it or after it. A pruned graph is stored again.
# It is raw SQL so that a worker need not load SQLAlchemy.
_REGISTER = """
    WITH stored AS (
        INSERT INTO ledgerflow.graphs AS g (version, workflow, graph, registered_at)
        VALUES (%(version)s, %(workflow)s, %(graph)s, now())
        ON CONFLICT (version) DO UPDATE SET graph = coalesce(g.graph, excluded.graph), published_at = now(),
            registered_at = CASE WHEN %(promote)s THEN now() ELSE g.registered_at END
        RETURNING workflow, version, registered_at = now() AS becomes_current)
    INSERT INTO ledgerflow.workflows (name, version) SELECT workflow, version FROM stored WHERE becomes_current
    ON CONFLICT (name) DO UPDATE SET version = excluded.version"""


class Registry:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._graphs: dict[str, Graph] = {}
        self._current: dict[str, tuple[str, float]] = {}

    def register(self, graphs: Iterable[Graph], *, promote: bool = False) -> None:
        """A version never seen before becomes current. One seen before does so only with `promote`."""
        for graph in graphs:
            row = {"version": graph.version, "workflow": graph.workflow, "graph": graph.to_json(), "promote": promote}
            self._db.query(_REGISTER, row)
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
