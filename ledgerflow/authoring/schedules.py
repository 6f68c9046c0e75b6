"""Starts a workflow at the times that a cron expression gives."""

import time
import zoneinfo
from typing import Any, Literal

from ledgerflow.authoring.building.builder import check_name
from ledgerflow.authoring.workflow import Workflow
from ledgerflow.common.errors import BuildError, InvalidInput, suggest
from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.stores.schedules import Definition
from ledgerflow.models.values.offers import offer


class Schedule:
    """Starts a workflow at set times. Assign it to a global of the app's module.

        nightly = Schedule("nightly", report, cron="0 2 * * *")

    - `cron`: minute, hour, day of month, month and day of week.
    - `timezone`: the zone in which that is read, such as "Europe/Paris".
    - `input`: the input of each run.
    - `missed`: what to do about times that passed while nothing could start a run. "latest" starts one run for the last
      of them, "all" starts one for each, and "skip" drops those that are over a minute late.
    """

    def __init__(
        self,
        name: str,
        workflow: Workflow,
        *,
        cron: str,
        timezone: str = "UTC",
        input: Any = None,
        missed: Literal["latest", "all", "skip"] = "latest",
    ) -> None:
        check_name(name)
        if not isinstance(workflow, Workflow):
            raise BuildError(f"Schedule {name!r} needs a Workflow as its second argument, not {workflow!r}.")
        if missed not in ("latest", "all", "skip"):
            raise BuildError(f"missed= of schedule {name!r} is 'latest', 'all' or 'skip', not {missed!r}.")
        _check_times(name, cron, timezone)
        try:
            what, has_validators = f"The input of schedule {name!r}", workflow.code[ROOT].data.needs_worker
            given = {} if input is None else input
            text = offer(given, workflow.graph.input, what, has_validators=has_validators, is_input=True).text
        except InvalidInput as error:
            raise BuildError(str(error)) from None
        self.workflow = workflow
        self.definition = Definition(workflow.graph.workflow, name, cron, timezone, text, missed)


def _check_times(name: str, cron: str, zone: str) -> None:
    from ledgerflow.models.stores.cron import Cron, check

    try:
        zoneinfo.ZoneInfo(zone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        hint = suggest(str(zone), zoneinfo.available_timezones(), "time zones")
        raise BuildError(f"Schedule {name!r} has the unknown time zone {zone!r}. {hint}") from None
    try:
        check(cron)
        Cron(cron, zone).after(time.time())
    except (ValueError, TypeError, AttributeError) as error:
        raise BuildError(
            f"Schedule {name!r} cannot fire at {cron!r} ({error}). "
            "Give minute, hour, day of month, month and day of week, as in '30 9 * * mon-fri'."
        ) from None
