from typing import Annotated

from pydantic import BaseModel

from ledgerflow import Retry, Secret, Workflow, step


class Account(BaseModel):
    name: str
    password: Annotated[str, Secret]


def test_a_validation_error_in_a_node_does_not_quote_its_values(kit):
    password = "hunter22"

    @step(retry=Retry(attempts=1))
    def open_account() -> Account:
        return Account(password=password)

    run = kit.run(Workflow("accounts", steps=[open_account]))
    assert run.node("open_account")["error"]["message"] == "ValidationError for Account: name: Field required"
    assert password not in str(run.record())
