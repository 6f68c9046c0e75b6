"""Signing a browser in and out."""

from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from ledgerflow.models.stores import tokens
from ledgerflow.models.stores.tokens import Identity
from ledgerflow.web import access, forms, shapes, signin
from ledgerflow.web.access import COOKIE, Anyone, ScopedClient, TheClient
from ledgerflow.web.replies import Json, NotSignedIn

router = access.router("sessions")
open_router = access.router("sessions", open=True)


def _session(who: Identity, secret: str | None) -> Json:
    csrf = secret and access.csrf_token(secret)
    limits = {"workflows": who.workflows, "tenants": who.tenants}
    return Json({"name": who.name, "roles": who.roles, "groups": who.groups, **limits, "csrf": csrf})


def _with_cookie(response: Response, request: Request, secret: str) -> Response:
    life, secure = int(tokens.SESSION_LIFE.total_seconds()), request.scope["scheme"] == "https"
    response.set_cookie(COOKIE, secret, max_age=life, httponly=True, samesite="lax", secure=secure)
    return response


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
        page = urlsplit(page)._replace(query="signin=expired").geturl()
    return RedirectResponse(page, 303)
