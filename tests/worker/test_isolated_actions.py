"""An action in a process of its own has the guarantees of one on a thread."""

import psutil
import pytest

from tests.support.cluster import cluster, until
from tests.support.journal import Journal


@pytest.fixture(scope="module")
def fleet():
    with cluster("tests.apps.isolated", "worker --pool prefork --concurrency 1", "orchestrator") as running:
        yield running


def test_an_action_does_not_run_again_beside_a_program_that_it_started(fleet):
    fleet.client.start("transferring").wait(60)
    pids = [int(pid) for (pid,) in Journal(fleet.folder).read("programs")]
    alive = [one for one in psutil.process_iter() if one.pid in pids and one.status() != psutil.STATUS_ZOMBIE]
    for program in alive:
        program.kill()
    assert (len(pids), alive) == (2, [])


def test_a_result_that_cannot_be_recorded_is_kept(fleet):
    fleet.db.query("ALTER TABLE ledgerflow.events ADD CONSTRAINT picky CHECK (payload <> '\"unrecordable\"')")
    run = fleet.client.start("charging")
    until(lambda: run.status() == "waiting_human" or fleet.client.ops.set_aside())
    fleet.db.query("ALTER TABLE ledgerflow.events DROP CONSTRAINT picky")
    fleet.client.ops.retry_set_aside()
    assert run.wait(30) == "completed"
