"""A fleet of processes, and the ways to hurt it. Each fault heals itself before it returns."""

import contextlib
import signal
import threading
import time
from dataclasses import dataclass, field

import psutil

from ledgerflow.stack import Child
from tests.cluster import until
from tests.proxy import Proxy

ROLES = {"worker": 3, "orchestrator": 2, "beat": 2}
# Workers get more than their share, because they hold the attempts.
DECK = [
    *(("kill", target) for target in (*ROLES, "worker", "postgres", "redis")),
    *(("pause", target) for target in (*ROLES, "worker", "postgres", "redis")),
    ("flush", "redis"),
    ("lose_replies", "worker"),
    ("cut_off", "worker"),
]


@dataclass
class Member:
    role: str
    child: Child | None = None
    proxies: list[Proxy] = field(default_factory=list)  # A worker's own: to Postgres, then to Redis.
    hurt: threading.Lock = field(default_factory=threading.Lock)  # One fault at a time for each member.


class Fleet:
    def __init__(self, cluster, cleanup):
        self._cluster, self._stack = cluster, cluster.stack
        self.members = [Member(role) for role, count in ROLES.items() for _ in range(count)]
        for member in self.members:
            if member.role == "worker":
                urls = self._stack.database_url, self._stack.broker_url
                member.proxies = [cleanup.enter_context(Proxy(url)) for url in urls]
            self._spawn(member)
        until(lambda: all(len(cluster.running(role)) == count for role, count in ROLES.items()), 120, every=0.2)
        self._servers = {"postgres": self._stack.postgres, "redis": self._stack.redis}
        self._targets = [*self.members, *map(Member, self._servers)]
        self.deaths = []  # Of processes that no fault killed.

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
            self.deaths.append(f"{member.role} exited with {member.child.wait()}: {member.child.log_tail(120)}")
            self._spawn(member)

    def _spawn(self, member):
        names = "LEDGERFLOW_DATABASE_URL", "LEDGERFLOW_BROKER_URL"
        env = {name: proxy.url for name, proxy in zip(names, member.proxies, strict=False)}
        member.child = self._cluster.spawn(member.role, env=env)

    def _kill(self, member, seconds):
        if member.child:
            member.child.kill()
            self._spawn(member)
        else:
            self._servers[member.role].crash()
            time.sleep(seconds / 2)
            self._servers[member.role].start()

    def _pause(self, member, seconds):
        top = psutil.Process((member.child or self._servers[member.role]).pid)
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


def _signal(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
