"""Signing a browser in and out."""

import base64
import logging
from datetime import timedelta
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from ledgerflow.common.errors import InvalidInput, LedgerUnavailable
from ledgerflow.models.stores import tokens
from ledgerflow.models.stores.tokens import Identity
from ledgerflow.web import access, forms, oidc, shapes, signin
from ledgerflow.web.access import COOKIE, Anyone, ScopedClient, TheClient
from ledgerflow.web.replies import Json, NotSignedIn

log = logging.getLogger(__name__)
ATTEMPT_COOKIE = "ledgerflow_signin_"  # Followed by the attempt's state, so that each tab has its own.
ATTEMPT_LIFE = timedelta(minutes=15)

router = access.router("sessions")
open_router = access.router("sessions", open=True)


def _session(who: Identity, secret: str | None) -> Json:
    csrf = secret and access.csrf_token(secret)
    limits = {"workflows": who.workflows, "tenants": who.tenants}
    return Json({"name": who.name, "roles": who.roles, "groups": who.groups, **limits, "csrf": csrf})


def _set_cookie(response: Response, request: Request, name: str, value: str, life: timedelta, path: str = "/") -> None:
    secure = request.scope["scheme"] == "https" or (request.app.state.public_url or "").startswith("https:")
    seconds = int(life.total_seconds())
    response.set_cookie(name, value, max_age=seconds, path=path, httponly=True, samesite="lax", secure=secure)


def _with_cookie(response: Response, request: Request, secret: str, life: timedelta = tokens.SESSION_LIFE) -> Response:
    _set_cookie(response, request, COOKIE, secret, life)
    return response


def _back_to(page: str, reason: str) -> Response:
    """The workbench shows its sign-in form there, and says why."""
    address = urlsplit(page)
    query = "&".join(filter(None, [address.query, f"signin={reason}"]))
    return RedirectResponse(address._replace(query=query).geturl(), 303)


@router.get("/api/session", response_model=shapes.Session)
async def get_session(who: Anyone, request: Request) -> Json:
    """Who the credential stands for."""
    return _session(who, None if "authorization" in request.headers else request.cookies.get(COOKIE))


@open_router.post("/api/session", response_model=shapes.Session)
def sign_in(request: Request, client: TheClient, form: forms.SignIn) -> Response:
    """Trade a token for a session cookie."""
    secret = client.tokens.open_session(form.token.strip(), tokens.BEARER)
    if secret is None or (who := client.tokens.identify(secret, tokens.SESSION)) is None:
        raise NotSignedIn("The token is unknown, revoked or expired. `ledgerflow token create` makes a new one.")
    return _with_cookie(_session(who, secret), request, secret)


@router.delete("/api/session", status_code=204)
def sign_out(_: Anyone, request: Request, client: ScopedClient) -> Response:
    client.tokens.close_session(request.cookies.get(COOKIE, ""))
    response = Response(status_code=204)
    response.delete_cookie(COOKIE, httponly=True)
    return response


@open_router.get(signin.PATH, include_in_schema=False)
def follow_link(request: Request, client: TheClient, code: str = "", next: str = "/") -> Response:
    page = signin.local(next)
    if secret := client.tokens.open_session(code, tokens.LINK):
        return _with_cookie(RedirectResponse(page, 303), request, secret)
    if client.tokens.identify(request.cookies.get(COOKIE, ""), tokens.SESSION) is None:
        return _back_to(page, "expired")
    return RedirectResponse(page, 303)


@open_router.get("/api/sign-in-options", response_model=shapes.SignInOptions)
async def get_sign_in_options(request: Request) -> Json:
    """How a browser can sign in, besides with a token. It needs no credential."""
    provider: oidc.Provider | None = request.app.state.provider
    return Json({"sso": provider and provider.public_url + oidc.START_PATH})


@open_router.get(oidc.START_PATH, include_in_schema=False)
async def leave_for_provider(request: Request, next: str = "/", ask_again: bool = False) -> Response:
    attempt = oidc.Attempt(page=signin.local(next))
    try:
        response = RedirectResponse(await _provider(request).address_for(attempt, ask_again=ask_again), 303)
    except oidc.Refused as refusal:
        return _refused(attempt.page, refusal)
    kept = base64.urlsafe_b64encode(attempt.model_dump_json().encode()).decode()
    _set_cookie(response, request, ATTEMPT_COOKIE + attempt.state, kept, ATTEMPT_LIFE, oidc.CALLBACK_PATH)
    return response


@open_router.get(oidc.CALLBACK_PATH, include_in_schema=False)
async def return_from_provider(
    request: Request, client: TheClient, state: str = "", code: str = "", error: str = ""
) -> Response:
    try:
        # Only the browser that began this attempt has the cookie, so nobody can sign another person's browser in.
        kept = base64.urlsafe_b64decode(request.cookies.get(ATTEMPT_COOKIE + state, ""))
        attempt = oidc.Attempt.model_validate_json(kept)
    except ValueError:
        return _back_to("/", "denied" if error == "access_denied" else "stale")
    page = signin.local(attempt.page)
    try:
        if error:
            raise oidc.Refused(
                "denied" if error == "access_denied" else "failed", f"The provider said {error[:100]!r}."
            )
        provider = _provider(request)
        person = await provider.person_for(attempt, code)
        secret = await run_in_threadpool(
            client.tokens.create_session,
            person.name,
            roles=person.roles,
            groups=person.groups,
            life=provider.session_life,
        )
        response = _with_cookie(RedirectResponse(page, 303), request, secret, provider.session_life)
    except oidc.Refused as refusal:
        response = _refused(page, refusal)
    except (InvalidInput, LedgerUnavailable) as cause:
        response = _refused(page, oidc.Refused("failed", str(cause)))
    response.delete_cookie(ATTEMPT_COOKIE + attempt.state, path=oidc.CALLBACK_PATH)
    return response


def _provider(request: Request) -> oidc.Provider:
    provider: oidc.Provider | None = request.app.state.provider
    if provider is None:
        raise oidc.Refused("failed", "Single sign-on is not set up on this server. See LEDGERFLOW_OIDC_ISSUER.")
    return provider


def _refused(page: str, refusal: oidc.Refused) -> Response:
    log.warning("A sign-in was refused (%s). %s", refusal.reason, refusal)
    return _back_to(page, refusal.reason)
