"""Moved."""

from ledgerflow.authoring.kinds.flow.each import each as each
from ledgerflow.authoring.kinds.flow.finish import finish as finish
from ledgerflow.authoring.kinds.flow.first import first as first
from ledgerflow.authoring.kinds.flow.guard import guard as guard
from ledgerflow.authoring.kinds.flow.loop import loop as loop
from ledgerflow.authoring.kinds.flow.parallel import parallel as parallel
from ledgerflow.authoring.kinds.flow.route import route as route
