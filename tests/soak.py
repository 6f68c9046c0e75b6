"""python -m tests.soak --minutes 20"""

import contextlib
import io
import statistics
import threading
import time

import click
import psutil

from ledgerflow.common.service import every
from tests.chaos import checker
from tests.chaos.load import Load, world

WINDOWS = 10
# The first three windows are for warming up. Each measure may then grow by a factor, plus an amount, from the next
# two windows to the last two.
ALLOWED = {
    "memory MB": (1.05, 10),
    "Postgres connections": (1, 4),
    "Redis connections": (1, 6),
    "Redis keys": (1.2, 20),
    "dispatch ms": (1.5, 10),
}
MARKER_MINUTES = 5  # Celery keeps a key for each finished chord for this long.
# From a run's start to the claim of its first node.
_DISPATCH = """SELECT 1000 * percentile_cont(0.5) WITHIN GROUP (ORDER BY date_part('epoch', claimed.at - r.created_at))
    FROM ledgerflow.runs r, LATERAL (SELECT min(at) AS at FROM ledgerflow.events
        WHERE run_id = r.id AND type = 'node.started') claimed WHERE r.id = ANY (%s::uuid[])"""


def sample(servers, children, redis, run_ids, minutes):
    markers_level_off = minutes * 3 / WINDOWS >= MARKER_MINUTES
    ((connections,),) = servers.db.query("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'")
    return {
        "memory MB": sum(psutil.Process(child.pid).memory_info().rss for child in children) / 2**20,
        "Postgres connections": connections,
        "Redis connections": len(redis.client_list()),
        "Redis keys": sum(markers_level_off or not key.endswith(b".c") for key in redis.scan_iter(count=1000)),
        "dispatch ms": servers.db.query(_DISPATCH, (run_ids,))[0][0],
    }


def growth(samples):
    """The measures that did not stay flat."""
    for name, (factor, amount) in ALLOWED.items():
        early, late = (statistics.mean(one[name] for one in part) for part in (samples[3:5], samples[-2:]))
        if late > early * factor + amount:
            yield f"{name} grew from {early:.0f} to {late:.0f}"


def soak(minutes, rate, show):
    with world("worker", "worker", "orchestrator", "beat", lease=10) as (servers, model):
        load, children, redis = Load(servers, seed=1), list(servers.stack.children), servers.redis()
        done, samples, began = threading.Event(), [], time.monotonic()
        every(0.5, "people", lambda: load.attend(calm=False), done)
        for window in range(1, WINDOWS + 1):
            first = len(load.started)
            while len(load.started) < window * minutes * 60 * rate / WINDOWS:
                time.sleep(max(0, began + len(load.started) / rate - time.monotonic()))
                load.start_one()
            samples.append(sample(servers, children, redis, [run_id for _, _, run_id in load.started[first:]], minutes))
            figures = ", ".join(f"{name} {value:.0f}" for name, value in samples[-1].items())
            show(f"{(time.monotonic() - began) / 60:4.1f} min, {len(load.started)} runs: {figures}")
        done.set()
        load.settle()
        problems = checker.check(servers.client, load.journal, load.started, model.requests)
        return [*growth(samples), *(f"{kind}: {details}" for kind, details in problems)]


@click.command()
@click.option("--minutes", type=click.FloatRange(0.5), default=20, show_default=True)
@click.option("--rate", type=click.FloatRange(1), default=10, show_default=True, help="Runs started each second.")
def main(minutes, rate):
    """Run mixed workflows at a steady rate. Exits with 1 if a measure grows or a run goes wrong."""
    with contextlib.redirect_stdout(io.StringIO()):
        problems = soak(minutes, rate, lambda text: click.echo(text, err=True))
    click.echo("\n".join(problems[:20]) or "Every measure stayed flat, and every run ended as it should.")
    raise SystemExit(bool(problems))


if __name__ == "__main__":
    main()
