"""Somebody else's Celery app, with Celery's defaults, on the engine's Redis database."""

import os
import sys
import time
import uuid

from celery import Celery

from ledgerflow.stack import Child
from tests.support.cluster import ROOT
from tests.support.journal import Journal

TASKS = 40
PATIENCE = 60
app = Celery("foreign", broker=os.environ.get("FOREIGN_BROKER_URL"), set_as_current=False)


@app.task(name="foreign.note", shared=False)
def note(id):
    Journal().add("foreign", id)


def visit(stack, seconds):
    """Half of its tasks wait in Redis before its worker is up. Yields (kind, details) for each problem."""
    ids, journal = [uuid.uuid4().hex for _ in range(TASKS)], Journal(stack.folder)
    argv = [sys.executable, "-m", "celery", "-A", __name__, "worker", "--pool=solo", "--without-mingle"]
    env, log = {**stack.env, "FOREIGN_BROKER_URL": stack.broker_url}, stack.folder / f"foreign-{ids[0]}.log"

    def send(ids):
        with Celery(broker=stack.broker_url, set_as_current=False) as sender:
            for id in ids:
                sender.send_task(note.name, [id])
                time.sleep(seconds / TASKS)

    def missing():
        return set(ids) - {id for (id,) in journal.read("foreign")}

    send(ids[: TASKS // 2])
    with Child(argv, env, log, ROOT) as worker:
        send(ids[TASKS // 2 :])
        deadline = time.monotonic() + PATIENCE
        while missing() and worker.alive() and time.monotonic() < deadline:
            time.sleep(0.1)
        worker.kill()
    if missing():
        yield "lost foreign task", f"{len(missing())} of {TASKS}. {worker.log_tail()}"
    if "unregistered task" in log.read_text():
        yield "message taken by a foreign app", worker.log_tail()
