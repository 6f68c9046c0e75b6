"""`ledgerflow dev`: a stack that keeps its data, restarts what dies and reloads changed workflows."""

import contextlib
import hashlib
import json
import os
import secrets
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import watchfiles

from ledgerflow.common.errors import LedgerflowError
from ledgerflow.common.settings import DEV_FILE
from ledgerflow.stack.child import GRACE_SECONDS, Child, interrupted_by
from ledgerflow.stack.folders import data_home, locked, write_private
from ledgerflow.stack.servers import HOST, free_port, listening, port_is_free
from ledgerflow.stack.stack import Stack

FLOWER_PORT = 5555
RESTART_DELAYS = (0, 2, 10, 60)
STEADY_SECONDS = 15  # A process that lived this long was not failing at start-up.


def run_dev(app: str, *, port: int, flower: bool, on_ready: Callable[[Stack], None]) -> None:
    """Runs until interrupted, and calls `on_ready` once the web server listens.

    With `flower`, `stack.env` has LEDGERFLOW_FLOWER_URL and LEDGERFLOW_FLOWER_AUTH.
    """
    project = Path.cwd()
    with contextlib.suppress(KeyboardInterrupt), interrupted_by(signal.SIGTERM, signal.SIGHUP), _only_dev_in(project):
        if port < 1 or not port_is_free(port):
            raise LedgerflowError(f"Port {port} is in use or not allowed. Choose another with --port.")
        commands = [["worker"], ["orchestrator"], ["beat"], ["serve", "--port", str(port)]]
        env = {"LEDGERFLOW_PROMOTE": "1"}  # Or undoing an edit would leave the edited version current.
        env["LEDGERFLOW_PUBLIC_URL"] = os.environ.get("LEDGERFLOW_PUBLIC_URL") or f"http://{HOST}:{port}"
        if flower:
            flower_port = free_port(0 if port == FLOWER_PORT else FLOWER_PORT)
            commands.append(["flower", "--port", str(flower_port)])
            env["LEDGERFLOW_FLOWER_URL"] = f"http://{HOST}:{flower_port}"
            env["LEDGERFLOW_FLOWER_AUTH"] = os.environ.get("LEDGERFLOW_FLOWER_AUTH") or f"dev:{secrets.token_hex(12)}"
        with Stack(data_folder(project), app, env) as stack:
            settings = {name: value for name, value in stack.env.items() if name.startswith("LEDGERFLOW_")}
            write_private(project / DEV_FILE, json.dumps({**settings, "pid": os.getpid()}, indent=2))
            _supervise(stack, commands, project, port, on_ready)


def data_folder(project: Path) -> Path:
    """Outside the project: out of reach of file watchers and synced folders, and within reach of Postgres's user."""
    return data_home() / f"{project.name[:40]}-{hashlib.sha256(bytes(project)).hexdigest()[:12]}"


class _Role:
    """Keeps one process running, with longer pauses while it keeps failing at start-up."""

    def __init__(self, stack: Stack, command: list[str]) -> None:
        self._stack, self._command = stack, command
        self._retiring: list[tuple[Child, float]] = []
        self._failures = 0
        self._start()

    def _start(self) -> None:
        self._child = self._stack.spawn(*self._command, inherit_output=True)
        self._started = time.monotonic()
        self._restart_at: float | None = None

    def replace(self) -> None:
        self._child.terminate()
        self._retiring.append((self._child, time.monotonic() + GRACE_SECONDS))
        self._failures = 0
        self._start()

    def tend(self) -> None:
        now = time.monotonic()
        self._retiring = [(child, deadline) for child, deadline in self._retiring if child.alive()]
        for child, deadline in self._retiring:
            if now > deadline:
                child.kill()
        if self._restart_at is None and (status := self._child.wait(0)) is not None:
            if now - self._started > STEADY_SECONDS:
                self._failures = 0
            delay = RESTART_DELAYS[min(self._failures, len(RESTART_DELAYS) - 1)]
            self._failures += 1
            self._restart_at = now + delay
            _say(f"{self._command[0]} exited with status {status}; restarting it{f' in {delay} s' if delay else ''}.")
        if self._restart_at is not None and now >= self._restart_at:
            self._start()


def _supervise(
    stack: Stack, commands: list[list[str]], project: Path, port: int, on_ready: Callable[[Stack], None]
) -> None:
    roles = {command[0]: _Role(stack, command) for command in commands}
    sources = watchfiles.PythonFilter()
    announced = False
    for changes in watchfiles.watch(
        project,
        # Relative, or a project that itself lies under an ignored name, such as .venv, would never reload.
        watch_filter=lambda change, path: sources(change, os.path.relpath(path, project)),
        debounce=400,
        rust_timeout=200,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    ):
        if changes:
            _say(f"{os.path.relpath(min(path for _, path in changes))!r} changed; replacing the worker.")
            roles["worker"].replace()
        for server in (stack.postgres, stack.redis):
            if not server.alive():
                _say(f"{server.name} exited; restarting it.")
                old_port = server.port
                server.start()
                if server.port != old_port:
                    raise LedgerflowError(f"Another program took {server.name}'s port. Run `ledgerflow dev` again.")
        for role in roles.values():
            role.tend()
        if not announced and listening(port):
            announced = True
            on_ready(stack)


@contextlib.contextmanager
def _only_dev_in(project: Path) -> Iterator[None]:
    dev_file = project / DEV_FILE
    try:
        dev_file.parent.mkdir(exist_ok=True)
        (dev_file.parent / ".gitignore").write_text("*\n")
    except OSError as error:
        raise LedgerflowError(
            f"Cannot write to {dev_file.parent}: {error.strerror}. Run `ledgerflow dev` in a folder that you own."
        ) from None
    busy = f"`ledgerflow dev` is already running in {project} (its pid is in {DEV_FILE}). Use that one, or stop it."
    with locked(dev_file.with_suffix(".lock"), patience=0, busy=busy):
        try:
            yield
        finally:
            dev_file.unlink(missing_ok=True)


def _say(message: str) -> None:
    print(f"dev: {message}", file=sys.stderr, flush=True)
