"""The fleet's figures in Prometheus's text format. They come from the ledger, so every server reports the same."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from ledgerflow.models.graphs.graph import DEFAULT_QUEUE
from ledgerflow.models.ledger.state import MEASURES
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import failures, fleet
from ledgerflow.models.stores import processes

ROLES = ("worker", "orchestrator", "beat")
MAX_CAUSES = 200  # Users choose reason codes, and each would be a series.


def text(db: Database) -> str:
    return generate_latest(_Collector(db)).decode()


@dataclass
class _Collector:
    db: Database

    def collect(self) -> Iterable[Metric]:
        return [*self._queues(), *self._runs(), *self._failures(), *self._periodic_work(), *self._spend()]

    def _queues(self) -> Iterator[Metric]:
        alive, slots = processes.alive(self.db), Counter[str]()
        for worker in (process for process in alive if process.status == "alive"):
            slots.update({route.partition(":")[2]: worker.concurrency for route in worker.routes})
        # A queue with no backlog reports 0, so that an autoscaler has a figure to scale down on.
        ready, unserved = (dict.fromkeys([DEFAULT_QUEUE, *slots], 0) for _ in range(2))
        oldest = dict.fromkeys(ready, 0.0)
        for _, _, queue, served, count, waited, _ in fleet.backlog(self.db):
            ready[queue] = ready.get(queue, 0) + count
            unserved[queue] = unserved.get(queue, 0) + (0 if served else count)
            oldest[queue] = max(oldest.get(queue, 0), waited)
        yield _by("queue", "backlog", "Nodes that are ready and not yet sent to a worker.", ready)
        yield _by("queue", "unserved_backlog", "Ready nodes that no live worker can take.", unserved)
        yield _by("queue", "oldest_ready_seconds", "How long the oldest ready node has waited.", oldest)
        yield _by("queue", "worker_slots", "How many nodes the live workers can run at a time.", slots)
        counts = {role: sum(process.role == role for process in alive) for role in ROLES}
        yield _by("role", "processes", "Processes that hold a lease.", counts)

    def _runs(self) -> Iterator[Metric]:
        live, orphaned = Counter[tuple[str, str]](), Counter[str]()
        for workflow, _, status, served, count, _ in fleet.live_counts(self.db):
            live[workflow, status] += count
            orphaned[workflow] += 0 if served else count
        runs = GaugeMetricFamily("ledgerflow_live_runs", "Runs that have not ended.", labels=("workflow", "status"))
        for labels, count in live.items():
            runs.add_metric(labels, count)
        yield runs
        yield _by("workflow", "stranded_runs", "Live runs whose version has no live worker.", orphaned)
        nodes = fleet.node_counts(self.db)
        yield _one("running_nodes", "Attempts under way.", nodes.get("running", 0))
        yield _one(
            "waiting_approvals", "Approvals and questions that wait for a person.", nodes.get("waiting_human", 0)
        )
        yield _one("unknown_outcomes", "Actions whose outcome a person has to resolve.", nodes.get("unknown", 0))

    def _failures(self) -> Iterator[Metric]:
        causes, surges = failures.recent(self.db, failures.HOUR), Counter[str]()
        meaning = "Runs that failed in the last hour and have not been retried."
        failed = GaugeMetricFamily("ledgerflow_recent_failures", meaning, labels=("workflow", "node", "reason"))
        for one in causes[:MAX_CAUSES]:
            failed.add_metric((one.workflow, one.node or "", one.reason or ""), one.failures)
        for one in causes:
            surges[one.workflow] += one.failures * one.is_surge
        yield failed
        yield _by("workflow", "failure_surge", "Those of them whose cause is far more frequent than usual.", surges)

    def _spend(self) -> Iterator[Metric]:
        rows = fleet.recent_spend(self.db, fleet.id_at(self.db.now() - 3600))
        for column, name in enumerate(MEASURES, 1):
            meaning = f"Model {name} of the runs started in the last hour."
            yield _by("workflow", f"spend_{name}", meaning, {str(row[0]): float(row[column]) for row in rows})

    def _periodic_work(self) -> Iterator[Metric]:
        gauges = fleet.gauges(self.db)
        age = gauges["last_poll_age"]
        yield _one("last_poll_age_seconds", "Time since a beat last polled.", float("inf") if age is None else age)
        yield _one("timer_lag_seconds", "How far past its deadline the most overdue wait is.", gauges["timer_lag"])
        aside = {"node": gauges["nodes_set_aside"], "schedule": gauges["schedules_set_aside"]}
        yield _by("kind", "set_aside", "Nodes and schedules that an error keeps from going on.", aside)
        deliveries = {"pending": gauges["deliveries_pending"], "failed": gauges["deliveries_failed"]}
        yield _by("state", "webhook_deliveries", "Deliveries still to be made, and those given up.", deliveries)
        yield _one("refused_starts", "Starts by broker or schedule refused in the last day.", gauges["refused_starts"])


def _one(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"ledgerflow_{name}", meaning, value)


def _by(label: str, name: str, meaning: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"ledgerflow_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
