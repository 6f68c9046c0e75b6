"""Types whose validators must run exactly once."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, field_validator

validated = []


def to_cents(dollars):
    validated.append(dollars)
    if dollars == 13:
        raise ValueError("unlucky")
    return dollars * 100


Cents = Annotated[int, AfterValidator(to_cents)]


class Refund(BaseModel):
    amount: int = Field(le=100)
    reason: str = ""

    _to_cents = field_validator("amount")(to_cents)
