"""The pytest plugin. It loads nothing and starts nothing until a test asks for `kit`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ledgerflow.testing.kit import Kit


@pytest.fixture(scope="session")
def ledgerflow_database_url() -> Iterator[str]:
    """A private, migrated Postgres for this test session. The kit empties it, so it is never a configured one."""
    from ledgerflow.models.schema.migrate import migrate
    from ledgerflow.stack import Postgres, scratch_folder

    with scratch_folder() as folder, Postgres(folder, settings={"fsync": "off"}) as postgres:
        migrate(postgres.url)
        yield postgres.url


@pytest.fixture
def kit(ledgerflow_database_url: str) -> Iterator["Kit"]:
    """Runs workflows in this process, on the real planner and an empty ledger."""
    from ledgerflow.testing.kit import Kit

    with Kit(ledgerflow_database_url) as kit:
        yield kit
