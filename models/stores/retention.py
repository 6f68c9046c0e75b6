"""Deletes ended runs, the artifacts that no other run has stored or still needs, and the graphs that nothing uses."""

from collections.abc import Iterator

from ledgerflow.common.errors import InvalidState
from ledgerflow.models.postgres.database import Connection, Database
from ledgerflow.models.queries import reads
from ledgerflow.models.queries.fleet import id_at
from ledgerflow.models.stores import unused_graphs

BATCH_RUNS, BATCH_EVENTS = 200, 20_000
MAX_DAYS = 36_500
_TABLES_OF_A_RUN = ("deliveries", "set_aside", "nodes", "events")
_SOURCE = "(state->'fork'->>'run')"
# A fork is younger than its source, and ids sort by time. The test on the text spares parsing every other run.
_FORKS = f"""SELECT {_SOURCE}, id::text FROM ledgerflow.runs
    WHERE id > %s::uuid AND state::text LIKE '%%"fork"%%' AND {_SOURCE} IS NOT NULL"""
# A run whose action may have taken effect is the only record of that, until someone settles it.
_PRUNABLE = """SELECT id::text, seq FROM ledgerflow.runs r
    WHERE id > %(after)s::uuid AND id < %(before)s::uuid AND ended_at < to_timestamp(%(cutoff)s)
        AND NOT EXISTS (SELECT FROM ledgerflow.deliveries WHERE run_id = r.id)
        AND NOT (r.state::text LIKE '%%"has_unsettled"%%' AND EXISTS (SELECT FROM ledgerflow.nodes n
            WHERE n.run_id = r.id AND n.status = 'failed' AND n.state->'unsettled' IS NOT NULL))
    ORDER BY id LIMIT %(most)s"""
# A run that can still go on becomes a holder of each artifact that its payloads name.
_ADOPT = """INSERT INTO ledgerflow.artifacts (run_id, path, name, digest, size, created_at)
    SELECT named.run_id, '', a.name, a.digest, a.size, now()
    FROM (SELECT DISTINCT e.run_id, word COLLATE "C" AS digest
          FROM ledgerflow.runs r JOIN ledgerflow.events e ON e.run_id = r.id,
              unnest(string_to_array(e.payload, '"')) word
          WHERE (r.ended_at IS NULL OR r.status = 'failed') AND r.updated_at >= to_timestamp(%s)
              AND octet_length(word) = 64) named,
        LATERAL (SELECT * FROM ledgerflow.artifacts WHERE digest = named.digest LIMIT 1) a
    WHERE NOT EXISTS (SELECT FROM ledgerflow.artifacts WHERE run_id = named.run_id AND digest = named.digest)
    ON CONFLICT DO NOTHING"""
_ONE_AT_A_TIME = "SELECT pg_advisory_xact_lock(hashtext('ledgerflow.retention'))"
_COMMIT_SLACK = 60  # A transition's time is taken before it commits.
_CLOCK_SLACK = 3600  # Ids come from their makers' view of the database's clock.


def prune(db: Database, days: float, *, dry_run: bool = False) -> Iterator[int]:
    """Delete the runs that ended over `days` ago, and yield how many after each batch."""
    began = db.now()
    cutoff = began - min(days, MAX_DAYS) * 86400
    page = {"after": id_at(0), "before": id_at(cutoff + _CLOCK_SLACK), "cutoff": cutoff, "most": BATCH_RUNS}
    sources: set[str] | None = None
    adoption = _Adoption(db)
    while found := db.query(_PRUNABLE, page):
        if sources is None:
            sources = {source for source, _ in db.query(_FORKS, (found[0][0],))}
        ids, events = [], 0
        for id, count in found:
            page["after"], events = id, events + count
            ids += [] if id in sources else [id]
            if events > BATCH_EVENTS:
                break
        yield len(ids) if dry_run else _prune_batch(db, ids, cutoff, began, adoption)
    if not dry_run:
        db.query("DELETE FROM ledgerflow.refused_starts WHERE at < to_timestamp(%s)", (cutoff,))
        unused_graphs.prune(db, cutoff)


def erase(db: Database, run_id: str, by: str) -> None:
    """Only its id, its workflow's name, and who erased it when, are kept."""
    adoption = _Adoption(db)
    with db.transaction() as conn:
        conn.execute(_ONE_AT_A_TIME)
        sql = "SELECT workflow, status, ended_at, date_part('epoch', created_at) FROM ledgerflow.runs WHERE id = %s"
        if (row := conn.execute(f"{sql} FOR UPDATE", (run_id,)).fetchone()) is None:
            raise reads.no_such_run(run_id)
        workflow, status, ended_at, created_at = row
        if ended_at is None:
            raise InvalidState(f"Run {run_id} is {status}. Cancel it or let it end, then erase it.")
        forks = conn.execute(_FORKS, (id_at(created_at - _CLOCK_SLACK),)).fetchall()
        if ours := [fork for source, fork in forks if source == run_id]:
            raise InvalidState(
                f"Run {run_id} has forks, which use its results. Erase them first: {', '.join(ours[:5])}."
            )
        adoption.before_deleting(conn, [run_id])
        _delete(conn, [run_id])
        sql = "INSERT INTO ledgerflow.erasures (run_id, workflow, erased_by, at) VALUES (%s, %s, %s, now())"
        conn.execute(sql, (run_id, workflow, by))


class _Adoption:
    """Keeps the artifacts whose references were passed to other runs. It reads a run again only if that has changed."""

    def __init__(self, db: Database) -> None:
        self._now, self._read_until = db.now, 0.0

    def before_deleting(self, conn: Connection, ids: list[str]) -> None:
        if conn.execute("SELECT 1 FROM ledgerflow.artifacts WHERE run_id = ANY (%s::uuid[]) LIMIT 1", (ids,)).rowcount:
            since, self._read_until = self._read_until, self._now() - _COMMIT_SLACK
            conn.execute("SET LOCAL jit = off")
            conn.execute(_ADOPT, (since,))


def _prune_batch(db: Database, ids: list[str], cutoff: float, began: float, adoption: _Adoption) -> int:
    with db.transaction() as conn:
        conn.execute(_ONE_AT_A_TIME)
        # Under the lock, look again: a run may have been retried or forked since it was found.
        locked = conn.execute(
            "SELECT id::text FROM ledgerflow.runs WHERE id = ANY (%s::uuid[]) AND ended_at < to_timestamp(%s)"
            " FOR UPDATE SKIP LOCKED",
            (ids, cutoff),
        ).fetchall()
        sources = {source for source, _ in conn.execute(_FORKS, (id_at(began - _COMMIT_SLACK),))}
        ids = [id for (id,) in locked if id not in sources]
        adoption.before_deleting(conn, ids)
        _delete(conn, ids)
    return len(ids)


def _delete(conn: Connection, ids: list[str]) -> None:
    for table in _TABLES_OF_A_RUN:
        conn.execute(f"DELETE FROM ledgerflow.{table} WHERE run_id = ANY (%s::uuid[])", (ids,))
    freed = conn.execute("DELETE FROM ledgerflow.artifacts WHERE run_id = ANY (%s::uuid[]) RETURNING digest", (ids,))
    if digests := list({digest for (digest,) in freed.fetchall()}):
        # The lock waits for anyone who is storing the same content, whose row the next statement then sees.
        conn.execute("SELECT FROM ledgerflow.blobs WHERE digest = ANY (%s) ORDER BY digest FOR UPDATE", (digests,))
        conn.execute(
            "DELETE FROM ledgerflow.blobs b WHERE digest = ANY (%s)"
            " AND NOT EXISTS (SELECT FROM ledgerflow.artifacts a WHERE a.digest = b.digest)",
            (digests,),
        )
    conn.execute("DELETE FROM ledgerflow.runs WHERE id = ANY (%s::uuid[])", (ids,))
