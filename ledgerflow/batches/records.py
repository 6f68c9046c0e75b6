"""What every format's reader is told, and what it gives back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from ledgerflow.common.errors import InvalidInput
from ledgerflow.common.phrases import phrase

Format = Literal["json", "jsonl", "csv", "xlsx"]
DecimalMark = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy"]
HiddenRows = Literal["include", "skip"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """What a file cannot say about itself. Where one of these is needed and not given, the file is refused."""

    format: Format | None = None  # By default, from the file's name.
    encoding: str | None = None  # By default, UTF-8.
    sheet: str | None = None
    hidden_rows: HiddenRows | None = None
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None
    key_column: str | None = None
    ignored: Sequence[str] = ()

    def __post_init__(self) -> None:
        types = {"format": Format, "hidden_rows": HiddenRows, "decimal_mark": DecimalMark, "date_order": DateOrder}
        for name, type_ in types.items():
            if getattr(self, name) not in (None, *get_args(type_)):
                raise InvalidInput(f"{name}= must be one of {', '.join(get_args(type_))}.")


class Record(NamedTuple):
    number: int
    data: Any | InvalidInput
    # The data with its times, decimals and UUIDs as the file spells them. Runs of 0.1.0 have keys made from this.
    verbatim: Any = None
    has_run: bool = False  # In a file of results: its run did not fail, and was not cancelled.


@dataclass
class Contents:
    """A file's records, read as they are asked for. `notes` tell what was left out, and grow until the last record."""

    name: str
    unit: Literal["Line", "Row", "Item"] = "Line"
    records: Iterable[Record] = ()
    notes: list[str] = field(default_factory=list)
    is_batch: bool = True  # False for a JSON file with one input.
    fields: list[str] = field(default_factory=list)  # Those that its columns fill, in order.
    file_name: str | None = None  # If `name` says more than that.

    def place(self, number: int) -> str:
        return phrase("{unit} {number} of {name}", unit=phrase(self.unit), number=number, name=self.name)
