"""One trial: start runs at a steady pace, inflict faults meanwhile, let things settle, and check."""

import contextlib
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ledgerflow import Client
from ledgerflow.common.service import every
from tests.chaos import checker
from tests.chaos.faults import DECK, Fleet
from tests.chaos.load import Load, world
from tests.chaos.servers import Failover

LEASE = 3


@dataclass
class Report:
    runs: Counter
    faults: Counter
    seen: dict  # Signs that the faults did reach the runs.
    problems: list
    seconds: float
    logs: str


def trial(seed, runs, faults, *, pace=1.8, without=(), progress=lambda text: None):
    """A fault begins every `pace` seconds and lasts up to two leases, so they overlap."""
    began = time.monotonic()
    with world(lease=LEASE, without=without) as (servers, model), contextlib.ExitStack() as cleanup:
        failover = cleanup.enter_context(contextlib.closing(Failover(servers.stack)))
        client = cleanup.enter_context(Client(failover.url))
        load = Load(servers, seed, client)
        fleet = Fleet(servers, failover, load, cleanup)
        plan = _plan(seed, faults)
        stormy = threading.Event()
        cleanup.callback(stormy.set)
        every(0.5, "people", lambda: load.attend(calm=False), stormy)
        _storm(fleet, load, plan, runs, pace, progress)
        stormy.set()
        load.settle(progress)
        for member in fleet.members:
            fleet.note_death(member)
        problems = checker.check(client, load.journal, load.started, model.requests)
        problems += fleet.problems
        problems += [("row set aside", line) for line in servers.logs().splitlines() if "is set aside" in line]
        return Report(
            Counter(workflow for _, workflow, _ in load.started),
            Counter(f"{kind} {role}" for kind, role, _, _ in plan),
            {
                **_traces(client.session.db),
                "rows locked": fleet.rows_locked,
                "commit replies lost": fleet.replies_lost,
                "resolved by a person": load.resolved,
                "model requests": len(model.requests),
            },
            problems,
            time.monotonic() - began,
            servers.logs(),
        )


def _plan(seed, count):
    """Whole decks, so that even a short trial has every kind of fault."""
    dice = random.Random(seed)
    dealt = [fault for _ in range(0, count, len(DECK)) for fault in dice.sample(DECK, len(DECK))][:count]
    spans = {"postgres": (0.5, 1.3 * LEASE), "redis": (0.5, 1.3 * LEASE), "run": (LEASE, 2 * LEASE)}
    return [(kind, role, dice.randrange(6), dice.uniform(*spans.get(role, (0.5, 2 * LEASE)))) for kind, role in dealt]


def _storm(fleet, load, plan, runs, pace, progress):
    """Runs and faults keep in step: while the ledger is down and no run can start, no new fault begins."""
    seconds = pace * max(len(plan), 1)
    with ThreadPoolExecutor(32) as pool:
        inflicted = []
        for index in range(runs):
            due = time.monotonic() + seconds / runs
            load.start_one()
            while len(inflicted) < len(plan) and (len(inflicted) + 0.5) / len(plan) <= (index + 1) / runs:
                fault = plan[len(inflicted)]
                progress(f"{index + 1} runs started; fault {len(inflicted) + 1}: {fault[0]} {fault[1]}")
                inflicted.append(pool.submit(fleet.inflict, *fault))
            time.sleep(max(0, due - time.monotonic()))
        for fault in inflicted:
            fault.result()


def _traces(db):
    ((crashed, doubted, reconciled, late),) = db.query(
        """SELECT count(*) FILTER (WHERE data->'error'->>'code' = 'worker_crashed'),
                  count(*) FILTER (WHERE type = 'node.in_doubt'),
                  count(*) FILTER (WHERE type = 'node.reconciled' OR data->'reconciled' IS NOT NULL),
                  count(*) FILTER (WHERE data->'late' IS NOT NULL) FROM ledgerflow.events"""
    )
    return {
        "attempts lost with their worker": crashed,
        "actions in doubt": doubted,
        "verdicts of reconcile": reconciled,
        "late results accepted": late,
    }
