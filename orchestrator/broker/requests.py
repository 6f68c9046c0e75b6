"""Reads the request that Celery hands to a running task."""

from typing import Any

_HANDED = "ledgerflow_handed"


def queue_of(request: Any) -> str:
    """The broker queue that the message came from. We publish with the queue's name as the routing key."""
    queue: str = request.delivery_info["routing_key"]
    return queue


def chord_of(request: Any) -> str | None:
    """The path of the fan-out whose chord the message is a member of. The callback's arguments name it."""
    return request.chord["args"][1] if request.chord else None


def in_place(run_id: str, value: object) -> dict[str, object]:
    """The fields of a request for `consumer.trace`, which hands `value` to the task."""
    return {"root_id": run_id, _HANDED: value}


def handed_value(request: Any) -> Any:
    """The value that was given to `in_place`. None if a message brought the task."""
    return request.get(_HANDED)
