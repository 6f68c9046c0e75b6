"""A local payment service that counts charges and deduplicates nothing."""

import contextlib
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Payments(ThreadingHTTPServer):
    """POST /ORDER charges it, and GET /ORDER gives `charged`, `pending` or `none`. /ORDER?slow waits for `go_on`."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received, self.charged = [], []
        self.go_on = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def charges(self):
        return Counter(self.charged)

    def __exit__(self, *_):
        self.go_on.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        order, _, slow = self.path[1:].partition("?")
        self.server.received.append(order)
        if slow:
            self.server.go_on.wait()
        self.server.charged.append(order)
        self._reply("charged")

    def do_GET(self):
        order = self.path[1:]
        self._reply(
            "charged" if order in self.server.charged else "pending" if order in self.server.received else "none"
        )

    def _reply(self, text):
        with contextlib.suppress(ConnectionError):  # The caller may have been killed.
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
