"""Holds a fork to the actions that a person agreed to run again."""

from collections.abc import Iterable

from ledgerflow.client.run import Run
from ledgerflow.common.errors import AlreadyDecided


def check_repeats(run: Run, path: str, agreed: Iterable[str]) -> None:
    """A live run can finish more actions while the person reads the list."""
    known = set(agreed)
    if others := [node["path"] for node in run.repeated_by_fork(path) if node["path"] not in known]:
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        raise AlreadyDecided(
            f"The fork would now also repeat {others[0]!r}{more}, so it was not started. Look again, then decide."
        )
