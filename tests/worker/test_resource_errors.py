"""A resource's clean-up cannot turn a failure into a success."""

from typing import Annotated

import pytest

from ledgerflow import Resource, action
from tests.support.helpers import flow, statuses

rolled_back = []


def session():
    try:
        yield
    except ConnectionError as error:
        rolled_back.append(error)


async def async_session():
    try:
        yield
    except ConnectionError as error:
        rolled_back.append(error)


@pytest.mark.parametrize("factory", [session, async_session])
def test_a_factory_that_catches_an_error_does_not_hide_it(kit, factory):
    error = ConnectionError()

    @action
    def pay(db: Annotated[None, Resource(factory)]) -> None:
        raise error

    assert (statuses(kit.run(flow(pay))), rolled_back[-1]) == ({"pay": "unknown"}, error)
