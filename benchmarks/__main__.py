"""Runs the benchmarks, and prints Markdown tables. Each sample goes to standard error as it is taken."""

import importlib.util
import json
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.cases import GROUPS, USUAL, cases
from benchmarks.report import is_noisy, report
from benchmarks.sample import ENGINES, ROOT
from ledgerflow.stack import Child

MODULES = {"absurd": "absurd_sdk"}


def take_sample(arguments):
    with tempfile.TemporaryDirectory() as folder:
        argv = [sys.executable, "-m", "benchmarks.sample", *arguments]
        with Child(argv, log=Path(folder, "output"), cwd=ROOT) as child:
            child.wait()
        lines = [line for line in child.log.read_text().splitlines() if line.startswith('{"engine"')]
        sample = json.loads(lines[-1]) if lines else {"arguments": arguments, "error": child.log_tail()}
    click.echo(json.dumps(sample), err=True)
    return sample


def quietest_sample(arguments, reruns):
    """Chosen by the machine's noise alone, never by the result. A failure is never run again."""
    taken = []
    while len(taken) <= reruns and all(map(is_noisy, taken)):
        taken.append(take_sample(arguments))
    return min(taken, key=lambda sample: sample.get("foreign_cpu_percent", -1))


@click.command(help=__doc__)
@click.argument("workloads", nargs=-1, type=click.Choice(GROUPS))
@click.option("--repeat", default=3, show_default=True, type=click.IntRange(1), help="Samples in each median.")
@click.option("--engines", default=",".join(ENGINES), show_default=True, help="Separated by commas.")
@click.option("--closest", is_flag=True, help="Run each workload on its closest peers only.")
@click.option("--reruns", default=2, show_default=True, type=click.IntRange(0), help="Extra tries of a noisy sample.")
@click.option("--tiny", is_flag=True, help="Only check that everything runs. The figures mean nothing.")
def main(workloads, repeat, engines, closest, reruns, tiny):
    engines = list(dict.fromkeys(engines.replace(",", " ").split()))
    groups = workloads or USUAL
    for engine in engines:
        if engine not in ENGINES:
            raise click.UsageError(f"No engine is named {engine!r}. Choose from {', '.join(ENGINES)}.")
    for engine in {case.engine for case in cases(groups, engines, closest)}:
        if not importlib.util.find_spec(MODULES.get(engine, engine)):
            raise click.UsageError(f"{engine} is not installed. Use `uv run --group peers python -m benchmarks`.")
    samples = {}
    for turn in range(repeat):
        # Interleaved, and in another order each time, so that a drifting machine favours no engine.
        shift = turn % (len(engines) or 1)
        for case in cases(groups, engines[shift:] + engines[:shift], closest):
            sample = quietest_sample(case.arguments(tiny), 0 if tiny else reruns)
            samples.setdefault(case, []).append(sample)
    click.echo("Tiny sizes: these figures mean nothing.\n\n" * tiny + report(samples, engines, repeat))
    sys.exit(any("error" in sample for found in samples.values() for sample in found))


if __name__ == "__main__":
    main()
