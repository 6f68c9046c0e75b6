"""The parts of orchestrator/broker, against a real Redis."""

import base64
import importlib
import inspect
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import redis
from celery import Celery

from ledgerflow.common.errors import LedgerflowError
from ledgerflow.orchestrator.broker import (
    app,
    beat,
    connections,
    consumer,
    default_queue,
    health,
    names,
    ownership,
    transport,
)
from ledgerflow.orchestrator.broker.default_queue import DefaultQueue
from ledgerflow.orchestrator.broker.ownership import Identity, Ownership
from ledgerflow.orchestrator.broker.pool import ThreadPool
from ledgerflow.orchestrator.broker.sender import Sender
from ledgerflow.stack import Redis, Stack, free_port, scratch_folder
from tests.support.cluster import until

FIRST, SECOND = Identity("a", "here"), Identity("b", "there")


@pytest.fixture(scope="module")
def server():
    with scratch_folder() as folder, Redis(folder) as running:
        yield running


@pytest.fixture
def client(server):
    with connections.client(server.url) as client:
        client.flushall()
        yield client


def owner(client, identity=FIRST, *, took_starts=False):
    """A ledger whose claim has stood its trial."""
    claim = Ownership(client, identity)
    claim.took_starts = took_starts
    assert claim.claim().status == "trial"
    client.hset(names.OWNER_KEY, "trial_ends", 1)
    assert claim.claim().status == "ours"
    return claim


def fall_silent(client):
    client.hincrby(names.OWNER_KEY, "seen", -1000 * ownership.SILENCE_SECONDS)


@pytest.mark.parametrize(
    ("newcomer", "took_starts", "while_it_runs", "once_it_has_stopped"),
    [
        pytest.param(SECOND, False, "in_use", "free", id="another ledger"),
        pytest.param(SECOND, True, "taken", "taken", id="another ledger, after starts were taken"),
        pytest.param(Identity("a", "there"), True, "in_use", "free", id="a copy, or a restore elsewhere"),
        pytest.param(Identity("b", "here"), True, "free", "free", id="made anew in its place"),
    ],
)
def test_who_may_follow_an_owner(client, newcomer, took_starts, while_it_runs, once_it_has_stopped):
    owner(client, took_starts=took_starts)
    assert Ownership(client, newcomer).claim(dry_run=True).status == while_it_runs
    fall_silent(client)
    assert Ownership(client, newcomer).claim(dry_run=True).status == once_it_has_stopped
    assert newcomer.digest() != FIRST.digest()


def test_after_a_flush_the_running_owner_gets_the_database_back(client):
    first, second = owner(client, took_starts=True), Ownership(client, SECOND)
    client.flushall()
    assert [one.claim().status for one in (second, second, first, second)] == ["trial", "trial", "ours", "taken"]


def test_each_database_of_a_server_has_its_own_owner_and_control_channel(server, client):
    owner(client, took_starts=True)
    other = server.url[:-1] + "1"
    owner(connections.client(other), SECOND)
    with client.pubsub(ignore_subscribe_messages=True) as listener:
        listener.psubscribe("*")
        listener.get_message(timeout=5)
        for url in (server.url, other):
            app.App(url).control.enable_events()
        channels = [until(listener.get_message)["channel"] for _ in range(2)]
    assert channels == [b"/0.ledgerflow.pidbox", b"/1.ledgerflow.pidbox"]


def test_a_private_stack_with_a_new_postgres_forgets_the_old_owner():
    with scratch_folder() as folder:
        with Redis(folder) as before:
            owner(connections.client(before.url), took_starts=True)
        with Stack(folder, None) as stack:
            assert not connections.client(stack.broker_url).exists(names.OWNER_KEY)


def taken(connection, queue):
    return connection.default_channel.basic_get(queue)


def test_a_start_that_an_older_worker_had_taken_is_recovered_and_no_other_message(server, client):
    with Celery(broker=server.url, set_as_current=False) as theirs, theirs.connection_for_read() as connection:
        for task in (names.START_TASK, names.NODE_TASK, "shop.resize"):
            theirs.send_task(task, argsrepr="half an emoji: \ud83d")
        start, _, foreign = (taken(connection, "celery") for _ in range(3))
        DefaultQueue(client).collect(0.01)
        assert [json.loads(one)["headers"]["id"] for one in client.lrange("ledgerflow", 0, -1)] == [start.headers["id"]]
        assert client.hkeys("unacked") == client.zrange("unacked_index", 0, -1) == [foreign.delivery_tag.encode()]


def test_a_neighbours_traffic_does_not_keep_a_worker_busy(server, client, monkeypatch):
    queue, pauses = DefaultQueue(client), []
    monkeypatch.setattr(default_queue, "time", SimpleNamespace(monotonic=time.monotonic, sleep=pauses.append))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(queue.collect, 4)
        until(lambda: client.info("clients")["blocked_clients"])
        client.lpush("celery", "theirs")
        waiting.result()
    assert client.rpop("celery") == b"theirs"  # As their worker does, before we look.
    queue.collect(0.01)
    assert pauses == [0.01]


def test_a_start_that_is_put_back_goes_to_our_queue(server, client):
    with Celery(broker=server.url, set_as_current=False) as theirs:
        theirs.send_task(names.START_TASK)
    DefaultQueue(client).collect(0.01)
    with app.App(server.url).connection_for_read() as connection:
        taken(connection, "ledgerflow").requeue()
    assert (client.llen("ledgerflow"), client.llen("celery")) == (1, 0)


def test_a_start_that_a_dead_worker_had_taken_comes_back_within_a_minute(server, client, monkeypatch):
    ours = app.App(server.url)
    ours.send_task(names.START_TASK, ignore_result=True)
    with ours.connection_for_read() as dead, ours.connection_for_read() as alive:
        taken(dead, "ledgerflow")
        alive.default_channel.qos.restore_visible(interval=1)
        assert client.llen("ledgerflow") == 0
        monkeypatch.setattr(transport.kombu_redis, "time", lambda: time.time() + 45)
        alive.default_channel.qos.restore_visible(interval=1)
        assert client.llen("ledgerflow") == 1


def test_a_start_that_a_full_redis_gives_out_is_not_lost(server, client):
    ours = app.App(server.url)
    sent = ours.send_task(names.START_TASK, ignore_result=True)
    with ours.connection_for_read() as connection:
        client.config_set("maxmemory", 1)
        try:
            assert taken(connection, "ledgerflow").headers["id"] == sent.id
        finally:
            client.config_set("maxmemory", 0)


def test_our_envelope_is_the_one_that_kombu_writes(server, client):
    ours = app.App(server.url)
    sender = Sender(ours)
    sender.send("ledgerflow.q", [sender.message("ledgerflow.q", "task", "id", ("é", 1), 5.0)])
    with ours.connection_for_write() as connection:
        received = connection.default_channel.basic_get("ledgerflow.q", no_ack=True)
        ids = {"correlation_id": "id", "reply_to": ""}
        connection.Producer().publish(received.payload, "ledgerflow.q", headers=received.headers, **ids)
    sender.send("ledgerflow.q", [sender.message("ledgerflow.q", "task", "id", ("é", 1), 5.0)])
    envelopes = [json.loads(one) for one in client.lrange("ledgerflow.q", 0, -1)]
    for envelope in envelopes:
        envelope["body"] = json.loads(base64.b64decode(envelope["body"]))
        assert envelope["properties"].pop("delivery_tag")
    assert envelopes[0] == envelopes[1] and received.payload[0] == ["é", 1]


def test_a_connection_to_a_replica_is_given_up(server, client):
    backend = app.App(server.url).backend.client
    first = backend.client_id()
    client.replicaof("127.0.0.1", free_port())
    try:
        with pytest.raises(redis.ConnectionError, match="read only"):
            health.try_write(backend)
    finally:
        client.replicaof("NO", "ONE")
    assert backend.client_id() != first


def test_ticks_ignore_the_wall_clock_and_do_not_pile_up(server, client, monkeypatch):
    ours, queue = app.App(server.url), names.queue("poller", "test")
    stopped = ours.now()
    monkeypatch.setattr(ours, "now", lambda: stopped)
    monkeypatch.setattr(time, "time", lambda: stopped.timestamp())
    service = beat.start(ours, names.POLL_TASK, queue, 0.005)

    def looks():
        return client.info("commandstats").get("cmdstat_llen", {"calls": 0})["calls"]

    before = looks()
    until(lambda: looks() > before + 3 * beat.MOST_WAITING)
    service.stop()
    assert [json.loads(one)["headers"]["expires"] for one in client.lrange(queue, 0, -1)] == [None] * beat.MOST_WAITING


def test_an_old_redis_is_refused(client, monkeypatch):
    health.check_version(client)
    monkeypatch.setattr(client, "info", lambda section: {"redis_version": "6.0.16"})
    with pytest.raises(LedgerflowError, match=r"6\.0\.16 is too old.*6\.2 or later"):
        health.check_version(client)


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("amqp://:hush@127.0.0.1", "redis://"),
        ("redis://:hush/x@127.0.0.1/0", "percent-encoded"),
        ("redis://:hush@127.0.0.1/0?ssl_cert_reqs=none", "rediss://"),
        ("rediss://:hush@127.0.0.1/0?ssl_cert_reqs=requried", "required, optional or none"),
    ],
)
def test_a_bad_address_is_named_and_not_quoted(url, remedy):
    with pytest.raises(LedgerflowError, match=remedy) as caught:
        connections.checked(url)
    assert "hush" not in str(caught.value)


def test_doctor_reads_tls_parameters_as_the_workers_do(kit, server, client):
    cert, key, port = server.folder / "cert.pem", server.folder / "key.pem", free_port()
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    argv = ["openssl", *request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run(argv, check=True, capture_output=True)
    for setting in {"cert-file": cert, "key-file": key, "auth-clients": "no", "port": port}.items():
        client.config_set(f"tls-{setting[0]}", str(setting[1]))
    url = server.url.replace("redis:", "rediss:").replace(f":{server.port}/", f":{port}/")
    queries = ["ssl_cert_reqs=none", "ssl_cert_reqs=CERT_NONE", f"ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={cert}"]
    for query in queries:
        assert list(health.problems(f"{url}?{query}", kit.ledger.db)) == []
        assert app.App(f"{url}?{query}").backend.client.ping()
    ((_, message),) = health.problems(url, kit.ledger.db)
    assert "certificate verify failed" in message


# What we override in Celery and kombu, by our class. If an upgrade drops a name, ours would silently do nothing.
OVERRIDES = {
    app.App: "finalize set_current set_default connection_for_read connection_for_write connection pool _get_backend",
    app.AMQP: "send_task_message producer_pool",
    app.Backend: "_get_pool store_result on_chord_part_return",
    app.Control: "Mailbox",
    app.Loader: "read_configuration import_default_modules",
    app.Mailbox: "get_queue oid",
    consumer.Consumer: "ensure_connected on_connection_error_after_connected on_unknown_message on_unknown_task "
    "on_invalid_task on_decode_error",
    ThreadPool: "on_start on_apply on_stop body_can_be_buffer signal_safe task_join_will_block",
    transport.Channel: "QoS connection_class connection_class_ssl keyprefix_queue keyprefix_binding_deadlines "
    "keyprefix_binding_permanent unacked_key unacked_index_key unacked_mutex_key _create_client _brpop_read "
    "_do_restore_message",
    transport.QoS: "append ack reject restore_unacked",
    transport.Transport: "Channel register_with_event_loop _deliver",
}
# What we call or read of their private parts, and the source that must still mention it.
USES = [
    ("kombu.connection", "_transport._collect"),
    ("kombu.transport.redis", "self.connection._deliver("),
    ("kombu.transport.redis", "dumps([message._raw, EX, RK])"),
    ("kombu.transport.redis", "def _disconnect_pools("),
    ("kombu.transport.redis", "def _close_clients("),
    ("kombu.transport.redis", "self._in_poll ="),
    ("kombu.transport.virtual.base", "def _deliver("),
    ("kombu.transport.virtual.base", "self._avail_channels ="),
    ("celery.worker.consumer.consumer", "task.__trace__ ="),
    ("celery.backends.redis", "def set_chord_size("),
    ("celery.app.amqp", "def as_task_v2("),
    ("celery.fixups.django", "def django_setup("),
    ("celery.fixups.django", "def on_task_prerun("),
    ("celery.fixups.django", "def on_task_postrun("),
    ("celery.worker.state", "should_stop = None"),
    ("celery.worker.state", "should_terminate = None"),
    ("celery.worker.state", "def maybe_shutdown("),
    ("celery.concurrency.base", "def apply_target("),
    ("celery.utils.dispatch.signal", "self.receivers = []"),
    ("celery.beat", "self.scheduler.tick()"),
    ("flower.views", "app.broker_uri_with_password"),
]


@pytest.mark.parametrize(("ours", "name"), [(ours, name) for ours, text in OVERRIDES.items() for name in text.split()])
def test_the_library_still_has_what_we_override(ours, name):
    assert name in vars(ours) and hasattr(ours.__base__, name)


@pytest.mark.parametrize(("module", "code"), USES)
def test_the_library_still_has_the_private_part_that_we_use(module, code):
    assert code in inspect.getsource(importlib.import_module(module))
