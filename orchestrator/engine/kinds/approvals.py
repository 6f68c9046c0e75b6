"""TEMPORARY: moved to controls/decisions.py."""

from ledgerflow.orchestrator.engine.controls.decisions import (
    MAX_COMMENT as MAX_COMMENT,
    UNCHANGED as UNCHANGED,
    Decision as Decision,
    decide as decide,
    may_decide as may_decide,
)
