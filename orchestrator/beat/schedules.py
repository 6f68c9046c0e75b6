"""Starts the runs of due schedules. A tick is its run's key, so any number of beats start it once."""

import logging
from datetime import UTC, datetime

from ledgerflow.common import outages
from ledgerflow.common.errors import InvalidInput, KeyConflict
from ledgerflow.models.ledger.ledger import Ledger
from ledgerflow.models.stores import refusals, schedules
from ledgerflow.models.stores.cron import Cron
from ledgerflow.models.stores.schedules import Definition
from ledgerflow.models.values import notes
from ledgerflow.orchestrator.engine.controls import starts

log = logging.getLogger(__name__)
LATE_SECONDS = 60  # A tick that is fired no later than this was not missed.
MOST_TICKS = 200  # Of one schedule, in one round.


def fire_due(ledger: Ledger) -> None:
    now = ledger.db.now()
    for definition, tick, *_ in schedules.due(ledger.db, now):
        try:
            _fire(ledger, definition, tick, now)
        except Exception as error:
            if outages.passes(error):
                raise
            log.exception("Schedule %s of %s is set aside", definition.name, definition.workflow)
            schedules.set_aside(ledger.db, definition, outages.describe(error))


def _fire(ledger: Ledger, definition: Definition, tick: float, now: float) -> None:
    cron = Cron(definition.cron, definition.zone)
    if definition.missed != "all" and tick < now - LATE_SECONDS:
        log.warning("Schedule %s of %s missed ticks", definition.name, definition.workflow)
        tick = cron.latest(tick, now) if definition.missed == "latest" else cron.after(now - LATE_SECONDS)
    for _ in range(MOST_TICKS):
        if tick > now:
            break
        _start(ledger, definition, tick)
        tick = cron.after(tick)
    schedules.advance(ledger.db, definition, tick)


def _start(ledger: Ledger, definition: Definition, tick: float) -> None:
    by = f"schedule:{definition.name}"
    key = f"{by}:{datetime.fromtimestamp(tick, UTC):%Y-%m-%dT%H:%M:%SZ}"
    try:
        starts.start(ledger, definition.workflow, [starts.Start(notes.parse(definition.input), key, by=by)])
    except KeyConflict:
        pass  # The tick was fired just before a deploy changed the input.
    except InvalidInput as error:
        log.error("Schedule %s could not start %s: %s", definition.name, definition.workflow, error)
        refusals.record(ledger.db, f"{definition.workflow}/{key}", definition.workflow, key, definition.input, error)
