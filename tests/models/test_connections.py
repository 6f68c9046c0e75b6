"""The engine behind PgBouncer in transaction mode, with TLS and passwords on both servers."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from ledgerflow import Client
from ledgerflow.stack.child import Child
from ledgerflow.stack.servers import free_port, port_is_free
from tests.support.cluster import cluster, until

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as name:  # Unlike tmp_path, another user can be given it.
        yield Path(name)


@pytest.mark.slow
@pytest.mark.skipif(not (PGBOUNCER and shutil.which("openssl")), reason="needs pgbouncer and openssl")
def test_runs_complete_through_a_pooler_and_tls(folder):
    cert, key, users, config = (folder / name for name in ("cert.pem", "key.pem", "users.txt", "pgbouncer.ini"))
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    with cluster("tests.apps.fleet") as fleet, contextlib.ExitStack() as cleanup:
        direct, port, tls_port = conninfo_to_dict(fleet.stack.database_url), free_port(), free_port()
        users.write_text(f'"{direct["user"]}" "{direct["password"]}"\n')
        config.write_text(
            f"[databases]\n* = host=127.0.0.1 port={direct['port']}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\npool_mode = transaction\nauth_type = scram-sha-256\n"
            f"auth_file = {users}\nclient_tls_sslmode = require\n"
            f"client_tls_key_file = {key}\nclient_tls_cert_file = {cert}\n"
        )
        as_user = ["--user=nobody"] if os.geteuid() == 0 else []  # PgBouncer does not run as root.
        shutil.copy(key, redis_key := fleet.folder / "key.pem")
        for path in (folder, cert, key, users, config) if as_user else ():
            shutil.chown(path, "nobody")
        pooler = Child([PGBOUNCER, *as_user, config], os.environ, fleet.folder / "pgbouncer-0.log")
        cleanup.callback(pooler.kill)
        until(lambda: not port_is_free(port))
        broker = fleet.redis()
        tls = ("tls-cert-file", cert, "tls-key-file", redis_key, "tls-auth-clients", "no", "tls-port", tls_port)
        broker.execute_command("CONFIG", "SET", *map(str, tls))
        password = broker.connection_pool.connection_kwargs["password"]
        url = make_conninfo(fleet.stack.database_url, port=port, sslmode="verify-full", sslrootcert=str(cert))
        env = {
            "LEDGERFLOW_DATABASE_URL": url,
            "LEDGERFLOW_BROKER_URL": f"rediss://:{password}@127.0.0.1:{tls_port}/0?ssl_ca_certs={cert}",
        }
        fleet.start("worker", "orchestrator", "beat", env=env)
        client = cleanup.enter_context(Client(url))
        assert {run.result(30) for run in client.start_many("plain", [{}] * 50)} == {"tick"}
        assert client.session.ledger.db.pooled
        until(lambda: any(run["key"] for run in client.runs().runs))
        assert "Traceback" not in fleet.logs()
