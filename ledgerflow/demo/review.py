"""The demo's review, in the terminal."""

from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ledgerflow.cli import output
from ledgerflow.client import Approval
from ledgerflow.common.errors import InvalidInput

Tasks = list[dict[str, Any]]
_PRIORITIES = {"high": "red", "medium": "yellow", "low": "dim"}


def show(tasks: Tasks) -> None:
    table = Table("#", "Task", "Owner", "Due", "Priority", box=box.ROUNDED, border_style="dim")
    for number, task in enumerate(tasks, 1):
        cells = [Text(output.line(task[name] or "-")) for name in ("title", "owner", "due")]
        table.add_row(str(number), *cells, Text(task["priority"], _PRIORITIES[task["priority"]]))
    Console().print(table if tasks else "The model found no tasks.")


def decide(approval: Approval) -> None:
    """Asks until the person approves or rejects."""
    tasks: Tasks = [dict(task) for task in approval.subject]
    while True:
        choice = click.prompt(click.style("[a]pprove, [e]dit or [r]eject", bold=True), value_proc=_choice)
        try:
            if choice == "approve":
                approval.approve(value=tasks)
                return
            if choice == "reject":
                approval.reject(comment=click.prompt("What should change"))
                return
            _edit(tasks)
            show(tasks)
        except InvalidInput as error:
            output.say(f"{error}\nEdit it, then try again.")


def _choice(text: str) -> str:
    text = text.strip().lower()
    for choice in ("approve", "edit", "reject"):
        if text and choice.startswith(text):
            return choice
    raise click.UsageError("Type a, e or r.")


def _edit(tasks: Tasks) -> None:
    number = click.prompt(f"Which task ({len(tasks) + 1} adds one)", type=click.IntRange(1, len(tasks) + 1))
    if number > len(tasks):
        tasks.append({"title": None, "owner": None, "due": None, "priority": "medium"})
    task = tasks[number - 1]
    click.secho("Enter keeps a value, - clears it. A task with no title is removed.", dim=True)
    for name in ("title", "owner", "due"):
        shown = f"  {name.capitalize()} [{output.line(task[name] or '-')}]"
        text = click.prompt(shown, default="", show_default=False).strip()
        task[name] = None if text == "-" else text or task[name]
        if task["title"] is None:
            del tasks[number - 1]
            return
    choices = click.Choice(list(_PRIORITIES), case_sensitive=False)
    task["priority"] = click.prompt("  Priority", type=choices, default=task["priority"])
