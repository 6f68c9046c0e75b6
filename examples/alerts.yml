# Example Prometheus rules. Every server reports the whole fleet, so take the max across them, not the sum.
groups:
  - name: ledgerflow
    rules:
      - {alert: LedgerflowProcessMissing, expr: "max by (role) (ledgerflow_processes) == 0", for: 2m}
      - {alert: LedgerflowPollerStopped, expr: "max(ledgerflow_last_poll_age_seconds) > 30", for: 1m}
      - {alert: LedgerflowQueueUnserved, expr: "max by (queue) (ledgerflow_unserved_backlog) > 0", for: 5m}
      - {alert: LedgerflowBacklogOld, expr: "max by (queue) (ledgerflow_oldest_ready_seconds) > 300", for: 10m}
      - {alert: LedgerflowRunsStranded, expr: "max by (workflow) (ledgerflow_stranded_runs) > 0", for: 15m}
      - {alert: LedgerflowFailureSurge, expr: "max by (workflow) (ledgerflow_failure_surge) > 0"}
      - {alert: LedgerflowSetAside, expr: "max by (kind) (ledgerflow_set_aside) > 0"}
      - {alert: LedgerflowUnknownOutcome, expr: "max(ledgerflow_unknown_outcomes) > 0", for: 5m}
      - {alert: LedgerflowWebhookGivenUp, expr: 'max(ledgerflow_webhook_deliveries{state="failed"}) > 0'}
      - {alert: LedgerflowSpendHigh, expr: "max by (workflow) (ledgerflow_spend_cost) > 50"}
