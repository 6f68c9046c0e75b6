"""A process that cannot outlive the one that started it."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

GRACE_SECONDS = 5.0

# Blocks on a pipe from the parent, which closes however the parent ends. (PDEATHSIG is Linux only, and fires when
# the spawning thread ends.) The first line is the process to end, and $1 the signal that asks it to.
_WATCHER = """
PATH=$PATH:/usr/bin:/bin
read pid || exit
read _
kill -s "$1" "$pid"; kill -s CONT "$pid"
tries=30
while [ $((tries -= 1)) -gt 0 ] && kill -0 "$pid"; do sleep 0.1; done
kill -s KILL -- "-$pid"
"""


class Child:
    """Runs `argv` in a session of its own. Output is appended to `log`, or inherited if that is None."""

    def __init__(
        self,
        argv: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        log: str | Path | None = None,
        cwd: str | Path | None = None,
        *,
        stop_signal: signal.Signals = signal.SIGTERM,
        **popen_options: Any,
    ) -> None:
        self.log = None if log is None else Path(log)
        self._stop_signal = stop_signal
        self._watcher = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHER, "ledgerflow-watcher", stop_signal.name.removeprefix("SIG")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        assert self._watcher.stdin
        try:
            with open(log, "ab", opener=open_private) if log else contextlib.nullcontext() as output:
                self._process = subprocess.Popen(
                    argv,
                    env=env,
                    cwd=cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    **popen_options,
                )
        except BaseException:
            self._watcher.communicate()
            raise
        self.pid = self._process.pid
        os.write(self._watcher.stdin.fileno(), b"%d\n" % self.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def alive(self) -> bool:
        """Whether it is still running."""
        return self.wait(0) is None

    def wait(self, timeout: float | None = None) -> int | None:
        """The exit status (negative for a signal), or None if it still runs after `timeout` seconds."""
        try:
            status = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        if self._watcher.returncode is None:  # Its pid may now be reused, so the watcher must forget it.
            self._kill_group()
            self._watcher.kill()
            self._watcher.wait()
            assert self._watcher.stdin
            self._watcher.stdin.close()
        return status

    def terminate(self) -> None:
        """Asks it to stop, without waiting."""
        self._process.send_signal(self._stop_signal)
        self._process.send_signal(signal.SIGCONT)

    def stop(self, grace: float = GRACE_SECONDS) -> None:
        """Asks it to stop, and kills it if it still runs after `grace` seconds."""
        stop_all([self], grace)

    def kill(self) -> None:
        """kill -9 of the process and all its descendants, in whatever session."""
        if not self.alive():
            return
        self._process.send_signal(signal.SIGSTOP)  # So that it starts no more.
        descendants = []
        with contextlib.suppress(psutil.NoSuchProcess):
            descendants = psutil.Process(self.pid).children(recursive=True)
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._kill_group()
        self.wait()

    def log_tail(self, lines: int = 15) -> str:
        """The last lines that it wrote to `log`."""
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:]) if self.log else ""

    def _kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)


def stop_all(children: Iterable[Child], grace: float = GRACE_SECONDS) -> None:
    """Stops them side by side, within one grace period. An interrupt cuts the wait short."""
    children = list(children)
    deadline = time.monotonic() + grace
    try:
        for child in children:
            child.terminate()
        for child in children:
            child.wait(max(0, deadline - time.monotonic()))
    finally:
        for child in children:
            child.kill()


@contextlib.contextmanager
def interrupted_by(*signals: signal.Signals) -> Iterator[None]:
    """Makes these signals act as Ctrl-C does, unless they are ignored, as under nohup."""
    with contextlib.ExitStack() as restore:
        for number in signals:
            if signal.getsignal(number) != signal.SIG_IGN:
                restore.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open` that creates files which only their owner can read."""
    return os.open(path, flags, 0o600)
