"""A loopback TCP proxy to one of a test's own servers. It can cut its clients off, or lose a commit's reply."""

import contextlib
import socket
import threading
from urllib.parse import urlsplit

HOST = "127.0.0.1"
WRITE = b'"rev":'  # Only a write to the ledger carries a run's row.
COMMITTED = b"Z\x00\x00\x00\x05I"  # Postgres is ready for a query, and in no transaction.


class Proxy:
    """`.url` is `url` by way of the proxy."""

    def __init__(self, url):
        self.port = urlsplit(url).port  # Where new connections go.
        self._listener = socket.create_server((HOST, 0))
        self.url = url.replace(f":{self.port}/", f":{self._listener.getsockname()[1]}/")
        self.replies_lost = 0
        self._to_lose = []
        self._lock = threading.Lock()
        self._sockets = set()
        self._connected = threading.Event()
        self._connected.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _hang_up(self._listener)
        self._listener.close()
        self.heal()

    def lose_reply(self, to=WRITE):
        """The next write that holds these bytes commits, but its sender sees the connection drop."""
        with self._lock:
            self._to_lose.append(to)

    def cut(self):
        """Nothing gets through, and nobody is told."""
        self._connected.clear()

    def heal(self):
        """The connections that were open are gone. New ones work."""
        _hang_up(*self._sockets.copy())
        self._connected.set()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection((HOST, self.port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.update((client, server))
            doomed = threading.Event()

            def request_passes(data):
                if self._to_lose and WRITE in data:
                    with self._lock:
                        if mark := next((mark for mark in self._to_lose if mark in data), None):
                            self._to_lose.remove(mark)
                            doomed.set()
                return True

            def reply_passes(data):
                lost = doomed.is_set() and data.endswith(COMMITTED)
                if lost:
                    with self._lock:
                        self.replies_lost += 1
                return not lost

            replies = threading.Thread(target=self._pump, args=(server, client, reply_passes), daemon=True)
            replies.start()
            self._pump(client, server, request_passes)
            replies.join()
            self._sockets.difference_update((client, server))

    def _pump(self, source, sink, passes):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and self._connected.wait() and passes(data):
                sink.sendall(data)
        _hang_up(source, sink)


def _hang_up(*sockets):
    for one in sockets:
        with contextlib.suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)
