"""Private Postgres and Redis servers: on loopback, with a generated password, and their data in one folder."""

import abc
import json
import os
import secrets
import shutil
import signal
import socket
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self
from urllib.parse import quote

from ledgerflow.common.errors import LedgerflowError
from ledgerflow.stack.child import Child
from ledgerflow.stack.folders import closed_parent, give_to_postgres, locked, make_folder, postgres_user, write_private
from ledgerflow.stack.programs import postgres_bin, redis_server, server_environment

HOST = "127.0.0.1"
# Below the ephemeral range, so that no outgoing connection takes a stopped server's port.
PORTS = range(20_000, 32_000)
START_SECONDS = 120
STOP_SECONDS = 30
LOCK_SECONDS = 10


def port_is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError):
        return False
    return True


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def free_port(preferred: int = 0) -> int:
    """A loopback port that nothing listens on: `preferred`, if that is free."""
    port = preferred
    for _ in PORTS:
        if port and port_is_free(port):
            return port
        port = secrets.choice(PORTS)
    raise LedgerflowError(f"Cannot listen on {HOST} at any port from {PORTS.start} to {PORTS.stop}.")


class Server(abc.ABC):
    """Keeps its data, its password and (if it is free) its port in `folder`, across restarts."""

    name: str

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).resolve()
        self.log = self.folder / f"{self.name}.log"
        self.port = 0
        self._password = ""
        self._child: Child | None = None
        self.addressed = threading.Event()  # Its address is known, though it may not answer yet.

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        if self._child is None:
            raise LedgerflowError(f"This {self.name} server has not been started. Call start() first.")
        return self._child.pid

    def alive(self) -> bool:
        return self._child is not None and self._child.alive()

    def start(self) -> None:
        """Returns once it accepts connections."""
        if self.alive():
            return
        make_folder(self.folder)
        busy = f"Another {self.name} server is using {self.folder}. Stop it, or choose another folder."
        # The server inherits the lock, so it is held until the last of its processes has gone.
        with locked(self.folder / f"{self.name}.lock", patience=LOCK_SECONDS, busy=busy) as lock:
            saved = self.folder / f"{self.name}.json"
            self._password, self.port = json.loads(saved.read_text()) if saved.exists() else (secrets.token_hex(16), 0)
            while True:
                self.port = free_port(self.port)
                write_private(saved, json.dumps([self._password, self.port]))
                self.addressed.set()
                self._child = self._launch(lock.fileno())
                if self._became_ready(self._child):
                    return
                if port_is_free(self.port):  # Otherwise another program took the port just before it could.
                    raise LedgerflowError(f"{self.name} did not start. {self.log} ends:\n{self._child.log_tail(5)}")

    def stop(self) -> None:
        if self._child:
            self._child.stop(STOP_SECONDS)

    def crash(self) -> None:
        """kill -9 of all its processes."""
        if self._child:
            self._child.kill()

    def _became_ready(self, child: Child) -> bool:
        deadline, ready = time.monotonic() + START_SECONDS, False
        try:
            while child.alive() and time.monotonic() < deadline and not (ready := self._ready()):
                time.sleep(0.005)
        finally:
            if not ready:
                child.kill()
        return ready

    @abc.abstractmethod
    def _launch(self, lock: int) -> Child: ...

    @abc.abstractmethod
    def _ready(self) -> bool: ...


class Postgres(Server):
    """Durable (fsync and synchronous commit) unless `settings` says otherwise."""

    name = "postgres"

    def __init__(self, folder: str | Path, *, settings: Mapping[str, str] | None = None) -> None:
        super().__init__(folder)
        self.settings = {"max_connections": "200", **(settings or {})}
        self._data = self.folder / "postgres"

    @property
    def url(self) -> str:
        return self._url_of("postgres")

    @property
    def is_new(self) -> bool:
        return not self._data.exists()

    def create_database(self, name: str, template: str | None = None) -> str:
        """Returns the new database's address."""
        import psycopg
        from psycopg.sql import SQL, Identifier

        # Not the default, template1, which cannot be copied while anything is connected to it.
        statement = SQL("CREATE DATABASE {} TEMPLATE {}").format(Identifier(name), Identifier(template or "template0"))
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(statement)
        return self._url_of(name)

    def _url_of(self, database: str) -> str:
        return f"postgresql://postgres:{self._password}@{HOST}:{self.port}/{quote(database, safe='')}"

    def _launch(self, lock: int) -> Child:
        if closed := closed_parent(self.folder):
            raise LedgerflowError(
                f"Postgres cannot run as root, and the user nobody cannot pass through {closed} to {self.folder}. "
                "Choose a folder elsewhere, such as one from ledgerflow.stack.scratch_folder()."
            )
        if self.is_new:
            self._initialise(lock)
        programs = postgres_bin(int((self._data / "PG_VERSION").read_text()))
        (self._data / "postmaster.pid").unlink(missing_ok=True)  # Stale, since we hold the lock.
        settings = {**self.settings, "listen_addresses": HOST, "port": self.port, "unix_socket_directories": ""}
        options = [f"--{name}={value}" for name, value in settings.items()]
        return self._run([programs / "postgres", "-D", self._data, *options], lock)

    def _initialise(self, lock: int) -> None:
        initdb = postgres_bin() / "initdb"
        draft = self.folder / "postgres.new"  # An interrupted initdb must not pass for a database.
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(0o700)
        write_private(draft / "password", self._password)
        give_to_postgres(draft)
        give_to_postgres(draft / "password")
        options = ["--username=postgres", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        if self.settings.get("fsync") == "off":
            options.append("--no-sync")
        with self._run([initdb, "-D", draft / "data", "--pwfile", draft / "password", *options], lock) as child:
            if child.wait(START_SECONDS) != 0:
                raise LedgerflowError(f"Could not create a database in {self.folder}:\n{child.log_tail(5)}")
        (draft / "data").rename(self._data)
        shutil.rmtree(draft)

    def _run(self, argv: list[str | Path], lock: int) -> Child:
        # SIGINT is the fast shutdown; after SIGTERM Postgres would wait for every client to leave.
        return Child(
            argv, server_environment(), self.log, "/", stop_signal=signal.SIGINT, pass_fds=[lock], **postgres_user()
        )

    def _ready(self) -> bool:
        try:
            return (self._data / "postmaster.pid").read_bytes().rstrip().endswith(b"\nready")
        except FileNotFoundError:
            return False


class Redis(Server):
    """Stock settings: a snapshot now and then, and one on a clean stop."""

    name = "redis"

    @property
    def url(self) -> str:
        return f"redis://:{self._password}@{HOST}:{self.port}/0"

    def discard_snapshots(self) -> None:
        """Delete what it has saved, so that it starts empty."""
        for snapshot in self.folder.glob("*.rdb"):
            snapshot.unlink()

    def _launch(self, lock: int) -> Child:
        program, config = redis_server(), self.folder / "redis.conf"
        # Redis and Valkey cannot read each other's snapshots.
        write_private(
            config, f"bind {HOST}\nport {self.port}\nrequirepass {self._password}\ndbfilename {program.name}.rdb\n"
        )
        self._log_start = os.path.getsize(self.log) if self.log.exists() else 0
        return Child([program, config], server_environment(), self.log, self.folder, pass_fds=[lock], umask=0o077)

    def _ready(self) -> bool:
        # Asking the port instead would hand the password to any program that had just taken it.
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return b"Ready to accept connections" in log.read()
