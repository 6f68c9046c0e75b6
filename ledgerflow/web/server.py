"""Runs the application under uvicorn."""

import socket

import uvicorn

from ledgerflow.client import Client
from ledgerflow.common.errors import LedgerflowError
from ledgerflow.web.app import create_app
from ledgerflow.web.connection import Connection

SHUTDOWN_SECONDS = 3


def listen(host: str, port: int) -> socket.socket:
    try:
        sock = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise LedgerflowError(f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port.") from None
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Accepted connections inherit it.
    return sock


class Server(uvicorn.Server):
    def __init__(self, client: Client) -> None:
        self._app = create_app(client)
        config = uvicorn.Config(
            self._app,
            http=Connection,
            log_config=None,
            access_log=False,
            ws="none",
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app.state.streams.close()  # They would never end by themselves. Their clients resume elsewhere.
        await super().shutdown(sockets)
