"""Finds the psycopg connection inside the caller's own, so that a start joins the caller's transaction."""

import asyncio
import contextlib
import inspect
from typing import Any, cast

import psycopg

from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.postgres.database import Connection

_ACCEPTED = "conn= takes a psycopg 3 connection, or a SQLAlchemy connection or session that uses one."


class Bridge:
    """Lets a blocking cursor, in a thread, run its statements on an async connection, in that connection's loop.

    psycopg's cursors do no I/O of their own: they hand a generator to their connection's `wait`.
    """

    lock = contextlib.nullcontext()

    def __init__(self, conn: psycopg.AsyncConnection[Any]) -> None:
        self._conn, self._loop = conn, asyncio.get_running_loop()
        self.usable = True  # Cleared when the caller is cancelled, so that nothing is written after its rollback.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._conn, name)

    def wait(self, generator: Any) -> Any:
        async def drive() -> Any:
            async with self._conn.lock:
                if not self.usable:
                    raise asyncio.CancelledError
                return await self._conn.wait(generator)

        return asyncio.run_coroutine_threadsafe(drive(), self._loop).result()


def blocking(conn: Any) -> Connection | None:
    if conn is None or isinstance(conn, psycopg.Connection | Bridge):
        return cast("Connection | None", conn)
    if inspect.iscoroutinefunction(getattr(conn, "commit", None)):
        raise InvalidInput("conn= is an async connection. Pass it to AsyncClient, not to Client.")
    if callable(getattr(conn, "connection", None)):  # A SQLAlchemy session.
        conn = conn.connection()
    driver = getattr(getattr(conn, "connection", None), "driver_connection", None)
    if not isinstance(driver, psycopg.Connection):
        raise InvalidInput(_ACCEPTED)
    if not conn.in_transaction():
        conn.begin()  # Or SQLAlchemy would think that there is nothing to commit.
    return driver


async def bridged(conn: Any) -> Bridge | None:
    """None if `conn` is not async."""
    if not inspect.iscoroutinefunction(getattr(conn, "commit", None)):
        return None
    if not isinstance(conn, psycopg.AsyncConnection):
        if not hasattr(conn, "get_raw_connection") and hasattr(conn, "connection"):  # A SQLAlchemy session.
            conn = await conn.connection()
        if hasattr(conn, "get_raw_connection"):
            if not conn.in_transaction():
                await conn.begin()
            conn = (await conn.get_raw_connection()).driver_connection
    if not isinstance(conn, psycopg.AsyncConnection):
        raise InvalidInput(_ACCEPTED)
    return Bridge(conn)
