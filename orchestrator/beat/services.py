"""E-mail and chat services, through Apprise. Any part of a service's URL may be a credential."""

import logging
import re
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
logging.getLogger("apprise").propagate = False  # Its lines quote URLs.


def name_of(url: str) -> str:
    """The service that `url` is for."""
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
    service = apprise.Apprise.instantiate(url, asset=_ASSET)
    if service is None:
        return "Apprise cannot use the channel's URL on this host."
    sender = apprise.Apprise(service, asset=_ASSET)
    with sender.notify(message.body, message.title, body_format="text", log_level=logging.WARNING) as result:
        if result:
            return None
        cause = next((entry.message for entry in result.logs()), result.status.name)
    parts = re.split(r"[/:@?&=,#]", url.partition("://")[2])
    return " ".join(scrub(cause, [*parts, *map(unquote, parts)]).split())[:300]
