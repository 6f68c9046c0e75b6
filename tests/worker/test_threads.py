"""The worker's threads: a job that blocks holds up no other."""

import threading

import pytest

from ledgerflow.common.threads import Threads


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
