"""Where the stack keeps things. Postgres refuses to run as root, so root's folders must be open to `nobody`."""

import contextlib
import fcntl
import os
import pwd
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import platformdirs

from ledgerflow.common.errors import LedgerflowError
from ledgerflow.stack.child import open_private


def is_root() -> bool:
    return os.geteuid() == 0


def postgres_user() -> dict[str, Any]:
    """The `Popen` options that run a program as the user who owns Postgres."""
    if not is_root():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def give_to_postgres(path: Path) -> None:
    if user := postgres_user():
        os.chown(path, user["user"], user["group"])


def cache_home() -> Path:
    default = "/var/cache/ledgerflow" if is_root() else platformdirs.user_cache_dir("ledgerflow")
    return Path(os.environ.get("LEDGERFLOW_CACHE_DIR") or default)


def data_home() -> Path:
    default = "/var/lib/ledgerflow" if is_root() else platformdirs.user_data_dir("ledgerflow")
    return Path(os.environ.get("LEDGERFLOW_DATA_DIR") or default)


def make_folder(folder: str | Path) -> Path:
    """Creates it with its parents. As root, others may pass through these, whatever the umask."""
    path = Path(folder).resolve()
    try:
        if not path.parent.exists():
            make_folder(path.parent)
        path.mkdir(0o700, exist_ok=True)
        if is_root():
            path.chmod(path.stat().st_mode | stat.S_IXGRP | stat.S_IXOTH)
    except OSError as error:
        raise LedgerflowError(
            f"Cannot use the folder {path}: {error.strerror}. Make it writable, or choose another "
            "(LEDGERFLOW_CACHE_DIR holds downloaded servers, LEDGERFLOW_DATA_DIR the data of `ledgerflow dev`)."
        ) from None
    return path


def closed_parent(folder: Path) -> Path | None:
    """The folder above this one that Postgres's user cannot pass through, if any."""
    if not is_root():
        return None
    uid = postgres_user()["user"]
    return next((up for up in folder.parents if not up.stat().st_mode & stat.S_IXOTH and up.stat().st_uid != uid), None)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that the servers' user can reach."""
    base = Path(tempfile.gettempdir()).resolve()
    with tempfile.TemporaryDirectory(prefix="ledgerflow-", dir="/tmp" if closed_parent(base / "new") else base) as name:
        yield make_folder(name)


def write_private(path: Path, text: str) -> None:
    """Replaces the file in one step, with one that only its owner can read."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        file.write(text)
    os.replace(file.name, path)


@contextlib.contextmanager
def locked(path: Path, *, patience: float, busy: str) -> Iterator[IO[bytes]]:
    """Holds a lock that lasts until every process with this file open has closed it or died."""
    deadline = time.monotonic() + patience
    with open(path, "ab", opener=open_private) as file:
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() >= deadline:
                raise LedgerflowError(busy)
            time.sleep(0.02)
        yield file
