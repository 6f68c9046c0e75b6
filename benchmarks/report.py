"""Turns samples into Markdown tables of medians, ratios and targets."""

import contextlib
import importlib.metadata
import platform
import re
import statistics
from pathlib import Path

import psutil

from benchmarks.cases import HISTORY, SHARED, VARIANTS, WIDE

NOISY_PERCENT = 10
NAMES = {"ledgerflow": "ledgerflow", "absurd": "Absurd", "dbos": "DBOS", "langgraph": "LangGraph"}
PACKAGES = ("ledgerflow", "absurd-sdk", "dbos", "langgraph")
# Label, workload, figure, and the target: how many times better than the best peer, or else a ceiling.
COMPARISONS = (
    ("`chain`: steps a second", "chain", "steps_per_s", 2, None),
    ("`latency`: one 10-step run, p50 ms", "latency", "p50_ms", 2, None),
    ("`latency`: idle system, % of a core", "latency", "idle_cpu_percent", None, 3),
    ("`fanout`: 10,000 items, s", "fanout", "seconds", 5, None),
    ("`io`: s above the 3 s floor", "io", "seconds_above_floor", 2, None),
    ("`io`: largest worker, MB", "io", "worker_mb", None, 200),
    ("`resume`: signal to result, p50 ms", "resume", "p50_ms", 1, None),
    ("`llm`: meeting, runs a second", "meeting", "runs_per_s", 1, None),
    ("`llm`: agent of 5 turns, runs a second", "agent", "runs_per_s", 1, None),
)
CHAIN, LATENCY = ("chain", "steps_per_s", "steps a second"), ("latency", "p50_ms", "p50 ms")
# Variant, workload, figure, unit, and the most that it may cost against the plain case.
COSTS = (
    (WIDE, "fanout", "seconds", "s", 12),
    (SHARED, "fanout", "seconds", "s", None),
    (HISTORY, *CHAIN, 1.2),
    (HISTORY, *LATENCY, 1.2),
    (HISTORY, "chain", "worker_mb", "largest worker, MB", 1.05),
    *((variant, *measure, None) for variant in VARIANTS for measure in (CHAIN, LATENCY)),
)


def is_noisy(sample):
    return sample.get("foreign_cpu_percent", 0) > NOISY_PERCENT


def median(samples, figure):
    """None if any sample failed: the median of the survivors would flatter the engine."""
    if samples and not any("error" in sample for sample in samples):
        return statistics.median(sample[figure] for sample in samples)
    return None


def cell(samples, figure):
    if (value := median(samples, figure)) is None:
        return "failed" if samples else ""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}" + " †" * any(map(is_noisy, samples))


def times_better(value, other, figure):
    return value / other if figure.endswith("_per_s") else other / value


def verdict(met):
    return "met" if met else "**missed**"


def comparison_rows(samples, engines):
    for label, workload, figure, factor, ceiling in COMPARISONS:
        found = {engine: samples.get((engine, workload, ""), []) for engine in engines}
        if not any(found.values()):
            continue
        medians = {engine: median(found[engine], figure) for engine in engines}
        ours, ratio, outcome = medians.pop("ledgerflow", None), "", ""
        if ours is not None and ceiling:
            outcome = verdict(ours < ceiling)
        elif ours is not None and medians and None not in medians.values():
            least = min(times_better(ours, peer, figure) for peer in medians.values())
            ratio, outcome = f"{least:.2f}x", verdict(least >= factor)
        target = f"under {ceiling}" if ceiling else f"{factor}x"
        yield [label, *(cell(found[engine], figure) for engine in engines), ratio, target, outcome]


def cost_rows(samples):
    for variant, workload, figure, unit, most in COSTS:
        plain, varied = (samples.get(("ledgerflow", workload, name), []) for name in ("", variant))
        if not varied:
            continue
        medians, ratio, outcome = [median(plain, figure), median(varied, figure)], "", ""
        if None not in medians:
            cost = times_better(*medians, figure)
            ratio, outcome = f"{cost:.2f}x", verdict(cost <= most) if most else ""
        figures = [cell(plain, figure), cell(varied, figure)]
        yield [variant, f"`{workload}`: {unit}", *figures, ratio, f"at most {most}x" if most else "", outcome]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if len(lines) > 2 else ""


def setting(samples):
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    versions = [f"Python {platform.python_version()}"]
    versions += sorted({f"Postgres {sample['postgres']}" for sample in samples if "postgres" in sample})
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{package} {importlib.metadata.version(package)}")
    return (
        f"{psutil.cpu_count()} cores ({model[1] if model else platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, {platform.system()}. {', '.join(versions)}. "
        "Postgres has fsync and synchronous commit on."
    )


def report(samples, engines, repeat):
    """`samples` has a list for each (engine, workload, variant)."""
    every = [sample for found in samples.values() for sample in found]
    header = ["Workload", *(NAMES[engine] for engine in engines), "Against the best peer", "Target", "Outcome"]
    parts = [
        table(header, comparison_rows(samples, engines)),
        table(["ledgerflow with", "Workload", "Without", "With", "Cost", "Target", "Outcome"], cost_rows(samples)),
        f"Medians of {repeat}. {setting(every)}",
        f"† Other programs used over {NOISY_PERCENT}% of a core during a sample." * any(map(is_noisy, every)),
    ]
    return "\n\n".join(filter(None, parts))
