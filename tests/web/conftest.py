import contextlib

import httpx2 as httpx
import pytest

from ledgerflow import Client
from tests.apps import service
from tests.support.serving import serving


@pytest.fixture(scope="package")
def url(ledgerflow_database_url):
    with Client(ledgerflow_database_url) as client, serving(client) as url:
        yield url


@pytest.fixture
def caller(kit, url):
    """Makes an HTTP client with a new token that has these roles, or with none."""
    kit.register(*service.ALL)
    with contextlib.ExitStack() as exits:

        def connect(*roles, name="ana", groups=(), **limits):
            token = roles and kit.client.tokens.create(name, roles=roles, groups=groups, **limits)
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            # The server speaks plain HTTP, so loading the trusted certificates would only cost time.
            return exits.enter_context(httpx.Client(base_url=url, headers=headers, timeout=30, verify=False))

        yield connect


@pytest.fixture
def api(caller):
    return caller("admin")
