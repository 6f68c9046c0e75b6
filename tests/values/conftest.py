import pytest

from tests.values import money


@pytest.fixture
def validated():
    """What the validators of `money` have been called with."""
    money.validated.clear()
    return money.validated
