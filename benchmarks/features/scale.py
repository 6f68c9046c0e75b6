"""How ledgerflow behaves at size: growth, remote jobs, timeouts under load, and the cost of a node."""

import statistics
import time
from collections import Counter

import click
import psutil
import redis

from benchmarks import load
from benchmarks.engines.ledgerflow import copy_run
from benchmarks.features.fleet import check, fleet, show, timed, until

STORED = """SELECT (SELECT sum(pg_column_size(n.*)) FROM ledgerflow.nodes n WHERE run_id = %s)
    + (SELECT sum(pg_column_size(e.*)) FROM ledgerflow.events e WHERE run_id = %s)"""


def growth():
    rows = []
    with fleet(workers=1) as engine, redis.Redis.from_url(engine.stack.broker_url) as broker:
        engine.client.start("wide", {"size": 100}).result()
        for flow, sizes in (("wide", (1000, 10_000, 100_000)), ("long", (100, 1000))):
            for size in sizes:
                run = engine.client.start(flow, {"size": size})
                seconds, result = timed(run.result)
                check(result == (size if flow == "long" else list(range(0, 2 * size, 2))), f"{flow} of {size}")
                label = f"`each` of {size:,} items" if flow == "wide" else f"`loop` of {size:,} rounds"
                stored = engine.one(STORED, run.id, run.id)
                megabytes = psutil.Process(engine.orchestrator.pid).memory_info().rss / 2**20
                each = f"{1000 * seconds / size:.2f}", f"{stored / size:.0f}"
                rows.append([label, f"{seconds:.2f}", *each, f"{megabytes:.0f}", len(broker.pubsub_channels())])
    show(["Run", "Seconds", "ms each", "Stored bytes each", "Orchestrator MB", "Redis subscriptions"], rows)


def jobs(count=10_000):
    with fleet(workers=2) as engine:
        inputs = [{"size": i} for i in range(count)]
        seconds, results = timed(lambda: [run.result() for run in engine.client.start_many("remote", inputs)])
        check(results == list(range(count)), "the jobs' results")
        submissions = Counter(engine.records("submissions"))
        check(len(submissions) == count, "the number of jobs submitted")
        row = [f"{count:,}", f"{len(engine.records('polls')):,}", submissions.total() - count, f"{seconds:.1f}"]
    show(["Jobs", "Polls", "Second submissions", "Seconds"], [row])


def timeouts(waiting=100_000, due=1000, threads=200):
    with fleet(workers=2) as engine:
        client = engine.client
        sample = client.start("patient", {"size": 0})
        sample.wait()
        with client.session.db.connection() as conn:
            copy_run(conn, sample.id, range(waiting))
            conn.execute("ANALYZE")
        runs = client.start_many("hasty", [{"size": i} for i in range(due)])
        check({run.wait() for run in runs} == {"waiting_human"}, "the approvals that are to time out")
        client.start_many("busy", [{}] * (2 * threads))
        until(lambda: len(engine.records("held")) == threads)
        check({run.status() for run in runs} == {"waiting_human"}, "workers were busy before the first deadline")
        until(lambda: engine.one("SELECT count(*) FROM ledgerflow.runs WHERE status = 'failed'") == due)
        late = [
            seconds
            for (seconds,) in client.session.db.query(
                """SELECT date_part('epoch', ended_at) - (state->>'deadline')::float8 FROM ledgerflow.nodes
                   WHERE kind = 'approval' AND error->>'code' = 'approval_timeout'"""
            )
        ]
        check(len(late) == due and min(late) >= 0, "each timeout fired once, and not early")
        for worker in engine.workers:
            worker.kill()
    row = [f"{waiting:,}", threads, f"{due:,}", f"{statistics.median(late):.2f}", f"{max(late):.2f}"]
    show(["Approvals waiting", "Threads, all busy", "Timeouts", "Late by, p50 s", "Late by, at most s"], [row])


def cost(runs=2000):
    """Processor time of each part, with hand-off (ten nodes a message) and for a node that has a run to itself."""
    rows = []
    with fleet(workers=2) as engine:
        stack = engine.stack
        parts = [[stack.postgres], [stack.redis], [engine.orchestrator], engine.workers]

        def seconds():
            cpu = lambda process: sum(process.cpu_times()[:4])  # noqa: E731
            return [sum(load.total(child.pid, cpu) for child in part) for part in parts]

        for label, flow, nodes in (
            ("Warm-up", "chain", 1),
            ("One step of ten", "chain", 10),
            ("A run of one node", "patient", 1),
        ):
            wal = "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint"
            before, written = seconds(), engine.one(wal)
            started = [engine.client.start(flow, {"size": 1}) for _ in range(runs)]
            while (
                engine.client.runs(status="pending", limit=1).runs or engine.client.runs(status="running", limit=1).runs
            ):
                time.sleep(0.1)
            used = (f"{1e6 * (after - then) / runs / nodes:.0f}" for after, then in zip(seconds(), before, strict=True))
            rows.append([label, *used, f"{(engine.one(wal) - written) / runs / nodes:,.0f}"])
            check({run.status() for run in started} <= {"completed", "waiting_human"}, label)
    show(["Per node", "Postgres µs", "Redis µs", "Orchestrator µs", "Workers µs", "WAL bytes"], rows[1:])


PARTS = {part.__name__: part for part in (growth, jobs, timeouts, cost)}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts):
    for name in parts or PARTS:
        PARTS[name]()


if __name__ == "__main__":
    main()
