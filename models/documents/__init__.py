"""The documents that the client returns, the CLI prints and the HTTP API sends, each declared once."""

from ledgerflow.models.documents.base import Cause, Document, JsonSchema, Time
from ledgerflow.models.documents.inbox import Approval, RefusedStart, SetAside, UnknownOutcome
from ledgerflow.models.documents.model_calls import Message, ModelCall, ModelText, Spent, ToolCall
from ledgerflow.models.documents.nodes import (
    Details,
    Event,
    Item,
    Items,
    Node,
    NodeDetail,
    NodeError,
    NodeRecord,
    NodeStatus,
    Repair,
    Rollback,
)
from ledgerflow.models.documents.operations import (
    FailedDelivery,
    Finding,
    Process,
    Schedule,
    StrandedRun,
    Token,
    Webhook,
)
from ledgerflow.models.documents.runs import Artifact, Overview, Record, RunStatus, State, Summary
from ledgerflow.models.documents.statistics import BranchStats, NodeStats, Stats

__all__ = [
    "Approval",
    "Artifact",
    "BranchStats",
    "Cause",
    "Details",
    "Document",
    "Event",
    "FailedDelivery",
    "Finding",
    "Item",
    "Items",
    "JsonSchema",
    "Message",
    "ModelCall",
    "ModelText",
    "Node",
    "NodeDetail",
    "NodeError",
    "NodeRecord",
    "NodeStats",
    "NodeStatus",
    "Overview",
    "Process",
    "Record",
    "RefusedStart",
    "Repair",
    "Rollback",
    "RunStatus",
    "Schedule",
    "SetAside",
    "Spent",
    "State",
    "Stats",
    "StrandedRun",
    "Summary",
    "Time",
    "Token",
    "ToolCall",
    "UnknownOutcome",
    "Webhook",
]
