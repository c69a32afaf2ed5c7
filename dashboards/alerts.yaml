groups:
  - name: bulkfence
    rules:
      - alert: BulkfenceEngineChurn
        expr: sum(increase(bulkfence_engine_replacements_total{cause!="node"}[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Engines keep being lost and replaced.
          runbook_url: docs/runbook.md#engine-churn

      - alert: BulkfenceNoEngine
        expr: sum(increase(bulkfence_errors_total{code="SQL5199N", reason="4"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Work is being refused with SQL5199N reason 4, because no engine is healthy.
          runbook_url: docs/runbook.md#no-engine

      - alert: BulkfenceEngineMemoryNearLimit
        expr: max(bulkfence_engine_memory_largest_bytes) / max(bulkfence_engine_memory_limit_bytes) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An engine is using over 90% of its memory.
          runbook_url: docs/runbook.md#memory-near-the-limit

      - alert: BulkfenceLoadStalled
        expr: max(bulkfence_recovery_point_age_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: A running load has written no recovery point for 15 minutes.
          runbook_url: docs/runbook.md#stalled-load

      - alert: BulkfenceHighRejectRate
        expr: |
          sum by (table) (increase(bulkfence_records_rejected_total[15m]))
            / (sum by (table) (increase(bulkfence_records_read_total[15m])) > 1000) > 0.02
        labels: {severity: warning}
        annotations:
          summary: Over 2% of the records for table {{ $labels.table }} are being rejected.
          runbook_url: docs/runbook.md#high-reject-rate
