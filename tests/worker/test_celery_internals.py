"""What `broker/events.py` and `broker/requests.py` assume of Celery. After an upgrade, a name here says what moved."""

import base64
import json
from types import SimpleNamespace

import pytest
from celery.app.trace import build_tracer
from celery.worker import control
from celery.worker.consumer.events import Events
from celery.worker.request import Request

from ledgerflow.orchestrator.broker import consumer, names, requests
from ledgerflow.orchestrator.broker.app import App
from ledgerflow.orchestrator.broker.events import TaskEvents
from ledgerflow.orchestrator.broker.sender import Sender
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
    stub = SimpleNamespace(app=app, hostname="worker@test", hub=None, amqheartbeat=0)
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
    events = TaskEvents(consumer_of(app))
    with app.backend.client.pubsub() as listener:
        listener.psubscribe("*task*")
        assert listener.get_message(timeout=10)["type"] == "psubscribe"
        events.send([("task-started", {"uuid": "a"}), ("task-failed", {"uuid": "b"})])
        envelope = json.loads(listener.get_message(timeout=10)["data"])
    batch = json.loads(base64.b64decode(envelope["body"]))
    assert [(event["type"], event["uuid"], event["hostname"]) for event in batch] == [
        ("task-started", "a", "worker@test"),
        ("task-failed", "b", "worker@test"),
    ]


def delivered(app, **options):
    """The request that a task sees for a message that has been through Redis."""
    seen = []

    @app.define("trial", bind=True)
    def task(self):
        seen.append(self.request)

    sender = Sender(app)
    sender.send("trial-queue", [sender.message("trial-queue", "trial", "id", (), 0, **options)])
    with app.connection_for_read() as connection:
        message = connection.default_channel.basic_get("trial-queue", no_ack=True)
    Request(message, app=app, task=app.tasks["trial"]).execute()
    return seen[0]


def test_delivery_info_has_the_queue_as_its_routing_key(app):
    request = delivered(app)
    assert requests.queue_of(request) == "trial-queue"
    assert (requests.chord_of(request), requests.handed_value(request)) == (None, None)


def test_request_chord_has_the_arguments_of_the_callback(app):
    member = Sender(app).open_chord("trial-queue", 2, names.JOIN_TASK, ("run", "docs"))
    assert requests.chord_of(delivered(app, **member)) == "docs"


def test_the_tracer_passes_unknown_fields_on_to_the_request(app):
    seen, value = [], object()

    @app.define("traced", bind=True)
    def task(self):
        seen.append(requests.handed_value(self.request))

    task.__trace__ = build_tracer(task.name, task, app=app)
    consumer.trace(task, "id", (), requests.in_place("run", value))
    assert seen == [value]
