"""Stops the test kit between a claim and its report, which is where crashes and races happen."""

import threading
from concurrent.futures import ThreadPoolExecutor

from ledgerflow import LedgerflowError


def claim_next(kit):
    """Claim the one row that is ready."""
    (row,) = kit.take()
    return kit.claim(row)


def finish(kit, claim):
    kit.report(claim, kit.execute(claim))


def events(run, type=None):
    return [event for event in run.events() if type in (None, event["type"])]


def at_once(*calls):
    """Call each on a thread of its own, released together. Gives what each returned, or the refusal that it raised."""
    gate = threading.Barrier(len(calls))

    def contend(call):
        gate.wait()
        try:
            return call()
        except LedgerflowError as refusal:
            return refusal

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(contend, calls))
