"""Flower, read-only and behind a password. It is set up in this process, so no password is on a command line."""

import contextlib
import logging
import signal
import sys

from flower.app import Flower
from flower.options import options
from flower.urls import settings as web_settings

from ledgerflow.models import settings
from ledgerflow.models.errors import LedgerflowError
from ledgerflow.orchestrator import celery_app

log = logging.getLogger(__name__)


def run(host: str, port: int, login: str) -> None:
    options.address, options.port, options.basic_auth, options.read_only = host, port, [login], True
    options.tasks_columns = "name,uuid,state,args,result,received,runtime,worker"
    options.purge_offline_workers = 3600  # Each start of a worker has a new name.
    logging.getLogger("flower.inspector").setLevel(logging.ERROR)  # It warns whenever no worker is up yet.
    flower = Flower(capp=celery_app.create(settings.broker_url()), options=options, **web_settings)
    try:
        port = flower.start_http_server()
    except OSError as error:
        raise LedgerflowError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --host or --port."
        ) from None
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    log.info("Flower is at http://%s:%d", host, port)
    with contextlib.suppress(KeyboardInterrupt, SystemExit):
        flower.start()
    flower.stop()
