"""Channels: addresses at which people are notified. They are rows of `webhooks`, and share its outbox, `deliveries`.

A webhook takes its deliveries one by one. A channel takes all that are due as one digest, and then keeps quiet a while.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.documents import Channel
from ledgerflow.models.ledger.events import EventData
from ledgerflow.models.postgres.core import Expression, Query, compiled, id_text, json_text, param, pg, sa, tables
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.stores import webhooks

CLAIM_SECONDS = 120  # If its sender dies, a digest is due again after this long.


class Address(NamedTuple):
    url: str
    language: str


class Notice(NamedTuple):
    """One thing to tell of."""

    event: str
    workflow: str
    run_id: str
    path: str | None
    subject: int | None


class Tally(NamedTuple):
    topic: str
    is_request: bool
    workflow: str
    number: int


class Claim(NamedTuple):
    """One sender's hold on a channel. Its deliveries are those whose `due_at` is `until`."""

    name: str
    until: datetime
    url: str
    language: str
    pause: float  # After the last message.
    is_busy: bool  # Whether deliveries came during that pause.


def add(
    db: Database, name: str, address: Address, *, service: str, topics: Sequence[str], groups: Sequence[str]
) -> None:
    names = sorted({group.removeprefix("group:") for group in groups})
    if not all(group.strip() and group.isprintable() for group in names):
        raise InvalidInput("A group's name must be printable text, as in an approval's `approvers`.")
    if names and "needs_person" not in topics:
        raise InvalidInput("A group chooses among requests, so it needs the topic needs_person.")
    webhooks.insert(db, name, topics, **address._asdict(), service=service, groups=names, secret="")


@compiled
def _select_with_counts() -> Query:
    w, d = tables.webhooks.c, tables.deliveries.c
    pending = sa.func.count(d.due_at)
    counts = (pending, sa.func.count(d.seq) - pending, sa.func.max(d.error))
    return (
        sa.select(w.name, w.service, w.topics, w.groups, w.language, *counts)
        .outerjoin_from(tables.webhooks, tables.deliveries, d.webhook == w.name)
        .where(w.service.is_not(None))
        .group_by(w.name)
        .order_by(w.name)
    )


def every(db: Database) -> list[Channel]:
    """Without their URLs, any part of which may be a credential."""
    return [
        Channel(
            name=name,
            service=service,
            topics=topics,
            groups=groups,
            language=language,
            pending=pending,
            failed=given_up,
            error=error,
        )
        for name, service, topics, groups, language, pending, given_up, error in db.query(_select_with_counts())
    ]


@compiled
def _select_address() -> Query:
    w = tables.webhooks.c
    return sa.select(w.url, w.language).where(w.name == param("name"))


def address(db: Database, name: str) -> Address:
    webhooks.check_known(db, name, "channel")
    return Address(*db.query(_select_address(), {"name": name})[0])


def _is_due() -> Expression:
    d = tables.deliveries.c
    return sa.and_(d.webhook == param("name"), d.due_at <= sa.func.now())


def _is_claimed() -> Expression:
    d = tables.deliveries.c
    return sa.and_(d.webhook == param("name"), d.due_at == param("until"))


def _is_unwanted() -> Expression:
    """Whether a delivery is no news, needs nobody any more, or is for none of the channel's groups."""
    d, w, e, n = tables.deliveries.c, tables.webhooks.c, tables.events.c, tables.nodes.c
    has_ended = sa.exists().where(webhooks.is_node_of_event(), n.ended_at.is_not(None))
    # A refused edit or answer opens its request again, just as people were told of it before.
    before = tables.events.alias("before").c
    is_repeat = sa.exists().where(before.run_id == e.run_id, before.seq == e.seq - 1, before.type == "approval.refused")
    is_repeat_of_request = sa.and_(e.type == "node.waiting_human", is_repeat)
    approvers = sa.cast(json_text(e.data, EventData, "approvers"), pg.JSONB)
    group = sa.func.unnest(w.groups).column_valued("name_of_group")
    is_named = sa.exists().where(approvers.has_any(pg.array([group, sa.func.concat("group:", group)])))
    may_decide = sa.and_(e.type != "node.unknown", sa.or_(approvers.is_(None), is_named.correlate_except(None)))
    return sa.exists().where(
        d.topic == "needs_person",
        w.name == d.webhook,
        webhooks.is_event_of_delivery(),
        sa.or_(has_ended, is_repeat_of_request, sa.and_(sa.func.cardinality(w.groups) > 0, ~may_decide)),
    )


@compiled
def _drop_unwanted() -> Query:
    return sa.delete(tables.deliveries).where(_is_due(), _is_unwanted())


@compiled
def _lock_channel() -> Query:
    d, w = tables.deliveries.c, tables.webhooks.c
    is_busy = sa.exists().where(_is_due(), d.attempts == 0, d.due_at < w.quiet_until)
    until = sa.func.now() + timedelta(seconds=CLAIM_SECONDS)
    return (
        sa.select(w.name, until, w.url, w.language, sa.func.coalesce(w.pause, 0), is_busy)
        .where(w.name == param("name"), sa.or_(w.quiet_until.is_(None), w.quiet_until <= sa.func.now()))
        .with_for_update(skip_locked=True)
    )


@compiled
def _claim_deliveries() -> Query:
    d = tables.deliveries.c
    wanted = _is_due() & ~_is_unwanted()  # More may have come since the unwanted ones were dropped.
    return sa.update(tables.deliveries).where(wanted).values(attempts=d.attempts + 1, due_at=param("until"))


@compiled
def _hold_channel() -> Query:
    w = tables.webhooks.c
    return sa.update(tables.webhooks).where(w.name == param("name")).values(quiet_until=param("until"))


def claim(db: Database, name: str) -> Claim | None:
    """Takes all that is due, unless the channel is quiet or another sender has it."""
    db.query(_drop_unwanted(), {"name": name})
    with db.transaction() as conn:
        if not (row := conn.execute(_lock_channel(), {"name": name}).fetchone()):
            return None
        taken = Claim(*row)
        if not conn.execute(_claim_deliveries(), taken._asdict()).rowcount:
            return None
        conn.execute(_hold_channel(), taken._asdict())
    return taken


def _notices() -> "sa.Subquery":
    """A request that was announced and then reminded of counts once."""
    d, r, e = tables.deliveries.c, tables.runs.c, tables.events.c
    latest = sa.func.row_number().over(partition_by=(d.run_id, e.path), order_by=d.seq.desc())
    return (
        sa.select(
            d.topic, e.type, r.workflow, d.run_id, e.path, webhooks.subject().label("subject"), latest.label("nth")
        )
        .where(_is_claimed(), webhooks.is_event_of_delivery(), r.id == d.run_id)
        .subquery()
    )


@compiled
def _select_tallies() -> Query:
    c = _notices().c
    kinds = (c.topic, c.subject.is_not(None), c.workflow)
    return sa.select(*kinds, sa.func.count()).where(c.nth == 1).group_by(*kinds).order_by(sa.func.count().desc())


def tallies(db: Database, taken: Claim) -> list[Tally]:
    """The largest first."""
    return [Tally(*row) for row in db.query(_select_tallies(), taken._asdict())]


@compiled
def _select_notices() -> Query:
    c = _notices().c
    return sa.select(c.type, c.workflow, id_text(c.run_id), c.path, c.subject).where(c.nth == 1).order_by(c.run_id)


def notices(db: Database, taken: Claim) -> list[Notice]:
    return [Notice(*row) for row in db.query(_select_notices(), taken._asdict())]


@compiled
def _delete_claimed() -> Query:
    return sa.delete(tables.deliveries).where(_is_claimed())


def delivered(db: Database, taken: Claim) -> None:
    db.query(_delete_claimed(), taken._asdict())


@compiled
def _postpone() -> Query:
    # Past the end of the array the pause is NULL, and so is `due_at`: the delivery is given up.
    pause = sa.Grouping(param("pauses", pg.ARRAY(sa.Interval)))[tables.deliveries.c.attempts]
    return sa.update(tables.deliveries).where(_is_claimed()).values(error=param("error"), due_at=sa.func.now() + pause)


def put_off(db: Database, taken: Claim, error: str, pauses: Sequence[float]) -> None:
    """Each delivery waits for the pause that follows its number of attempts."""
    db.query(_postpone(), {**taken._asdict(), "error": error, "pauses": [timedelta(seconds=one) for one in pauses]})


@compiled
def _release() -> Query:
    w = tables.webhooks.c
    return (
        sa.update(tables.webhooks)
        .where(w.name == param("name"), w.quiet_until == param("until"))
        .values(pause=param("pause"), quiet_until=sa.func.now() + param("interval", sa.Interval))
    )


def release(db: Database, taken: Claim, pause: float) -> None:
    """The channel keeps quiet for `pause` seconds."""
    db.query(_release(), {**taken._asdict(), "pause": pause, "interval": timedelta(seconds=pause)})
