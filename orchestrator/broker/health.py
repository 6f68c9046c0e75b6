"""Whether a Redis can serve as this ledger's broker."""

import contextlib
from collections.abc import Iterator

import redis

from ledgerflow.common.errors import LedgerflowError, LedgerUnavailable
from ledgerflow.common.service import BROKER_ERRORS
from ledgerflow.common.settings import OLDEST_REDIS
from ledgerflow.models.postgres.database import Database
from ledgerflow.orchestrator.broker import connections, names
from ledgerflow.orchestrator.broker.ownership import Identity, Ownership


def check_version(client: redis.Redis) -> None:
    with contextlib.suppress(redis.ResponseError):  # Some hosts turn INFO off.
        version = str(client.info("server")["redis_version"])
        if tuple(map(int, version.split(".")[:2])) < OLDEST_REDIS:
            raise LedgerflowError(
                f"Redis {version} is too old. Point LEDGERFLOW_BROKER_URL at Redis "
                f"{OLDEST_REDIS[0]}.{OLDEST_REDIS[1]} or later, or at Valkey."
            )


def try_write(client: redis.Redis) -> None:
    """A replica and a full server both answer PING."""
    client.set(f"{names.PREFIX}probe", "", px=1)


def problems(url: str, db: Database) -> Iterator[tuple[str, str]]:
    """The code and the message of each finding for `ledgerflow doctor`."""
    try:
        with connections.client(url) as client:
            check_version(client)
            try_write(client)
            if refusal := Ownership(client, Identity.read(db)).claim(dry_run=True).refusal:
                yield "broker_of_another_ledger", refusal
    except LedgerUnavailable:
        pass  # The checks of the ledger say so.
    except LedgerflowError as error:
        yield "no_broker", str(error)
    except BROKER_ERRORS as error:
        yield "no_broker", f"Cannot reach Redis, or write to it: {str(error).rstrip('.')}. Check LEDGERFLOW_BROKER_URL."
