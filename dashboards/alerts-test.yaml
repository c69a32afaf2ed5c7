# For `promtool test rules`. Each alert is quiet at 20 minutes and firing at 40.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'bulkfence_engine_replacements_total{cause="memory"}', values: 0x20 1+1x20}
      - {series: 'bulkfence_engine_replacements_total{cause="node"}', values: 0+9x40}
    alert_rule_test:
      - {alertname: BulkfenceEngineChurn, eval_time: 20m, exp_alerts: []}
      - alertname: BulkfenceEngineChurn
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Engines keep being lost and replaced.
              runbook_url: docs/runbook.md#engine-churn
  - interval: 1m
    input_series:
      - {series: 'bulkfence_errors_total{code="SQL5199N", reason="4"}', values: 0x35 1x5}
      - {series: 'bulkfence_errors_total{code="SQL5199N", reason="1"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: BulkfenceNoEngine, eval_time: 20m, exp_alerts: []}
      - alertname: BulkfenceNoEngine
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Work is being refused with SQL5199N reason 4, because no engine is healthy.
              runbook_url: docs/runbook.md#no-engine
  - interval: 1m
    input_series:
      - {series: 'bulkfence_engine_memory_largest_bytes', values: 50x17 95x22}
      - {series: 'bulkfence_engine_memory_limit_bytes', values: 100x40}
    alert_rule_test:
      - {alertname: BulkfenceEngineMemoryNearLimit, eval_time: 20m, exp_alerts: []}
      - alertname: BulkfenceEngineMemoryNearLimit
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An engine is using over 90% of its memory.
              runbook_url: docs/runbook.md#memory-near-the-limit
  - interval: 1m
    input_series:
      - {series: 'bulkfence_recovery_point_age_seconds', values: 3x15 0+60x25}
    alert_rule_test:
      - {alertname: BulkfenceLoadStalled, eval_time: 20m, exp_alerts: []}
      - alertname: BulkfenceLoadStalled
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A running load has written no recovery point for 15 minutes.
              runbook_url: docs/runbook.md#stalled-load
  - interval: 1m
    input_series:
      - {series: 'bulkfence_records_read_total{table="orders"}', values: 0+1000x40}
      - {series: 'bulkfence_records_rejected_total{table="orders"}', values: 0+5x20 200+100x20}
    alert_rule_test:
      - {alertname: BulkfenceHighRejectRate, eval_time: 20m, exp_alerts: []}
      - alertname: BulkfenceHighRejectRate
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, table: orders}
            exp_annotations:
              summary: Over 2% of the records for table orders are being rejected.
              runbook_url: docs/runbook.md#high-reject-rate
