"""Checks the `labels=` of a workflow."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from ledgerflow.authoring.building import secrecy, typecheck
from ledgerflow.authoring.building.builder import Builder
from ledgerflow.common.errors import BuildError, InvalidInput
from ledgerflow.models.values import labels


def label_paths(builder: Builder, given: Mapping[str, str]) -> dict[str, str]:
    """Each label's path, as callers spell it."""
    if not isinstance(given, Mapping) or not all(isinstance(path, str) for path in given.values()):
        raise BuildError('labels= takes a path into the input for each name, as in labels={"order": "order.id"}.')
    try:
        labels.checked(given)
    except InvalidInput as error:
        raise BuildError(str(error)) from None
    for name, path in given.items():
        _check_type(builder.input, path, f"The label {name!r}")
    return {name: builder.input_path(path, "labels=") or path for name, path in given.items()}


def _check_type(type_: Any, path: str, what: str) -> None:
    for field in path.split("."):
        info = getattr(type_, "model_fields", {}).get(field)
        type_ = typecheck.without_none(typecheck.field_type(type_, [field], "labels="))
        if (info and secrecy.is_secret(secrecy.of_field(info))) or _is_a(type_, SecretStr, SecretBytes, Secret):
            raise BuildError(f"{what} would show the secret at {path!r} to all who list runs. Choose another field.")
    if _is_a(type_, BaseModel, list, dict, set, tuple):
        raise BuildError(f"{what} needs one text or number, and {path!r} holds several. Give the path of one field.")


def _is_a(type_: Any, *classes: type) -> bool:
    origin = getattr(type_, "__origin__", type_)
    return isinstance(origin, type) and issubclass(origin, classes)
