"""Credentials for the HTTP API: bearer tokens, sign-in links and browser sessions. Only their hashes are stored.

A secret reads `KIND_ID_RANDOM`. A session has the id of the token or link that opened it, and is revoked with it.
"""

import hashlib
import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from ledgerflow.common.errors import InvalidInput, NotFound, suggest
from ledgerflow.models.documents import Token
from ledgerflow.models.documents.base import optional_time, time
from ledgerflow.models.postgres.core import (
    Expression,
    Query,
    compiled,
    epoch,
    param,
    pg,
    sa,
    tables,
)
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries.scope import NOBODY, Scope
from ledgerflow.models.values import payloads

Kind = Literal["lf", "lfl", "lfs"]
BEARER: Kind = "lf"
LINK: Kind = "lfl"
SESSION: Kind = "lfs"
ROLES = ("view", "start", "approve", "operate", "admin")
LINK_LIFE, SESSION_LIFE = timedelta(minutes=15), timedelta(hours=24)

_GRANT = ("name", "roles", "groups", "workflows", "tenants")  # The columns that a session takes over.
_SECRET = re.compile(r"(lf[ls]?)_([0-9a-f]{12})_[0-9a-f]{48}")


@dataclass(frozen=True)
class Identity:
    """Who holds a token or a session: the name that goes on record, their roles, groups and limits."""

    digest: str
    name: str
    granted: Sequence[str]
    groups: Sequence[str]
    workflows: Sequence[str] | None = None
    tenants: Sequence[str] | None = None

    @property
    def roles(self) -> list[str]:
        """`operate` includes `view`, and `admin` includes all."""
        held = {*self.granted, "view"} if "operate" in self.granted else self.granted
        return [role for role in ROLES if role in held or "admin" in held]

    @property
    def scope(self) -> Scope:
        """What they may see: with `view` any run, with `start` their own, and with `approve` what they may decide."""
        roles = self.roles
        started_by = None if "view" in roles else self.name if "start" in roles else NOBODY
        return Scope(self.workflows, self.tenants, started_by, (self.name, self.groups) if "approve" in roles else None)


class Tokens:
    """Issues, checks and revokes credentials for the HTTP API and the workbench. Get it as `client.tokens`."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def create(
        self,
        name: str,
        *,
        roles: Sequence[str],
        groups: Sequence[str] = (),
        workflows: Sequence[str] | None = None,
        tenants: Sequence[str] | None = None,
        life: timedelta | None = None,
    ) -> str:
        """A new bearer token. `name` goes on record for all that is done with it. It cannot be shown again.

        With `workflows` or `tenants`, it reaches only the runs of those.
        """
        return self._issue(BEARER, life, name, roles, groups, workflows, tenants)

    def create_link(
        self,
        name: str,
        *,
        roles: Sequence[str],
        groups: Sequence[str] = (),
        workflows: Sequence[str] | None = None,
        tenants: Sequence[str] | None = None,
    ) -> str:
        """A code that opens one session, if it is used soon."""
        return self._issue(LINK, LINK_LIFE, name, roles, groups, workflows, tenants)

    def create_session(self, name: str, *, roles: Sequence[str], groups: Sequence[str], life: timedelta) -> str:
        """A browser session's secret, for a person whom an identity provider has vouched for."""
        self._db.query(_delete_expired_links_and_sessions())
        return self._issue(SESSION, life, name, roles, groups, None, None)

    def identify(self, secret: str, kind: Kind = BEARER) -> Identity | None:
        """Who holds this secret. None if it is unknown, expired, revoked or of another kind."""
        digest = _digest(secret, kind)
        rows = self._db.query(_select_valid(), {"digests": [digest]}) if digest else []
        return Identity(*rows[0]) if rows else None

    def still_valid(self, identities: Iterable[Identity]) -> set[str]:
        """The digests of those that are neither revoked nor expired."""
        digests = list({one.digest for one in identities})
        return {digest for digest, *_ in self._db.query(_select_valid(), {"digests": digests})}

    def open_session(self, secret: str, kind: Kind) -> str | None:
        """Trade a token or a link for a session's secret. A link is used up; a session does not outlive its token."""
        if (digest := _digest(secret, kind)) is None:
            return None
        self._db.query(_delete_expired_links_and_sessions())
        session = _new_secret(SESSION, digest.partition(":")[0])
        params = {"source": digest, "session": _digest(session, SESSION)}
        return session if self._db.query(_insert_session(from_link=kind == LINK), params) else None

    def close_session(self, secret: str) -> None:
        """Sign a browser session out. The token that opened it stays valid."""
        self._db.query(_delete(), {"digest": _digest(secret, SESSION)})

    def all(self) -> list[Token]:
        """The bearer tokens, oldest first, without their secrets."""
        rows = self._db.query(_select_bearers())
        return [
            Token(
                id=id,
                name=name,
                roles=roles,
                groups=groups,
                workflows=workflows,
                tenants=tenants,
                status=status,
                created_at=time(created_at),
                expires_at=optional_time(expires_at),
            )
            for id, name, roles, groups, workflows, tenants, status, created_at, expires_at in rows
        ]

    def revoke(self, name_or_id: str) -> int:
        """Revoke every token of a name, or the one with an id, and their sessions. Returns how many tokens."""
        found = _SECRET.fullmatch(name_or_id)
        which = found[2] if found else payloads.label(name_or_id, "A token's name or id")
        with self._db.transaction() as conn:
            # The second pass sees a session that was opened while the first waited for its token's row.
            for _ in range(2):
                rows = conn.execute(_revoke(), {"which": which}).fetchall()
        if not rows:
            raise NotFound("There is no token with that name or id. `ledgerflow token list` shows them.")
        return len(set(rows))

    def _issue(
        self,
        kind: Kind,
        life: timedelta | None,
        name: str,
        roles: Sequence[str],
        groups: Sequence[str],
        workflows: Sequence[str] | None,
        tenants: Sequence[str] | None,
    ) -> str:
        roles, groups = ([given] if isinstance(given, str) else list(given) for given in (roles, groups))
        for role in roles or [""]:
            if role not in ROLES:
                raise InvalidInput(f"There is no role {role[:40]!r}. {suggest(role[:40], ROLES, 'roles')}")
        if payloads.label(name, "A token's name").startswith("group:"):
            raise InvalidInput("A token's name cannot start with 'group:'. Give its groups separately.")
        groups = [payloads.label(group, "A group").removeprefix("group:") for group in groups]
        secret = _new_secret(kind, secrets.token_hex(6))
        row = {"digest": _digest(secret, kind), "name": name, "roles": roles, "groups": groups, "life": life}
        limits = {"workflows": _limit(workflows, "workflow"), "tenants": _limit(tenants, "tenant")}
        self._db.query(_insert(), row | limits)
        return secret


def _limit(names: Sequence[str] | None, what: str) -> list[str] | None:
    if names is None:
        return None
    if found := [payloads.label(name, f"A {what}") for name in ([names] if isinstance(names, str) else names)]:
        return found
    raise InvalidInput(f"The list of {what}s is empty. Name at least one, or leave it out to allow all.")


def _new_secret(kind: Kind, id: str) -> str:
    return f"{kind}_{id}_{secrets.token_hex(24)}"


def _digest(secret: str, kind: Kind) -> str | None:
    """None unless this is a secret of that kind, so that no kind can stand in for another."""
    found = _SECRET.fullmatch(secret)
    if found is None or found[1] != kind:
        return None
    return f"{found[2]}:{kind}:{hashlib.sha256(secret.encode()).hexdigest()}"


def _id() -> Expression:
    return sa.func.split_part(tables.tokens.c.digest, ":", 1)


def _is_bearer() -> Expression:
    return sa.func.split_part(tables.tokens.c.digest, ":", 2) == BEARER


def _is_valid() -> Expression:
    t = tables.tokens.c
    return t.revoked_at.is_(None) & (t.expires_at.is_(None) | (t.expires_at > sa.func.now()))


@compiled
def _select_valid() -> Query:
    t = tables.tokens.c
    return sa.select(t.digest, *t[_GRANT]).where(t.digest == sa.any_(param("digests")), _is_valid())


@compiled
def _select_bearers() -> Query:
    t = tables.tokens.c
    status = sa.case((_is_valid(), "active"), (t.revoked_at.is_(None), "expired"), else_="revoked")
    return (
        sa.select(_id(), *t[_GRANT], status, epoch(t.created_at), epoch(t.expires_at))
        .where(_is_bearer())
        .order_by(t.created_at)
    )


@compiled
def _insert() -> Query:
    given = {name: param(name) for name in ("digest", *_GRANT)}
    times = {"created_at": sa.func.now(), "expires_at": sa.func.now() + param("life", sa.Interval)}
    return pg.insert(tables.tokens).values(**given, **times).on_conflict_do_nothing()


@compiled
def _insert_session(*, from_link: bool) -> Query:
    t = tables.tokens.c
    found, copied = (t.digest == param("source")) & _is_valid(), list(t[_GRANT])
    expires_at: Expression = sa.func.now() + SESSION_LIFE
    if from_link:
        source = sa.delete(tables.tokens).where(found).returning(*copied).cte("source")
    else:
        source = sa.select(*copied, t.expires_at).where(found).with_for_update(read=True).cte("source")
        expires_at = sa.func.least(source.c.expires_at, expires_at)
    session = sa.select(param("session"), *source.c[_GRANT], sa.func.now(), expires_at)
    columns = [t.digest, *copied, t.created_at, t.expires_at]
    return sa.insert(tables.tokens).from_select(columns, session).returning(t.digest)


@compiled
def _revoke() -> Query:
    t = tables.tokens.c
    return (
        sa.update(tables.tokens)
        .where(param("which").in_([t.name, _id()]))
        .values(revoked_at=sa.func.coalesce(t.revoked_at, sa.func.now()))
        .returning(_id())
    )


@compiled
def _delete() -> Query:
    return sa.delete(tables.tokens).where(tables.tokens.c.digest == param("digest"))


@compiled
def _delete_expired_links_and_sessions() -> Query:
    return sa.delete(tables.tokens).where(tables.tokens.c.expires_at < sa.func.now(), ~_is_bearer())
