"""The commands for those who run the fleet."""

import secrets
import sys
from collections.abc import Mapping, Sequence

import click

from ledgerflow.cli import output
from ledgerflow.common import settings
from ledgerflow.common.errors import InvalidInput


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=5555, show_default=True)
def flower(host: str, port: int) -> None:
    """Watch the workers in Flower, read-only.

    The login is LEDGERFLOW_FLOWER_AUTH, as user:password. Without it, one is made up and printed.
    """
    from ledgerflow.common import logs
    from ledgerflow.orchestrator.broker import flower

    logs.configure()
    settings.broker_url()
    if (login := settings.get("FLOWER_AUTH")) is None:
        login = f"admin:{secrets.token_urlsafe(16)}"
        output.note(f"LEDGERFLOW_FLOWER_AUTH is not set, so until Flower stops its login is {login}")
    elif not (all(login.partition(":")) and login.isascii()):
        raise InvalidInput("LEDGERFLOW_FLOWER_AUTH must be user:password, in ASCII and with neither part empty.")
    flower.run(host, port, login)


@click.command()
@output.json_option
def doctor(as_json: bool) -> None:
    """Name what is wrong with the deployment. Exits with 1 if it finds an error."""
    findings = output.connect().ops.doctor()
    if as_json:
        output.print_json(findings)
    else:
        output.say("\n".join(f"{one['level']}: {one['message']}" for one in findings) or "All is well.")
    if any(one["level"] == "error" for one in findings):
        sys.exit(output.Exit.FAILED)


@click.command()
@click.argument("role", type=click.Choice(["worker", "orchestrator", "beat"]))
def health(role: str) -> None:
    """Exit with 0 if this host has a healthy process of that role, else with 1."""
    from ledgerflow.common.errors import LedgerUnavailable

    try:
        problem = None if output.connect().ops.healthy(role) else f"No {role} on this host is renewing its lease."
    except LedgerUnavailable as error:
        problem = str(error)
    output.say(problem or f"The {role} is healthy.")
    if problem:
        sys.exit(output.Exit.FAILED)  # Docker reserves the other codes.


@click.command()
@click.argument("workflow", required=False)
@click.argument("version", required=False)
def promote(workflow: str | None, version: str | None) -> None:
    """Go back to code that has run before.

    With no arguments, the workflows and schedules in LEDGERFLOW_APP become current. With both, that version does.
    """
    from ledgerflow.authoring import app

    if workflow and not version:
        raise click.UsageError("Give the VERSION too, or no arguments to promote the code in LEDGERFLOW_APP.")
    ops = output.connect().ops
    if workflow and version:
        ops.promote(workflow, version)
        current = {workflow: version}
    else:
        ops.promote_app(code := app.read())
        current = {flow.graph.workflow: flow.graph.version for flow in code.workflows}
    for workflow, version in current.items():
        output.say(f"New runs of {workflow} get version {version}.")


@click.command()
@click.option("--days", type=click.FloatRange(0), help="Keep what ended since.  [default: LEDGERFLOW_RETENTION_DAYS]")
@click.option("--dry-run", is_flag=True, help="Only count.")
@output.json_option
def prune(days: float | None, dry_run: bool, as_json: bool) -> None:
    """Delete runs that ended long ago, and that nothing depends on."""
    if days is None and not (days := settings.retention_days()):
        raise InvalidInput("Say what to keep: pass --days, or set LEDGERFLOW_RETENTION_DAYS.")
    count = output.connect().ops.prune(days, dry_run=dry_run)
    if as_json:
        output.print_json({"runs": count, "dry_run": dry_run})
    else:
        output.say(f"Runs {'that would be ' if dry_run else ''}deleted: {count}.")


@click.command()
@click.argument("run_id")
@click.option("--by", help="Who asks.  [default: the system's user]")
@click.option("--yes", is_flag=True, help="Do not ask first.")
def erase(run_id: str, by: str | None, yes: bool) -> None:
    """Delete one ended run for good, with all its data."""
    client = output.connect(by)
    run = client.run(run_id)
    if not yes:
        click.confirm(f"Erase run {run.id} for good?", abort=True, err=True)
    client.ops.erase(run.id)
    output.say(f"Run {run.id} is erased.")


@click.command()
@output.json_option
def schedules(as_json: bool) -> None:
    """List the schedules, and when each fires next."""
    show_rows(
        output.connect().ops.schedules(), as_json, "There are no schedules. Assign a Schedule to a global of your app."
    )


@click.group()
def set_aside() -> None:
    """List and retry the nodes that an error keeps from going on."""


@set_aside.command("list")
@click.option("--limit", type=click.IntRange(1, 100_000), default=100, show_default=True)
@output.json_option
def list_set_aside(limit: int, as_json: bool) -> None:
    """List the nodes that are set aside, and why. `doctor` also names such schedules."""
    found = output.connect().ops.set_aside(limit=limit)
    if as_json:
        output.print_json(found)
        return
    # Not a table, which would cut off the cause.
    output.say(
        "\n".join(f"{one['run_id']}  {output.line(one['message'], 2000)}" for one in found) or "No node is set aside."
    )
    if found:
        more = "There may be more: raise --limit. " if len(found) == limit else ""
        output.note(f"{more}Once the cause is fixed, try them now with: ledgerflow set-aside retry")


@set_aside.command("retry")
@output.json_option
def retry_set_aside(as_json: bool) -> None:
    """Try the nodes and schedules that are set aside again now, not within a minute."""
    count = output.connect().ops.retry_set_aside()
    if as_json:
        output.print_json({"due": count})
    else:
        output.say(f"Nodes and schedules due again: {count}.")


@click.group()
def webhook() -> None:
    """Tell other systems when a run needs a person, completes or fails."""


@webhook.command()
@click.argument("name")
@click.argument("url")
@click.option(
    "--topic", "topics", multiple=True, help="needs_person, completed or failed. May be repeated.  [default: all]"
)
def add(name: str, url: str, topics: tuple[str, ...]) -> None:
    """Add an address, and print its signing secret."""
    output.say(output.connect().ops.add_webhook(name, url, topics))
    output.note("Give the receiver this secret to check signatures with. It is not shown again.")


@webhook.command("list")
@output.json_option
def list_webhooks(as_json: bool) -> None:
    """List the webhooks."""
    show_rows(output.connect().ops.webhooks(), as_json, "There are no webhooks. Add one with `ledgerflow webhook add`.")


@webhook.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a webhook, and what it has not been sent yet."""
    output.connect().ops.remove_webhook(name)
    output.say(f"Webhook {name} is removed.")


@webhook.command()
@click.option("--limit", type=click.IntRange(1, 100_000), default=100, show_default=True)
@output.json_option
def failed(limit: int, as_json: bool) -> None:
    """List the deliveries whose last try failed."""
    show_rows(output.connect().ops.failed_deliveries(limit=limit), as_json, "No delivery is failing.")


@webhook.command()
@click.argument("name")
def resend(name: str) -> None:
    """Try a webhook's failed deliveries again now."""
    output.say(f"Deliveries due again: {output.connect().ops.resend_webhook(name)}.")


def show_rows(rows: Sequence[Mapping[str, object]], as_json: bool, if_none: str) -> None:
    if as_json:
        output.print_json(rows)
    elif rows:
        output.table(list(rows[0]), ([",".join(v) if isinstance(v, list) else v for v in row.values()] for row in rows))
    else:
        output.say(if_none)
