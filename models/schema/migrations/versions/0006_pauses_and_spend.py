"""Adds pauses, shared budgets and the record of spend, which starts with all the requests that the events hold."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSON

revision = "0006"
down_revision = "0005"

KEY, TIME, ID = sa.Text(collation="C"), sa.DateTime(timezone=True), sa.Uuid(as_uuid=False)
COUNTS = ("requests", "input_tokens", "output_tokens", "unpriced")

# A tenant that came from the input was stored as a digest. One run's input gives its name back, unless the workflow
# has secrets. Text with notes or escapes is left alone, since Postgres may refuse it as JSON.
BACKFILL = r"""
    WITH sums AS (
        SELECT (e.at AT TIME ZONE 'UTC')::date AS day, r.workflow, r.tenant, e.data->>'model' AS model,
            min(r.id::text) AS example,
            count(*) FILTER (WHERE e.type = 'model.requested')
                - count(*) FILTER (WHERE e.data->'error'->>'code' = 'model_not_configured') AS requests,
            coalesce(sum((e.data->>'input_tokens')::bigint), 0) AS input_tokens,
            coalesce(sum((e.data->>'output_tokens')::bigint), 0) AS output_tokens,
            count(*) FILTER (WHERE e.data->'tokens' IS NOT NULL AND e.data->'cost' IS NULL) AS unpriced,
            coalesce(sum(round((e.data->>'cost')::numeric, 12)), 0) AS cost
        FROM ledgerflow.events e JOIN ledgerflow.runs r ON r.id = e.run_id
        WHERE CASE WHEN e.type IN ('model.requested', 'model.replied', 'model.failed')
            THEN e.data->'model' IS NOT NULL END
        GROUP BY 1, 2, 3, 4),
    paths AS MATERIALIZED (
        SELECT version, string_to_array(graph::json #>> '{specs,"",options,tenant}', '.') AS path
        FROM ledgerflow.graphs WHERE strpos(graph, '"writeOnly"') = 0 AND graph !~* '\\u(0000|d[89a-f])'),
    inputs AS MATERIALIZED (
        SELECT s.tenant, e.payload::json #> p.path AS value
        FROM (SELECT tenant, min(example)::uuid AS id FROM sums GROUP BY tenant, workflow) s
        JOIN ledgerflow.runs r ON r.id = s.id JOIN paths p ON p.version = r.version
        JOIN ledgerflow.events e ON e.run_id = r.id AND e.seq = 1
        WHERE p.path IS NOT NULL AND strpos(e.payload, '{#') = 0 AND e.payload !~* '\\u(0000|d[89a-f])'),
    names AS (
        SELECT DISTINCT tenant, value #>> '{}' AS name FROM inputs
        WHERE json_typeof(value) IN ('string', 'number') AND length(value #>> '{}') BETWEEN 1 AND 255
            AND left(encode(sha256(convert_to(value::text, 'UTF8')), 'hex'), 16) = tenant)
    INSERT INTO ledgerflow.spend (day, workflow, tenant, model, requests, input_tokens, output_tokens, unpriced, cost)
    SELECT day, workflow, coalesce(name, tenant), model,
        sum(requests), sum(input_tokens), sum(output_tokens), sum(unpriced), sum(cost)
    FROM sums LEFT JOIN names USING (tenant) GROUP BY 1, 2, 3, 4"""


def required(type_: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "pauses",
        *required(KEY, "workflow", "paused_by"),
        *required(TIME, "at"),
        sa.PrimaryKeyConstraint("workflow"),
        schema="ledgerflow",
    )
    for name, columns, key in (
        ("spend", [], ("day", "workflow", "tenant", "model")),
        ("spend_journal", [*required(ID, "run_id"), *required(sa.Integer(), "seq")], ("run_id", "seq")),
    ):
        op.create_table(
            name,
            *columns,
            *required(sa.Date(), "day"),
            *required(KEY, "workflow", "tenant", "model"),
            *required(sa.BigInteger(), *COUNTS),
            *required(sa.Numeric(), "cost"),
            sa.PrimaryKeyConstraint(*key),
            schema="ledgerflow",
        )
    op.create_table(
        "budget_accounts",
        *required(KEY, "id", "name", "per", "key"),
        *required(TIME, "ends_at"),
        *required(JSON(), "limits", "added", "used", "additions"),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="ledgerflow",
    )
    op.create_index("budget_accounts_by_end", "budget_accounts", ["ends_at"], schema="ledgerflow")
    op.create_table(
        "budget_reservations",
        *required(KEY, "account", "id", "worker"),
        *required(TIME, "until"),
        *required(JSON(), "amounts"),
        sa.PrimaryKeyConstraint("account", "id"),
        schema="ledgerflow",
    )
    op.get_bind().exec_driver_sql(BACKFILL)
