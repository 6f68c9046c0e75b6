"""Actions that run in a process of their own."""

import asyncio

from ledgerflow import NotDone, Retry, Workflow, action
from ledgerflow.worker.execution import spawned
from tests.support.journal import Journal

journal = Journal()
spawned.WAIT_SECONDS = 0.1


@action(reconcile=lambda: NotDone, retry=Retry(attempts=2, backoff=0.01))
async def transfer() -> None:
    program = await asyncio.create_subprocess_exec("sleep", "60")
    journal.add("programs", program.pid)
    raise ConnectionError


@action
def charge() -> str:
    return "unrecordable"


transferring = Workflow("transferring", steps=[transfer])
charging = Workflow("charging", steps=[charge])
