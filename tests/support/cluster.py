"""Real Postgres, Redis and engine processes for tests."""

import contextlib
import time
from pathlib import Path

import redis

from ledgerflow import Client
from ledgerflow.models.stores import processes
from ledgerflow.stack import Stack, scratch_folder

ROOT = Path(__file__).parents[2]


def until(condition, timeout=30, every=0.02):
    """Wait for a true value, and return it."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout} s"
        time.sleep(every)
    return value


def node(run, path):
    """A node's entry in the state document, or an empty dict."""
    return next((entry for entry in run.state()["nodes"] if entry["path"] == path), {})


class Cluster:
    def __init__(self, stack):
        self.stack, self.folder = stack, stack.folder
        self.client = Client(stack.database_url)
        self.db = self.client.session.db

    def spawn(self, role, *args, env=None):
        return self.stack.spawn(role, *args, env=env, cwd=ROOT)

    def start(self, *roles, env=None):
        """Start processes side by side, each a role with its arguments in one string, and wait until all are up."""
        children = [self.spawn(*role.split(), env=env) for role in roles]

        def all_up():
            for child in children:
                assert child.alive(), child.log_tail()
            return {child.pid for child in children} <= {process.pid for process in processes.alive(self.db)}

        until(all_up, 60)
        return children

    def running(self, role):
        pids = {process.pid for process in processes.alive(self.db) if process.role == role}
        return [child for child in self.stack.children if child.pid in pids and child.alive()]

    def redis(self):
        return redis.Redis.from_url(self.stack.broker_url)

    def logs(self):
        return "\n".join(f"--- {path.name}\n{path.read_text()}" for path in sorted(self.folder.glob("*-*.log")))


@contextlib.contextmanager
def cluster(app, *roles, env=None, lease=3):
    """`app` is a module such as "tests.apps.crashes". Its nodes can keep records in the folder $TEST_FOLDER."""
    with scratch_folder() as folder:
        settings = {"TEST_FOLDER": str(folder), "LEDGERFLOW_LEASE_SECONDS": str(lease), **(env or {})}
        with Stack(folder, app, settings) as stack:
            running = Cluster(stack)
            try:
                running.start(*roles)
                yield running
            finally:
                print(running.logs()[-20_000:])  # pytest shows it if the test failed.
                running.client.close()
                for child in stack.children:
                    child.kill()
