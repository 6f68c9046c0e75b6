"""Fills a ledger with many realistic runs: a few real ones, copied by SQL over the last 30 days.

Of 1,000,000 runs, 100,000 `orders` failed with `provider_down` in an outage that ended three days ago, 30,000 others
failed, and 5,000 wait for a person. Each has a key, the labels `order` and `region`, and one of 200 tenants or none.
The oldest 50,000 are a batch, on an earlier version.
"""

import contextlib
import os
import time
from unittest import mock

import click

from benchmarks.features import million_flows as flows
from ledgerflow import Workflow
from ledgerflow.models.postgres.database import Database, connect
from ledgerflow.models.stores import spend_journal
from ledgerflow.stack import Stack
from ledgerflow.testing.kit import Kit
from ledgerflow.testing.script import http_error, reply

APP, DAYS = "benchmarks.features.million_flows", 30
SETTINGS = {"shared_buffers": "2GB", "max_wal_size": "8GB", "maintenance_work_mem": "512MB"}
BATCH = "00000000-0000-7000-8000-00000000ba7c"
# Which real run each copy is of. `place` goes from 0 to 1 with time, and `die` is from 0 to 999.
_MIX = """CASE WHEN place < 0.05 THEN 'earlier' WHEN place >= 0.8 AND place < 0.9 THEN 'outage'
    WHEN place >= 0.99 AND die < 500 THEN 'waiting' WHEN die < 12 THEN 'bad_amount' WHEN die < 29 THEN 'no_model'
    WHEN die < 35 THEN 'rejected' WHEN die < 40 THEN 'cancelled' WHEN die < 90 THEN 'approved'
    WHEN die < 110 THEN 'fallback' WHEN die < 300 THEN 'answered' ELSE 'paid' END"""
_COPIES = f"""CREATE TEMP TABLE copies AS
    SELECT n, t.id AS source, at - t.created_at AS shift, (ARRAY['eu', 'us', 'us', 'apac'])[n %% 4 + 1] AS region,
        (lpad(to_hex((date_part('epoch', at) * 1000)::bigint), 12, '0') || '70008' || left(md5(n::text), 15))::uuid id
    FROM generate_series(0, %(runs)s - 1) n,
        LATERAL (SELECT n / %(runs)s::float8 AS place, abs(hashint4(n) %% 1000) AS die) d,
        LATERAL (SELECT now() - (1 - place) * interval '{DAYS} days' AS at) a, ledgerflow.runs t
    WHERE t.key = {_MIX} ORDER BY n"""
_HEX = "replace(c.id::text, '-', '')"
_LABELS = "jsonb_build_object('order', 'A' || n, 'region', region)"
_OWN = {
    "key": "'order-' || n",
    "tenant": "CASE WHEN n % 5 < 2 THEN 'tenant-' || n / 5 % 200 ELSE '' END",
    "trace_id": f"CASE WHEN n % 10 = 0 THEN md5('trace' || n) ELSE left({_HEX}, 16) || right({_HEX}, 15) || '8' END",
    "state": f"(t.state::jsonb || jsonb_build_object('labels', {_LABELS}))::json",
}


def fill(url, runs=1_000_000):
    """Empties the migrated ledger at `url` first."""
    with Kit(url) as kit:
        _real_runs(kit)
    with connect(url) as conn, conn.transaction():
        conn.execute(_COPIES, {"runs": runs})
        conn.execute("ANALYZE copies")
        for table, key in (("runs", "id"), ("nodes", "run_id"), ("events", "run_id")):
            _copy(conn, table, key)
        conn.execute(f"""INSERT INTO ledgerflow.labels (run_id, name, value)
            SELECT id, key, value FROM copies, jsonb_each_text({_LABELS}) ORDER BY value COLLATE "C", id""")
        conn.execute(
            """INSERT INTO ledgerflow.batches (id, created_at, size, started, workflow, name, started_by, fields)
            VALUES (%(batch)s, now(), %(size)s, %(size)s, 'orders', 'orders.csv', 'ana', '["text", "amount"]')""",
            batch := {"batch": BATCH, "size": runs // 20},
        )
        rows = "SELECT %(batch)s, n, n + 2, id FROM copies WHERE n < %(size)s"
        conn.execute(f"INSERT INTO ledgerflow.batch_rows (batch_id, position, number, run_id) {rows}", batch)
        conn.execute("TRUNCATE ledgerflow.spend, ledgerflow.spend_journal")
        conn.execute(spend_journal.append("ledgerflow.events"))
    with contextlib.closing(Database(url)) as db:
        spend_journal.fold(db)
    with connect(url) as conn:
        conn.execute("VACUUM ANALYZE")


def _copy(conn, table, key):
    conn.execute(f"CREATE TEMP TABLE real_{table} AS SELECT * FROM ledgerflow.{table}")
    conn.execute(f"TRUNCATE ledgerflow.{table}")
    own, values = {key: "c.id"} | (_OWN if table == "runs" else {}), []
    for name in (column.name for column in conn.execute(f"SELECT * FROM real_{table} LIMIT 0").description):
        is_time = name == "at" or (name.endswith("_at") and name != "due_at")
        values.append(own.get(name, f't."{name}"' + " + shift" * is_time))
    # OFFSET keeps each run's rows together, in the order of their ids, as a real ledger has them.
    rows = f"LATERAL (SELECT * FROM real_{table} WHERE {key} = c.source OFFSET 0) t"
    conn.execute(f"CREATE INDEX ON real_{table} ({key})")
    conn.execute(f"INSERT INTO ledgerflow.{table} SELECT {', '.join(values)} FROM copies c, {rows}")


def _real_runs(kit):
    def run(workflow, key, amount=10):
        return kit.run(workflow, {"text": "Where is my parcel? It was due on Monday.", "amount": amount}, key=key)

    run(Workflow("orders", input=flows.Request, steps=flows.EARLIER), "earlier")
    run(flows.orders, "paid")
    run(flows.orders, "bad_amount", -1)
    with mock.patch.dict(os.environ, BENCH_OUTAGE="1"):
        run(flows.orders, "outage")
    topic, down = reply("delivery", tokens=(120, 3)), [http_error(503)] * 2
    kit.model(topic, reply("It arrives tomorrow.", tokens=(600, 150)), topic, *down, *down)
    for key in ("answered", "fallback", "no_model"):
        run(flows.support, key)
    run(flows.refunds, "approved").approve(by="ana")
    run(flows.refunds, "rejected").reject(by="ana")
    run(flows.refunds, "cancelled").cancel()
    run(flows.refunds, "waiting")


@contextlib.contextmanager
def filled(folder, runs=1_000_000):
    """A running `Stack` on a filled ledger. A folder that was filled before is used as it is."""
    with Stack(folder, APP, postgres_settings=SETTINGS) as stack:
        with connect(stack.database_url) as conn:
            is_empty = not conn.execute("SELECT FROM ledgerflow.labels LIMIT 1").rowcount
        if is_empty:
            fill(stack.database_url, runs)
        yield stack


@click.command(help=f"{__doc__}\nThis keeps it in FOLDER, and serves it until it is interrupted.")
@click.argument("folder")
@click.option("--runs", default=1_000_000, show_default=True)
def main(folder, runs):
    with filled(folder, runs) as stack:
        print(f"export LEDGERFLOW_DATABASE_URL={stack.database_url}", flush=True)
        while True:
            time.sleep(3600)


if __name__ == "__main__":
    main()
