"""Real processes on a Redis that they share with the user's Celery app and with another ledger."""

import contextlib
import json

import pytest
import redis
from celery import Celery

from ledgerflow.models.schema.migrate import migrate
from ledgerflow.orchestrator.broker import health, names
from ledgerflow.stack import free_port
from tests.support.cluster import cluster, until

SHOP_DATABASE = 1


def shop_url(running):
    return f"{running.stack.broker_url[:-1]}{SHOP_DATABASE}"


@pytest.fixture(scope="module")
def fleet():
    with cluster("tests.apps.neighbour", lease=10) as running:
        url = shop_url(running)
        addresses = ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL")
        env = {f"CELERY_{name}": url for name in addresses}
        running.start("worker --queue default", "worker --queue apart --pool prefork --concurrency 1", env=env)
        # These load no user code, so they can be told to fail at any use of Celery's global app or settings.
        missing = dict.fromkeys(("CELERY_CONFIG_MODULE", "CELERY_LOADER", "CELERY_RESULT_BACKEND"), "missing")
        running.start("orchestrator", "beat", env={**env, **missing, "C_STRICT_APP": "1"})
        yield running


@pytest.fixture
def sender(fleet):
    with Celery(broker=fleet.stack.broker_url, set_as_current=False) as app:
        yield app


def send_start(sender, key, **options):
    sender.send_task("ledgerflow.start", ["plain", {}], {"key": key}, **options)


def finished(fleet, key):
    return until(lambda: fleet.client.find("plain", key)).wait(30) == "completed"


def test_the_users_app_stays_current_in_threads_coroutines_and_processes(fleet):
    assert fleet.client.start("mailing").result(30) == ["shop"] * 3
    queued = redis.Redis.from_url(shop_url(fleet)).lrange("celery", 0, -1)
    sent = [(headers["task"], headers["argsrepr"]) for headers in (json.loads(one)["headers"] for one in queued)]
    assert sent == [("shop.mail", f"('{sender}',)") for sender in ("process", "loop", "thread")]


def test_chords_and_timers_work_and_every_name_in_redis_is_ours(fleet):
    broker = fleet.redis()
    with broker.monitor() as monitor:
        assert fleet.client.start("fanned").wait(30) == "completed"
        broker.echo("enough")
        commands = list(iter(lambda: monitor.next_command()["command"], "ECHO enough"))
    assert any(command.startswith("LPUSH") and f'"task": "{names.JOIN_TASK}"' in command for command in commands)
    assert [key for key in broker.scan_iter() if not key.startswith(b"ledgerflow")] == []
    with Celery(broker=fleet.stack.broker_url, set_as_current=False) as theirs:
        assert theirs.control.ping(timeout=0.3) == []
    assert fleet.client.refused_starts() == [] and "Traceback" not in fleet.logs()


def test_starts_arrive_and_the_messages_of_others_stay_as_they_are(fleet, sender):
    broker = fleet.redis()
    for number in range(250):  # More than one page.
        sender.send_task("shop.resize", [number], headers={"after": {"task": "ledgerflow.start"}})
    broker.lpush("celery", b"\xff not JSON")
    theirs = broker.lrange("celery", 0, -1)
    send_start(sender, "named", queue="ledgerflow")
    send_start(sender, "unnamed")
    send_start(sender, "urgent", priority=5)
    assert finished(fleet, "named") and finished(fleet, "unnamed") and finished(fleet, "urgent")
    assert broker.lrange("celery", 0, -1) == theirs
    broker.delete("celery")


def test_what_is_no_message_at_all_is_dropped_from_our_queue(fleet, sender):
    fleet.redis().lpush("ledgerflow", "hello", b"\xff", "[]", "{}", "7")
    send_start(sender, "after-junk", queue="ledgerflow")
    assert finished(fleet, "after-junk")
    assert len(fleet.running("worker")) == 2


@pytest.mark.slow
def test_a_redis_user_that_is_limited_to_our_names_is_enough():
    with cluster("tests.apps.neighbour") as running:
        broker = running.redis()
        broker.execute_command("ACL SETUSER ours on >password +@all ~ledgerflow* resetchannels &*")
        env = {"LEDGERFLOW_BROKER_URL": f"redis://ours:password@127.0.0.1:{running.stack.redis.port}/0"}
        running.start("worker", "orchestrator", "beat", env=env)
        with Celery(broker=running.stack.broker_url, set_as_current=False) as sender:
            send_start(sender, "limited", queue="ledgerflow")
        assert running.client.start("fanned").wait(30) == "completed" and finished(running, "limited")
        assert {entry["object"] for entry in broker.acl_log()} == {"unacked"}  # Looked at for version 0.1.0's starts.


def test_a_second_ledger_is_refused_with_the_remedy(fleet):
    url = fleet.stack.postgres.create_database("second")
    migrate(url)
    second = fleet.spawn("worker", env={"LEDGERFLOW_DATABASE_URL": url})
    assert second.wait(30) not in (0, None)
    assert "belongs to another ledger, in database 'postgres'" in second.log_tail()
    assert "LEDGERFLOW_BROKER_URL" in second.log_tail()
    assert list(health.problems(fleet.stack.broker_url, fleet.db)) == []


def test_starts_wait_while_the_database_is_another_ledgers(fleet, sender):
    broker, workers = fleet.redis(), fleet.running("worker")
    broker.hset(names.OWNER_KEY, mapping={"id": "other", "place": "elsewhere", "took_starts": 1})
    until(lambda: all("takes no starts" in worker.log_tail() for worker in workers))
    assert fleet.client.start("plain").wait(30) == "completed"
    assert [code for code, _ in health.problems(fleet.stack.broker_url, fleet.db)] == ["broker_of_another_ledger"]
    send_start(sender, "held", queue="ledgerflow")
    until(lambda: broker.llen("ledgerflow") == 1)
    assert fleet.client.start("plain").wait(30) == "completed"
    assert fleet.client.find("plain", "held") is None
    broker.delete(names.OWNER_KEY)
    assert finished(fleet, "held")


@contextlib.contextmanager
def replica(broker):
    broker.replicaof("127.0.0.1", free_port())
    yield
    broker.replicaof("NO", "ONE")


@contextlib.contextmanager
def configured(broker, name, value):
    broker.config_set(name, value)
    yield
    broker.config_set(name, 0)


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(replica, id="READONLY"),
        pytest.param(lambda r: configured(r, "maxmemory", 1), id="OOM", marks=pytest.mark.slow),
        pytest.param(lambda r: configured(r, "min-replicas-to-write", 1), id="NOREPLICAS", marks=pytest.mark.slow),
    ],
)
def test_a_redis_that_refuses_writes_is_waited_out(fleet, sender, fault):
    broker, children = fleet.redis(), [child for child in fleet.stack.children if child.alive()]

    def refusals():
        return sum(stats["count"] for stats in broker.info("errorstats").values())

    with fault(broker):
        before, run = refusals(), fleet.client.start("fanned")
        until(lambda: refusals() > before + 20)
        assert [code for code, _ in health.problems(fleet.stack.broker_url, fleet.db)] == ["no_broker"]
    send_start(sender, run.id, queue="ledgerflow")
    assert run.wait(30) == "completed" and finished(fleet, run.id)
    assert all(child.alive() for child in children)
