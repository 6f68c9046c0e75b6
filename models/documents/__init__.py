"""The documents that the client returns, the CLI prints and the HTTP API sends, each declared once."""

from ledgerflow.models.documents.base import Cause, Document, JsonSchema, NodeKind, Time
from ledgerflow.models.documents.events import Error, Event, EventData, EventError, NodeError
from ledgerflow.models.documents.inbox import (
    Approval,
    ApprovalOutcome,
    ApprovalStatus,
    Change,
    Edit,
    PreviousRound,
    RefusedStart,
    Response,
    ResponseKind,
    SetAside,
    UnknownOutcome,
    Vote,
)
from ledgerflow.models.documents.model_calls import Message, ModelCall, ModelText, Spent, ToolCall
from ledgerflow.models.documents.nodes import Control, Details, Item, Items, Node, NodeDetail, NodeRecord, Repair
from ledgerflow.models.documents.operations import (
    FailedDelivery,
    Finding,
    Process,
    Schedule,
    StrandedRun,
    Token,
    Webhook,
)
from ledgerflow.models.documents.runs import Artifact, Overview, Record, State, Summary
from ledgerflow.models.documents.statistics import BranchStats, NodeStats, Stats
from ledgerflow.models.ledger.events import EventType
from ledgerflow.models.ledger.state import Decision, RollbackStatus
from ledgerflow.models.ledger.statuses import NodeStatus, RunStatus

__all__ = [
    "Approval",
    "ApprovalOutcome",
    "ApprovalStatus",
    "Artifact",
    "BranchStats",
    "Cause",
    "Change",
    "Control",
    "Decision",
    "Details",
    "Document",
    "Edit",
    "Error",
    "Event",
    "EventData",
    "EventError",
    "EventType",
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
    "NodeKind",
    "NodeRecord",
    "NodeStats",
    "NodeStatus",
    "Overview",
    "PreviousRound",
    "Process",
    "Record",
    "RefusedStart",
    "Repair",
    "Response",
    "ResponseKind",
    "RollbackStatus",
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
    "Vote",
    "Webhook",
]
