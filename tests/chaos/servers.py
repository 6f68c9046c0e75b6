"""What can be done to a test's own Postgres and Redis while they are up."""

import contextlib
import json
import shutil
import socket
import subprocess
import time
from urllib.parse import urlsplit

import psycopg

from ledgerflow.stack import Postgres, Redis
from ledgerflow.stack.folders import give_to_postgres, make_folder, postgres_user
from ledgerflow.stack.programs import postgres_bin, server_environment
from ledgerflow.stack.servers import HOST, free_port
from tests.support.cluster import until


def _configure(conn, name, value):
    conn.execute(f"ALTER SYSTEM SET {name} = '{value}'")
    conn.execute("SELECT pg_reload_conf()")


@contextlib.contextmanager
def read_only(url):
    with psycopg.connect(url, autocommit=True) as conn:
        _configure(conn, "default_transaction_read_only", "on")
        try:
            until(lambda: conn.execute("SHOW transaction_read_only").fetchone() == ("on",))
            yield
        finally:
            _configure(conn, "default_transaction_read_only", "off")
            until(lambda: conn.execute("SHOW transaction_read_only").fetchone() == ("off",))


@contextlib.contextmanager
def replica(client, folder):
    """This Redis follows a new, empty one, so it refuses writes and then loses its data."""
    with Redis(folder) as primary:
        client.config_set("masterauth", urlsplit(primary.url).password)
        client.replicaof(HOST, primary.port)
        try:
            yield
        finally:
            client.replicaof("NO", "ONE")
    shutil.rmtree(folder)


class Failover:
    """A stack's Postgres and its standby take turns at two ports. `url` names both."""

    def __init__(self, stack):
        self._stack, self._promotions = stack, 0
        self._spare_port = free_port()
        self._reserve()
        first = f"{HOST}:{stack.postgres.port}"
        self.url = stack.database_url.replace(first, f"{first},{HOST}:{self._spare_port}")

    def close(self):
        self._reserved.close()

    def promote(self, seconds, redirect):
        """`redirect` is told the standby's port while that is still read-only, as by an early change of DNS."""
        primary, standby = self._stack.postgres, self._start_standby()
        with psycopg.connect(primary.url, autocommit=True) as conn:
            _configure(conn, "synchronous_standby_names", "*")
            until(lambda: conn.execute("SELECT sync_state FROM pg_stat_replication").fetchall() == [("sync",)])
            time.sleep(seconds / 2)
            conn.execute("UPDATE ledgerflow.identity SET id = id")  # Returns once the standby has all that came before.
        primary.crash()
        self._stack.postgres, self._spare_port = standby, primary.port
        self._reserve()
        redirect(standby.port)
        time.sleep(seconds / 2)
        with psycopg.connect(standby.url, autocommit=True) as conn:
            assert conn.execute("SELECT pg_promote()").fetchone() == (True,)
        shutil.rmtree(primary.folder / "postgres")

    def _start_standby(self):
        self._promotions += 1
        url, folder = self._stack.database_url, make_folder(self._stack.folder / f"standby{self._promotions}")
        (data := folder / "postgres").mkdir(0o700)
        give_to_postgres(data)
        copy = [postgres_bin() / "pg_basebackup", "-d", url, "-D", data, "-R", "--checkpoint=fast", "--no-sync"]
        subprocess.run(copy, env=server_environment(), cwd="/", check=True, **postgres_user())
        (folder / "postgres.json").write_text(json.dumps([urlsplit(url).password, self._spare_port]))
        standby = _Standby(folder)
        self._reserved.close()
        standby.start()
        assert standby.port == self._spare_port
        return standby

    def _reserve(self):
        """Bound and not listening: connections are refused, and no other server can take the port."""
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind((HOST, self._spare_port))
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)


class _Standby(Postgres):
    def _ready(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True
        return False
