"""Runs the meeting workflow once on a throwaway stack, and shows each stage."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import click

from ledgerflow.cli import display, output, progress
from ledgerflow.cli.files import Source
from ledgerflow.cli.output import Exit
from ledgerflow.common.errors import AlreadyDecided, InvalidInput, LedgerflowError
from ledgerflow.demo import sample
from ledgerflow.stack import Stack, free_port, scratch_folder
from ledgerflow.stack.child import interrupted_by
from ledgerflow.stack.servers import HOST, listening

if TYPE_CHECKING:
    from ledgerflow.client import Approval, Client, Run
    from ledgerflow.models.documents import State

DEFAULT_MODEL = "gpt-4o-mini"
START_SECONDS = 120


def run(notes: Source | None, *, yes: bool, web: bool) -> Exit:
    scripted = not os.environ.get("OPENAI_API_KEY")
    if scripted and notes:
        raise InvalidInput(
            "Your own notes need a real model, and OPENAI_API_KEY is not set. Set it (for a local server, to any "
            "text, with OPENAI_BASE_URL and LEDGERFLOW_MODEL), or leave out --notes to see the scripted sample."
        )
    if not os.access(".", os.W_OK):
        raise InvalidInput("The demo writes its tasks to this folder, which is read-only. Run it in another.")
    model = os.environ.get("LEDGERFLOW_MODEL") or DEFAULT_MODEL
    _introduce(notes, None if scripted else model)
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(interrupted_by(signal.SIGTERM, signal.SIGHUP))
        env = cleanup.enter_context(_scripted_model()) if scripted else {"LEDGERFLOW_MODEL": model}
        folder = cleanup.enter_context(scratch_folder())
        # The ledger is deleted at the end, so it need not survive a power cut.
        stack = Stack(folder, "ledgerflow.demo.meeting", env, postgres_settings={"fsync": "off"})
        cleanup.callback(stack.stop, grace=0)
        port, began = free_port(8000) if web else None, time.monotonic()
        client = cleanup.enter_context(_start(stack, port))
        meeting = client.start("meeting", {"notes": notes.text if notes else sample.NOTES})
        _until(stack, lambda: meeting.state(limit=0)["reason"] != "no_compatible_worker")
        click.secho(f"Ready in {display.duration(time.monotonic() - began)}.", dim=True)
        if port:
            _open_browser(stack, client, meeting, port)
        code = _see_through(stack, meeting, yes=yes, web=web, scripted=scripted)
        if web and sys.stdin.isatty():
            with contextlib.suppress(click.Abort):
                click.prompt("The workbench is still open. Enter stops it", default="", show_default=False)
        return code


def _introduce(notes: Source | None, model: str | None) -> None:
    click.echo(f"{click.style('ledgerflow demo', bold=True)}: notes → minutes → tasks → your review → export\n")
    if model:
        output.say(f"Model: {model}, with your OPENAI_API_KEY. LEDGERFLOW_MODEL chooses another.")
    else:
        click.secho("No model is called: OPENAI_API_KEY is not set, so a local endpoint gives", fg="yellow")
        click.secho("scripted replies to the sample notes. Everything else is real.", fg="yellow")
    if notes:
        output.say(f"Notes: {notes.name}, {len(notes.text):,} characters.")
    else:
        click.secho("\nSample notes", bold=True)
        click.echo(click.wrap_text(sample.NOTES, 78, "  ", "  ", preserve_paragraphs=True))
    click.secho("\nStarting a private Postgres, Redis and Celery worker...", dim=True)


@contextlib.contextmanager
def _scripted_model() -> Iterator[dict[str, str]]:
    from ledgerflow.testing.endpoint import ScriptedEndpoint
    from ledgerflow.testing.script import http_error

    refusal = http_error(400, "The demo's scripted endpoint knows only its sample notes. Set OPENAI_API_KEY.")
    with ScriptedEndpoint(lambda request: sample.reply(request.prompt) or refusal) as endpoint:
        names = {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "scripted", "LEDGERFLOW_MODEL": "scripted"}
        yield {**names, "NO_PROXY": HOST, "no_proxy": HOST}


def _start(stack: Stack, port: int | None) -> "Client":
    stack.start(["worker", "--concurrency", "4"], ["orchestrator"], *([["serve", "--port", str(port)]] if port else []))
    from ledgerflow.client import Client

    client = Client(stack.database_url)
    _until(stack, lambda: "meeting" in client.workflows())
    return client


def _until(stack: Stack, condition: Callable[[], bool], seconds: float = START_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        _check_alive(stack)
        if time.monotonic() > deadline:
            raise LedgerflowError(f"The demo's processes did not start in {seconds} s.\n{stack.children[0].log_tail()}")
        time.sleep(0.03)


def _check_alive(stack: Stack) -> None:
    for child in stack.children:
        if not child.alive():
            raise LedgerflowError(f"One of the demo's processes exited. Its log ends:\n{child.log_tail()}")


def _open_browser(stack: Stack, client: "Client", meeting: "Run", port: int) -> None:
    import webbrowser

    from ledgerflow.web import signin

    _until(stack, lambda: listening(port))
    name = client.session.actor(None)
    link = signin.link(client, f"http://{HOST}:{port}", name, next=f"/runs/{meeting.id}", roles=["admin"])
    click.echo(f"\nThis link signs you in and opens the run:\n  {click.style(link, bold=True)}")
    # With no desktop, the module would start a text browser in this terminal.
    if sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        webbrowser.open(link)


def _see_through(stack: Stack, meeting: "Run", *, yes: bool, web: bool, scripted: bool) -> Exit:
    from ledgerflow.demo import review

    first = True
    while (state := _follow(stack, meeting))["status"] == "waiting_human":
        if first:
            stack.spawn("beat")  # Only the review's timeout needs it, so it does not slow the start.
            _print_minutes(meeting)
        elif scripted:
            click.secho("Your comment went to the endpoint, but a script gives the same draft again.", fg="yellow")
        first = False
        for approval in meeting.approvals():
            click.secho("\nTasks to review", bold=True)
            review.show(approval.subject)
            with contextlib.suppress(AlreadyDecided):
                if yes:
                    approval.approve()
                    click.echo("Approved, because of --yes.")
                elif web:
                    click.echo("Waiting for your decision in the browser...")
                    _until(stack, lambda: not _is_open(meeting, approval.id), float("inf"))  # noqa: B023
                elif not _ask(approval):
                    return Exit.NEEDS_PERSON
    click.echo("\n".join(["", *display.node_lines(state), "", f"Final status: {display.headline(state)}"]))
    if state["status"] == "completed":
        output.say(f"Wrote {state['output']['tasks']} tasks to {state['output']['file']}")
        output.say("\nNext, run a workflow of your own: ledgerflow dev flows.py")
    elif state["error"]:
        output.say(f"It stopped at {state['error']['path']}: {state['error']['message']}")
    return progress.exit_code(state["status"])


def _follow(stack: Stack, meeting: "Run") -> "State":
    return progress.follow(meeting, on_tick=lambda: _check_alive(stack), log=False)


def _ask(approval: "Approval") -> bool:
    from ledgerflow.demo import review

    try:
        review.decide(approval)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        output.note("\nNobody answered the review, so nothing was exported. Run the demo in a terminal, or add --yes.")
        return False
    return True


def _is_open(meeting: "Run", id: str) -> bool:
    return any(approval.id == id for approval in meeting.approvals())


def _print_minutes(meeting: "Run") -> None:
    minutes = meeting.node("minutes")["output"]
    click.secho("\nMinutes", bold=True)
    output.say(f"  Present: {output.line(', '.join(minutes['attendees']), 1000)}")
    for decision in minutes["decisions"]:
        output.say(f"  Decided: {output.line(decision)}")
