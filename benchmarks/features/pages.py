"""Times the API's pages on a full ledger, and counts the database connections that open streams take.

python -m benchmarks.features.pages [--runs 1000000] [--items 10000] [--streams 500] [--explain]
"""

import argparse
import contextlib
import http.client
import json
import re
import statistics
import time
from datetime import UTC, datetime
from typing import Literal

import psycopg
from pydantic import BaseModel

from ledgerflow import Fail, Workflow, approval, each, route, step, wait_for
from ledgerflow.models.postgres import live
from ledgerflow.stack import Stack, free_port, scratch_folder
from ledgerflow.testing.kit import Kit

GOAL_MS = 200
REPEATS = 15  # Past the fifth use, Postgres may switch a prepared statement to a generic plan.
YEAR_MS = 365 * 86_400_000


class Order(BaseModel):
    amount: int


class Count(BaseModel):
    count: int


@step
def check(amount: int) -> int:
    if amount < 0:
        raise Fail("negative", "The amount is negative.")
    return amount


@step
def book(amount: int) -> str:
    return f"booked {amount}"


@step
def numbers(count: int) -> list[int]:
    return list(range(count))


@step
def double(number: int) -> int:
    return 2 * number


def size(amount: int) -> Literal["small", "large"]:
    return "small" if amount < 100 else "large"


review = approval("review", of="check", approvers=["group:finance"], timeout=10**7)
orders = Workflow(
    "orders", input=Order, steps=[check, route("by_size", on=size, cases={"small": [], "large": [review]}), book]
)
retired = Workflow("retired", input=Order, steps=[check, book])
parked = Workflow("parked", input=Order, steps=[check, wait_for("go")])
wide = Workflow(
    "wide", input=Count, steps=[numbers, each("all", over="numbers", item="number", do=[double], limit=500)]
)


def fill(kit, db, total):
    """Copies real runs over the past year. The oldest fifth belong to a workflow that is no longer started."""
    old = total // 5
    mix = [
        (retired, 1, 0, old, "true"),
        (orders, -1, old, total, "n %% 100 < 3"),
        (orders, 500, old, total, "n %% 100 BETWEEN 3 AND 4"),
        (parked, 1, old, total, "n %% 100 BETWEEN 5 AND 9"),
        (orders, 1, old, total, "n %% 100 >= 10"),
    ]
    began = int(time.time() * 1000) - YEAR_MS
    id = f"(lpad(to_hex({began} + n::bigint * {YEAR_MS // total}), 12, '0') || lpad(to_hex(n), 20, '0'))::uuid"
    for workflow, amount, first, last, test in mix:
        model = kit.run(workflow, {"amount": amount})
        for table, key in (("runs", "id"), ("nodes", "run_id"), ("events", "run_id")):
            changed = {key: id, "key": "'order-' || n"}
            columns = db.execute(f"SELECT * FROM ledgerflow.{table} LIMIT 0").description
            values = ", ".join(changed.get(column.name, f't."{column.name}"') for column in columns)
            db.execute(
                f"WITH t AS MATERIALIZED (SELECT * FROM ledgerflow.{table} WHERE {key} = %s) INSERT INTO"
                f" ledgerflow.{table} SELECT {values} FROM generate_series(%s::int, %s) n, t WHERE {test}",
                [model.id, first, last - 1],
            )
    db.execute("VACUUM ANALYZE")
    db.execute("CHECKPOINT")


def pages(kit, total, wide_run):
    middle = kit.client.find("orders", f"order-{total // 200 * 100 + 50}").id
    half_year = datetime.fromtimestamp(time.time() - YEAR_MS / 2000, UTC).date()
    lists = [
        "",
        f"cursor={middle}",
        "workflow=orders",
        "workflow=retired",
        f"workflow=orders&cursor={middle}",
        *(f"status={status}" for status in ("completed", "failed", "waiting", "waiting_human", "cancelled")),
        "workflow=orders&status=failed",
        "workflow=orders&status=waiting",
        "workflow=retired&status=completed",
        "workflow=retired&status=failed",
        "workflow=parked&status=completed",
        "key=order-7",
        f"since={half_year}",
        f"until={half_year}",
    ]
    return {
        **{f"list {query.replace(middle, 'middle')}": f"/api/runs?{query}" for query in lists},
        "inbox": "/api/inbox",
        **{f"statistics of {name}": f"/api/workflows/{name}/stats" for name in ("orders", "retired", "wide")},
        "run": f"/api/runs/{middle}",
        "run's events": f"/api/runs/{middle}/events",
        "run's node": f"/api/runs/{middle}/node?path=book",
        "wide run": f"/api/runs/{wide_run.id}",
        "wide run's outline": f"/api/runs/{wide_run.id}/nodes",
        "wide run's items": f"/api/runs/{wide_run.id}/items?path=all",
        "wide run's node": f"/api/runs/{wide_run.id}/node?path=all[0]/double",
    }


def connect(port):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10))  # Under the ping's 15 s.


def ask(connection, address, token):
    connection.request("GET", address, headers={"Authorization": f"Bearer {token}"})
    response = connection.getresponse()
    assert response.status == 200, (address, response.read())
    return response


def time_page(port, address, token):
    """The median and the slowest, in milliseconds."""
    times = []
    with connect(port) as connection:
        for _ in range(REPEATS):
            began = time.perf_counter()
            ask(connection, address, token).read()
            times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times), max(times)


def open_streams(kit, db, port, token, count):
    """Each on a run of its own. Returns the server's connections, and the time until all have seen their run end."""
    runs = [kit.client.run(run["id"]) for run in kit.client.runs(workflow="parked", limit=count).runs]
    with contextlib.ExitStack() as exits:
        streams = []
        for run in runs:
            connection = exits.enter_context(connect(port))
            streams.append(ask(connection, f"/api/runs/{run.id}/stream", token))
        sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name IN ('pages-server', %s)"
        most = 0
        for run in runs:
            run.cancel()
            most = max(most, db.execute(sql, [live.LISTENER]).fetchone()[0])
        began = time.perf_counter()
        assert all(b"event: end" in stream.read() for stream in streams)
    return {"streams": len(runs), "connections": most, "last_end_ms": round((time.perf_counter() - began) * 1000)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--explain", action="store_true", help="also list every scan in the server's query plans")
    options = parser.parse_args()
    with (
        scratch_folder() as folder,
        Stack(folder, "benchmarks.features.pages", {}) as stack,
        psycopg.connect(stack.database_url, autocommit=True) as db,
    ):
        db.execute("ALTER ROLE postgres SET synchronous_commit = off")  # Only reads are timed.
        with Kit(stack.database_url) as kit:
            wide_run = kit.run(wide, {"count": options.items})
            fill(kit, db, options.runs)
            if options.explain:
                db.execute("ALTER ROLE postgres SET session_preload_libraries = auto_explain")
                db.execute("ALTER ROLE postgres SET auto_explain.log_min_duration = 0")
            port = free_port()
            server = stack.spawn("serve", "--port", str(port), env={"PGAPPNAME": "pages-server"})
            while "Serving on" not in server.log_tail():
                assert server.alive(), server.log_tail()
                time.sleep(0.1)
            token = kit.client.tokens.create("ana", roles=["admin"], groups=["finance"])
            outsider = kit.client.tokens.create("bo", roles=["approve"])
            cases = {name: (address, token) for name, address in pages(kit, options.runs, wide_run).items()}
            cases["inbox, when none of it is mine"] = "/api/inbox", outsider
            print(f"{options.runs:,} runs; the wide run has {options.items:,} items. Median and slowest of {REPEATS}:")
            for name, case in cases.items():
                median, slowest = time_page(port, *case)
                print(f"{name:42}{median:8.1f} ms{slowest:8.1f} ms{'  over the goal' * (median > GOAL_MS)}", flush=True)
            print(json.dumps(open_streams(kit, db, port, token, options.streams)))
            if options.explain:
                plans = "".join(path.read_text() for path in folder.glob("postgres*.log"))
                print(
                    *sorted(set(re.findall(r"((?:Parallel )?(?:Seq|Index|Bitmap).* Scan .*?)  \(cost", plans))),
                    sep="\n",
                )


if __name__ == "__main__":
    main()
