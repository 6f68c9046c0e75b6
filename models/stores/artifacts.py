"""Large data, stored once by its hash and passed by reference."""

import hashlib

from ledgerflow.common.errors import NotFound, PayloadTooLarge
from ledgerflow.models.documents import Artifact
from ledgerflow.models.postgres.core import (
    Query,
    compiled,
    param,
    sa,
    tables,
)
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.values import payloads

MAX_BYTES = 256 * 2**20


def put(db: Database, run_id: str, path: str, name: str, content: bytes) -> str:
    if len(content) > MAX_BYTES:
        raise PayloadTooLarge(
            f"Artifact {name!r} is {len(content)} bytes, over the limit of {MAX_BYTES} bytes. Split it into parts."
        )
    digest = hashlib.sha256(content).hexdigest()
    with db.connection() as conn, conn.transaction():
        # The lock keeps retention from deleting the content between these statements.
        if not conn.execute("SELECT 1 FROM ledgerflow.blobs WHERE digest = %s FOR KEY SHARE", (digest,)).fetchall():
            conn.execute("INSERT INTO ledgerflow.blobs VALUES (%s, %b) ON CONFLICT DO NOTHING", (digest, content))
        conn.execute(
            "INSERT INTO ledgerflow.artifacts (run_id, path, name, digest, size, created_at)"
            " VALUES (%s, %s, %s, %s, %s, now()) ON CONFLICT DO NOTHING",
            (run_id, path, payloads.label(name, "An artifact's name"), digest, len(content)),
        )
    return digest


def get(db: Database, digest: str) -> bytes:
    with db.connection() as conn:
        sql = "SELECT content FROM ledgerflow.blobs WHERE digest = %s"
        rows = conn.execute(sql, (payloads.storable(digest),), binary=True).fetchall()
    if not rows:
        raise NotFound(f"There is no artifact {digest[:64]!r}. The runs that stored it may have been pruned.")
    content: bytes = rows[0][0]
    return content


@compiled
def _select_of_run() -> Query:
    a = tables.artifacts.c
    return sa.select(a.path, a.name, a.digest, a.size).where(a.run_id == param("run")).order_by(a.created_at)


def of_run(db: Database, run_id: str) -> list[Artifact]:
    rows = db.query(_select_of_run(), {"run": run_id})
    return [Artifact(path=path, name=name, digest=digest, size=size) for path, name, digest, size in rows]
