"""Records that nodes keep in a folder, outside the ledger. Each is one appending write, so kill -9 tears none."""

import json
import os
import time
from pathlib import Path


class Journal:
    """With no folder, it uses that of the cluster which started this process."""

    def __init__(self, folder=None):
        self._folder = folder

    def add(self, book, *record):
        with open(self._path(book), "ab", buffering=0) as file:
            file.write(json.dumps(record).encode() + b"\n")

    def read(self, book):
        path = self._path(book)
        return [tuple(json.loads(line)) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []

    def hold(self, gate, *record):
        """Note the arrival in the book `gate`, and wait there until the gate is opened."""
        self.add(gate, *record)
        while not self._path(f"{gate}-open").exists():
            time.sleep(0.05)

    def open(self, gate):
        self.add(f"{gate}-open")

    def _path(self, book):
        return Path(self._folder or os.environ["TEST_FOLDER"], f"{book}.jsonl")
