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
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import documents
from ledgerflow.models.values import payloads

Kind = Literal["lf", "lfl", "lfs"]
BEARER: Kind = "lf"
LINK: Kind = "lfl"
SESSION: Kind = "lfs"
ROLES = ("view", "start", "approve", "operate", "admin")
LINK_LIFE, SESSION_LIFE = timedelta(minutes=15), timedelta(hours=24)

_SECRET = re.compile(r"(lf[ls]?)_([0-9a-f]{12})_[0-9a-f]{48}")
_VALID = "revoked_at IS NULL AND (expires_at IS NULL OR expires_at > now())"
_IS_BEARER = f"split_part(digest, ':', 2) = '{BEARER}'"


@dataclass(frozen=True)
class Identity:
    digest: str
    name: str
    granted: Sequence[str]
    groups: Sequence[str]

    @property
    def roles(self) -> list[str]:
        """Every role includes `view`, and `admin` includes all."""
        return [role for role in ROLES if role == "view" or role in self.granted or "admin" in self.granted]


class Tokens:
    def __init__(self, db: Database) -> None:
        self._db = db

    def create(
        self, name: str, *, roles: Sequence[str], groups: Sequence[str] = (), life: timedelta | None = None
    ) -> str:
        """A new bearer token. `name` goes on record for all that is done with it. It cannot be shown again."""
        return self._issue(BEARER, name, roles, groups, life)

    def create_link(self, name: str, *, roles: Sequence[str], groups: Sequence[str] = ()) -> str:
        """A code that opens one session, if it is used soon."""
        return self._issue(LINK, name, roles, groups, LINK_LIFE)

    def identify(self, secret: str, kind: Kind = BEARER) -> Identity | None:
        sql = f"SELECT digest, name, roles, groups FROM ledgerflow.tokens WHERE digest = %s AND {_VALID}"
        digest = _digest(secret, kind)
        return next((Identity(*row) for row in self._db.query(sql, (digest,))), None) if digest else None

    def still_valid(self, identities: Iterable[Identity]) -> set[str]:
        """The digests of those that are neither revoked nor expired."""
        sql = f"SELECT digest FROM ledgerflow.tokens WHERE digest = ANY (%s) AND {_VALID}"
        return {digest for (digest,) in self._db.query(sql, (list({one.digest for one in identities}),))}

    def open_session(self, secret: str, kind: Kind) -> str | None:
        """Trade a token or a link for a session's secret. A link is used up; a session does not outlive its token."""
        if (digest := _digest(secret, kind)) is None:
            return None
        self._db.query(f"DELETE FROM ledgerflow.tokens WHERE expires_at < now() AND NOT {_IS_BEARER}")
        session = _new_secret(SESSION, digest.partition(":")[0])
        if kind == LINK:
            source = f"DELETE FROM ledgerflow.tokens WHERE digest = %s AND {_VALID} RETURNING *, NULL::timestamptz ends"
        else:
            source = f"SELECT *, expires_at ends FROM ledgerflow.tokens WHERE digest = %s AND {_VALID} FOR SHARE"
        opened = self._db.query(
            f"""WITH source AS ({source})
                INSERT INTO ledgerflow.tokens (digest, name, roles, groups, created_at, expires_at)
                SELECT %s, name, roles, groups, now(), least(ends, now() + %s) FROM source RETURNING 1""",
            (digest, _digest(session, SESSION), SESSION_LIFE),
        )
        return session if opened else None

    def close_session(self, secret: str) -> None:
        self._db.query("DELETE FROM ledgerflow.tokens WHERE digest = %s", (_digest(secret, SESSION),))

    def all(self) -> list[documents.Document]:
        """The bearer tokens, oldest first, without their secrets."""
        rows = self._db.query(
            f"""SELECT split_part(digest, ':', 1), name, roles, groups,
                    CASE WHEN {_VALID} THEN 'active' WHEN revoked_at IS NULL THEN 'expired' ELSE 'revoked' END,
                    date_part('epoch', created_at), date_part('epoch', expires_at)
                FROM ledgerflow.tokens WHERE {_IS_BEARER} ORDER BY created_at"""
        )
        names = ("id", "name", "roles", "groups", "status", "created_at", "expires_at")
        return [dict(zip(names, (*row[:5], *map(documents.time, row[5:])), strict=True)) for row in rows]

    def revoke(self, name_or_id: str) -> int:
        """Revoke every token of a name, or the one with an id, and their sessions. Returns how many tokens."""
        found = _SECRET.fullmatch(name_or_id)
        which = found[2] if found else payloads.label(name_or_id, "A token's name or id")
        with self._db.transaction() as conn:
            # The second pass sees a session that was opened while the first waited for its token's row.
            for _ in range(2):
                rows = conn.execute(
                    "UPDATE ledgerflow.tokens SET revoked_at = coalesce(revoked_at, now())"
                    " WHERE %s IN (name, split_part(digest, ':', 1)) RETURNING split_part(digest, ':', 1)",
                    (which,),
                ).fetchall()
        if not rows:
            raise NotFound("There is no token with that name or id. `ledgerflow token list` shows them.")
        return len(set(rows))

    def _issue(self, kind: Kind, name: str, roles: Sequence[str], groups: Sequence[str], life: timedelta | None) -> str:
        roles, groups = ([given] if isinstance(given, str) else list(given) for given in (roles, groups))
        for role in roles or [""]:
            if role not in ROLES:
                raise InvalidInput(f"There is no role {role[:40]!r}. {suggest(role[:40], ROLES, 'roles')}")
        if payloads.label(name, "A token's name").startswith("group:"):
            raise InvalidInput("A token's name cannot start with 'group:'. Give its groups separately.")
        groups = [payloads.label(group, "A group").removeprefix("group:") for group in groups]
        secret = _new_secret(kind, secrets.token_hex(6))
        self._db.query(
            "INSERT INTO ledgerflow.tokens (digest, name, roles, groups, created_at, expires_at)"
            " VALUES (%s, %s, %s, %s, now(), now() + %s::interval) ON CONFLICT DO NOTHING",
            (_digest(secret, kind), name, roles, groups, life),
        )
        return secret


def _new_secret(kind: Kind, id: str) -> str:
    return f"{kind}_{id}_{secrets.token_hex(24)}"


def _digest(secret: str, kind: Kind) -> str | None:
    """None unless this is a secret of that kind, so that no kind can stand in for another."""
    found = _SECRET.fullmatch(secret)
    if found is None or found[1] != kind:
        return None
    return f"{found[2]}:{kind}:{hashlib.sha256(secret.encode()).hexdigest()}"
