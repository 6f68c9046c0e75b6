"""Pausing and resuming a run or a workflow."""

import shlex
from typing import TYPE_CHECKING

import click

from ledgerflow.cli import display, output
from ledgerflow.cli.progress import How, change_options, conclude

if TYPE_CHECKING:
    from ledgerflow.models.documents import Pause


@click.command()
@click.argument("id", required=False)
@click.option("--workflow", metavar="NAME", help="Pause all of its runs, and those that start later.")
@change_options
def pause(id: str | None, workflow: str | None, how: How) -> None:
    """Pause a run or a workflow. What is running finishes, and nothing new begins."""
    _check_target(id, workflow, how)
    client = output.connect(how.by)
    if workflow is None:
        run = client.run(id or "")
        run.pause()
        conclude(run, how, "Paused.")
        return
    client.pause(workflow=workflow)
    paused = client.paused()
    resume = shlex.join(["ledgerflow", "resume", "--workflow", workflow])
    _report(
        paused, how, f"{workflow!r} is {_by_whom(paused.get(workflow))}. New runs are kept, and wait for `{resume}`."
    )


@click.command()
@click.argument("id", required=False)
@click.option("--workflow", metavar="NAME", help="Resume a workflow. A run that was paused by itself stays paused.")
@change_options
def resume(id: str | None, workflow: str | None, how: How) -> None:
    """Let a paused run or workflow go on."""
    _check_target(id, workflow, how)
    client = output.connect(how.by)
    if workflow is None:
        run = client.run(id or "")
        run.resume()
        still = run.state(limit=0)["paused"]
        conclude(run, how, f"Resumed, but its workflow is {_by_whom(still)}." if still else "Resumed.")
        return
    was_paused = workflow in client.paused()
    client.resume(workflow=workflow)
    _report(client.paused(), how, f"Resumed {workflow!r}." if was_paused else f"{workflow!r} was not paused.")


def _check_target(id: str | None, workflow: str | None, how: How) -> None:
    if (id is None) == (workflow is None):
        raise click.UsageError("Give either a run's id or --workflow NAME. `ledgerflow doctor` lists what is paused.")
    if workflow is not None and how.wait:
        raise click.UsageError("--wait and --timeout follow one run, so they do not go with --workflow.")


def _by_whom(pause: "Pause | None") -> str:
    return "resumed again" if pause is None else f"paused by {pause['by']} since {display.local(pause['at'])}"


def _report(paused: "dict[str, Pause]", how: How, text: str) -> None:
    if how.as_json:
        output.print_json({"paused": paused})
    else:
        output.say(text)
