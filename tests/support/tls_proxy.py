"""A reverse proxy on loopback that ends TLS, as one in front of `ledgerflow serve` would."""

import contextlib
import itertools
import socket
import socketserver
import ssl
import threading

import trustme

HOST = "127.0.0.1"


class TlsProxy(socketserver.ThreadingTCPServer):
    """Each request goes to the next of the ports in `forward_to`, with that server's address as its Host.

    `trust` is a context with which a client can verify it, and `served` lists each request's port and path.
    """

    daemon_threads = True
    request_queue_size = 128  # A browser asks for many scripts at once.

    def __init__(self):
        super().__init__((HOST, 0), _Request)
        authority = trustme.CA()
        self.tls, self.trust = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority.issue_cert(HOST).configure_cert(self.tls)
        authority.configure_trust(self.trust)
        self.url, self.served = f"https://{HOST}:{self.server_address[1]}", []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def forward_to(self, *ports):
        self.ports = itertools.cycle(ports)

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)


class _Request(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), self.server.tls.wrap_socket(self.request, server_side=True) as client:
            with client.makefile("rb") as incoming:
                head = list(itertools.takewhile(bytes.strip, incoming))
                headers = dict(line.lower().split(b":", 1) for line in head[1:])
                body = incoming.read(int(headers.get(b"content-length", 0)))
            if head:
                self._forward(client, head, body)

    def _forward(self, client, head, body):
        port = next(self.server.ports)
        self.server.served.append((port, head[0].split()[1].decode().partition("?")[0]))
        kept = [line for line in head if not line.lower().startswith((b"host:", b"connection:"))]
        added = f"Host: {HOST}:{port}\r\nX-Forwarded-Proto: https\r\nConnection: close\r\n\r\n"
        with socket.create_connection((HOST, port)) as server:
            server.sendall(b"".join(kept) + added.encode() + body)
            while chunk := server.recv(65536):
                client.sendall(chunk)
