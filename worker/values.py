"""Loads the stored values that a node's parameters name."""

import copy
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from ledgerflow.authoring.builder import Code
from ledgerflow.models import payloads, reads
from ledgerflow.models.database import Database
from ledgerflow.models.graph import Ref
from ledgerflow.orchestrator import sources
from ledgerflow.orchestrator.attempts import Claim
from ledgerflow.orchestrator.service import patiently
from ledgerflow.orchestrator.sources import Source

KEPT_BYTES = 32 * 2**20
KEPT_ENTRIES = 2000


class Values:
    """Keeps recently parsed payloads, so that the items of a long list do not each parse the whole list."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._parsed: OrderedDict[tuple[str, int | None], tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()
        self._parsing = threading.RLock()

    def texts(self, run_id: str, seqs: list[int | None], at_hand: dict[int, str] | None = None) -> list[str]:
        found = at_hand or {}
        if missing := [seq for seq in seqs if seq is not None and seq not in found]:
            found = found | patiently(lambda: reads.payloads(self._db, run_id, missing))
        return ["null" if seq is None else found[seq] for seq in seqs]

    def load(self, claim: Claim, code: dict[str, Code], ref: Ref, source: Source) -> Any:
        """Plain data of the caller's own, which it may change."""
        run_id = claim.node.run_id
        if source.rounds is not None:
            texts = self.texts(run_id, list(source.rounds), claim.payloads)
            return [sources.part(payloads.loads(text), None, ref) for text in texts]
        if ref.source == "input":
            whole = self.input(claim, code[source.owner or ""], source.seq)
        elif ref.fields or source.item is not None:
            whole = self._shared(claim, source.seq, payloads.loads)
        else:
            return payloads.loads(self.texts(run_id, [source.seq], claim.payloads)[0])
        return copy.deepcopy(sources.part(whole, source.item, ref))

    def input(self, claim: Claim, workflow: Code, seq: int | None) -> Any:
        """A workflow's input with its defaults filled in. Only the run's own first event is still as it was sent."""

        def normalise(text: str) -> Any:
            return payloads.loads(workflow.data.dump(payloads.loads(text), "The input", payloads.MAX_JOINED_BYTES))

        return self._shared(claim, seq, normalise if seq == 1 else payloads.loads)

    def _shared(self, claim: Claim, seq: int | None, parse: Callable[[str], Any]) -> Any:
        key = claim.node.run_id, seq
        if (entry := self._recall(key)) is None and seq in claim.payloads and len(claim.payloads[seq]) < 4096:
            return parse(claim.payloads[seq])
        if entry is None:
            with self._parsing:  # The members of a chord all ask for their list at once.
                if (entry := self._recall(key)) is None:
                    text = self.texts(key[0], [seq], claim.payloads)[0]
                    entry = self._keep(key, (parse(text), len(text)))
        return entry[0]

    def _recall(self, key: tuple[str, int | None]) -> tuple[Any, int] | None:
        with self._lock:
            if (entry := self._parsed.get(key)) is not None:
                self._parsed.move_to_end(key)
            return entry

    def _keep(self, key: tuple[str, int | None], entry: tuple[Any, int]) -> tuple[Any, int]:
        with self._lock:
            self._parsed[key] = entry
            self._bytes += entry[1]
            while len(self._parsed) > KEPT_ENTRIES or (self._bytes > KEPT_BYTES and len(self._parsed) > 4):
                self._bytes -= self._parsed.popitem(last=False)[1][1]
        return entry
