"""Durable workflows for LLM business processes."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ledgerflow.authoring.building.builder import Element as Element, Steps as Steps
    from ledgerflow.authoring.context import Artifact as Artifact, Context as Context
    from ledgerflow.authoring.endpoints import Model as Model, Price as Price, Tags as Tags
    from ledgerflow.authoring.hooks import Hooks as Hooks
    from ledgerflow.authoring.kinds.agents import agent as agent, team as team, tool as tool
    from ledgerflow.authoring.kinds.blocks import (
        each as each,
        finish as finish,
        first as first,
        guard as guard,
        loop as loop,
        parallel as parallel,
        route as route,
    )
    from ledgerflow.authoring.kinds.llm import llm as llm
    from ledgerflow.authoring.kinds.people import (
        approval as approval,
        ask as ask,
        back_to as back_to,
        escalate as escalate,
    )
    from ledgerflow.authoring.kinds.tasks import action as action, step as step, use as use
    from ledgerflow.authoring.kinds.waits import job as job, sleep as sleep, wait_for as wait_for
    from ledgerflow.authoring.options import Budget as Budget, Limit as Limit, Resource as Resource, Retry as Retry
    from ledgerflow.authoring.patterns import (
        Guess as Guess,
        Vote as Vote,
        cascade as cascade,
        classify as classify,
        vote as vote,
    )
    from ledgerflow.authoring.schedules import Schedule as Schedule
    from ledgerflow.authoring.values import (
        Approved as Approved,
        Cancelled as Cancelled,
        Done as Done,
        Err as Err,
        Fail as Fail,
        Failure as Failure,
        History as History,
        NotDone as NotDone,
        Ok as Ok,
        Rejected as Rejected,
        Secret as Secret,
        Unknown as Unknown,
        Verdict as Verdict,
    )
    from ledgerflow.authoring.workflow import Workflow as Workflow
    from ledgerflow.client import Approval as Approval, Client as Client, Run as Run
    from ledgerflow.client.aio import AsyncClient as AsyncClient
    from ledgerflow.common.errors import (
        AlreadyDecided as AlreadyDecided,
        BuildError as BuildError,
        InvalidInput as InvalidInput,
        InvalidState as InvalidState,
        KeyConflict as KeyConflict,
        LedgerflowError as LedgerflowError,
        LedgerUnavailable as LedgerUnavailable,
        NotAllowed as NotAllowed,
        NotFound as NotFound,
        PayloadTooLarge as PayloadTooLarge,
        RunFailed as RunFailed,
        UnknownWorkflow as UnknownWorkflow,
    )

# Names load on first use, so that a service which only starts runs, or a CLI query, imports little.
_EXPORTS = {
    "authoring.building.builder": "Element Steps",
    "authoring.kinds.llm": "llm",
    "authoring.kinds.agents": "agent team tool",
    "authoring.patterns": "Guess Vote cascade classify vote",
    "authoring.schedules": "Schedule",
    "authoring.hooks": "Hooks",
    "client.aio": "AsyncClient",
    "authoring.workflow": "Workflow",
    "authoring.kinds.tasks": "action step use",
    "authoring.kinds.blocks": "each finish first guard loop parallel route",
    "authoring.kinds.people": "approval ask back_to escalate",
    "authoring.kinds.waits": "job sleep wait_for",
    "authoring.context": "Artifact Context",
    "authoring.options": "Budget Limit Resource Retry",
    "authoring.endpoints": "Model Price Tags",
    "authoring.values": "Approved Cancelled Done Err Fail Failure History NotDone Ok Rejected Secret Unknown Verdict",
    "client": "Approval Client Run",
    "common.errors": "AlreadyDecided BuildError InvalidInput InvalidState KeyConflict LedgerflowError"
    " LedgerUnavailable NotAllowed NotFound PayloadTooLarge RunFailed UnknownWorkflow",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'ledgerflow' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"ledgerflow.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
