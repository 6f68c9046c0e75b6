"""Finds the server programs on PATH, or else fetches conda-forge's builds once."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ledgerflow.common.errors import LedgerflowError
from ledgerflow.common.settings import OLDEST_REDIS
from ledgerflow.stack.child import Child
from ledgerflow.stack.folders import cache_home, locked, make_folder, postgres_user

OLDEST_POSTGRES = 14
FETCHED_POSTGRES = 18
FETCHED_VALKEY = 9
DOWNLOAD_SECONDS = 900


def server_environment() -> dict[str, str]:
    """An invalid locale kills both servers, and stray PG* variables redirect Postgres."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PG")} | {"LC_ALL": "C"}


def postgres_bin(major: int | None = None) -> Path:
    """The folder with `postgres` and `initdb`. Existing data opens only with its own `major` version."""
    if found := shutil.which("postgres"):
        folder = Path(found).resolve().parent
        version = _postgres_major(folder)
        if version >= OLDEST_POSTGRES and major in (None, version) and (folder / "initdb").exists():
            return folder
    return _fetched("postgresql", major or FETCHED_POSTGRES)


def redis_server() -> Path:
    for found in filter(None, map(shutil.which, ("redis-server", "valkey-server"))):
        if _redis_version(found) >= OLDEST_REDIS:
            return Path(found).absolute()
    return _fetched("valkey-server", FETCHED_VALKEY) / "valkey-server"


def _redis_version(program: str) -> tuple[int, ...]:
    try:
        said = subprocess.check_output([program, "--version"], text=True, env=server_environment())
    except (OSError, subprocess.CalledProcessError):
        return ()
    return tuple(map(int, found.groups())) if (found := re.search(r"v=(\d+)\.(\d+)", said)) else ()


def _postgres_major(folder: Path) -> int:
    """0 if Postgres's user cannot run it, as with an installation in root's home."""
    try:
        said = subprocess.check_output(
            [folder / "postgres", "--version"], text=True, cwd="/", env=server_environment(), **postgres_user()
        )
    except (OSError, subprocess.CalledProcessError):
        return 0
    return int(number[0]) if (number := re.search(r"\d+", said)) else 0


def _fetched(package: str, major: int) -> Path:
    prefix = cache_home().resolve() / f"{package}-{major}"
    marker = prefix / ".complete"
    if not marker.exists():
        cache = make_folder(prefix.parent)
        busy = f"Another process is still downloading {package} into {cache}. Try again when it has finished."
        with locked(cache / f"{prefix.name}.lock", patience=DOWNLOAD_SECONDS, busy=busy):
            if not marker.exists():
                _download(f"{package} {major}.*", prefix, marker)
    return prefix / "bin"


def _download(spec: str, prefix: Path, marker: Path) -> None:
    print(f"Downloading {spec.removesuffix('.*')} from conda-forge into {prefix} (once only)...", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    # In a subprocess, judged by its marker: the installer sometimes crashes on exit, after a complete install.
    with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
        script = Path(__file__).with_name("fetch.py")
        argv: list[str | Path] = [sys.executable, "-P", script, spec, prefix, downloads, marker]
        with Child(argv, log=Path(downloads, "log"), umask=0o022) as installer:
            installer.wait(DOWNLOAD_SECONDS)
        if not marker.exists():
            raise LedgerflowError(
                f"Could not download {spec} from conda-forge: {installer.log_tail(3) or 'it took too long'}\n"
                f"Check the network, or put Postgres {OLDEST_POSTGRES}+ (postgres, initdb) and "
                f"redis-server {OLDEST_REDIS[0]}.{OLDEST_REDIS[1]}+ on PATH."
            )
