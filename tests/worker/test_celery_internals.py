"""What `broker/events.py` and `broker/messages.py` assume of Celery. After an upgrade, a name here says what moved."""

import base64
import json
import threading
from queue import SimpleQueue
from types import SimpleNamespace

import pytest
from celery import signals
from celery.app.trace import build_tracer
from celery.worker import control
from celery.worker.consumer.events import Events
from celery.worker.request import Request

from ledgerflow.common.threads import Threads
from ledgerflow.orchestrator.broker import messages, names
from ledgerflow.orchestrator.broker.app import App
from ledgerflow.orchestrator.broker.events import TaskEvents
from ledgerflow.orchestrator.broker.pool import ThreadPool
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
    """The message that a task's `begin` gets, after Redis, Celery's request and our pool."""
    seen, acknowledged = SimpleQueue(), threading.Event()

    def begin(message):
        seen.put((message, acknowledged.is_set()))
        message.finish()

    task = app.define("trial", bind=True, begin=staticmethod(begin))(messages.do_traced_work)
    sender, pool = Sender(app), ThreadPool(1, app=app)
    sender.send("trial-queue", [sender.message("trial-queue", "trial", "id", ("run", "path", 1), 0, **options)])
    with app.connection_for_read() as connection:
        message = connection.default_channel.basic_get("trial-queue", no_ack=True)
    pool.start()
    Request(message, app=app, task=task, on_ack=lambda *_: acknowledged.set()).execute_using_pool(pool)
    pool.stop()
    message, acknowledged_early = seen.get_nowait()
    assert (acknowledged_early, acknowledged.is_set()) == (False, True)
    return message


def test_delivery_info_has_the_queue_as_its_routing_key(app):
    message = delivered(app)
    assert (message.args, message.queue, message.chord) == (["run", "path", 1], "trial-queue", None)


def test_a_chords_member_names_the_callback_and_its_last_member_sends_it(app):
    member = Sender(app).open_chord("trial-queue", 1, names.JOIN_TASK, ("run", "docs"))
    assert delivered(app, group_index=0, **member).chord == "docs"
    assert json.loads(app.backend.client.rpop("trial-queue"))["headers"]["task"] == names.JOIN_TASK


def test_the_tracer_passes_unknown_fields_on_to_the_request(app):
    seen, task = [], app.define("traced", bind=True)(messages.do_traced_work)
    task.__trace__ = build_tracer(task.name, task, app=app)
    messages.trace(task, {"id": "id"}, (), lambda: seen.append(task.request.id))
    assert seen == ["id"]


@pytest.mark.parametrize("name", ["task_prerun", "task_success", "task_postrun"])
def test_work_is_done_once_though_a_receiver_breaks_out_of_the_tracer(app, name):
    def leave(**_):
        raise SystemExit

    done, task = [], app.define("traced", bind=True)(messages.do_traced_work)
    task.__trace__ = build_tracer(task.name, task, app=app)
    getattr(signals, name).connect(leave)
    try:
        messages.trace(task, {"id": "id"}, (), lambda: done.append(1))
    finally:
        getattr(signals, name).disconnect(leave)
    assert done == [1]


def test_a_message_that_is_finished_and_then_fails_frees_its_place_once(app):
    def begin(message):
        message.finish()
        raise RuntimeError

    app.define("failing", bind=True, begin=staticmethod(begin))(messages.do_traced_work)
    pool, acknowledged, idle = ThreadPool(1, app=app), [], threading.Event()
    app.threads = Threads(1)
    pool.start()
    pool.on_apply(None, ("failing", "id", {}, b"[[], {}, {}]"), {}, acknowledged.append, lambda *_: None)
    app.threads.submit(lambda: app.threads.submit(idle.set))  # Behind whatever the message's job leaves to do.
    assert idle.wait(30)
    assert len(acknowledged) == 1
    pool.stop()
