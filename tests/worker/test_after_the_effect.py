"""Once an action's function has returned, nothing can say that it took no effect."""

from typing import Annotated

import pytest
from pydantic import AfterValidator

from ledgerflow import Cancelled, Fail, Resource, action, guard
from tests.support.helpers import flow, node, statuses


@pytest.mark.parametrize("error", [Fail("late"), Cancelled()], ids=["Fail", "Cancelled"])
@pytest.mark.parametrize("where", ["validator", "resource"])
@pytest.mark.parametrize("idempotent", [False, True])
def test_a_later_fail_starts_no_fallback(kit, where, error, idempotent):
    def validate(receipt):
        if where == "validator":
            raise error
        return receipt

    def session():
        yield
        if where == "resource":
            raise error

    @action(idempotent=idempotent)
    def card(db: Annotated[None, Resource(session)]) -> Annotated[str, AfterValidator(validate)]:
        return "receipt"

    run = kit.run(flow(guard("payment", do=[card], fallback=[node("debit")])))
    assert statuses(run) == {"payment": "waiting", "card": "unknown"}
