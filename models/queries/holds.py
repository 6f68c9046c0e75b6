"""How many runs a pause holds back."""

from ledgerflow.models.postgres.core import Query, compiled, id_text, sa, tables
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import run_status


def paused_runs(db: Database) -> dict[str, tuple[int, str]]:
    """By workflow: how many live runs are paused, and the oldest of them."""
    return {workflow: (count, example) for workflow, count, example in db.query(_count_paused())}


@compiled
def _count_paused() -> Query:
    r = tables.runs.alias("r").c
    count = sa.select(r.workflow, sa.func.count(), sa.func.min(id_text(r.id)))
    return count.where(sa.text(run_status.PAUSED)).group_by(r.workflow).order_by(r.workflow)
