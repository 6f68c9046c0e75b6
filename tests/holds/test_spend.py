"""Each request counts once, whatever becomes of its run."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from ledgerflow import Budget, Client, InvalidInput, Model, Workflow, use
from ledgerflow.models.schema.migrate import migrate
from ledgerflow.models.stores import spend_journal
from ledgerflow.models.values import payloads
from ledgerflow.orchestrator.engine.outcomes import Crashed
from ledgerflow.testing import script
from tests.apps.spending import Question, answer, asking
from tests.support.staging import claim_next
from tests.upgrade import frozen

pytestmark = pytest.mark.usefixtures("noon")


@pytest.mark.parametrize("seed", range(3))
def test_spend_is_what_the_model_saw_through_crashes_retries_forks_and_pruning(kit, seed):
    chance, requests, tokens, group = random.Random(seed), Counter(), Counter(), ()

    def model(request):
        key = (*group, request.body["model"])
        requests[key] += 1
        if chance.random() < 0.3:
            return script.http_error(500)
        usage = chance.randint(1, 99), chance.randint(1, 99)
        tokens[key] += sum(usage)
        return script.reply("ok", tokens=usage)

    kit.model(model)
    steps = [answer, use(answer, name="again", model="free")]
    for _ in range(10):
        kit.advance(chance.choice([0, 86400]))
        name, customer = chance.choice("ab"), chance.choice(["acme", "=zeta"])
        group = (f"{datetime.fromtimestamp(kit.ledger.db.now(), UTC):%F}", name, customer)
        run = kit.start(asking(name, steps=steps, tenant="customer"), {"customer": customer})
        if chance.random() < 0.4:  # The reply is lost with its worker, so only the request is known.
            claim, before = claim_next(kit), tokens.copy()
            kit.execute(claim)
            tokens = before
            kit.report(claim, Crashed())
        kit.drain()
        run.retry() if run.status() == "failed" else run.fork("again")
        if chance.random() < 0.5:
            spend_journal.fold(kit.ledger.db)
    kit.client.session.db.skew = kit.ledger.db.skew + 60
    assert kit.client.ops.prune(0) > 0
    report = kit.client.spend(by=["day", "workflow", "tenant", "model"])
    found = {tuple(row[name] for name in report["by"]): (row["requests"], row["tokens"]) for row in report["rows"]}
    assert found == {key: (count, tokens[key]) for key, count in requests.items()}
    assert report["total"]["requests"] == len(kit.requests)


def test_groups_filters_days_and_the_limit(kit):
    kit.model(lambda request: script.reply("ok", tokens=(10, 20)))
    kit.run(asking("a"), tenant="acme")
    kit.advance(2 * 86400)
    kit.run(asking("b", steps=[answer, use(answer, name="two"), use(answer, name="free", model="free")]))
    spend = kit.client.spend
    old, new = (row["day"] for row in spend()["rows"])
    total = {"requests": 4, "tokens": 120, "cost": 0.21, "input_tokens": 40, "output_tokens": 80, "unpriced": 1}
    report = spend(by="tenant", limit=1)
    assert (report["total"], report["groups"], [row["tenant"] for row in report["rows"]]) == (total, 2, [None])
    for options, count in [
        ({"since": timedelta(days=1)}, 3),
        ({"since": new}, 3),
        ({"until": datetime.fromisoformat(old).date()}, 1),
        ({"tenant": "acme"}, 1),
        ({"workflow": "b", "model": "priced"}, 2),
        ({"model": "100%"}, 0),
    ]:
        assert spend(**options)["total"]["requests"] == count, options
    for options in (
        {"by": "week"},
        {"by": []},
        {"since": "soon"},
        {"since": 5},
        {"since": new, "until": old},
        {"limit": 0},
    ):
        with pytest.raises(InvalidInput):
            spend(**options)


def test_erasing_a_customers_runs_leaves_the_sums_and_the_cap_but_not_the_name(kit):
    def tables_with(text):
        db = kit.ledger.db
        tables = [name for (name,) in db.query("SELECT tablename FROM pg_tables WHERE schemaname = 'ledgerflow'")]
        return [name for name in tables if text in str(db.query(f"SELECT t::text FROM ledgerflow.{name} t"))]

    kit.model(lambda request: "ok")
    ana, capped = "ana@example.com", Budget(requests=2, per="day", key="customer")
    flow = asking(budget=capped, tenant="customer", labels={"customer": "customer"})
    summed = kit.run(flow, {"customer": ana})
    spend_journal.fold(kit.ledger.db)
    journalled = kit.run(flow, {"customer": ana})
    kit.client.ops.erase(summed.id)
    assert [row["tenant"] for row in kit.client.spend(by="tenant")["rows"]] == [ana]
    kit.client.ops.erase(journalled.id)
    assert (tables_with(ana), kit.client.spend(tenant=ana)["total"]["requests"]) == ([], 2)
    assert kit.run(flow, {"customer": ana}).reason == "over_budget"
    assert [one["key"] for one in kit.client.budgets()] == [ana]


def test_runs_with_no_value_for_their_tenant_have_none(kit):
    class Anonymous(Question):
        account: str | None = None

    kit.model(lambda request: "ok")
    kit.run(Workflow("support", input=Anonymous, steps=[answer], tenant="account"))
    assert [row["tenant"] for row in kit.client.spend(by="tenant")["rows"]] == [None]


def test_a_fork_of_a_run_that_has_its_tenants_hash_spends_under_the_name(kit):
    kit.model(lambda request: "ok")
    run = kit.run(asking(tenant="customer"), {"customer": "acme"})
    kit.ledger.db.query("UPDATE ledgerflow.runs SET tenant = %s", (payloads.short_digest("acme"),))
    run.fork("answer")
    kit.drain()
    assert [(row["tenant"], row["requests"]) for row in kit.client.spend(by="tenant")["rows"]] == [("acme", 2)]


def test_a_request_that_never_left_does_not_count(kit):
    kit.use_real_models()
    unset = Model("m", "http://127.0.0.1:9/v1", api_key_env="LEDGERFLOW_TEST_UNSET_KEY")
    assert kit.run(asking(steps=[use(answer, model=unset)])).reason == "model_not_configured"
    assert kit.client.spend()["total"]["requests"] == 0


def test_two_beats_sum_each_row_once_while_a_reader_sees_all(kit):
    kit.model(lambda request: "ok")
    for _ in range(5):
        kit.run(asking())
    with ThreadPoolExecutor() as pool:
        folds = [pool.submit(spend_journal.fold, kit.ledger.db) for _ in range(3)]
        seen = {kit.client.spend()["total"]["requests"] for _ in range(5)}
    assert ([fold.result() for fold in folds], seen) == ([None] * 3, {5})
    assert kit.ledger.db.query("SELECT count(*) FROM ledgerflow.spend_journal") == [(0,)]


def test_what_the_first_release_recorded_counts_under_its_tenants_name(kit):
    with psycopg.connect(kit.database_url, autocommit=True) as conn:
        conn.execute("CREATE DATABASE first_release_spend")
        url = psycopg.conninfo.make_conninfo(kit.database_url, dbname="first_release_spend")
        try:
            frozen.restore(url, "http://127.0.0.1:9/")
            with psycopg.connect(url) as old:
                events = old.execute(
                    "SELECT run_id, type, data FROM ledgerflow.events WHERE type LIKE 'model.%'"
                ).fetchall()
                _give_tenant(old, events[0][0], "Café Ltd")
                live = "SELECT id FROM ledgerflow.runs WHERE ended_at IS NULL AND id <> %s"
                _give_tenant(old, old.execute(live, events[0][:1]).fetchone()[0], "Live Ltd")
            migrate(url)
            with Client(url) as client:
                report = client.spend(by="tenant")
                assert client.session.db.query("SELECT FROM ledgerflow.runs WHERE tenant = 'Live Ltd'") == [()]
        finally:
            conn.execute("DROP DATABASE first_release_spend WITH (FORCE)")
    assert report["total"]["requests"] == sum(type_ == "model.requested" for _, type_, _ in events) > 0
    assert report["total"]["tokens"] == sum((data or {}).get("tokens", 0) for *_, data in events) > 0
    assert {row["tenant"] for row in report["rows"]} - {"Live Ltd"} == {None, "Café Ltd"}


def test_migrating_needs_no_temporary_table(kit):
    with psycopg.connect(kit.database_url, autocommit=True) as conn:
        conn.execute("CREATE DATABASE no_temporary")
        conn.execute("REVOKE ALL ON DATABASE no_temporary FROM PUBLIC")
        conn.execute("CREATE ROLE no_temporary; GRANT CONNECT, CREATE ON DATABASE no_temporary TO no_temporary")
        url = psycopg.conninfo.make_conninfo(kit.database_url, dbname="no_temporary", options="-c role=no_temporary")
        try:
            migrate(url)
            with Client(url) as client:
                assert client.spend()["rows"] == []
        finally:
            conn.execute("DROP DATABASE no_temporary WITH (FORCE)")
            conn.execute("DROP ROLE no_temporary")


def _give_tenant(conn, run_id, name):
    """As if its workflow had had tenant="customer"."""
    of_run = "version = (SELECT version FROM ledgerflow.runs WHERE id = %s)"
    graph = json.loads(conn.execute(f"SELECT graph FROM ledgerflow.graphs WHERE {of_run}", (run_id,)).fetchone()[0])
    graph["specs"][""]["options"]["tenant"] = "customer"
    conn.execute(f"UPDATE ledgerflow.graphs SET graph = %s WHERE {of_run}", (json.dumps(graph), run_id))
    input = payloads.dumps({"customer": name}, "The input")
    conn.execute("UPDATE ledgerflow.events SET payload = %s WHERE run_id = %s AND seq = 1", (input, run_id))
    conn.execute("UPDATE ledgerflow.runs SET tenant = %s WHERE id = %s", (payloads.short_digest(name), run_id))
