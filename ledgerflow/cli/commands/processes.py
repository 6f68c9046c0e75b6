"""The commands that run the engine's processes."""

import click

from ledgerflow.common import logs, settings


@click.command()
def migrate() -> None:
    """Create or upgrade the ledger's tables."""
    from ledgerflow.models.schema.migrate import migrate

    migrate(settings.database_url())
    click.echo("The ledger is up to date.")


@click.command()
@click.option("--concurrency", type=click.IntRange(1), help="Nodes at a time.  [default: 100; prefork: one a core]")
@click.option("--queue", "queues", multiple=True, help="Serve only this queue. May be repeated.")
@click.option("--pool", type=click.Choice(["threads", "prefork"]), default="threads", show_default=True)
def worker(concurrency: int | None, queues: tuple[str, ...], pool: str) -> None:
    """Run the nodes of the workflows in LEDGERFLOW_APP."""
    from ledgerflow.worker.process.process import Worker

    logs.configure()
    Worker(concurrency, queues, prefork=pool == "prefork").run()


@click.command()
def orchestrator() -> None:
    """Send ready nodes to the workers, and recover from crashes."""
    from ledgerflow.orchestrator.dispatch import process

    logs.configure()
    process.run()


@click.command()
def beat() -> None:
    """Run the poller: timeouts, remote jobs, schedules, webhooks and retention."""
    from ledgerflow.orchestrator.beat import poller

    logs.configure()
    poller.run()
