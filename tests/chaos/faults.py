"""A fleet of processes, and the ways to hurt it. Each fault heals itself before it returns."""

import contextlib
import signal
import threading
import time
from dataclasses import dataclass, field

import psutil
import psycopg

from ledgerflow.stack import Child
from tests.chaos import foreign, servers
from tests.support.cluster import until
from tests.support.proxy import Proxy

ROLES = {"worker": 3, "orchestrator": 2, "beat": 2}
# Workers get more than their share, because they hold the attempts.
DECK = [
    *(("kill", target) for target in (*ROLES, "worker", "postgres", "redis")),
    *(("pause", target) for target in (*ROLES, "worker", "postgres", "redis")),
    ("flush", "redis"),
    ("lose_replies", "worker"),
    ("cut_off", "worker"),
    ("read_only", "postgres"),
    ("promote", "postgres"),
    ("replica", "redis"),
    ("foreign_app", "redis"),
    ("hold_gil", "run"),
    ("block_loop", "run"),
    ("lock", "run"),
]
_LOCKS = (
    "SELECT FROM ledgerflow.runs WHERE ended_at IS NULL ORDER BY id DESC LIMIT 3 FOR UPDATE SKIP LOCKED",
    "SELECT FROM ledgerflow.nodes WHERE status = 'running' AND due_at IS NOT NULL LIMIT 3 FOR UPDATE SKIP LOCKED",
)


@dataclass
class Member:
    role: str
    child: Child | None = None
    proxies: list[Proxy] = field(default_factory=list)  # A worker's own: to Postgres, then to Redis.
    hurt: threading.Lock = field(default_factory=threading.Lock)  # One fault at a time for each member.


class Fleet:
    def __init__(self, cluster, failover, load, cleanup):
        self._cluster, self._stack, self._failover, self._load = cluster, cluster.stack, failover, load
        self.members = [Member(role) for role, count in ROLES.items() for _ in range(count)]
        for member in self.members:
            if member.role == "worker":
                urls = self._stack.database_url, self._stack.broker_url
                member.proxies = [cleanup.enter_context(Proxy(url)) for url in urls]
            self._spawn(member)
        until(lambda: all(len(cluster.running(role)) == count for role, count in ROLES.items()), 120, every=0.2)
        self._targets = [*self.members, *map(Member, ("postgres", "redis", "run", "run", "run"))]
        self.problems = []
        self.rows_locked = 0

    @property
    def replies_lost(self):
        return sum(proxy.replies_lost for member in self.members for proxy in member.proxies)

    def inflict(self, kind, role, pick, seconds):
        peers = [member for member in self._targets if member.role == role]
        member = peers[pick % len(peers)]
        with member.hurt:
            self.note_death(member)
            getattr(self, f"_{kind}")(member, seconds)

    def note_death(self, member):
        if member.child and not member.child.alive():
            how = f"{member.role} exited with {member.child.wait()}: {member.child.log_tail(120)}"
            self.problems.append(("process died", how))
            self._spawn(member)

    def _spawn(self, member):
        names = "LEDGERFLOW_DATABASE_URL", "LEDGERFLOW_BROKER_URL"
        env = {name: proxy.url for name, proxy in zip(names, member.proxies, strict=False)}
        member.child = self._cluster.spawn(member.role, env=env or {names[0]: self._failover.url})

    def _server(self, member):
        return getattr(self._stack, member.role)

    def _kill(self, member, seconds):
        if member.child:
            member.child.kill()
            self._spawn(member)
        else:
            self._server(member).crash()
            time.sleep(seconds / 2)
            self._server(member).start()

    def _pause(self, member, seconds):
        top = psutil.Process((member.child or self._server(member)).pid)
        top.send_signal(signal.SIGSTOP)
        family = [top, *top.children(recursive=True)]
        try:
            _signal(family, signal.SIGSTOP)
            time.sleep(seconds)
        finally:
            _signal(family, signal.SIGCONT)

    def _flush(self, member, seconds):
        with self._cluster.redis() as redis:
            redis.flushall()

    def _lose_replies(self, member, seconds):
        for _ in range(10):
            member.proxies[0].lose_reply()
            time.sleep(seconds / 10)

    def _cut_off(self, member, seconds):
        for proxy in member.proxies:
            proxy.cut()
        time.sleep(seconds)
        for proxy in member.proxies:
            proxy.heal()

    def _read_only(self, member, seconds):
        with servers.read_only(self._stack.database_url):
            time.sleep(seconds)

    def _promote(self, member, seconds):
        def redirect(port):
            for worker in (one for one in self.members if one.proxies):
                worker.proxies[0].port = port

        self._failover.promote(seconds, redirect)

    def _replica(self, member, seconds):
        with self._cluster.redis() as redis, servers.replica(redis, self._stack.folder / "primary"):
            time.sleep(seconds)

    def _foreign_app(self, member, seconds):
        """No other fault hits Redis meanwhile, since that could lose the app's tasks by itself."""
        self.problems += list(foreign.visit(self._stack, seconds))

    def _hold_gil(self, member, seconds):
        self._load.start("hogging", seconds=seconds)

    def _block_loop(self, member, seconds):
        self._load.start("blocking", seconds=seconds)

    def _lock(self, member, seconds):
        # Another fault may take Postgres away.
        with contextlib.suppress(psycopg.Error), psycopg.connect(self._stack.database_url) as conn:
            self.rows_locked += sum(conn.execute(sql).rowcount for sql in _LOCKS)
            time.sleep(seconds)


def _signal(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
