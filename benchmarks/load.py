"""Processor time and memory, of this benchmark and of the rest of the machine."""

import collections
import contextlib
import os
import time

import psutil

SERVERS = {"postgres": "postgres", "redis-server": "redis", "valkey-server": "redis"}


def total(pid, measure):
    """The sum of `measure` over a process and its descendants."""
    root, result = psutil.Process(pid), 0
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            result += measure(process)
    return result


def tree_cpu_seconds(pid):
    return total(pid, lambda process: sum(process.cpu_times()[:4]))


def cpu_seconds_by_kind(names):
    """`names` has the name of each process that the sample spawned, by pid. The servers go by their programs' names."""
    client = psutil.Process()
    seconds = collections.Counter(client=sum(client.cpu_times()[:2]))
    for child in client.children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if kind := names.get(child.pid) or SERVERS.get(child.name()):
                seconds[kind.rstrip("0123456789")] += tree_cpu_seconds(child.pid)
    return seconds


def cpu_seconds():
    """User and system time of the client, the engine's processes and the servers, exited children included."""
    return tree_cpu_seconds(os.getpid())


def foreign_cpu_seconds():
    """Time that the machine spent on anything but this benchmark: the noise in a figure."""
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system + getattr(machine, "steal", 0) - cpu_seconds()


def cpu_percent(seconds):
    """This benchmark's load over the next `seconds`, in percent of one core."""
    before = cpu_seconds()
    time.sleep(seconds)
    return 100 * (cpu_seconds() - before) / seconds


def settle():
    """Waits, 8 s at most, for a backlog to drain."""
    for _ in range(8):
        if cpu_percent(1) < 35:
            return


def peak_mb(pid):
    """The most memory that the process and its descendants have held, as Linux records it."""

    def peak(process):
        with open(f"/proc/{process.pid}/status") as status:
            return sum(int(line.split()[1]) for line in status if line.startswith("VmHWM:")) / 1024

    return total(pid, peak if psutil.LINUX else lambda process: process.memory_info().rss / 2**20)
