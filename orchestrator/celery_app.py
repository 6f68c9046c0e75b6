"""The Celery configuration that every process shares."""

import gc
import ssl
import warnings
from typing import Any

from celery import Celery, signals
from celery.beat import Scheduler
from celery.exceptions import SecurityWarning
from celery.worker import state

from ledgerflow.models.errors import LedgerflowError
from ledgerflow.orchestrator import transport
from ledgerflow.orchestrator.pool import ThreadPool

NODE_TASK = "ledgerflow.node"
JOIN_TASK = "ledgerflow.join"
START_TASK = "ledgerflow.start"
POLL_TASK = "ledgerflow.poll"
START_QUEUE = "celery"
POLL_QUEUE = "ledgerflow.poller"
SOCKET_SECONDS = 5  # Without it, publishing to a frozen Redis blocks for good.


class BeatScheduler(Scheduler):
    producer: Any = None  # So each tick takes one from the pool. Celery's own never recovers from a long outage.

    def adjust(self, n: Any, drift: float = 0) -> Any:
        """Celery wakes 10 ms early and spins until the tick, which costs an idle system 2% of a core."""
        return n


def create(broker_url: str, concurrency: int = 1) -> Celery:
    if not broker_url.startswith(("redis://", "rediss://")):
        raise LedgerflowError("LEDGERFLOW_BROKER_URL must be a redis:// or rediss:// address.")
    if broker_url.startswith("rediss://") and "ssl_cert_reqs" not in broker_url:
        # kombu would otherwise accept any certificate.
        broker_url += ("&" if "?" in broker_url else "?") + f"ssl_cert_reqs={ssl.CERT_REQUIRED.name}"
    connections = concurrency + 20  # Fewer than there are threads loses acks.
    timeouts = {"socket_timeout": SOCKET_SECONDS, "socket_connect_timeout": SOCKET_SECONDS}
    app = Celery("ledgerflow", set_as_current=False, fixups=[])
    app.conf.update(
        broker_url=broker_url,
        broker_transport_options={**timeouts, "max_connections": connections, "socket_keepalive": True},
        broker_transport=f"{transport.__name__}:Transport",
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        accept_content=["json"],
        task_acks_late=True,
        task_acks_on_failure=True,
        task_acks_on_timeout=True,
        # Results are in the ledger. The backend only counts the members of chords.
        result_backend=broker_url,
        task_ignore_result=True,
        result_backend_thread_safe=True,
        result_expires=3600,
        result_chord_expires=3600,
        result_backend_transport_options={"retry_policy": {"max_retries": 1}},
        redis_max_connections=connections,
        redis_socket_timeout=SOCKET_SECONDS,
        redis_socket_connect_timeout=SOCKET_SECONDS,
        worker_prefetch_multiplier=1,
        worker_disable_rate_limits=True,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_redirect_stdouts=False,
    )
    return app


def work(app: Celery, name: str, queues: list[str], concurrency: int) -> None:
    """Run a Celery worker on threads until it is told to stop."""
    signals.setup_logging.connect(_keep_our_logging)
    warnings.filterwarnings("ignore", category=SecurityWarning)  # About pickle as root; only JSON is accepted.
    options: dict[str, Any] = {"without_gossip": True, "without_mingle": True, "quiet": True}
    gc.set_threshold(20_000, 20, 20)  # Steps make many short-lived objects and almost no cycles.
    app.set_default()
    _ = app.backend  # Made once, here: otherwise all the first tasks make one each, at the same time.
    worker: Any = app.Worker(hostname=name, queues=queues, pool=ThreadPool, concurrency=concurrency, **options)
    worker.start()
    if worker.exitcode and state.should_stop is None and state.should_terminate is None:  # Not told to stop.
        raise LedgerflowError("The worker stopped after an error that it could not recover from. See the log above.")


def _keep_our_logging(**_: object) -> None:
    """Having a receiver stops Celery from taking over the root logger."""


def task_id(run_id: str, born: int, ticket: int) -> str:
    return f"{run_id}.{born}.{ticket}"
