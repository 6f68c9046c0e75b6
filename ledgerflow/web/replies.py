"""How documents and errors are sent. Every error is `{"error": {"code", "message"}}`."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from starlette.exceptions import HTTPException

from ledgerflow.common import errors
from ledgerflow.common.phrases import said
from ledgerflow.models.values.redaction import scrub

PAGE = Path(__file__).with_name("static") / "index.html"


class NotSignedIn(errors.LedgerflowError):
    code = "not_signed_in"


class MalformedBody(errors.LedgerflowError):
    code = "malformed_body"


class NotJson(errors.LedgerflowError):
    code = "unsupported_media_type"


_STATUSES = (
    (NotSignedIn, 401),
    (errors.NotAllowed, 403),
    (errors.NotFound, 404),
    (errors.InvalidState | errors.RunFailed, 409),
    (errors.PayloadTooLarge, 413),
    (NotJson, 415),
    (errors.InvalidInput | errors.BuildError, 422),
    (errors.LedgerUnavailable, 503),
)
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}


def encode(data: Any) -> bytes:
    # Payloads may hold lone surrogates, which pydantic and orjson refuse. Here each becomes its JSON escape.
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return encode(content)


def problem(status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> Json:
    return Json({"error": {"code": code, "message": message}}, status, headers or _HEADERS.get(status))


def refusal(error: errors.InvalidInput) -> dict[str, Any]:
    """Its message, and what the workbench needs to say it in another language."""
    message = said(error)
    found = {"message": message, "detail": error.detail, "phrase": message.values and message.document()}
    return {name: value for name, value in found.items() if value or name == "message"}


def _wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith("/api/")


async def _refused(request: Request, error: errors.LedgerflowError) -> Response:
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 400)
    if status == 503 and request.method == "GET" and _wants_page(request):
        # Someone followed a sign-in link. The workbench tells of the outage, and the browser asks again by itself.
        return FileResponse(PAGE, status, {"Refresh": "3"})
    if status == 503 and not hasattr(request.state, "identity"):
        # The cause names the database's host and user, which are not for strangers.
        return problem(status, error.code, "The ledger's database is not available. `ledgerflow doctor` says why.")
    if isinstance(error, errors.InvalidInput):
        return Json({"error": {"code": error.code, **refusal(error)}}, status)
    return problem(status, error.code, scrub(str(error)) if status == 503 else str(error))


async def _invalid(request: Request, error: RequestValidationError) -> Json:
    """Names the fields but never repeats their values, which may be secret."""
    found = [f"{'.'.join(str(part)[:80] for part in one['loc'])}: {one['msg'][:300]}" for one in error.errors()[:5]]
    return problem(422, errors.InvalidInput.code, f"The request does not fit. {'; '.join(found)}. See /openapi.json.")


async def _http(request: Request, error: HTTPException) -> Json:
    phrase = HTTPStatus(error.status_code).phrase
    message = f"{phrase}: {request.method} {request.scope['path'][:200]}. /openapi.json lists the routes."
    return problem(error.status_code, phrase.lower().replace(" ", "_"), message, error.headers)


async def _bug(request: Request, error: Exception) -> Json:
    return problem(500, "internal_error", "The server failed. Its log has the details.")


def handle_errors(app: FastAPI) -> None:
    app.exception_handler(errors.LedgerflowError)(_refused)
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(HTTPException)(_http)
    app.exception_handler(Exception)(_bug)
