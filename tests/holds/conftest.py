import pytest

from ledgerflow.models.stores import pauses


@pytest.fixture(autouse=True)
def no_wait_for_workers(request, monkeypatch):
    """The kit keeps no copy of the pauses, so a pause has nobody to wait for."""
    if "kit" in request.fixturenames:
        monkeypatch.setattr(pauses, "TRUSTED_SECONDS", 0.001)


@pytest.fixture
def noon(kit):
    """Keeps a test clear of the turn of a day or an hour."""
    db = kit.ledger.db
    db.skew += 86400 - db.now() % 86400 + 12 * 3600 + 60
