import json
import os
import signal
import socket
import stat
import subprocess
import sys
import time

import psutil
import psycopg
import pytest
import redis

from ledgerflow.common.errors import LedgerflowError
from ledgerflow.stack import Child, Postgres, Redis, free_port, programs, scratch_folder, servers


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def family(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def query(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None


@pytest.fixture(scope="module")
def postgres():
    umask = os.umask(0o077)
    with scratch_folder() as folder, Postgres(folder / "not yet" / "made") as server:
        os.umask(umask)
        yield server


def test_postgres_is_durable_private_and_utf8(postgres):
    expected = {"fsync": "on", "synchronous_commit": "on", "server_encoding": "UTF8", "listen_addresses": "127.0.0.1"}
    assert {name: query(postgres.url, f"SHOW {name}") for name in expected} == expected
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(postgres.url, password="wrong")
    password = psycopg.conninfo.conninfo_to_dict(postgres.url)["password"]
    assert password not in " ".join(psutil.Process(postgres.pid).cmdline()) + postgres.log.read_text()


def test_a_database_copies_its_template(postgres):
    query(postgres.create_database("model"), "CREATE TABLE t AS SELECT 7 AS n")
    assert query(postgres.create_database('a "copy"/1', template="model"), "SELECT n FROM t") == 7


def test_postgres_keeps_commits_and_its_address_through_a_crash(postgres):
    query(postgres.url, "CREATE TABLE kept AS SELECT 1 AS n")
    processes = family(postgres.pid)
    postgres.crash()
    until(lambda: all(map(gone, processes)))
    with Postgres(postgres.folder, settings={"work_mem": "5MB"}) as again:
        assert again.url == postgres.url
        assert query(again.url, "SELECT n FROM kept") == 1
        assert query(again.url, "SHOW work_mem") == "5MB"
    with pytest.raises(LedgerflowError, match="no_such_setting"):
        Postgres(postgres.folder, settings={"no_such_setting": "1"}).start()
    postgres.start()


def test_a_folder_in_use_is_refused(postgres, monkeypatch):
    monkeypatch.setattr(servers, "LOCK_SECONDS", 0)
    with pytest.raises(LedgerflowError, match="Another postgres server is using"):
        Postgres(postgres.folder).start()
    assert query(postgres.url, "SELECT 1") == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root hands Postgres to another user")
def test_root_is_told_about_a_closed_folder(tmp_path):
    tmp_path.chmod(0o700)
    with pytest.raises(LedgerflowError, match="cannot pass through"):
        Postgres(tmp_path / "inside").start()


def test_redis_keeps_its_data_and_leaves_a_taken_port(tmp_path):
    with Redis(tmp_path) as server, redis.Redis.from_url(server.url) as client:
        client.set("kept", "yes")
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("127.0.0.1", server.port, retry=None).ping()
    with socket.create_server(("127.0.0.1", server.port)), Redis(tmp_path) as again:
        assert again.port != server.port
        assert redis.Redis.from_url(again.url).get("kept") == b"yes"


def test_a_failed_download_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGERFLOW_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "rattler.py").write_text("raise SystemExit('no route to host')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(LedgerflowError, match=r"(?s)no route to host.*on PATH"):
        programs.redis_server()


def test_a_child_that_ignores_sigterm_is_killed_with_its_own_children(tmp_path):
    child = Child(["sh", "-c", "trap '' TERM; sleep 60 & echo up; wait"], log=tmp_path / "log")
    until(lambda: child.log_tail() == "up")
    processes = family(child.pid)
    child.stop(grace=0.05)
    assert child.wait() == -signal.SIGKILL
    until(lambda: all(map(gone, processes)))


def test_a_paused_child_still_stops_politely():
    child = Child(["sleep", "60"])
    assert psutil.Process(child.pid).name() == "sleep"
    os.kill(child.pid, signal.SIGSTOP)
    child.stop()
    assert child.wait() == -signal.SIGTERM


# The supervisor is real, and so are the servers. Its processes are stand-ins that note each start.
DEV = """
import sys
from pathlib import Path
from ledgerflow.stack.dev import run_dev
sys.executable = str(Path("role").absolute())
run_dev("flows", port=int(sys.argv[1]), flower=False, on_ready=lambda stack: print("ready", flush=True))
"""
ROLE = f"""#!/bin/sh
echo $$ >> "$4.pids"
[ "$4" = worker ] && grep -q broken flows.py && exit 1
[ "$4" = serve ] && exec "{sys.executable}" -Sm http.server --bind 127.0.0.1 "$6"
exec sleep 99
"""


def test_dev_restarts_reloads_keeps_data_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "role").write_text(ROLE)
    (tmp_path / "role").chmod(0o755)
    (tmp_path / "flows.py").write_text("")
    dev_file = tmp_path / ".ledgerflow" / "dev.json"

    def pids(role):
        path = tmp_path / f"{role}.pids"
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []

    with scratch_folder() as data:
        env = {**os.environ, "LEDGERFLOW_DATA_DIR": str(data)}

        def argv():
            return [sys.executable, "-P", "-c", DEV, str(free_port())]

        with Child(argv(), env, tmp_path / "first.log", tmp_path) as dev:
            until(lambda: "ready" in dev.log_tail() or not dev.alive())
            assert dev.alive(), dev.log_tail()
            settings = json.loads(dev_file.read_text())
            assert (settings["pid"], settings["LEDGERFLOW_APP"]) == (dev.pid, "flows")
            assert stat.S_IMODE(dev_file.stat().st_mode) == 0o600
            assert query(settings["LEDGERFLOW_DATABASE_URL"], "SELECT to_regnamespace('ledgerflow')")
            query(settings["LEDGERFLOW_DATABASE_URL"], "CREATE TABLE kept AS SELECT 1 AS n")

            second = subprocess.run(argv(), env=env, cwd=tmp_path, capture_output=True, text=True)
            assert "already running" in second.stderr
            assert dev_file.exists()

            os.kill(pids("beat")[0], signal.SIGKILL)
            until(lambda: len(pids("beat")) == 2)

            first_worker = psutil.Process(pids("worker")[0])
            (tmp_path / "flows.py").write_text("broken")
            until(lambda: "restarting it in" in dev.log_tail() and gone(first_worker))
            starts = len(pids("worker"))
            (tmp_path / "flows.py").write_text("mended = True")
            until(lambda: len(pids("worker")) > starts and psutil.Process(pids("worker")[-1]).name() == "sleep")

            processes = family(dev.pid)
            os.kill(dev.pid, signal.SIGKILL)

        with Child(argv(), env, tmp_path / "second.log", tmp_path) as dev:
            until(lambda: "ready" in dev.log_tail() and all(map(gone, processes)))
            assert query(settings["LEDGERFLOW_DATABASE_URL"], "SELECT n FROM kept") == 1
            processes = family(dev.pid)
        assert dev.wait() == 0
        assert all(map(gone, processes))
        assert not dev_file.exists()
