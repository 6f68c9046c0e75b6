"""Every process that meets a ledger which a newer release has migrated says so, and waits."""

import asyncio

import psycopg
import pytest

from ledgerflow import AsyncClient, Client, LedgerUnavailable, Workflow, step
from ledgerflow.models.postgres.database import SCHEMA_REVISION
from ledgerflow.models.schema.migrate import migrate
from ledgerflow.stack import free_port
from ledgerflow.stack.servers import listening
from tests.support.cluster import cluster, until

NEWER = "A newer release migrated this database"


@step
def answer() -> int:
    return 42


flow = Workflow("flow", steps=[answer])


def set_revision(url, revision):
    with psycopg.connect(url) as conn:
        conn.execute("UPDATE ledgerflow.alembic_version SET version_num = %s", (revision,))


def all_say_so(children):
    assert all(child.alive() for child in children)
    return all(NEWER in child.log.read_text() for child in children)


def test_each_role_waits_at_its_start_and_clients_are_refused():
    async def ask(url):
        async with AsyncClient(url) as client:
            await client.workflows()

    with cluster(__name__) as running:
        url, port = running.stack.database_url, free_port()
        set_revision(url, "9999")
        roles = ("worker", "orchestrator", "beat", f"serve --port {port}")
        children = [running.spawn(*role.split()) for role in roles]
        with Client(url) as client:
            for call in (lambda: client.start("flow", {}), lambda: asyncio.run(ask(url)), lambda: migrate(url)):
                with pytest.raises(LedgerUnavailable, match=NEWER):
                    call()
            assert NEWER in str(client.ops.doctor())
        until(lambda: all_say_so(children), 60)
        set_revision(url, SCHEMA_REVISION)
        until(lambda: all(map(running.running, roles[:3])) and listening(port), 60)
        assert running.client.start("flow", {}).result(timeout=30) == 42


@pytest.mark.slow
def test_running_processes_notice_it_and_go_on_afterwards():
    with cluster(__name__, "worker", "orchestrator", "beat") as running:
        set_revision(running.stack.database_url, "9999")
        until(lambda: all_say_so(running.stack.children), 60)
        set_revision(running.stack.database_url, SCHEMA_REVISION)
        assert running.client.start("flow", {}).result(timeout=60) == 42
