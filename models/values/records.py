"""Moved to `shapes.records`."""

from ledgerflow.models.values.shapes.records import Record as Record
