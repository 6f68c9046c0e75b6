"""The commands for the HTTP API: serving it, and its tokens."""

import logging
from datetime import timedelta

import click

from ledgerflow.cli import output

log = logging.getLogger(__name__)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 serves other machines too.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
def serve(host: str, port: int) -> None:
    """Serve the HTTP API and the workbench."""
    from ledgerflow.common import logs
    from ledgerflow.common.service import with_retries
    from ledgerflow.web.server import Server, listen

    logs.configure()
    logging.getLogger("uvicorn").setLevel(logging.WARNING)
    client = output.connect()
    with_retries(client.workflows)
    server = Server(client)
    with listen(host, port) as sock:
        log.info("Serving on http://%s:%d. To sign in, make a token with `ledgerflow token create`.", host, port)
        server.run([sock])


@click.group()
def token() -> None:
    """Create, list and revoke tokens for the HTTP API and the workbench."""


@token.command()
@click.argument("name")
@click.option(
    "--role", "roles", multiple=True, required=True, help="view, start, approve, operate or admin. May be repeated."
)
@click.option("--group", "groups", multiple=True, help="A group that approvals can name. May be repeated.")
@click.option("--workflow", "workflows", multiple=True, help="Reach only this workflow's runs. May be repeated.")
@click.option("--tenant", "tenants", multiple=True, help="Reach only this tenant's runs. May be repeated.")
@click.option("--days", type=click.IntRange(1, 36500), help="Expire after this many days.  [default: never]")
@output.json_option
def create(
    name: str,
    roles: tuple[str, ...],
    groups: tuple[str, ...],
    workflows: tuple[str, ...],
    tenants: tuple[str, ...],
    days: int | None,
    as_json: bool,
) -> None:
    """Print a new token. NAME goes on record for all that is done with it. The token is not shown again.

    `view` reads runs. `start` starts runs and reads its own. `approve` sees and decides the requests that are open to
    it. `operate` reads and repairs runs. `admin` may do everything.
    """
    for what, names in (("group", groups), ("workflow", workflows)):
        if any("," in one for one in names):
            raise click.UsageError(f"Give each {what} its own --{what}, with no commas.")
    wanted = [role.strip().lower() for given in roles for role in given.split(",")]
    client, life = output.connect(), timedelta(days) if days else None
    secret = client.tokens.create(
        name, roles=wanted, groups=groups, workflows=workflows or None, tenants=tenants or None, life=life
    )
    for unknown in sorted(set(workflows) - set(client.workflows())):
        output.note(f"No worker has registered a workflow {unknown!r} yet. Check its spelling.")
    if as_json:
        output.print_json({"name": name, "token": secret})
    else:
        output.say(secret)


@token.command("list")
@output.json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens, without their secrets."""
    tokens = output.connect().tokens.all()
    if as_json:
        output.print_json(tokens)
        return
    rows = [[",".join(cell) if isinstance(cell, list) else cell for cell in row.values()] for row in tokens]
    output.table(("id", "name", "roles", "groups", "workflows", "tenants", "status", "created", "expires"), rows)


@token.command()
@click.argument("name_or_id")
@output.json_option
def revoke(name_or_id: str, as_json: bool) -> None:
    """Revoke every token of a name, or one by its id. Their sessions and streams end too."""
    count = output.connect().tokens.revoke(name_or_id)
    if as_json:
        output.print_json({"revoked": count})
    else:
        output.say(f"Revoked {count} token{'s' * (count != 1)}.")
