"""The addresses that the operator has configured, and the deliveries that wait for them."""

import base64
import re
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ledgerflow.common.errors import InvalidInput, InvalidState, NotFound, suggest
from ledgerflow.models.ledger.statements import TOPICS
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import documents

ALL_TOPICS = tuple(sorted(set(TOPICS.values())))
CLAIM_SECONDS = 60  # If its sender dies, a delivery is due again after this long.
_KEY = "run_id = %(run_id)s AND seq = %(seq)s AND webhook = %(webhook)s"
_CLAIM = f"""
    WITH due AS MATERIALIZED (
        SELECT run_id, seq, webhook FROM ledgerflow.deliveries WHERE webhook = %s AND due_at <= now()
        ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
    UPDATE ledgerflow.deliveries d SET attempts = attempts + 1, due_at = now() + interval '{CLAIM_SECONDS} s'
    FROM due, ledgerflow.webhooks w, ledgerflow.runs r, ledgerflow.events e
    WHERE (d.run_id, d.seq, d.webhook) = (due.run_id, due.seq, due.webhook)
        AND w.name = due.webhook AND r.id = due.run_id AND e.run_id = due.run_id AND e.seq = due.seq
    RETURNING d.run_id::text, d.seq, d.webhook, d.attempts, w.url, w.secret, d.topic,
        r.workflow, r.trace_id, e.type, e.path, e.data->>'reason', date_part('epoch', e.at)"""


class Delivery(NamedTuple):
    run_id: str
    seq: int
    webhook: str
    attempts: int
    url: str
    secret: str
    topic: str
    workflow: str
    trace_id: str
    event: str
    path: str | None
    reason: str | None
    at: float


def add(db: Database, name: str, url: str, topics: Sequence[str]) -> str:
    """Returns the new signing secret."""
    if not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII):
        raise InvalidInput("A webhook's name takes 1 to 64 letters, digits, '.', '_' and '-'.")
    for topic in set(topics) - set(ALL_TOPICS):
        raise InvalidInput(f"There is no topic {topic[:40]!r}. {suggest(topic[:40], ALL_TOPICS, 'topics')}")
    if not _is_address(url):
        raise InvalidInput("A webhook's address must look like https://host/path, in ASCII and with no spaces.")
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    sql = "INSERT INTO ledgerflow.webhooks (name, url, secret, topics) VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING"
    with db.connection() as conn:
        if not conn.execute(sql, (name, url, secret, sorted(set(topics or ALL_TOPICS)))).rowcount:
            raise InvalidState(f"There is already a webhook named {name!r}. Remove it, or choose another name.")
    return secret


def remove(db: Database, name: str) -> None:
    _check_known(db, name)
    with db.transaction() as conn:
        conn.execute("DELETE FROM ledgerflow.webhooks WHERE name = %s", (name,))
        conn.execute("DELETE FROM ledgerflow.deliveries WHERE webhook = %s", (name,))


def every(db: Database) -> list[dict[str, Any]]:
    """With only the host of each address, since the rest is often a credential."""
    rows = db.query(
        """SELECT name, url, topics, count(due_at), count(seq) - count(due_at)
           FROM ledgerflow.webhooks LEFT JOIN ledgerflow.deliveries ON webhook = name GROUP BY name ORDER BY name"""
    )
    return [
        {
            "name": name,
            "host": urlsplit(url).netloc.rpartition("@")[2],
            "topics": topics,
            "pending": due,
            "failed": lost,
        }
        for name, url, topics, due, lost in rows
    ]


def failed(db: Database, limit: int) -> list[dict[str, Any]]:
    """Deliveries whose last try failed. `next_try` is None once they are given up."""
    rows = db.query(
        """SELECT webhook, run_id::text, topic, attempts, error, date_part('epoch', due_at) FROM ledgerflow.deliveries
           WHERE error IS NOT NULL ORDER BY run_id DESC, seq DESC LIMIT %s""",
        (limit,),
    )
    names = ("webhook", "run_id", "topic", "attempts", "error")
    return [{**dict(zip(names, row, strict=True)), "next_try": documents.time(due)} for *row, due in rows]


def resend(db: Database, name: str) -> int:
    _check_known(db, name)
    sql = "UPDATE ledgerflow.deliveries SET due_at = now(), attempts = 0, error = NULL"
    return len(db.query(f"{sql} WHERE webhook = %s AND error IS NOT NULL RETURNING 1", (name,)))


def with_due_deliveries(db: Database) -> list[str]:
    due = "SELECT FROM ledgerflow.deliveries WHERE webhook = name AND due_at <= now()"
    return [name for (name,) in db.query(f"SELECT name FROM ledgerflow.webhooks WHERE EXISTS ({due})")]


def claim(db: Database, name: str) -> Delivery | None:
    return next((Delivery(*row) for row in db.query(_CLAIM, (name,))), None)


def delivered(db: Database, delivery: Delivery) -> None:
    db.query(f"DELETE FROM ledgerflow.deliveries WHERE {_KEY}", delivery._asdict())


def put_off(db: Database, delivery: Delivery, error: str, seconds: float | None) -> None:
    """With no `seconds`, give it up."""
    db.query(
        "UPDATE ledgerflow.deliveries SET error = %(error)s,"
        " due_at = now() + make_interval(secs => %(seconds)s::float8)"
        f" WHERE {_KEY}",
        {**delivery._asdict(), "error": error, "seconds": seconds},
    )


def _check_known(db: Database, name: str) -> None:
    if name not in (known := [name for (name,) in db.query("SELECT name FROM ledgerflow.webhooks")]):
        raise NotFound(f"There is no webhook {name[:64]!r}. {suggest(name[:64], known, 'webhooks')}")


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(re.fullmatch(r"https?://[!-~]{1,2000}", url) and parts.hostname and parts.port != 0)
    except ValueError:
        return False
