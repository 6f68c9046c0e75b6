"""What models have cost, and the budgets that runs share."""

from typing import TYPE_CHECKING, Any

import click

from ledgerflow.cli import display, output
from ledgerflow.common.errors import BuildError

if TYPE_CHECKING:
    from ledgerflow.models.documents import BudgetAccount, SpendTotal

_key_option = click.option("--key", help="The value of the budget's key, such as a customer.")


@click.command()
@click.option("--by", metavar="GROUP", multiple=True, help="day (the default), workflow, tenant or model; or several.")
@click.option("--since", metavar="TIME", help="The first day, as a date in UTC or an age such as 30d. Default: ever.")
@click.option("--until", metavar="TIME", help="The last day.")
@click.option("--workflow", help="Only this workflow's.")
@click.option("--tenant", help="Only this tenant's.")
@click.option("--model", help="Only this model's.")
@click.option("--limit", default=1000, show_default=True, help="The most rows. The total counts all.")
@output.json_option
def spend(by: Any, as_json: bool, **options: Any) -> None:
    """Sum model requests, tokens and cost, even of runs that were pruned."""
    report = output.connect().spend(by=by or "day", **options)
    groups, rows, total = report["by"], report["rows"], report["total"]
    if as_json:
        output.print_json(report)
        return
    if not rows:
        output.say("No model requests match.")
        return
    lines = [[*(row.get(name) or "(none)" for name in groups), *_figures(row)] for row in rows]
    lines.append(["Total", *[""] * (len(groups) - 1), *_figures(total)])
    output.table([*groups, "requests", "tokens", "cost"], lines)
    if report["groups"] > len(rows):
        output.note(f"These are {len(rows):,} of {report['groups']:,} rows. Raise --limit for more.")
    if total["unpriced"]:
        output.note(f"Replies with no price, which add no cost: {total['unpriced']:,}. Give their Model a price=.")


def _figures(total: "SpendTotal") -> list[str]:
    return [f"{total['requests']:,}", f"{total['tokens']:,}", _amount(total["cost"], least_digits=2)]


def _amount(number: float, least_digits: int = 0) -> str:
    """Model prices are fractions of a cent, so a small cost keeps more digits."""
    whole, _, fraction = f"{number:,.{2 if number >= 100 else 6}f}".partition(".")
    return f"{whole}.{fraction.rstrip('0').ljust(least_digits, '0')}".rstrip(".")


@click.group(invoke_without_command=True)
@click.pass_context
def budget(ctx: click.Context) -> None:
    """List the budgets that runs share, or add to one."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_budgets)


@budget.command("list")
@click.argument("name", required=False)
@_key_option
@click.option("--limit", default=100, show_default=True, help="The most rows.")
@output.json_option
def list_budgets(name: str | None, key: str | None, limit: int, as_json: bool) -> None:
    """What each has used in this period. Those that runs wait for come first."""
    _print_accounts(output.connect().budgets(name, key=key, limit=limit), as_json)


@budget.command()
@click.argument("name")
@_key_option
@click.option("--requests", type=int, help="More requests.")
@click.option("--tokens", type=int, help="More tokens.")
@click.option("--cost", type=float, help="More cost.")
@click.option("--by", metavar="NAME", help="Who goes on record. Default: the system's user.")
@output.json_option
def add(name: str, key: str | None, by: str | None, as_json: bool, **amounts: Any) -> None:
    """Allow more in this period. The runs that wait for it go on."""
    from ledgerflow.authoring.options import Budget

    try:
        more = Budget(**amounts)
    except BuildError:
        raise click.UsageError("Give --requests, --tokens or --cost, each zero or more.") from None
    _print_accounts(output.connect(by).add_budget(name, more, key=key), as_json)


def _print_accounts(accounts: "list[BudgetAccount]", as_json: bool) -> None:
    def used(account: "BudgetAccount") -> str:
        amounts: Any = account["used"]
        return ", ".join(
            f"{name} {_amount(amounts[name])} of {_amount(most)}" for name, most in account["allowed"].items()
        )

    if as_json:
        output.print_json(accounts)
    elif accounts:
        rows = ((a["name"], a["key"], a["per"], used(a), a["waiting"], display.local(a["ends_at"])) for a in accounts)
        output.table(["budget", "key", "per", "used", "runs waiting", "starts afresh"], rows)
    else:
        output.say("No request has used such a shared budget in this period.")
