"""Single sign-on by OpenID Connect: its settings, the exchange with the provider, and what a person's groups give.

Nothing is kept in the process between two requests, so any server can finish a sign-in that another began.
"""

import contextlib
import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import httpx2
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ledgerflow.common import settings
from ledgerflow.common.errors import LedgerflowError, suggest
from ledgerflow.models.stores.tokens import ROLES
from ledgerflow.web import signin

START_PATH, CALLBACK_PATH = f"{signin.PATH}/sso", f"{signin.PATH}/callback"
TIMEOUT_SECONDS = 10
MAX_SESSION_HOURS = 30 * 24
_GROUP = "group:"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_EXAMPLE = '{"Finance": ["approve", "group:finance"], "Platform": ["admin"]}'

Reason = Literal["denied", "unavailable", "unmapped", "failed"]
_Random = Annotated[str, Field(pattern=r"^[\w-]{43}$")]


class Refused(Exception):
    """The sign-in page words the `reason` for the person. The message is for the server's log."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Attempt(BaseModel):
    """What a browser keeps while it is at the provider."""

    page: str
    state: _Random = Field(default_factory=secrets.token_urlsafe)
    nonce: _Random = Field(default_factory=secrets.token_urlsafe)
    verifier: _Random = Field(default_factory=secrets.token_urlsafe)


@dataclass(frozen=True)
class Person:
    name: str
    roles: list[str]
    groups: list[str]


@dataclass(frozen=True)
class Provider:
    public_url: str
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    grants: Mapping[str, Sequence[str]]
    """For each of the provider's groups, the roles and `group:NAME` entries that it gives."""
    scopes: str
    name_claim: str
    groups_claim: str
    session_life: timedelta

    async def address_for(self, attempt: Attempt, *, ask_again: bool) -> str:
        """Where to send the browser. With `ask_again`, the provider does not reuse the account that is signed in."""
        client = self._client()
        with _exchange():
            if "authorization_endpoint" not in await client.load_server_metadata():
                raise Refused("failed", f"{self.issuer} is not an OpenID provider. Check LEDGERFLOW_OIDC_ISSUER.")
            made = await client.create_authorization_url(
                self.public_url + CALLBACK_PATH,
                state=attempt.state,
                nonce=attempt.nonce,
                code_verifier=attempt.verifier,
                **({"prompt": "login"} if ask_again else {}),
            )
        return str(made["url"])

    async def person_for(self, attempt: Attempt, code: str) -> Person:
        """Trades the code that the browser brought back."""
        client = self._client()
        with _exchange():
            token = await client.fetch_access_token(
                self.public_url + CALLBACK_PATH, code=code, code_verifier=attempt.verifier
            )
            claims = token["userinfo"] = await client.parse_id_token(token, attempt.nonce)
            if claims is None:
                raise Refused("failed", "The provider sent no ID token.")
            # A provider may leave these out of the ID token, and give them only when asked.
            if {self.name_claim, self.groups_claim} - set(claims) and "userinfo_endpoint" in client.server_metadata:
                claims = {**await client.userinfo(token=token), **claims}
        return self.person(claims)

    def person(self, claims: Mapping[str, Any]) -> Person:
        name, theirs = claims.get(self.name_claim), claims.get(self.groups_claim)
        if not name or not isinstance(name, str):
            raise Refused("failed", f"The provider gave no {self.name_claim!r}. Check LEDGERFLOW_OIDC_NAME_CLAIM.")
        # Approvals name people, so nobody may choose the name that they sign in under.
        if self.name_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise Refused("failed", f"The provider has not verified the address {name!r}.")
        theirs = [one for one in (theirs if isinstance(theirs, list) else [theirs]) if isinstance(one, str)]
        given = {entry for group in theirs for entry in self.grants.get(group, ())}
        if not (roles := [role for role in ROLES if role in given]):
            raise Refused(
                "unmapped",
                f"LEDGERFLOW_OIDC_GROUPS gives {name!r} no role. Their claim {self.groups_claim!r} has {theirs[:50]}.",
            )
        return Person(name, roles, sorted(entry.removeprefix(_GROUP) for entry in given - set(ROLES)))

    def _client(self) -> Any:
        """A new one reads the provider's addresses and keys again, so it notices an outage or a new key at once."""
        from authlib.integrations.starlette_client import OAuth

        return OAuth().register(
            "provider",
            client_id=self.client_id,
            client_secret=self.client_secret,
            server_metadata_url=f"{self.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": self.scopes, "code_challenge_method": "S256", "timeout": TIMEOUT_SECONDS},
        )


@contextlib.contextmanager
def _exchange() -> Iterator[None]:
    from authlib.common.errors import AuthlibBaseError

    try:
        yield
    except (httpx2.HTTPError, json.JSONDecodeError) as error:
        raise Refused("unavailable", f"The provider did not answer properly: {error!r}") from None
    except AuthlibBaseError as error:
        raise Refused("failed", f"The exchange with the provider failed: {error}") from None


def from_settings() -> Provider | None:
    """None if single sign-on is not set up. Raises if it is set up wrongly."""
    if not any(settings.get(f"OIDC_{name}") for name in ("ISSUER", "CLIENT_ID", "CLIENT_SECRET", "GROUPS")):
        return None
    issuer = _required("OIDC_ISSUER", "the provider's address, such as https://login.example.com")
    address = urlsplit(issuer)
    if address.scheme != "https" and not (address.scheme == "http" and address.hostname in _LOOPBACK):
        raise LedgerflowError("LEDGERFLOW_OIDC_ISSUER must begin with https://, since the client's secret goes there.")
    if not 0 < (hours := settings.number("OIDC_SESSION_HOURS", 8)) <= MAX_SESSION_HOURS:
        raise LedgerflowError(f"LEDGERFLOW_OIDC_SESSION_HOURS must be above 0, and at most {MAX_SESSION_HOURS}.")
    scopes = ["openid", *(settings.get("OIDC_SCOPES") or "email profile").replace(",", " ").split()]
    return Provider(
        public_url=settings.public_url() or _required("PUBLIC_URL", "the address at which people open the workbench"),
        issuer=issuer,
        client_id=_required("OIDC_CLIENT_ID", "the id under which the provider knows this workbench"),
        client_secret=_required("OIDC_CLIENT_SECRET", "the secret that the provider issued with that id"),
        grants=_grants(_required("OIDC_GROUPS", f"what the provider's groups give, such as {_EXAMPLE}")),
        scopes=" ".join(dict.fromkeys(scopes)),
        name_claim=settings.get("OIDC_NAME_CLAIM") or "email",
        groups_claim=settings.get("OIDC_GROUPS_CLAIM") or "groups",
        session_life=timedelta(hours=hours),
    )


def _required(name: str, meaning: str) -> str:
    if value := settings.get(name):
        return value
    raise LedgerflowError(f"Single sign-on needs LEDGERFLOW_{name}. Set it to {meaning}.")


def _grants(text: str) -> dict[str, list[str]]:
    try:
        grants = TypeAdapter(dict[str, list[str]]).validate_json(text)
    except ValidationError:
        raise LedgerflowError(f"LEDGERFLOW_OIDC_GROUPS must be JSON such as {_EXAMPLE}.") from None
    for group, entries in grants.items():
        for entry in entries:
            if entry not in ROLES and not (entry.startswith(_GROUP) and entry != _GROUP):
                raise LedgerflowError(
                    f"LEDGERFLOW_OIDC_GROUPS gives {group!r} the unknown role {entry!r}. "
                    f"{suggest(entry, ROLES, 'roles')} Write an approver group as group:NAME."
                )
    return grants
