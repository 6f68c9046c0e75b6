"""Both servers, a migrated ledger, and the engine's processes on top."""

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from ledgerflow.stack.child import GRACE_SECONDS, Child, stop_all
from ledgerflow.stack.folders import make_folder
from ledgerflow.stack.servers import Postgres, Redis


class Stack:
    """`app` is the module with the workflows, and `env` is added to the environment of every process."""

    def __init__(
        self,
        folder: str | Path,
        app: str | None,
        env: Mapping[str, str] | None = None,
        *,
        postgres_settings: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = Path(folder).resolve()
        self.postgres = Postgres(folder, settings=postgres_settings)
        self.redis = Redis(folder)
        self.children: list[Child] = []
        self._extra_env = {**(env or {}), **({"LEDGERFLOW_APP": app} if app else {})}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def database_url(self) -> str:
        return self.postgres.url

    @property
    def broker_url(self) -> str:
        return self.redis.url

    @property
    def env(self) -> dict[str, str]:
        """A fresh copy of the whole environment for a process that uses this stack."""
        addresses = {"LEDGERFLOW_DATABASE_URL": self.database_url, "LEDGERFLOW_BROKER_URL": self.broker_url}
        return {**os.environ, **addresses, **self._extra_env}

    def start(self, *commands: Sequence[str]) -> None:
        """The processes in `commands` load while the servers start, and wait for the ledger themselves."""
        make_folder(self.folder)
        if self.postgres.is_new:
            self.redis.discard_snapshots()  # They would say that Redis belongs to a ledger that is gone.
        try:
            with ThreadPoolExecutor() as pool:
                starting = [pool.submit(server.start) for server in (self.postgres, self.redis)]
                if commands:
                    for server, future in zip((self.postgres, self.redis), starting, strict=True):
                        while not (server.addressed.wait(0.01) or future.done()):
                            pass
                    for command in commands:
                        self.spawn(*command)
                from ledgerflow.models.schema.migrate import migrate  # Slow, so it loads while the servers start.

                for future in starting:
                    future.result()
            migrate(self.database_url)
        except BaseException:
            self.stop()
            raise

    def spawn(
        self,
        role: str,
        *args: str,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        inherit_output: bool = False,
    ) -> Child:
        """Starts `ledgerflow ROLE ARGS` without waiting for it. Its output goes to the file `child.log`."""
        log = None if inherit_output else self.folder / f"{role}-{len(self.children)}.log"
        child = Child([sys.executable, "-P", "-m", "ledgerflow", role, *args], {**self.env, **(env or {})}, log, cwd)
        self.children.append(child)
        return child

    def stop(self, grace: float = GRACE_SECONDS) -> None:
        """The processes go first, so that they can record their last results."""
        with contextlib.ExitStack() as afterwards:
            afterwards.callback(self.postgres.stop)
            afterwards.callback(self.redis.stop)
            stop_all(self.children, grace)
