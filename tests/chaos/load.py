"""The world around the engine: those who start runs, the reviewer, and the operator who resolves unknown outcomes."""

import contextlib
import random
import time

from ledgerflow import AlreadyDecided, InvalidState, LedgerUnavailable
from ledgerflow.orchestrator.service import patiently
from ledgerflow.testing.endpoint import ScriptedEndpoint
from tests.chaos import checker, model, sabotage
from tests.cluster import cluster
from tests.journal import Journal

STUCK_SECONDS = 45  # With no fault and no run moving on for this long, those that are left are stuck.
CALM_SECONDS = 3  # After the last fault, by when a woken attempt has acted or given up.


@contextlib.contextmanager
def world(*roles, lease, without=()):
    """A cluster with the chaos workflows, and the endpoint that plays their model."""
    with ScriptedEndpoint(model.answer) as endpoint:
        env = {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "scripted", "LEDGERFLOW_MODEL": "scripted"}
        with cluster(
            "tests.chaos.app", *roles, env={**env, sabotage.VARIABLE: " ".join(without)}, lease=lease
        ) as servers:
            yield servers, endpoint


class Load:
    def __init__(self, servers, seed):
        self.client, self.journal, self._db = servers.client, Journal(servers.folder), servers.db
        self.started = []
        self.resolved = 0
        self._random = random.Random(seed)
        self._deck = []

    def start_one(self):
        self._deck = self._deck or self._random.sample(list(checker.NUMBERS), len(checker.NUMBERS))
        n, workflow = len(self.started), self._deck.pop()
        run = patiently(lambda: self.client.start(workflow, {"n": n}, key=str(n)))
        self.started.append((n, workflow, run.id))

    def attend(self, *, calm):
        """Do what waits for a person. Only when all is `calm` can one say that an action will never take effect."""
        with contextlib.suppress(LedgerUnavailable):
            for approval in self.client.inbox(by="ana", limit=1000):
                with contextlib.suppress(AlreadyDecided):
                    approved = checker.is_approved(approval.subject["number"] - 1)
                    (approval.approve if approved else approval.reject)(by="ana")
            for unknown in self.client.unknowns(limit=1000):
                with contextlib.suppress(InvalidState):  # A late result came first.
                    self._resolve(unknown, calm)

    def settle(self, progress=lambda text: None):
        """Once the faults are over, wait for the runs to end."""
        healed = moved = time.monotonic()
        before = None
        while (live := self._live()) and time.monotonic() - moved < STUCK_SECONDS:
            if live != before:
                progress(f"{live} runs have yet to end")
                before, moved = live, time.monotonic()
            self.attend(calm=time.monotonic() - healed > CALM_SECONDS)
            time.sleep(0.3)

    def _live(self):
        return patiently(lambda: self._db.query("SELECT count(*) FROM ledgerflow.runs WHERE ended_at IS NULL"))[0][0]

    def _resolve(self, unknown, calm):
        run = self.client.run(unknown["run_id"])
        n = run.input()["n"]
        if self.journal.read(f"{checker.EFFECTS[unknown['workflow']]}-{n}"):
            run.resolve(unknown["path"], output=n)
        elif calm or unknown["error"]["code"] == "error":  # An attempt that raised is over.
            run.resolve(unknown["path"], happened=False)
        else:
            return
        self.resolved += 1
