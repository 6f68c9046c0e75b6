"""What `broker/events.py` and `broker/requests.py` assume of Celery. After an upgrade, a name here says what moved."""

from types import SimpleNamespace

import pytest
from celery.app.task import Context
from celery.app.trace import build_tracer
from celery.worker import control
from celery.worker.consumer.events import Events
from celery.worker.request import Request

from ledgerflow.orchestrator.broker import consumer, names, requests
from ledgerflow.orchestrator.broker.app import App, publish
from ledgerflow.orchestrator.broker.events import TaskEvents
from ledgerflow.stack import Redis, scratch_folder


@pytest.fixture(scope="module")
def broker():
    with scratch_folder() as folder, Redis(folder) as server:
        yield server


@pytest.fixture
def app(broker):
    return App(broker.url)


def consumer_of(app):
    """As much of a consumer as Celery's step for events needs, once that step has started."""
    stub = SimpleNamespace(app=app, hostname="worker@test", hub=None, on_send_event_buffered=None)
    stub.connection_for_write = lambda **_: app.connection_for_write()
    Events(stub, task_events=False).start(stub)
    return stub


def test_enable_events_adds_task_to_the_groups_of_the_consumers_event_dispatcher(app):
    events, state = TaskEvents(stub := consumer_of(app)), SimpleNamespace(consumer=stub)
    assert not events.wanted
    control.enable_events(state)
    assert events.wanted
    control.disable_events(state)
    assert not events.wanted


def test_a_dispatchers_buffer_group_sends_task_events_as_one_message(app):
    with app.connection_for_read() as connection:
        queue = app.events.Receiver(connection, app=app).queue(connection.default_channel)
        queue.declare()
        TaskEvents(consumer_of(app)).send([("task-started", {"uuid": "a"}), ("task-failed", {"uuid": "b"})])
        batch = queue.get(no_ack=True, accept=["application/json"]).payload
    assert [(event["type"], event["uuid"], event["hostname"]) for event in batch] == [
        ("task-started", "a", "worker@test"),
        ("task-failed", "b", "worker@test"),
    ]


def delivered(app, **options):
    """The request that a task sees for a message that has been through Redis."""
    task = app.define("trial")(lambda: None)
    with app.connection_for_write() as connection:
        publish(app.amqp.Producer(connection), "trial-queue", app.amqp.as_task_v2("id", "trial", **options))
        message = connection.default_channel.basic_get("trial-queue", no_ack=True)
    return Context(Request(message, app=app, task=task).request_dict)


def test_delivery_info_has_the_queue_as_its_routing_key(app):
    assert requests.queue_of(delivered(app)) == "trial-queue"


def test_request_chord_has_the_arguments_of_the_callback(app):
    callback = app.signature(names.JOIN_TASK, ("run", "docs"), immutable=True)
    assert requests.chord_of(delivered(app, chord=callback)) == "docs"
    assert requests.chord_of(delivered(app)) is None


def test_the_tracer_passes_unknown_fields_on_to_the_request(app):
    seen, value = [], object()
    task = app.define("traced", bind=True)(lambda task: seen.append(requests.handed_value(task.request)))
    task.__trace__ = build_tracer(task.name, task, app=app)
    consumer.trace(task, "id", (), requests.in_place("run", value))
    assert seen == [value]
    assert requests.handed_value(delivered(app)) is None
