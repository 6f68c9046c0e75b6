"""Our Celery app. It shares its process with the user's, so it neither reads nor changes Celery's global state."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from celery import Celery
from celery.app import amqp, control
from celery.backends.redis import RedisBackend
from celery.loaders.app import AppLoader
from kombu import pidbox, pools

from ledgerflow.common.service import BROKER_ERRORS
from ledgerflow.common.threads import Threads
from ledgerflow.orchestrator.broker import connections, names, transport
from ledgerflow.orchestrator.broker.connections import SOCKET_SECONDS

COMMIT_THREADS = 2  # For writing to the ledger while every other thread is inside a node.

# Celery's type stubs leave out most of what is overridden here.
_Celery: Any = Celery
_AMQP: Any = amqp.AMQP
_Control: Any = control.Control
_Mailbox: Any = pidbox.Mailbox
_Backend: Any = RedisBackend
_Loader: Any = AppLoader


class Loader(_Loader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> None:
        """CELERY_CONFIG_MODULE is for the user's app."""

    def import_default_modules(self) -> list[object]:
        """Celery's would call the user's `import_modules` receivers, and fail if one does."""
        return []


class AMQP(_AMQP):  # type: ignore[misc]
    def send_task_message(self, producer: Any, name: str, message: Any, queue: Any, **_: Any) -> None:
        """Without the publishing signals, through which the user's receivers could rewrite our messages."""
        headers, properties, body, _event = message
        producer.publish(body, exchange="", routing_key=queue.name, serializer="json", headers=headers, **properties)

    @cached_property
    def producer_pool(self) -> Any:
        return pools.ProducerPool(self.app.pool, limit=self.app.pool.limit)


class Mailbox(_Mailbox):  # type: ignore[misc]
    def get_queue(self, hostname: str) -> Any:
        return super().get_queue(f"{names.PREFIX}{hostname}")

    @property
    def oid(self) -> str:
        """The start of the name of the queue for replies to Flower."""
        return f"{names.PREFIX}{super().oid}"


class Control(_Control):  # type: ignore[misc]
    Mailbox = Mailbox


class Backend(_Backend):  # type: ignore[misc]
    """Only counts the members of chords."""

    def _get_pool(self, **params: Any) -> Any:
        kind = connections.SSLConnection if "ssl_cert_reqs" in params else connections.Connection
        return super()._get_pool(**params | {"connection_class": kind})

    def store_result(self, *_: Any, **__: Any) -> None:
        """Results are in the ledger."""

    def on_chord_part_return(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().on_chord_part_return(*args, **kwargs)
        except BROKER_ERRORS as error:  # Raised, it would leave the message unacknowledged. The ledger sends the join.
            connections.outage.report(error)


class App(_Celery):  # type: ignore[misc]
    def __init__(self, broker_url: str, concurrency: int = 1) -> None:
        super().__init__(names.NAMESPACE, loader=Loader, amqp=AMQP, control=Control, set_as_current=False, fixups=[])
        self.close()  # Only leaves Celery's list of apps, to each of which `@shared_task` adds its task.
        self._url = connections.checked(broker_url)
        self.threads = Threads(concurrency + COMMIT_THREADS)  # Started by its worker's pool, if it has one.
        self.conf.update(_settings(concurrency), broker_url=self._url)

    def define(self, name: str, **options: Any) -> Callable[[Callable[..., object]], Any]:
        """Like `task`, but for this app alone. It sends no events, since the worker's monitor sends truer ones."""
        ours = {"shared": False, "lazy": False, "send_events": False, "typing": False, "trail": False}
        decorator: Callable[[Callable[..., object]], Any] = self.task(name=name, **ours, **options)
        return decorator

    def finalize(self, auto: bool = False) -> None:
        """Celery's would copy in all the tasks of the user's apps."""
        self.finalized = True

    def set_current(self) -> None:
        """Celery's worker and beat call this. `current_app` stays the user's."""

    def set_default(self) -> None:
        """As `set_current`."""

    # Celery lets CELERY_BROKER_URL, CELERY_RESULT_BACKEND and the like override the settings that these three read.

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(self._url, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(self._url, **options)

    def _get_backend(self) -> Backend:
        return Backend(app=self, url=self._url)

    connection = connection_for_write

    @cached_property
    def pool(self) -> Any:
        """Celery's would resize the pools of the user's apps too."""
        return self.connection_for_write().Pool(self.conf.broker_pool_limit)


def _settings(concurrency: int) -> dict[str, Any]:
    most_connections = concurrency + 20  # Fewer than there are threads loses acks.
    return {
        "broker_transport": f"{transport.__name__}:Transport",
        "broker_transport_options": {
            "socket_timeout": SOCKET_SECONDS,
            "socket_connect_timeout": SOCKET_SECONDS,
            "socket_keepalive": True,
            "max_connections": most_connections,
            "unacked_restore_throttle": 1,  # Look for a dead worker's messages every 10 s, not every 100.
        },
        "broker_connection_retry_on_startup": True,
        "broker_channel_error_retry": True,
        "task_default_queue": names.START_QUEUE,
        "control_exchange": names.NAMESPACE,
        "event_exchange": f"{names.PREFIX}events",
        "event_queue_prefix": f"{names.PREFIX}events",
        "accept_content": ["json"],
        "task_acks_late": True,
        "task_acks_on_failure": True,
        "task_acks_on_timeout": True,
        "task_ignore_result": True,
        "result_backend_thread_safe": True,
        "result_expires": 3600,
        "result_chord_expires": 3600,
        "result_backend_transport_options": {"retry_policy": {"max_retries": 1}, "global_keyprefix": names.PREFIX},
        "redis_max_connections": most_connections,
        "redis_socket_timeout": SOCKET_SECONDS,
        "redis_socket_connect_timeout": SOCKET_SECONDS,
        "worker_prefetch_multiplier": 1,
        "worker_disable_rate_limits": True,
        "worker_enable_prefetch_count_reduction": False,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
        "worker_redirect_stdouts": False,
    }
