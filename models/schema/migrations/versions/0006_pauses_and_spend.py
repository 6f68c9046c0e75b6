"""Adds pauses, shared budgets and the record of spend, which starts with all the requests that the events hold."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSON

from ledgerflow.models.values import payloads

revision = "0006"
down_revision = "0005"

KEY, TIME, ID = sa.Text(collation="C"), sa.DateTime(timezone=True), sa.Uuid(as_uuid=False)
COUNTS = ("requests", "input_tokens", "output_tokens", "unpriced")

# Not a temporary table, which takes a privilege that the ledger does not otherwise need.
SUMS = """
    CREATE UNLOGGED TABLE ledgerflow.spend_so_far AS
    SELECT (e.at AT TIME ZONE 'UTC')::date AS day, r.workflow, r.tenant, e.data->>'model' AS model,
        min(r.id::text) AS example,
        count(*) FILTER (WHERE e.type = 'model.requested')
            - count(*) FILTER (WHERE e.data->'error'->>'code' = 'model_not_configured') AS requests,
        coalesce(sum((e.data->>'input_tokens')::bigint), 0) AS input_tokens,
        coalesce(sum((e.data->>'output_tokens')::bigint), 0) AS output_tokens,
        count(*) FILTER (WHERE e.data->'tokens' IS NOT NULL AND e.data->'cost' IS NULL) AS unpriced,
        coalesce(sum(round((e.data->>'cost')::numeric, 12)), 0) AS cost
    FROM ledgerflow.events e JOIN ledgerflow.runs r ON r.id = e.run_id
    WHERE CASE WHEN e.type IN ('model.requested', 'model.replied', 'model.failed') THEN e.data->'model' IS NOT NULL END
    GROUP BY 1, 2, 3, 4"""
GRAPHS_WITHOUT_SECRETS = """SELECT version, graph FROM ledgerflow.graphs WHERE strpos(graph, '"writeOnly"') = 0"""
CAN_GO_ON = "(ended_at IS NULL OR status = 'failed')"
EXAMPLES = f"""
    SELECT s.tenant, r.version, e.payload
    FROM (SELECT tenant, min(example)::uuid AS id FROM (
            SELECT tenant, workflow, example FROM ledgerflow.spend_so_far
            UNION ALL SELECT tenant, workflow, id::text FROM ledgerflow.runs WHERE {CAN_GO_ON}) either
          WHERE tenant ~ '^[0-9a-f]{{16}}$' GROUP BY tenant, workflow) s
    JOIN ledgerflow.runs r ON r.id = s.id JOIN ledgerflow.events e ON e.run_id = r.id AND e.seq = 1"""
FILL = """
    INSERT INTO ledgerflow.spend (day, workflow, tenant, model, requests, input_tokens, output_tokens, unpriced, cost)
    SELECT day, workflow, coalesce(names.value, tenant), model,
        sum(requests), sum(input_tokens), sum(output_tokens), sum(unpriced), sum(cost)
    FROM ledgerflow.spend_so_far LEFT JOIN json_each_text(CAST(:names AS json)) names ON names.key = tenant
    GROUP BY 1, 2, 3, 4"""
# What these runs spend from now on has to be summed with the rest of their tenant's.
RENAME = f"""
    UPDATE ledgerflow.runs SET tenant = names.value FROM json_each_text(CAST(:names AS json)) names
    WHERE names.key = tenant AND {CAN_GO_ON}"""


def tenant_names(conn: sa.Connection) -> dict[str, str]:
    """A tenant that came from the input was stored as a digest. One run's input gives its name back."""
    graphs = conn.exec_driver_sql(GRAPHS_WITHOUT_SECRETS)
    paths = {version: json.loads(graph)["specs"][""]["options"].get("tenant") for version, graph in graphs}
    names = {payloads.short_digest(None): ""}  # The field was empty.
    for tenant, version, text in conn.execute(sa.text(EXAMPLES), execution_options={"yield_per": 100}):
        if not (path := paths.get(version)):
            continue
        value = payloads.value_at(payloads.loads(text), path)  # A masked secret fails the test of the digest.
        is_name = type(value) in (str, int) and 0 < len(str(value)) <= 255 and str(value).isprintable()
        if is_name and payloads.short_digest(value) == tenant:
            names[tenant] = str(value)
    return names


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
    conn = op.get_bind()
    conn.exec_driver_sql(SUMS)
    names = json.dumps(tenant_names(conn))
    for sql in (FILL, RENAME):
        conn.execute(sa.text(sql), {"names": names})
    op.drop_table("spend_so_far", schema="ledgerflow")
