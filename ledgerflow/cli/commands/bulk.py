"""`retry` and `cancel` for a selection of runs: count, ask, show progress, and say what was left."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

import click

from ledgerflow.cli import output
from ledgerflow.cli.filters import filter_options
from ledgerflow.cli.progress import How
from ledgerflow.common.errors import InvalidState, LedgerUnavailable

if TYPE_CHECKING:
    from ledgerflow.client.selection import Report

LOG_SECONDS = 5
_WORDS = {"retry": ("Retry", "Retried"), "cancel": ("Cancel", "Cancelled")}
_NOTHING_TO_DO = ("not_failed", "ended", "already_cancelling", "changed")  # Leaving such a run is no failure.


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    yes = click.option("--yes", "-y", is_flag=True, help="With filters: do not ask first.")
    dry_run = click.option("--dry-run", is_flag=True, help="With filters: only say what would be done.")
    return filter_options()(yes(dry_run(command)))


def one_id(id: str | None, filters: dict[str, Any], dry_run: bool) -> str | None:
    """The id, or None for a selection. Refuses a command that gives both or neither."""
    if id is None and not filters:
        raise click.UsageError("Give a run's ID, or filters such as --workflow and --reason to act on many.")
    if id is not None and (filters or dry_run):
        raise click.UsageError("Filters and --dry-run are for many runs. Leave them out, or leave the ID out.")
    return id


def act(
    action: Literal["retry", "cancel"],
    filters: dict[str, Any],
    how: How,
    *,
    yes: bool,
    dry_run: bool,
    shown: str | None,
    **options: Any,
) -> None:
    if how.wait:
        raise click.UsageError("--wait and --timeout follow one run. To follow many, use `ledgerflow runs --count`.")
    runs, (verb, done) = output.connect(how.by).select(**filters), _WORDS[action]
    plan = runs.preview(action, shown=shown)
    if dry_run or not plan.eligible:
        _print(plan, f"Would {action} {_runs(plan.eligible)}." if plan.eligible else f"No run to {action}.", how)
        return
    if not yes:
        question = f"{verb} {_runs(plan.eligible)}" + (f", and leave {plan.refused:,}" if plan.refused else "")
        if not sys.stdin.isatty():
            raise InvalidState(f"This would {question.lower()}. Nothing was changed. To go ahead, add --yes.")
        if not click.confirm(f"{question}?", err=True):
            raise InvalidState("Nothing was changed.")
    latest = plan
    with _noting_interrupts() as interrupted:
        try:
            with _progress(done, plan.eligible) as draw:

                def on_progress(report: "Report") -> None:
                    nonlocal latest
                    latest = report
                    draw(report.done)
                    if interrupted.is_set():
                        raise KeyboardInterrupt

                getattr(runs, action)(shown=plan.shown, progress=on_progress, **options)
        except (KeyboardInterrupt, LedgerUnavailable):
            output.note(f"Stopped. {done} {latest.done:,} of {_runs(plan.eligible)}.")
            output.note(f"To go on with only the rest, repeat the command with: --shown {plan.shown}")
            raise
    _print(latest, f"{done} {_runs(latest.done)}.", how)
    if any(one.code not in _NOTHING_TO_DO for one in latest.left):
        click.get_current_context().exit(output.Exit.REFUSED)


def _runs(count: int) -> str:
    return f"{count:,} run{'s' * (count != 1)}"


def _print(report: "Report", headline: str, how: How) -> None:
    if how.as_json:
        output.print_json(asdict(report))
        return
    output.say(headline + (f" Left as they are: {report.refused:,}." if report.refused else ""))
    if report.left:
        rows = ([f"{one.count:,}", one.code, one.example, one.message] for one in report.left)
        output.table(["left", "because", "example", "which means"], rows)


@contextlib.contextmanager
def _noting_interrupts() -> Iterator[threading.Event]:
    """The first Ctrl-C lets the batch under way finish, so that the count is exact. A second stops at once."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def note(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, before)

    before = signal.signal(signal.SIGINT, note)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def _progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and otherwise a line now and then."""
    on_terminal, logged = sys.stderr.isatty(), time.monotonic()
    with click.progressbar(length=total, label=label, show_pos=True, file=sys.stderr, hidden=not on_terminal) as bar:

        def draw(done: int) -> None:
            nonlocal logged
            bar.update(done - bar.pos)
            if not on_terminal and time.monotonic() - logged > LOG_SECONDS:
                logged = time.monotonic()
                output.note(f"{label} {done:,} of {total:,}.")

        yield draw
