"""The queries that are written in SQLAlchemy Core, and who has to load it."""

import os
import re
import subprocess
import sys

import pytest

from ledgerflow import Workflow, action, approval, step
from ledgerflow.models.postgres.core import compiled, param, sa, tables
from tests.support.cluster import cluster, until


@step
def greet() -> str:
    return "hello"


@action(idempotent=True)
def pay() -> str:
    raise TimeoutError("The reply was lost.")


greeting = Workflow("greeting", steps=[greet])
reviewed = Workflow("reviewed", steps=[greet, approval("review", of="greet")])
payment = Workflow("payment", steps=[pay])


def test_a_statement_is_compiled_once_with_its_constants_written_in(kit):
    built = []

    @compiled
    def select():
        built.append(True)
        r = tables.runs.c
        return sa.select(r.workflow).where(r.status == "completed", r.key == param("key"))

    kit.run(greeting, key="100%'s")
    assert kit.ledger.db.query(select(), {"key": "100%'s"}) == [("greeting",)]
    assert "status = 'completed'" in select()
    assert len(built) == 1


def test_a_program_that_starts_follows_and_lists_runs_does_not_load_sqlalchemy(kit, ledgerflow_database_url):
    program = """if True:
        import sys
        from ledgerflow import Client
        client = Client()
        client.start("greeting", {}, key="new").state()
        assert client.find("greeting", "done").result(30) == "hello"
        run = client.run(sys.argv[1])
        assert run.wait(30) == "waiting_human"
        run.approvals()[0].approve()
        assert run.events()
        assert client.runs(status="completed").runs and client.inbox() == []
        print("sqlalchemy" in sys.modules)
        client.ops.metrics()
        print("sqlalchemy" in sys.modules)
    """
    kit.run(greeting, key="done")
    argv = [sys.executable, "-c", program, kit.run(reviewed).id]
    env = {**os.environ, "LEDGERFLOW_DATABASE_URL": ledgerflow_database_url}
    assert subprocess.check_output(argv, text=True, env=env).split() == ["False", "True"]


@pytest.mark.parametrize("finding", [{"output": "paid"}, {"happened": False}])
def test_an_action_that_failed_but_may_have_taken_effect_is_listed_until_it_is_resolved(kit, finding):
    run, client = kit.run(payment), kit.client
    assert run.status() == "failed"
    assert [(one["run_id"], one["path"], one["status"]) for one in client.unknowns()] == [(run.id, "pay", "failed")]
    assert "unknown_outcomes" in [one["code"] for one in client.ops.doctor()]
    assert "ledgerflow_unknown_outcomes 1.0" in client.ops.metrics()
    run.resolve("pay", **finding)
    assert client.unknowns() == []
    assert "ledgerflow_unknown_outcomes 0.0" in client.ops.metrics()


def test_unknown_outcomes_are_read_together_each_with_its_own_controls(kit, monkeypatch):
    @action
    def wire() -> str:
        raise TimeoutError

    runs = [kit.run(payment), kit.run(payment), kit.run(Workflow("wiring", input=payment.input, steps=[wire]))]
    expected = {run.id: run.node(run.state()["nodes"][0]["path"])["controls"] for run in runs}
    monkeypatch.setattr(kit.client.session.ledger, "transact", lambda *_: pytest.fail("It read one run by itself."))
    assert {one["run_id"]: one["controls"] for one in kit.client.unknowns()} == expected
    assert expected[runs[0].id] != expected[runs[2].id]


def test_the_processes_do_not_load_sqlalchemy_to_serve_a_plain_run():
    env = {"PYTHONPROFILEIMPORTTIME": "1"}
    with cluster("tests.models.test_queries") as fleet:
        children = fleet.start("worker", "orchestrator", "beat", env=env)
        assert fleet.client.start("greeting", {}).result(30) == "hello"
        had_time_to_sweep = "SELECT bool_and(seen_at > started_at + interval '2 s') FROM ledgerflow.processes"
        until(lambda: fleet.db.query(had_time_to_sweep)[0][0])
        for child in children:
            imported = re.findall(r"\| +(\w+)$", child.log.read_text(), re.MULTILINE)
            assert "psycopg" in imported
            assert "sqlalchemy" not in imported, child.log.name
