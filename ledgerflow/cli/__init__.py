"""The `ledgerflow` command."""

import logging
import sys

import click

from ledgerflow.cli import processes
from ledgerflow.models.errors import LedgerflowError


@click.group(commands=[processes.migrate, processes.worker, processes.orchestrator, processes.beat])
def cli() -> None:
    """Durable workflows for LLM business processes."""


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("ledgerflow").setLevel(logging.INFO)
    try:
        cli()
    except LedgerflowError as error:
        sys.exit(str(error))
