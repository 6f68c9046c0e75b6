import pytest

from ledgerflow import Client
from tests.support.browser import chromium
from tests.support.serving import serving
from tests.workbench.conftest import locale as locale, visit as visit, width as width


@pytest.fixture(scope="module")
def site(ledgerflow_database_url):
    with Client(ledgerflow_database_url, check_timeout=0) as client, serving(client) as url, chromium() as browser:
        yield url, browser
