"""Why a model request failed, as a stable code."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from ledgerflow.worker.gateway.usage import Usage

MAX_MESSAGE_CHARS = 2000

_QUOTA = re.compile(r"insufficient[_ ](quota|balance|credits)|billing_hard_limit|credit balance is too low")
_OVERFLOW = re.compile(
    r"context[_ ](length|window|size)|(prompt|input) is too long|request too large|too many (input )?tokens\b(?! per)"
    r"|input token count.{0,40}exceeds|reduce the length of the messages"
)
_FILTERED = re.compile(r"content_filter|content_policy_violation|data_inspection_failed")
_RATE_LIMIT = re.compile(r"rate[_ -]limit")


class ModelError(Exception):
    """A request that gave no usable reply.

    `retryable` says that the same request may succeed later, after `retry_after` seconds if the provider gave a time.
    `adapted` says that the endpoint rejected an optional feature, which the next request will do without.
    `text` is what the model wrote before it was cut off, or the tool call that the provider threw out.
    `complaint` is the provider's own error text, without our words around it.
    """

    def __init__(
        self,
        code: str,
        message: str,
        retryable: bool = False,
        retry_after: float | None = None,
        usage: Usage | None = None,
        raw: Any = None,
        *,
        status: int | None = None,
        text: str = "",
        complaint: str = "",
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.retryable = retryable
        self.retry_after = retry_after
        self.usage = usage
        self.raw = raw
        self.status = status
        self.text = text
        self.complaint = complaint
        self.adapted = False
        self.cost: float | None = None
        self.seconds = 0.0

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    def conceal(self, secret: str) -> None:
        """Remove the API key, which some endpoints echo, and only then shorten the message."""
        if secret:
            # A dummy key such as "x" is matched as a whole word, or it would garble the text.
            pattern = re.compile(re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)")
            self.message, self.text, self.raw = _concealed([self.message, self.text, self.raw], pattern)
            self.complaint = _concealed(self.complaint, pattern)
        self.message = self.message[:MAX_MESSAGE_CHARS]
        self.args = (self.code, self.message)


class InvalidOutput(ModelError):
    """A reply that does not fit the output type. Its message says what is wrong, in words fit to send to the model."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__("invalid_output", message[:MAX_MESSAGE_CHARS], text=text)


def _concealed(value: Any, secret: re.Pattern[str]) -> Any:
    if isinstance(value, str):
        return secret.sub("[hidden]", value)
    if isinstance(value, list):
        return [_concealed(item, secret) for item in value]
    if isinstance(value, dict):
        return {_concealed(name, secret): _concealed(item, secret) for name, item in value.items()}
    return value


def provider_error(status: int, body: Any) -> ModelError:
    """Classify an error body. It may have come with HTTP 200, or in the middle of a stream."""
    details = _details(body)
    said = str(details.get("message") or details.get("detail") or body or "no message")
    metadata = details.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):
        said += f": {metadata['raw']}"  # A router's own message is only "Provider returned error".
    if details.get("param"):
        said += f" (parameter {details['param']})"
    inner = str(details.get("code"))
    meant = int(inner) if status == 200 and re.fullmatch(r"[45]\d\d", inner) else status
    code, cause, retryable = _classify(meant, f"{inner} {details.get('type')} {said}".lower())
    generation = str(details.get("failed_generation") or "")
    return ModelError(
        code, f"{cause} (HTTP {status}): {said}", retryable, status=status, text=generation, complaint=said
    )


def _details(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:  # Gemini puts its error in a list.
        body = body[0]
    if not isinstance(body, dict):
        return {}
    error = body.get("error") or body
    return error if isinstance(error, dict) else {"message": error}


def _classify(status: int, clues: str) -> tuple[str, str, bool]:
    if "tool_use_failed" in clues:
        return "model_bad_tool_call", "The provider threw out the model's tool call", False
    if "json_validate_failed" in clues:
        return "model_bad_reply", "The provider threw out the model's JSON", True
    if status == 402 or _QUOTA.search(clues):
        return "model_quota", "The account is out of quota; add credit, then retry", False
    if status == 429 and "request too large" not in clues:
        return "model_rate_limited", "The provider's rate limit was reached", True
    if status == 413 or _OVERFLOW.search(clues):
        return "model_context_overflow", "The request is too long for the model; shorten or split the prompt", False
    if _FILTERED.search(clues):
        return "model_refused", "The provider's content filter refused the request", False
    if status in (401, 403) or "api key not valid" in clues:
        return "model_auth", "The endpoint did not accept the API key; check it and its permissions", False
    if status in (408, 504):
        return "model_timeout", "The provider timed out", True
    if status in (409, 498) or status >= 500:
        return "model_unavailable", "The provider is unavailable", True
    if status == 404 or 300 <= status < 400:
        return "model_rejected", "No such model at this address; check the model's name and base URL", False
    if status >= 400:
        return "model_rejected", "The endpoint rejected the request", False
    if _RATE_LIMIT.search(clues):
        return "model_rate_limited", "The provider's rate limit was reached", True
    return "model_bad_reply", "The endpoint's answer is not a chat completion", True


def retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        if milliseconds := headers.get("retry-after-ms"):
            seconds = float(milliseconds) / 1000
        elif (value := headers.get("retry-after", "")).endswith("GMT"):
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        else:
            seconds = float(value)
    except ValueError:
        return None
    return max(0.0, seconds) if math.isfinite(seconds) else None
