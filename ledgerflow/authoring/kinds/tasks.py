"""Moved."""

from ledgerflow.authoring.building.builder import use as use
from ledgerflow.authoring.kinds.functions.action import action as action
from ledgerflow.authoring.kinds.functions.step import step as step
