"""Which ledger a Redis database belongs to.

Each ledger has its own queues for nodes, but a start names no ledger. If two took starts, one that was sent twice
with the same key could run in both. So one ledger owns the database, and its workers keep saying so.
"""

import time
from dataclasses import dataclass
from typing import Self

import redis

from ledgerflow.common.errors import LedgerflowError
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.postgres.identity import ledger_id
from ledgerflow.models.values import payloads
from ledgerflow.orchestrator.broker import connections, names

SILENCE_SECONDS = 10  # After this, an owner counts as stopped.
# A newcomer's claim counts only after this, so that after a flush or a restart the running owner gets its claim back.
TRIAL_SECONDS = 2

_CLAIM = """
local id, place, silence, trial, was_owner, took_starts, dry_run = unpack(ARGV)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local owner = redis.call('HMGET', KEYS[1], 'id', 'place', 'seen', 'trial_ends', 'took_starts')
local on_trial = owner[1] and now < tonumber(owner[4])
if owner[1] and owner[2] ~= place and not (on_trial and was_owner == '1') then
    if owner[5] and owner[1] ~= id then return {'taken', owner[2], owner[3]} end
    if math.abs(now - owner[3]) < silence * 1000 then return {'in_use', owner[2], owner[3]} end
end
if dry_run == '1' then return {'free', place, ''} end
local trial_ends = owner[2] == place and tonumber(owner[4]) or now + trial * 1000
if was_owner == '1' or trial_ends <= now then trial_ends = 0 end
redis.call('HSET', KEYS[1], 'id', id, 'place', place, 'seen', now, 'trial_ends', trial_ends)
if took_starts == '1' then redis.call('HSET', KEYS[1], 'took_starts', 1) end
return {trial_ends > 0 and 'trial' or 'ours', place, ''}
"""


@dataclass(frozen=True)
class Identity:
    id: str  # A copy of a ledger has the same id, and one that was made anew has another.
    place: str  # The Postgres cluster and database. Two ledgers cannot be in one place.

    @classmethod
    def read(cls, db: Database) -> Self:
        ((cluster, database),) = db.query("SELECT system_identifier, current_database() FROM pg_control_system()")
        return cls(ledger_id(db), f"database {database!r} of the Postgres cluster {cluster}")

    def digest(self, *more: str) -> str:
        """For the names of this ledger's queues."""
        return payloads.digest([self.id, self.place, *more])


@dataclass(frozen=True)
class ClaimResult:
    status: str  # ours; trial; free, in a dry run; in_use, by a ledger that is running; taken, by one that took starts
    place: str
    seen: str  # When the other ledger last renewed its claim.

    @property
    def refusal(self) -> str | None:
        if self.status not in ("in_use", "taken"):
            return None
        return (
            f"This Redis database belongs to another ledger, in {self.place}. Give each ledger its own, with another "
            "number at the end of LEDGERFLOW_BROKER_URL. If that ledger is no longer in use, stop its workers and "
            f"delete the Redis key {names.OWNER_KEY}."
        )


class Ownership:
    def __init__(self, client: redis.Redis, identity: Identity) -> None:
        self._script, self._identity = client.register_script(_CLAIM), identity
        self._was_owner = False
        self.took_starts = False  # From then on only a person may give the database to another ledger.

    def claim(self, *, dry_run: bool = False) -> ClaimResult:
        """Claim the database, or renew the claim."""
        flags = map(int, (self._was_owner, self.took_starts, dry_run))
        args: list[str | int] = [self._identity.id, self._identity.place, SILENCE_SECONDS, TRIAL_SECONDS, *flags]
        result = ClaimResult(*(part.decode() for part in self._script([names.OWNER_KEY], args)))
        self._was_owner = result.status == "ours"
        return result

    def acquire(self) -> ClaimResult:
        """Claim the database, or raise. An owner that has only just stopped is waited out."""
        first = result = self.claim()
        while result.status == "in_use" and result.seen == first.seen:
            time.sleep(connections.RETRY_SECONDS / 2)
            result = self.claim()
        if result.refusal:
            raise LedgerflowError(result.refusal)
        return result
