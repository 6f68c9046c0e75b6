"""Costs that must not grow with what has piled up: each is measured with little, and then with much."""

import itertools
import statistics
import time

import click

from benchmarks.features.fleet import check, fleet, show, timed, until
from ledgerflow.models.postgres.database import connect

FLOWS = "benchmarks.features.growth_flows"
COUNT_WAITING = "SELECT count(*) FROM ledgerflow.runs WHERE status = 'waiting'"


def ms(seconds):
    return f"{1000 * statistics.median(seconds):.2f}"


def dispatch_ms(engine, start):
    """From a run's start until a worker has claimed its first node."""
    delays = []
    for _ in range(20):
        time.sleep(0.05)
        run = start()
        until(lambda run=run: run.status() not in ("pending", "running"))
        delays.append(seconds_to_claim(engine, run, (run, "run.created")))
    return ms(delays)


def seconds_to_claim(engine, run, since):
    """`since` is a run and a type of event."""

    def at(run, type):
        return engine.one("SELECT min(at) FROM ledgerflow.events WHERE run_id = %s AND type = %s", run.id, type)

    return (at(run, "node.started") - at(*since)).total_seconds()


def vacuum(engine, runs=20_000):
    client = engine.client
    before = dispatch_ms(engine, lambda: client.start("plain", {}))
    with connect(engine.stack.database_url) as report:
        report.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        for _ in range(runs // 5000):
            client.start_many("plain", [{}] * 5000)[-1].result()
        after = dispatch_ms(engine, lambda: client.start("plain", {}))
    yield f"dispatch, {runs:,} runs into a long transaction", before, after


def limits(engine, keys=10_000):
    client, numbers = engine.client, itertools.count(keys)

    def fill(sizes):
        """For each key, a run that holds its place and one that waits for it."""
        inputs, parked = [{"size": size} for size in sizes], engine.one(COUNT_WAITING)
        holders = client.start_many("keyed", inputs)
        until(lambda: engine.one(COUNT_WAITING) == parked + len(inputs))
        return list(zip(holders, client.start_many("keyed", inputs), strict=True))

    def measure(pairs):
        delays = []
        for holder, behind in pairs[:: len(pairs) // 10]:
            holder.signal("go")
            until(lambda behind=behind: behind.status() == "waiting")
            delays.append(seconds_to_claim(engine, behind, (holder, "run.completed")))
        return dispatch_ms(engine, lambda: client.start("keyed", {"size": next(numbers)})), ms(delays)

    before, after = measure(fill(range(-10, 0))), measure(fill(range(keys)))
    yield f"dispatch of a new key, behind {keys:,} full ones", before[0], after[0]
    yield f"dispatch into a freed place, among {keys:,} full keys", before[1], after[1]


def signals(engine, count=10_000):
    run = engine.client.start("mailbox", {"size": count})
    until(lambda: run.status() == "waiting")
    sent = [timed(lambda n=n: run.signal("n", n, key=f"key {n}"))[0] for n in range(count)]
    yield f"an early keyed signal, the first and the last of {count:,}", ms(sent[:100]), ms(sent[-100:])
    run.signal("go")
    check(run.result() == count - 1, "the last signal")
    sql = "SELECT date_part('epoch', at) FROM ledgerflow.events WHERE run_id = %s AND type = 'loop.round' ORDER BY seq"
    taken = gaps([at for (at,) in engine.client.session.db.query(sql, (run.id,))])
    yield f"a round that takes one, with few and with {count:,} kept", ms(taken[-100:]), ms(taken[:100])


def history(engine, rounds=1000):
    stamps = engine.client.start("history", {"size": rounds}).result()
    check(len(stamps) == rounds, "the number of rounds")
    yield f"a round that reads `History`, first and last of {rounds:,}", ms(gaps(stamps[:50])), ms(gaps(stamps[-50:]))


def gaps(times):
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def cancel(engine, items=100_000):
    def measure(flow, size):
        run = engine.client.start(flow, {"size": size})
        until(lambda: engine.one("SELECT size FROM ledgerflow.runs WHERE id = %s", run.id) > size)
        seconds, _ = timed(run.cancel)
        check(run.wait() == "cancelled", "the status after a cancel")
        return ms([seconds])

    for flow, label in (("wide", "that wait"), ("busy", "that are ready or running")):
        yield f"cancelling 2,000 and {items:,} items {label}", measure(flow, 2000), measure(flow, items)


PARTS = {part.__name__: part for part in (vacuum, limits, signals, history, cancel)}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts):
    for name in parts or PARTS:
        with fleet(workers=1, app=FLOWS) as engine:
            show(["Milliseconds for", "Little", "Much"], PARTS[name](engine))


if __name__ == "__main__":
    main()
