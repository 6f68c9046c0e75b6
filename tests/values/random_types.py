"""Seeded random types, each with outside data that fits it. No validator or serializer in them is idempotent."""

import dataclasses
import itertools
import random
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Union
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    PlainSerializer,
    PrivateAttr,
    RootModel,
    WrapValidator,
    create_model,
    field_serializer,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

BERLIN = ZoneInfo("Europe/Berlin")


class Colour(Enum):
    RED = "red"
    BLUE = 2


class Sample(NamedTuple):
    type: Any
    data: Callable[[], Any]  # New each time, as it would come from outside.


SCALARS = [
    (int, 7),
    (float, 0.1),
    (bool, True),
    (str, "2031-01-02"),
    (Decimal, "1.10"),
    (date, "2031-01-02"),
    (datetime, datetime(2031, 10, 26, 2, 30, fold=1, tzinfo=BERLIN)),
    (datetime, "2031-01-02T00:00:00"),
    (time, "09:30"),
    (timedelta, 90.5),
    (UUID, UUID(int=5)),
    (bytes, b"\xff\x00"),
    (Path, "a/b"),
    (HttpUrl, "https://example.com/a"),
    (Base64Bytes, "/w=="),
    (Colour, 2),
    (Literal["a", 1], 1),
]
LOOSE = [(1, 2), {1: date(2031, 1, 2)}, {"at": Decimal("2.50")}, [Colour.RED, {3}], "text", None]


class Maker:
    def __init__(self, seed):
        self.random, self.calls, self._numbers = random.Random(seed), Counter(), itertools.count()
        self._seed = seed

    def sample(self, depth=3):
        makers = [self._scalar, self._validated, self._validated]
        if depth:
            makers += [self._container, self._container, self._union, self._model, self._model, self._other_record]
        return self.random.choice(makers)(depth - 1)

    def _name(self, kind):
        return f"{kind}_{self._seed}_{next(self._numbers)}"

    def _counted(self, change):
        name = self._name("validator")

        def validator(value):
            self.calls[name] += 1
            return change(value)

        return validator

    def _scalar(self, depth):
        type_, data = self.random.choice(SCALARS)
        return Sample(type_, lambda: data)

    def _validated(self, depth):
        cents, shout = self._counted(lambda value: value * 100), self._counted(lambda text: text + "!")
        type_, data = self.random.choice([
            (Annotated[int, Field(le=10), AfterValidator(cents)], 5),
            (Annotated[str, BeforeValidator(shout)], "hi"),
            (Annotated[str, WrapValidator(lambda text, inner: shout(inner(text)))], "hi"),
            (Annotated[Decimal, AfterValidator(cents), PlainSerializer(lambda value: f"${value}")], "0.05"),
            (Annotated[date, PlainSerializer(lambda day: day.year)], "2031-01-02"),
        ])  # fmt: skip
        return Sample(type_, lambda: data)

    def _container(self, depth):
        item, other, size = self.sample(depth), self.sample(depth), self.random.randrange(3)
        key, keys = self.random.choice(
            [(str, "ab"), (int, (1, 2)), (Colour, ("red", 2)), (tuple[int, date], [(1, "2031-01-02")])]
        )
        items, entries = lambda: [item.data() for _ in range(size)], lambda: {key: item.data() for key in keys}
        loose = self.random.choice(LOOSE)
        return self.random.choice([
            Sample(list[item.type], items),
            Sample(tuple[item.type, ...], items),
            Sample(deque[item.type], items),
            Sample(Sequence[item.type], items),
            Sample(tuple[item.type, other.type], lambda: (item.data(), other.data())),
            Sample(dict[key, item.type], entries),
            Sample(OrderedDict[key, item.type], entries),
            Sample(frozenset[date], lambda: ["2031-01-02"]),
            Sample(dict[str, Any], lambda: {"any": loose}),
        ])  # fmt: skip

    def _union(self, depth):
        plain = [
            self._scalar(0),
            self._scalar(0),
            Sample(None, lambda: None),
            Sample(list[str], lambda: ["2031-01-02"]),
        ]
        plain.append(Sample(list[date], lambda: [date(2031, 1, 2)]))
        members = [*self.random.sample(plain, 2), self._model(depth)]
        self.random.shuffle(members)
        return Sample(Union[tuple(one.type for one in members)], self.random.choice(members).data)  # noqa: UP007

    def _model(self, depth):
        given, other = self.sample(depth), self.sample(depth)
        cents, bump = self._counted(lambda value: value * 100), self._counted(lambda value: value + 1)

        as_subclass = self.random.random() < 0.3

        def stamped(self, context):
            self.__dict__["stamp"], self._cache = bump(self.stamp), (self.amount, BERLIN.key)
            return self

        class Base(BaseModel):
            amount: int = Field(alias="Amount")
            stamp: int = 0
            fee: int = Field(default=0, exclude=True)
            remark: str | None = None
            _cache: Any = PrivateAttr(default=None)

            to_cents = field_validator("amount")(cents)
            in_words = field_serializer("amount")(lambda amount: "many")

            # pydantic itself runs a model's validator again on an instance, which a subclass is given as.
            if as_subclass:
                model_post_init = stamped
            else:
                after = model_validator(mode="after")(lambda self: stamped(self, None))

        Base.__qualname__ = Base.__name__ = self._name("Base")
        model = create_model(self._name("Model"), __base__=Base, given=(given.type, ...))
        subclass = create_model(self._name("Sub"), __base__=model, other=(other.type, ...))
        if as_subclass:
            return Sample(model, lambda: subclass(Amount=5, given=given.data(), other=other.data()))
        return Sample(model, lambda: {"Amount": 5, "fee": 3, "given": given.data()})

    def _other_record(self, depth):
        inner, double = self.sample(depth), self._counted(lambda value: value * 2)

        def after_init(self):
            self.count, self.late, self.extra = double(self.count), 9, {1, 2}

        fields = [("inner", inner.type), ("count", int), ("late", int, dataclasses.field(init=False, default=0))]
        dataclass = dataclasses.make_dataclass(self._name("Data"), fields, namespace={"__post_init__": after_init})
        return self.random.choice([
            Sample(dataclass, lambda: {"inner": inner.data(), "count": 2}),
            Sample(TypedDict(self._name("Dict"), {"inner": inner.type}), lambda: {"inner": inner.data()}),
            Sample(NamedTuple(self._name("Pair"), [("inner", inner.type), ("n", int)]), lambda: (inner.data(), 1)),
            Sample(create_model(self._name("Root"), __base__=RootModel[inner.type]), inner.data),
        ])  # fmt: skip


def anatomy(value):
    """Equal only for values that have the same classes and the same hidden state throughout."""
    if isinstance(value, BaseModel):
        inside = [vars(value), value.__pydantic_private__, sorted(value.model_fields_set)]
    elif dataclasses.is_dataclass(value):
        inside = sorted(vars(value).items())
    elif isinstance(value, dict):
        inside = [part for pair in value.items() for part in pair]
    elif isinstance(value, list | tuple | deque):
        inside = value
    elif isinstance(value, datetime):
        return type(value), value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)
    else:
        return type(value), value, str(value)
    return type(value), [anatomy(part) for part in inside]
