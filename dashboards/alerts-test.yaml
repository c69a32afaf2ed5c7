# For `promtool test rules`. Each alert is quiet at 20 minutes and firing at 40, or at as many hours.
rule_files: [alerts.yaml]
tests:
  - external_url: http://prometheus
    interval: 1m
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
              runbook_url: http://prometheus/user/runbook.txt#engine-churn
  - external_url: http://prometheus
    interval: 1m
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
              runbook_url: http://prometheus/user/runbook.txt#no-engine
  - external_url: http://prometheus
    interval: 1m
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
              runbook_url: http://prometheus/user/runbook.txt#memory-near-the-limit
  - external_url: http://prometheus
    interval: 1m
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
              runbook_url: http://prometheus/user/runbook.txt#stalled-load
  - external_url: http://prometheus
    interval: 1m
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
              runbook_url: http://prometheus/user/runbook.txt#high-reject-rate
  - external_url: http://prometheus
    interval: 1m
    input_series:
      - {series: 'bulkfence_failed_loads_total{table="orders"}', values: _x30 0 1x9}
      - {series: 'bulkfence_failed_loads_total{table="long_ago"}', values: 3x40}
    alert_rule_test:
      - {alertname: BulkfenceLoadFailed, eval_time: 20m, exp_alerts: []}
      - alertname: BulkfenceLoadFailed
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, table: orders}
            exp_annotations:
              summary: A load into table orders has failed.
              runbook_url: http://prometheus/user/runbook.txt#failed-load
  - external_url: http://prometheus
    interval: 1m
    input_series:
      - {series: 'bulkfence_files{table="orders", state="set_aside"}', values: 0x17 2x22}
      - {series: 'bulkfence_files{table="growing", state="waiting"}', values: 1x40}
    alert_rule_test:
      - {alertname: BulkfenceFilesSetAside, eval_time: 20m, exp_alerts: []}
      - alertname: BulkfenceFilesSetAside
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, table: orders}
            exp_annotations:
              summary: Files for table orders are set aside, and none of their records has loaded.
              runbook_url: http://prometheus/user/runbook.txt#files-set-aside
  - external_url: http://prometheus
    interval: 1m
    input_series:
      - {series: 'bulkfence_feed_failing{table="orders"}', values: 0x10 1x5 0x5 1x20}
    alert_rule_test:
      - {alertname: BulkfenceFeedFailing, eval_time: 20m, exp_alerts: []}
      - alertname: BulkfenceFeedFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, table: orders}
            exp_annotations:
              summary: Every look of the feed for table orders has failed for 10 minutes.
              runbook_url: http://prometheus/user/runbook.txt#failing-feed
  - external_url: http://prometheus
    interval: 1m
    input_series:
      - {series: 'bulkfence_feed_last_look_timestamp_seconds{table="orders"}', values: 0+60x20 1200x20}
      - {series: 'bulkfence_feed_interval_seconds{table="orders"}', values: 30x40}
      - {series: 'bulkfence_feed_last_look_timestamp_seconds{table="hourly"}', values: 0x40}
      - {series: 'bulkfence_feed_interval_seconds{table="hourly"}', values: 3600x40}
      - {series: 'bulkfence_feed_last_look_timestamp_seconds{table="stopped"}', values: 0+60x10 stale}
      - {series: 'bulkfence_feed_interval_seconds{table="stopped"}', values: 30x10 stale}
      - {series: 'bulkfence_last_rows_timestamp_seconds{table="one_off"}', values: 0x40}
    alert_rule_test:
      - {alertname: BulkfenceFeedDead, eval_time: 20m, exp_alerts: []}
      - alertname: BulkfenceFeedDead
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, table: orders}
            exp_annotations:
              summary: The feed for table orders no longer looks for files, and nobody stopped it.
              runbook_url: http://prometheus/user/runbook.txt#dead-feed
  - external_url: http://prometheus
    interval: 1m
    input_series:
      - {series: 'bulkfence_feed_last_look_timestamp_seconds{table="orders"}', values: 0+60x2400}
      - {series: 'bulkfence_feed_interval_seconds{table="orders"}', values: 30x2400}
      - {series: 'bulkfence_feed_start_timestamp_seconds{table="orders"}', values: 0x2400}
      - {series: 'bulkfence_feed_last_look_timestamp_seconds{table="busy"}', values: 0+60x2400}
      - {series: 'bulkfence_feed_interval_seconds{table="busy"}', values: 30x2400}
      - {series: 'bulkfence_feed_start_timestamp_seconds{table="busy"}', values: 0x2400}
      - {series: 'bulkfence_last_rows_timestamp_seconds{table="busy"}', values: 0+60x2400}
      - {series: 'bulkfence_feed_last_look_timestamp_seconds{table="dead"}', values: 0+60x2000 120000x400}
      - {series: 'bulkfence_feed_interval_seconds{table="dead"}', values: 30x2400}
      - {series: 'bulkfence_feed_start_timestamp_seconds{table="dead"}', values: 0x2400}
      - {series: 'bulkfence_last_rows_timestamp_seconds{table="one_off"}', values: 0x2400}
    alert_rule_test:
      - {alertname: BulkfenceFeedQuiet, eval_time: 20h, exp_alerts: []}
      - alertname: BulkfenceFeedQuiet
        eval_time: 40h
        exp_alerts:
          - exp_labels: {severity: warning, table: orders}
            exp_annotations:
              summary: The feed for table orders is looking, but no rows have come for 26 hours.
              runbook_url: http://prometheus/user/runbook.txt#quiet-feed
  - external_labels: {bulkfence_runbook: "https://wiki.example.com/runbook"}
    interval: 1m
    input_series:
      - {series: 'bulkfence_engines_max{job="dies", instance="a"}', values: 5x30 stale}
      - {series: 'bulkfence_engines_max{job="moves", instance="a"}', values: 5x10 stale}
      - {series: 'bulkfence_engines_max{job="moves", instance="b"}', values: _x11 5x30}
    alert_rule_test:
      - {alertname: BulkfenceControllerDown, eval_time: 20m, exp_alerts: []}
      - alertname: BulkfenceControllerDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, job: dies}
            exp_annotations:
              summary: The controller no longer answers Prometheus, so no other alert can fire.
              runbook_url: https://wiki.example.com/runbook#dead-controller
