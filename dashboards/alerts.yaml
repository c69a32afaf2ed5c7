# Links lead to the external label bulkfence_runbook, or else to the copy of the runbook that Prometheus itself serves.
groups:
  - name: bulkfence
    rules:
      # A controller that has never run is no fault, since a cluster's pool starts with its first job.
      - alert: BulkfenceControllerDown
        expr: max by (job) (present_over_time(bulkfence_engines_max[7d])) unless max by (job) (bulkfence_engines_max)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The controller no longer answers Prometheus, so no other alert can fire.
          runbook_url: '{{ or $externalLabels.bulkfence_runbook (print $externalURL "/user/runbook.txt") }}#dead-controller'

      - alert: BulkfenceEngineChurn
        expr: sum(increase(bulkfence_engine_replacements_total{cause!="node"}[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Engines keep being lost and replaced.
          runbook_url: '{{ or $externalLabels.bulkfence_runbook (print $externalURL "/user/runbook.txt") }}#engine-churn'

      - alert: BulkfenceNoEngine
        expr: sum(increase(bulkfence_errors_total{code="SQL5199N", reason="4"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Work is being refused with SQL5199N reason 4, because no engine is healthy.
          runbook_url: '{{ or $externalLabels.bulkfence_runbook (print $externalURL "/user/runbook.txt") }}#no-engine'

      - alert: BulkfenceEngineMemoryNearLimit
        expr: max(bulkfence_engine_memory_largest_bytes) / max(bulkfence_engine_memory_limit_bytes) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An engine is using over 90% of its memory.
          runbook_url: '{{ or $externalLabels.bulkfence_runbook (print $externalURL "/user/runbook.txt") }}#memory-near-the-limit'

      - alert: BulkfenceLoadStalled
        expr: max(bulkfence_recovery_point_age_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: A running load has written no recovery point for 15 minutes.
          runbook_url: '{{ or $externalLabels.bulkfence_runbook (print $externalURL "/user/runbook.txt") }}#stalled-load'

      - alert: BulkfenceHighRejectRate
        expr: |
          sum by (table) (increase(bulkfence_records_rejected_total[15m]))
            / (sum by (table) (increase(bulkfence_records_read_total[15m])) > 1000) > 0.02
        labels: {severity: warning}
        annotations:
          summary: Over 2% of the records for table {{ $labels.table }} are being rejected.
          runbook_url: '{{ or $externalLabels.bulkfence_runbook (print $externalURL "/user/runbook.txt") }}#high-reject-rate'

      - alert: BulkfenceLoadFailed
        expr: sum by (table) (increase(bulkfence_failed_loads_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A load into table {{ $labels.table }} has failed.
          runbook_url: '{{ or $externalLabels.bulkfence_runbook (print $externalURL "/user/runbook.txt") }}#failed-load'

      - alert: BulkfenceFilesSetAside
        expr: sum by (table) (bulkfence_files{state="set_aside"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Files for table {{ $labels.table }} are set aside, and none of their records has loaded.
          runbook_url: '{{ or $externalLabels.bulkfence_runbook (print $externalURL "/user/runbook.txt") }}#files-set-aside'

      - alert: BulkfenceFeedFailing
        expr: max by (table) (bulkfence_feed_failing) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Every look of the feed for table {{ $labels.table }} has failed for 10 minutes.
          runbook_url: '{{ or $externalLabels.bulkfence_runbook (print $externalURL "/user/runbook.txt") }}#failing-feed'

      - alert: BulkfenceFeedDead
        expr: |
          max by (table) (time() - bulkfence_feed_last_look_timestamp_seconds - 2 * bulkfence_feed_interval_seconds) > 300
        labels: {severity: critical}
        annotations:
          summary: The feed for table {{ $labels.table }} no longer looks for files, and nobody stopped it.
          runbook_url: '{{ or $externalLabels.bulkfence_runbook (print $externalURL "/user/runbook.txt") }}#dead-feed'

      # A feed that has had no rows yet counts from its start. A dead one has its own alert.
      - alert: BulkfenceFeedQuiet
        expr: |
          max by (table) (
            bulkfence_feed_last_look_timestamp_seconds
              - (bulkfence_last_rows_timestamp_seconds or bulkfence_feed_start_timestamp_seconds)
              - bulkfence_feed_interval_seconds
          ) > 26 * 3600
          unless max by (table) (
            time() - bulkfence_feed_last_look_timestamp_seconds - 2 * bulkfence_feed_interval_seconds
          ) > 300
        labels: {severity: warning}
        annotations:
          summary: The feed for table {{ $labels.table }} is looking, but no rows have come for 26 hours.
          runbook_url: '{{ or $externalLabels.bulkfence_runbook (print $externalURL "/user/runbook.txt") }}#quiet-feed'
