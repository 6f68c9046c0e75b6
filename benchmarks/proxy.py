"""Adds a delay to each round trip on loopback: `python -m benchmarks.proxy PORT TARGET_PORT MILLISECONDS`.

It uses threads, because an event loop rounds its timers up to whole milliseconds.
"""

import contextlib
import socket
import sys
import threading
import time


def relay(source, sink, delay):
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with contextlib.suppress(OSError):
        while data := source.recv(2**18):
            if delay:
                time.sleep(delay)
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def serve(port, target_port, delay):
    with socket.create_server(("127.0.0.1", port), backlog=1024) as listener:
        while True:
            client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", target_port))
            for args in ((client, server, delay), (server, client, 0)):
                threading.Thread(target=relay, args=args, daemon=True).start()


if __name__ == "__main__":
    serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]) / 1000)
