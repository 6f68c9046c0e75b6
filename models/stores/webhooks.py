"""The addresses that the operator has configured, and the deliveries that wait for them."""

import base64
import re
import secrets
from collections.abc import Sequence
from datetime import timedelta
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from ledgerflow.common.errors import InvalidInput, InvalidState, NotFound, suggest
from ledgerflow.models.documents import FailedDelivery, Webhook
from ledgerflow.models.documents.base import optional_time
from ledgerflow.models.ledger.events import EventData
from ledgerflow.models.ledger.statements import TOPICS
from ledgerflow.models.postgres.core import (
    Expression,
    Query,
    compiled,
    epoch,
    id_text,
    json_text,
    param,
    pg,
    sa,
    tables,
)
from ledgerflow.models.postgres.database import Database

ALL_TOPICS = tuple(sorted(set(TOPICS.values())))
CLAIM_SECONDS = 60  # If its sender dies, a delivery is due again after this long.
Kind = Literal["webhook", "channel"]  # See `channels.py`.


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
    subject: int | None


@compiled
def _insert(*columns: str) -> Query:
    return pg.insert(tables.webhooks).values({name: param(name) for name in columns}).on_conflict_do_nothing()


def insert(db: Database, name: str, topics: Sequence[str], **columns: object) -> None:
    """A webhook or a channel. With no topics, it has them all."""
    if not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII):
        raise InvalidInput("The name takes 1 to 64 letters, digits, '.', '_' and '-'.")
    for topic in set(topics) - set(ALL_TOPICS):
        raise InvalidInput(f"There is no topic {topic[:40]!r}. {suggest(topic[:40], ALL_TOPICS, 'topics')}")
    row = {"name": name, "topics": sorted(set(topics or ALL_TOPICS)), **columns}
    with db.connection() as conn:
        if not conn.execute(_insert(*row), row).rowcount:
            raise InvalidState(
                f"There is already a webhook or a channel named {name!r}. Remove it, or choose another name."
            )


def add(db: Database, name: str, url: str, topics: Sequence[str]) -> str:
    """Returns the new signing secret."""
    if not _is_address(url):
        raise InvalidInput("A webhook's address must look like https://host/path, in ASCII and with no spaces.")
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    insert(db, name, topics, url=url, secret=secret)
    return secret


@compiled
def _delete_webhook() -> Query:
    return sa.delete(tables.webhooks).where(tables.webhooks.c.name == param("name"))


@compiled
def _delete_its_deliveries() -> Query:
    return sa.delete(tables.deliveries).where(tables.deliveries.c.webhook == param("name"))


def remove(db: Database, name: str, kind: Kind) -> None:
    check_known(db, name, kind)
    with db.transaction() as conn:
        conn.execute(_delete_webhook(), {"name": name})
        conn.execute(_delete_its_deliveries(), {"name": name})


@compiled
def _select_with_counts() -> Query:
    w, d = tables.webhooks.c, tables.deliveries.c
    pending = sa.func.count(d.due_at)
    return (
        sa.select(w.name, w.url, w.topics, pending, sa.func.count(d.seq) - pending)
        .outerjoin_from(tables.webhooks, tables.deliveries, d.webhook == w.name)
        .where(w.service.is_(None))
        .group_by(w.name)
        .order_by(w.name)
    )


def every(db: Database) -> list[Webhook]:
    """With only the host of each address, since the rest is often a credential."""
    return [
        Webhook(
            name=name, host=urlsplit(url).netloc.rpartition("@")[2], topics=topics, pending=pending, failed=given_up
        )
        for name, url, topics, pending, given_up in db.query(_select_with_counts())
    ]


@compiled
def _select_failed() -> Query:
    d = tables.deliveries.c
    return (
        sa.select(d.webhook, id_text(d.run_id), d.topic, d.attempts, d.error, epoch(d.due_at))
        .where(d.error.is_not(None))
        .order_by(d.run_id.desc(), d.seq.desc())
        .limit(param("limit"))
    )


def failed(db: Database, limit: int) -> list[FailedDelivery]:
    """Deliveries whose last try failed."""
    return [
        FailedDelivery(
            webhook=name, run_id=run_id, topic=topic, attempts=attempts, error=error, next_try=optional_time(due)
        )
        for name, run_id, topic, attempts, error, due in db.query(_select_failed(), {"limit": limit})
    ]


@compiled
def _resend() -> Query:
    d = tables.deliveries.c
    return (
        sa.update(tables.deliveries)
        .where(d.webhook == param("name"), d.error.is_not(None))
        .values(due_at=sa.func.now(), attempts=0, error=sa.null())
        .returning(d.seq)
    )


def resend(db: Database, name: str) -> int:
    check_known(db, name, "webhook", "channel")
    return len(db.query(_resend(), {"name": name}))


def with_due_deliveries(db: Database) -> list[tuple[str, bool]]:
    """The name of each address that can be sent something now, and whether it is a channel."""
    return db.query(
        """SELECT name, service IS NOT NULL FROM ledgerflow.webhooks WHERE coalesce(quiet_until <= now(), true)
           AND EXISTS (SELECT FROM ledgerflow.deliveries WHERE webhook = name AND due_at <= now())"""
    )


def is_event_of_delivery() -> Expression:
    d, e = tables.deliveries.c, tables.events.c
    return sa.and_(e.run_id == d.run_id, e.seq == d.seq)


def is_node_of_event() -> Expression:
    e, n = tables.events.c, tables.nodes.c
    round_ = sa.func.coalesce(sa.cast(sa.func.substring(e.path, "@([0-9]+)$"), sa.Integer), 1)
    return sa.and_(n.run_id == e.run_id, n.base == sa.func.regexp_replace(e.path, "@[0-9]+$", ""), n.round == round_)


def subject() -> Expression:
    """If a delivery's event is about a request, the number in that request's id. A reminder's is in its node."""
    e, n = tables.events.c, tables.nodes.c
    of_node = sa.select(n.data).where(is_node_of_event()).correlate(tables.events).scalar_subquery()
    return sa.case(
        (e.type == "node.waiting_human", sa.cast(json_text(e.data, EventData, "subject"), sa.Integer)),
        (e.type == "node.reminded", of_node),
    )


@compiled
def _claim() -> Query:
    d, w, r, e = tables.deliveries.c, tables.webhooks.c, tables.runs.c, tables.events.c
    due = (
        sa.select(d.run_id, d.seq, d.webhook)
        .where(d.webhook == param("name"), d.due_at <= sa.func.now())
        .order_by(d.due_at)
        .limit(1)
        .with_for_update(skip_locked=True)
        .cte("due")
        .prefix_with("MATERIALIZED")
    ).c
    return (
        sa.update(tables.deliveries)
        .where(d.run_id == due.run_id, d.seq == due.seq, d.webhook == due.webhook)
        .where(w.name == due.webhook, r.id == due.run_id, e.run_id == due.run_id, e.seq == due.seq)
        .values(attempts=d.attempts + 1, due_at=sa.func.now() + timedelta(seconds=CLAIM_SECONDS))
        .returning(id_text(d.run_id), d.seq, d.webhook, d.attempts, w.url, w.secret, d.topic)
        .returning(r.workflow, r.trace_id, e.type, e.path, json_text(e.data, EventData, "reason"), epoch(e.at))
        .returning(subject())
    )


def claim(db: Database, name: str) -> Delivery | None:
    return next((Delivery(*row) for row in db.query(_claim(), {"name": name})), None)


def _is_this_delivery() -> Expression:
    return sa.and_(*(column == param(column.name) for column in tables.deliveries.primary_key))


@compiled
def _delete_delivery() -> Query:
    return sa.delete(tables.deliveries).where(_is_this_delivery())


def delivered(db: Database, delivery: Delivery) -> None:
    db.query(_delete_delivery(), delivery._asdict())


@compiled
def _postpone() -> Query:
    due_at = sa.func.now() + param("pause", sa.Interval)
    return sa.update(tables.deliveries).where(_is_this_delivery()).values(error=param("error"), due_at=due_at)


def put_off(db: Database, delivery: Delivery, error: str, seconds: float | None) -> None:
    """Try again after `seconds`. With None, give the delivery up."""
    pause = None if seconds is None else timedelta(seconds=seconds)
    db.query(_postpone(), {**delivery._asdict(), "error": error, "pause": pause})


@compiled
def _select_names() -> Query:
    w = tables.webhooks.c
    return sa.select(w.name, sa.case((w.service.is_(None), "webhook"), else_="channel"))


def check_known(db: Database, name: str, *kinds: Kind) -> None:
    if name not in (known := [name for name, kind in db.query(_select_names()) if kind in kinds]):
        noun, nouns = " or ".join(kinds), " or ".join(f"{kind}s" for kind in kinds)
        raise NotFound(f"There is no {noun} {name[:64]!r}. {suggest(name[:64], known, nouns)}")


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(re.fullmatch(r"https?://[!-~]{1,2000}", url) and parts.hostname and parts.port != 0)
    except ValueError:
        return False
