"""The worker's threads: a job that blocks holds up no other, and no more nodes run than were asked for."""

import threading
import time

import pytest

from ledgerflow import Context, Workflow, each, step, use
from ledgerflow.common.threads import Threads
from tests.support.cluster import cluster, until
from tests.support.journal import Journal

running = set()


@step
def work(ctx: Context) -> None:
    running.add(key := (ctx.run_id, ctx.path))
    Journal().add("ran", *key, len(running))
    if ctx.path.endswith("slow"):
        time.sleep(0.01)
    running.remove(key)


steps = [use(work, name=name) for name in ("first", "slow", "third", "last")]
busy = Workflow(
    "busy", steps=[*steps, each("items", over=lambda: [1, 2, 3], item="item", do=use(work, name="also_slow"))]
)


@pytest.fixture
def threads():
    threads = Threads(50)
    threads.start()
    yield threads
    threads.stop()


@pytest.mark.parametrize("how", ["submit", "follow_with"])
def test_as_many_jobs_block_at_once_as_there_are_threads(threads, how):
    together = threading.Barrier(51)
    for _ in range(20):
        threads.submit(lambda: [getattr(threads, how)(lambda: together.wait(30)) for _ in range(50)])
        together.wait(30)
    assert not together.broken


def test_a_job_that_raises_leaves_its_thread_in_service(threads, caplog):
    done = threading.Event()
    for _ in range(100):
        threads.submit(lambda: pytest.exit("Not an Exception."))
    threads.submit(done.set)
    assert done.wait(30)
    assert "A job failed" in caplog.text


@pytest.mark.slow
def test_a_busy_worker_keeps_to_its_concurrency_and_drains_without_losing_or_repeating_a_node():
    with cluster(__name__, "worker --concurrency 5", "orchestrator", lease=10) as fleet:
        (worker,), journal = fleet.running("worker"), Journal(fleet.folder)
        runs = fleet.client.start_many("busy", [{}] * 100)
        until(lambda: len(journal.read("ran")) > 100)
        worker.terminate()
        assert worker.wait(30) == 0
        fleet.start("worker --concurrency 5")
        assert {run.wait(60) for run in runs} == {"completed"}
        ran = journal.read("ran")
    assert len(ran) == len({(run_id, path) for run_id, path, _ in ran}) == 700
    assert 1 < max(at_once for *_, at_once in ran) <= 5
