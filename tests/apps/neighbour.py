"""Workflows in a project that has a Celery app of its own, with signal receivers that would harm any other."""

import os

from celery import Celery, current_app, shared_task, signals
from pydantic import BaseModel

from ledgerflow import Workflow, parallel, sleep, step, use

shop = Celery("shop")  # Its broker is in CELERY_BROKER_URL.
shop.set_default()


@shared_task(name="shop.mail")
def mail(sender: str) -> None:
    raise AssertionError("Only the shop's worker may run this.")


@signals.celeryd_init.connect
def reconfigure(conf, **_):
    conf.accept_content = ["yaml"]


@signals.worker_ready.connect
def warm_up(sender, **_):
    sender.app.send_task("shop.warm_up")


@signals.setup_logging.connect
@signals.import_modules.connect
def fail(**_):
    raise RuntimeError("Only the shop's worker has what this needs.")


@signals.before_task_publish.connect
def expire(sender, headers, **_):
    if sender != "shop.mail":
        headers["expires"] = "2000-01-01T00:00:00+00:00"


@signals.task_prerun.connect
def add_tenant(sender, kwargs, **_):
    if "key" not in kwargs:
        kwargs["tenant"] = "shop"


def send(sender: str) -> list[str]:
    mail.delay(sender)
    return [current_app.main, *(name for name in current_app.tasks if name.startswith("ledgerflow"))]


@step
def in_thread() -> list[str]:
    return send("thread")


@step
async def in_loop() -> list[str]:
    return send("loop")


@step(queue="apart")
def in_process() -> list[str]:
    return send("process")


@step
def seen(in_thread: list[str], in_loop: list[str], in_process: list[str]) -> list[str]:
    return in_thread + in_loop + in_process


class Order(BaseModel):
    order: int = 0


@step
def pid() -> int:
    return os.getpid()


mailing = Workflow("mailing", steps=[in_thread, in_loop, in_process, seen])
plain = Workflow("plain", input=Order, steps=[pid])
fanned = Workflow("fanned", steps=[parallel(use(pid, name="a"), use(pid, name="b")), sleep("nap", 0.1), pid])
