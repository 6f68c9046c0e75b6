"""Moved."""

from ledgerflow.authoring.kinds.waiting.approval import approval as approval, back_to as back_to, escalate as escalate
from ledgerflow.authoring.kinds.waiting.ask import ask as ask
