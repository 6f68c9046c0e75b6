"""The commands for the channels through which people are notified."""

import sys

import click

from ledgerflow.cli import output
from ledgerflow.cli.commands.ops import show_rows
from ledgerflow.common import settings


@click.group()
def notify() -> None:
    """Tell people by e-mail or chat when a run needs them, completes or fails."""


@notify.command()
@click.argument("name")
@click.argument("url")
@click.option(
    "--topic",
    "topics",
    multiple=True,
    default=["needs_person"],
    show_default=True,
    help="needs_person, completed or failed. May be repeated.",
)
@click.option("--group", "groups", multiple=True, help="Only the requests that this group may decide. May be repeated.")
@click.option("--language", type=click.Choice(["en", "zh"]), default="en", show_default=True, help="Of the messages.")
def add(name: str, url: str, topics: tuple[str, ...], groups: tuple[str, ...], language: str) -> None:
    """Add a channel.

    URL is one of Apprise's, such as mailtos://..., slack://..., workflows://... (Teams), feishu://... or
    dingtalk://... With -, it is read from standard input, and so stays out of your shell's history.
    """
    has_links = settings.public_url()
    if url == "-":
        url = click.prompt("URL", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read()
    output.connect().ops.add_channel(name, url, topics, groups=groups, language=language)
    output.say(f"Channel {name} is added. Try it with: ledgerflow notify test {name}")
    if not has_links:
        output.note("LEDGERFLOW_PUBLIC_URL is not set here. Unless the beat has it, messages have no link.")


@notify.command("list")
@output.json_option
def list_channels(as_json: bool) -> None:
    """List the channels, and why any is failing."""
    show_rows(output.connect().ops.channels(), as_json, "There are no channels. Add one with `ledgerflow notify add`.")


@notify.command()
@click.argument("name")
def test(name: str) -> None:
    """Send a test message now, from this host."""
    output.connect().ops.test_channel(name)
    output.say(f"A test message was sent to {name}.")


@notify.command()
@click.argument("name")
def resend(name: str) -> None:
    """Try again what a channel could not be told."""
    output.say(f"Deliveries due again: {output.connect().ops.resend_webhook(name)}.")


@notify.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a channel, and what it has not been told yet."""
    output.connect().ops.remove_channel(name)
    output.say(f"Channel {name} is removed.")
