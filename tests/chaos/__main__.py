"""python -m tests.chaos --seed 1 --runs 10000 --faults 200"""

import contextlib
import io
import tempfile
from collections import Counter

import click

from tests.chaos.sabotage import GUARDS
from tests.chaos.trial import trial


@click.command()
@click.option("--seed", default=1, show_default=True, help="Fixes the runs and the faults, though not their timing.")
@click.option("--runs", type=click.IntRange(1), default=600, show_default=True)
@click.option("--faults", type=click.IntRange(0), default=30, show_default=True)
@click.option("--pace", type=click.FloatRange(0.1), default=1.8, show_default=True, help="Seconds between faults.")
@click.option(
    "--without", type=click.Choice(list(GUARDS)), multiple=True, help="Take this guard out. The check should then fail."
)
def main(seed, runs, faults, pace, without):
    """Run mixed workflows under faults, and check the guarantees. Exits with 1 if any was broken."""
    with contextlib.redirect_stdout(io.StringIO()):
        report = trial(seed, runs, faults, pace=pace, without=without, progress=lambda text: click.echo(text, err=True))
    if report.problems:
        with tempfile.NamedTemporaryFile("w", prefix="chaos-", suffix=".log", delete=False) as file:
            file.write(report.logs)
        click.echo(f"The processes' logs are in {file.name}")
    click.echo(f"Seed {seed}: {runs} runs and {faults} faults in {report.seconds:.0f} s")
    for title, counts in (("Runs", report.runs), ("Faults", report.faults), ("Seen", report.seen)):
        click.echo(f"{title}: " + ", ".join(f"{name} {count}" for name, count in sorted(counts.items())))
    for kind, details in report.problems[:20]:
        click.echo(f"  {kind}: {details}")
    kinds = Counter(kind for kind, _ in report.problems)
    click.echo("Problems: " + (", ".join(f"{kind} {count}" for kind, count in kinds.items()) or "none"))
    raise SystemExit(bool(kinds))


main()
