"""The one policy for database errors: which pass by themselves, and which belong to the row that caused them.

An outage is waited out by every process. Contention is waited out by the one run that met it. Any other error
would only come again, so its row is set aside (see `set_aside.py`).
"""

import psycopg

from ledgerflow.common.errors import LedgerUnavailable

# SQLSTATEs, or their two-character classes.
_CONTENTION = (
    "40",  # A deadlock or a serialisation failure.
    "53200",  # Out of memory, which one large write may cause.
    "55P03",  # A lock was not granted in time.
    "57014",  # The statement was cancelled, or passed the server's statement_timeout.
)
_OUTAGES = (
    "08",  # The connection failed. Poolers report their own troubles here too.
    "25006",  # Read-only, as in a failover.
    "25P03",  # The session sat idle in a transaction for too long.
    "25P04",  # The transaction took too long.
    "26000",  # A prepared statement is gone. psycopg drops them all after a rollback of its own.
    "28",  # The login was refused, as while a password is rotated.
    "3D000",  # No such database, schema or table, or no right to it, as during a restore.
    "3F000",
    "42501",
    "42P01",
    "53",  # The disk is full, or there are too many connections.
    "57",  # A shutdown, a crash or a start.
    "58",  # An I/O error.
)


def is_contention(error: BaseException | None) -> bool:
    return isinstance(error, psycopg.Error) and (error.sqlstate or "").startswith(_CONTENTION)


def is_outage(error: BaseException | None) -> bool:
    if not isinstance(error, psycopg.Error) or is_contention(error):
        return False
    if error.sqlstate is None:  # The server never answered.
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(_OUTAGES)


def passes(error: BaseException | None) -> bool:
    """Whether the same work may succeed later, with nothing changed."""
    return isinstance(error, LedgerUnavailable) or is_outage(error) or is_contention(error)


def describe(error: BaseException) -> str:
    """Safe to store and show: an error's message may quote the values in a row."""
    sqlstate = error.sqlstate if isinstance(error, psycopg.Error) else None
    return type(error).__name__ + (f" (SQLSTATE {sqlstate})" if sqlstate else "")


def unavailable(error: psycopg.Error) -> LedgerUnavailable:
    cause = str(error).strip().partition("\n")[0]
    if error.sqlstate is None:
        return LedgerUnavailable(
            f"Cannot reach the ledger's database: {cause}. Check LEDGERFLOW_DATABASE_URL and that Postgres is running."
        )
    return LedgerUnavailable(
        f"The ledger's database cannot do this now: {cause} (SQLSTATE {error.sqlstate}). "
        "Try again, and look at Postgres if it lasts."
    )
