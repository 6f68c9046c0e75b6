"""What one full run measures: the comparisons, and ledgerflow's own variants."""

import json
from dataclasses import dataclass
from pathlib import Path

BEST = json.loads(Path(__file__).with_name("best.json").read_text())
WIDE = "100,000 items"
SHARED = "two workers on one run"
HISTORY = "1,000,000 ended and 100,000 waiting runs"
VARIANTS = {
    "Flower watching": "flower=1",
    "hand-off off": "handoff=0",
    "100 KB outputs": "output_bytes=100000",
    "1 ms added to each database round trip": "delay_ms=1",
}
GROUPS = ("chain", "latency", "fanout", "io", "resume", "llm", "history", "variants")
# Sizes that prove the harness works, and nothing else.
TINY = {
    "chain": "runs=10",
    "latency": "runs=3 idle_seconds=0.5",
    "fanout": "width=50",
    "io": "runs=10",
    "resume": "runs=3",
    "meeting": "runs=10",
    "agent": "runs=10",
}


@dataclass(frozen=True)
class Case:
    engine: str
    workload: str
    variant: str = ""
    extra: str = ""

    def arguments(self, tiny):
        tuned = BEST["llm" if self.workload in ("meeting", "agent") else self.workload][self.engine]
        small = TINY[self.workload] + (" ended=1000 waiting=100" if self.variant == HISTORY else "")
        return [self.engine, self.workload, *tuned.split(), *self.extra.split(), *(small.split() if tiny else [])]


def cases(groups, engines):
    """A variant brings along the plain case that it is compared with."""
    chosen = []
    for group in groups:
        if group in ("history", "variants"):
            variants = VARIANTS if group == "variants" else {HISTORY: "ended=1000000 waiting=100000 limit=900"}
            for workload in ("chain", "latency"):
                chosen += [Case("ledgerflow", workload, *variant) for variant in (("", ""), *variants.items())]
            continue
        for workload in ("meeting", "agent") if group == "llm" else (group,):
            chosen += [Case(engine, workload) for engine in engines]
        if group == "fanout":
            chosen.append(Case("ledgerflow", "fanout", WIDE, "width=100000 limit=600"))
            chosen.append(Case("ledgerflow", "fanout", SHARED, "workers=2"))
    return [case for case in dict.fromkeys(chosen) if case.engine in engines]
