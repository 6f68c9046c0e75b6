"""E-mail and chat services, through Apprise. Any part of a service's URL may be a credential."""

import contextlib
import logging
import re
from collections.abc import Iterator
from contextvars import ContextVar
from urllib.parse import unquote

import apprise

from ledgerflow.common.errors import InvalidInput
from ledgerflow.common.scrubbing import scrub
from ledgerflow.orchestrator.beat.messages import Message

TIMEOUT_SECONDS = 30
_ASSET = apprise.AppriseAsset(
    app_id="ledgerflow",
    app_desc="ledgerflow",
    app_url="",
    image_url_mask="",  # Or chat messages would load Apprise's icons from GitHub.
    image_url_logo="",
    http_redirects=False,
    service_timeout=TIMEOUT_SECONDS,
)
_diverted: ContextVar[list[logging.LogRecord] | None] = ContextVar("ledgerflow_apprise_log", default=None)


def _divert(record: logging.LogRecord) -> bool:
    if (records := _diverted.get()) is None:  # The host program's own use of Apprise.
        return logging.getLogger().isEnabledFor(record.levelno)
    records.append(record)
    return False


logging.getLogger("apprise").addFilter(_divert)
logging.getLogger("apprise").setLevel(logging.DEBUG)


@contextlib.contextmanager
def _private_log() -> Iterator[list[logging.LogRecord]]:
    """Apprise says only in its log why it failed, and quotes URLs there. In this block its lines reach no handler."""
    records: list[logging.LogRecord] = []
    token = _diverted.set(records)
    try:
        yield records
    finally:
        _diverted.reset(token)


def name_of(url: str) -> str:
    """The service that `url` is for."""
    with _private_log():
        service = apprise.Apprise.instantiate(url, asset=_ASSET) if url.isprintable() else None
    if service is None:
        raise InvalidInput(
            "Apprise cannot use this URL. It should look like mailtos://user:password@example.com?to=a@example.com "
            "or slack://TokenA/TokenB/TokenC, with special characters percent-encoded. "
            "https://appriseit.com/services/ has each service's form."
        )
    return str(service.service_name)


def send(url: str, message: Message) -> str | None:
    """What went wrong, if anything, in words that do not quote the URL."""
    with _private_log() as records:
        service = apprise.Apprise.instantiate(url, asset=_ASSET)
        if service is None:
            return "Apprise cannot use the channel's URL on this host."
        body_format = "markdown" if service.resolve_format("text") == "markdown" else "text"
        body = _as_markdown(message.body) if body_format == "markdown" else message.body
        with apprise.Apprise(service, asset=_ASSET).notify(body, message.title, body_format=body_format) as result:
            if result:
                return None
    cause = _cause(records, is_mail=service.service_name == "E-Mail") or result.status.name
    parts = re.split(r"[?&]\w+=|[/:@?&=,#]", url.partition("://")[2])
    return " ".join(scrub(cause, [*parts, *map(unquote, parts)]).split())[:300]


def _as_markdown(text: str) -> str:
    """For a service that takes nothing else, such as Teams. Apprise's own conversion would escape the links too."""
    return "\n\n".join(
        f"[{line}]({line})" if re.match("https?://", line) else re.sub(r"[\\*_`\[\]<>]", r"\\\g<0>", line)
        for line in text.splitlines()
        if line
    )


def _cause(records: list[logging.LogRecord], *, is_mail: bool) -> str | None:
    """A warning's detail says why a mail server refused. For other services it would quote the request."""
    details = [one.getMessage() for one in records if is_mail and str(one.msg).startswith("Socket Exception")]
    warnings = [one.getMessage() for one in records if one.levelno >= logging.WARNING]
    return next(iter(details + warnings), None)
