"""The real HTTP server, in a thread of the test's own process."""

import contextlib
import threading

from ledgerflow.web.server import Server, listen
from tests.support.cluster import until


@contextlib.contextmanager
def serving(client):
    """Gives the base URL."""
    server = Server(client)
    with listen("127.0.0.1", 0) as sock:
        url = f"http://127.0.0.1:{sock.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([sock],), daemon=True)
        thread.start()
        try:
            until(lambda: server.started)
            yield url
        finally:
            server.should_exit = True
            thread.join()
