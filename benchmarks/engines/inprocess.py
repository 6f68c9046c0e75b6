"""Drives a library that has no queue, so it too can be measured in one or more worker processes.

Each worker serves a local Client over a Unix socket. A batch costs one message per worker.
"""

import itertools
from multiprocessing import connection

from benchmarks import common


def _socket(index):
    return str(common.scratch() / f"worker{index}.sock")


def serve(index, client):
    handles = []
    with connection.Listener(_socket(index)) as listener:
        common.ready()
        link = listener.accept()
        while True:
            match link.recv():
                case "submit", flow, args, count:
                    first = len(handles)
                    handles += client.submit(flow, args, count)
                    link.send(range(first, len(handles)))
                case "wait", keys:
                    link.send(client.wait([handles[key] for key in keys]))
                case "signal", key:
                    link.send(client.signal(handles[key]))


class Client:
    def __init__(self, workers):
        self._links = [connection.Client(_socket(index)) for index in range(workers)]

    def submit(self, flow, args, count):
        for index, link in enumerate(self._links):
            link.send(("submit", flow, args, len(range(index, count, len(self._links)))))
        return [(link, key) for link in self._links for key in link.recv()]

    def wait(self, handles):
        groups = [(link, [key for _, key in group]) for link, group in itertools.groupby(handles, lambda h: h[0])]
        for link, keys in groups:
            link.send(("wait", keys))
        return [result for link, _ in groups for result in link.recv()]

    def signal(self, handle):
        link, key = handle
        link.send(("signal", key))
        link.recv()
