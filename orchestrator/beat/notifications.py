"""Tells people what is due in a channel, in one message however much that is."""

import logging
from collections.abc import Sequence

from ledgerflow.models.postgres.database import Database
from ledgerflow.models.stores import channels
from ledgerflow.orchestrator.beat import messages, services

log = logging.getLogger(__name__)
# The pause after a message doubles while more keeps coming, and starts again after one in which nothing came.
SHORTEST_PAUSE, LONGEST_PAUSE = 10.0, 300.0


def notify(db: Database, name: str, retry_pauses: Sequence[float]) -> None:
    if (claim := channels.claim(db, name)) is None:
        return
    tallies = channels.tallies(db, claim)
    if not tallies:  # Its runs were erased just now.
        error = None
    elif sum(tally.number for tally in tallies) <= messages.MOST_LINES:
        error = services.send(claim.url, messages.listing(channels.notices(db, claim), tallies, claim.language))
    else:
        error = services.send(claim.url, messages.digest(tallies, claim.language))
    if error is None:
        channels.delivered(db, claim)
    else:
        log.warning("Channel %s was not notified: %s", name, error)
        channels.put_off(db, claim, error, retry_pauses)
    longer = min(2 * claim.pause, LONGEST_PAUSE) if claim.is_busy else 0
    channels.release(db, claim, max(longer, SHORTEST_PAUSE))
