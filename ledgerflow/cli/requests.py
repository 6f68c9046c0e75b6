"""An open approval or question, as `show` prints it."""

from typing import TYPE_CHECKING

import click

from ledgerflow.cli import output

if TYPE_CHECKING:
    from ledgerflow.models.documents import Approval, Change

MAX_CHANGES = 10


def print_history(request: "Approval") -> None:
    """What people have said and changed so far."""
    lines: list[str] = []
    if previous := request["previous"]:
        who = f" by {previous['by']}" if previous["by"] else ""
        lines.append(_said(f"The last round was {previous['decision'].replace('_', ' ')}{who}", previous["comment"]))
        lines += _changes(previous["changes"]) or ["  Nothing has changed since."]
    for edit in request["edits"]:
        lines += [f"Edited by {edit['by']}", *_changes(edit["changes"])]
    lines += [_said(f"Approved by {vote['by']}", vote["comment"]) for vote in request["votes"]]
    if lines:
        click.echo("\n".join(["", *lines]))
    if request["last_round"]:
        click.secho(f"\nThis is the last of {request['max_rounds']} rounds: a rejection fails it.", fg="yellow")


def _said(what: str, comment: str) -> str:
    return output.line(f"{what}: {comment}" if comment else what, 600)


def _changes(changes: "list[Change]") -> list[str]:
    lines = [f"  {_change(change)}" for change in changes[:MAX_CHANGES]]
    return lines + ([f"  and {len(changes) - MAX_CHANGES} more changes"] if changes[MAX_CHANGES:] else [])


def _change(change: "Change") -> str:
    where = output.line(".".join(map(str, change["path"])) or "the subject")
    before, after = (output.line(output.json_text(change.get(side), None), 200) for side in ("before", "after"))
    if "before" not in change:
        return f"{where}: added {after}"
    return f"{where}: {before} → {after}" if "after" in change else f"{where}: removed {before}"
