"""The flags that select runs, for every command that takes a selection."""

import functools
from collections.abc import Callable
from typing import Any

import click

from ledgerflow.models.queries.filters import FILTERS, parse_labels, parse_time


def filter_options(*, without: tuple[str, ...] = ()) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds a flag for each filter. The command gets those that were given as `filters`, for `client.select`."""
    names = [name for name in FILTERS if name not in without]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_filters(**options: Any) -> None:
            values = {name: options.pop(name) for name in names}
            values["labels"] = parse_labels(values.get("labels", ())) or None
            command(filters={name: value for name, value in values.items() if value is not None}, **options)

        for name in reversed(names):
            _option(name)(with_filters)
        return with_filters

    return decorate


def _option(name: str) -> Callable[[Callable[..., None]], object]:
    flag, declared = f"--{name.replace('_', '-')}", FILTERS[name]
    if declared.takes == "labels":
        return click.option("--label", flag, name, metavar="NAME=VALUE", multiple=True, help=declared.help)
    if declared.takes == "time":
        return click.option(flag, type=parse_time, metavar="TIME", help=declared.help)
    return click.option(flag, help=declared.help)
