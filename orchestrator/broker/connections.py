"""Reaching Redis: its address, and which of its answers mean an outage."""

import logging
import time
from typing import Any
from urllib.parse import parse_qs, urlsplit

import redis
from kombu.utils.url import parse_url

from ledgerflow.common.errors import LedgerflowError

log = logging.getLogger(__name__)
SOCKET_SECONDS = 5  # Without it, publishing to a frozen Redis blocks for good.
RETRY_SECONDS = 0.5
# The server is there, but for now it is a replica, full, busy or unable to save. redis-py knows of LOADING itself.
_OUTAGES = {"READONLY", "UNBLOCKED", "MASTERDOWN", "NOREPLICAS", "OOM", "MISCONF", "BUSY"}
_CERTIFICATE_CHECKS = {"required", "optional", "none", "CERT_REQUIRED", "CERT_OPTIONAL", "CERT_NONE"}


class Connection(redis.Connection):
    """Hangs up on a server that cannot serve: after a failover, only a new connection reaches the new primary."""

    def read_response(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().read_response(*args, **kwargs)
        except redis.ResponseError as error:
            if error.status_code not in _OUTAGES:
                raise
            self.disconnect()  # type: ignore[no-untyped-call]
            raise redis.ConnectionError(str(error), status_code=error.status_code) from None


class SSLConnection(Connection, redis.SSLConnection):
    pass


def checked(url: str) -> str:
    """The address as kombu needs it. The errors never quote it, since it may hold a password."""
    if not url.startswith(("redis://", "rediss://")):
        raise LedgerflowError("LEDGERFLOW_BROKER_URL must be a redis:// or rediss:// address.")
    try:
        parts = urlsplit(url)
        _ = parts.port, int(parts.path.strip("/") or 0)
    except ValueError:
        raise LedgerflowError(
            "LEDGERFLOW_BROKER_URL is malformed. Write it as redis://:password@host:6379/0, "
            "with any / ? or # in the password percent-encoded."
        ) from None
    query = parse_qs(parts.query, keep_blank_values=True)
    if parts.scheme == "redis" and any(name.startswith("ssl_") for name in query):
        raise LedgerflowError("LEDGERFLOW_BROKER_URL has ssl_ parameters, so it must start with rediss://.")
    # kombu accepts any certificate if this is misspelt or missing.
    if not set(query.get("ssl_cert_reqs", ())) <= _CERTIFICATE_CHECKS:
        raise LedgerflowError("ssl_cert_reqs in LEDGERFLOW_BROKER_URL must be required, optional or none.")
    if parts.scheme == "rediss" and "ssl_cert_reqs" not in query:
        return f"{url}{'&' if parts.query else '?'}ssl_cert_reqs=required"
    return url


def tls_options(url: str) -> dict[str, Any]:
    return dict(parse_url(checked(url)).get("ssl") or {})


def client(url: str) -> redis.Redis:
    """A plain client, which reads the address as the Celery workers do."""
    parts, tls = parse_url(checked(url)), tls_options(url)
    pool = redis.ConnectionPool(
        connection_class=SSLConnection if tls else Connection,
        host=parts["hostname"] or "127.0.0.1",
        port=parts["port"] or 6379,
        db=int(str(parts["virtual_host"] or 0).strip("/")),
        username=parts["userid"],
        password=parts["password"],
        socket_timeout=SOCKET_SECONDS,
        socket_connect_timeout=SOCKET_SECONDS,
        protocol=2,  # A server that is too old for RESP3 must still be able to say how old it is.
        **tls,
    )
    return redis.Redis.from_pool(pool)


class Outage:
    """Logs that Redis is being waited for, every ten seconds at most."""

    def __init__(self) -> None:
        self._logged = float("-inf")

    def report(self, error: Exception) -> None:
        if time.monotonic() - self._logged > 10:
            self._logged = time.monotonic()
            log.warning("Waiting for Redis: %s", error)


outage = Outage()
