# For `promtool test rules`.
rule_files: [../../stack/monitoring/alerts.yml]
tests:
  - name: a healthy pipeline raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="cdcctl-keeper", instance="keeper"}', values: 1x20 }
      - { series: 'up{job="another program"}', values: 0x20 }
      - { series: 'cdcctl_probe_success{probe="kafka"}', values: 1x20 }
      - { series: 'cdcctl_freshness_seconds{warehouse="duckdb"}', values: 3x20 }
      - { series: 'cdcctl_warehouse_up{warehouse="duckdb"}', values: 1x8 0 1x10 }
      - { series: 'cdcctl_job_freshness_seconds{flink_job="j"}', values: 5x20 }
      - { series: cdcctl_freshness_limit_seconds, values: 60x20 }
      - { series: 'cdcctl_retained_wal_bytes{slot="small"}', values: 0+1000x20 }
      - { series: 'cdcctl_retained_wal_bytes{slot="shrinking"}', values: 9000000000-1000x20 }
      - { series: cdcctl_retained_wal_limit_bytes, values: 1000000000x20 }
      - { series: 'cdcctl_table_state{table="t", state="live"}', values: 1x20 }
      - { series: 'cdcctl_table_state{table="t", state="stopped"}', values: 0x20 }
      - { series: 'cdcctl_task_state{connector="c", task="0", state="failed"}', values: 0x20 }
      - { series: 'cdcctl_job_state{flink_job="j", state="restarting"}', values: 0x8 1 0x10 }
      - { series: 'cdcctl_service_up{service="kafka"}', values: 1x8 0 0 1x9 }
      - { series: cdcctl_dead_letters, values: 4x20 }
      - { series: 'cdcctl_verify_tables{result="equal"}', values: 4x20 }
      - { series: 'cdcctl_verify_tables{result="different"}', values: 0x20 }
      - { series: cdcctl_verify_aborted, values: 0x20 }
      - { series: cdcctl_unwritable_tables, values: 0x20 }
      - { series: cdcctl_disk_free_bytes, values: 3000000000x20 }
      - { series: cdcctl_disk_free_limit_bytes, values: 2000000000x20 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: [] }

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - { series: 'cdcctl_probe_success{probe="kafka"}', values: 1x10 }
      - { series: 'cdcctl_freshness_seconds{warehouse="duckdb"}', values: 0+60x10 }
      - { series: 'cdcctl_job_freshness_seconds{flink_job="j"}', values: 0+60x10 }
      - { series: 'cdcctl_freshness_seconds{warehouse="postgres"}', values: 3x10 }
      - { series: 'cdcctl_warehouse_up{warehouse="duckdb"}', values: 0x10 }
      - { series: cdcctl_freshness_limit_seconds, values: 60x10 }
      - { series: 'cdcctl_retained_wal_bytes{slot="s"}', values: 1000000000+100000000x10 }
      - { series: cdcctl_retained_wal_limit_bytes, values: 1000000000x10 }
      - { series: 'cdcctl_table_state{table="public.t", state="stopped"}', values: 0 1x9 }
      - { series: 'cdcctl_task_state{connector="flapping", task="0", state="failed"}', values: 1 0 1 0 1 0 1 0 1 0 1 }
      - { series: 'cdcctl_connector_state{connector="broken", state="failed"}', values: 1x10 }
      - { series: 'cdcctl_job_state{flink_job="j", state="restarting"}', values: 1x8 0 0 }
      - { series: 'cdcctl_job_state{flink_job="j", state="failed"}', values: 0x8 1 1 }
      - { series: 'cdcctl_service_up{service="kafka"}', values: 0x10 }
      - { series: cdcctl_dead_letters, values: 9 9 0 0 2x6 }
      - { series: 'cdcctl_verify_tables{result="different"}', values: 0x9 1 }
      - { series: cdcctl_verify_aborted, values: 1x10 }
      - { series: cdcctl_unwritable_tables, values: 0x9 1 }
      - { series: cdcctl_disk_free_bytes, values: 500000000x10 }
      - { series: cdcctl_disk_free_limit_bytes, values: 2000000000x10 }
    alert_rule_test:
      - alertname: CdcctlDataStale
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, warehouse: duckdb }
            exp_annotations:
              summary: The duckdb warehouse is 2m 0s behind the source.
              fix: Run `cdcctl status`, then `cdcctl doctor`.
              runbook_url: docs/runbook.md#the-data-is-stale-or-wait-times-out
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CdcctlDataStale", warehouse="duckdb"}', value: 1 }
          - { labels: '{alertname="CdcctlWarehouseDown", warehouse="duckdb"}', value: 1 }
          - { labels: '{alertname="CdcctlJobStale", flink_job="j"}', value: 1 }
          - { labels: '{alertname="CdcctlWalGrowing", slot="s"}', value: 1 }
          - { labels: '{alertname="CdcctlTableStopped", table="public.t", state="stopped"}', value: 1 }
          - { labels: '{alertname="CdcctlTaskFailed", connector="flapping"}', value: 1 }
          - { labels: '{alertname="CdcctlTaskFailed", connector="broken"}', value: 1 }
          - { labels: '{alertname="CdcctlJobFailed", flink_job="j"}', value: 1 }
          - { labels: '{alertname="CdcctlServiceDown", service="kafka"}', value: 1 }
          - { labels: '{alertname="CdcctlNewDeadLetters"}', value: 1 }
          - { labels: '{alertname="CdcctlVerifyFailed", result="different"}', value: 1 }
          - { labels: '{alertname="CdcctlVerifyAborted"}', value: 1 }
          - { labels: '{alertname="CdcctlLowDisk"}', value: 1 }
          - { labels: '{alertname="CdcctlSourceWritesFail"}', value: 1 }

  - name: what cannot be read raises an alert of its own
    interval: 1m
    input_series:
      - { series: 'cdcctl_probe_success{probe="warehouse", instance="keeper"}', values: 0x4 stale }
      - { series: 'up{job="cdcctl-kafka", instance="kafka"}', values: 0x4 1x5 }
    alert_rule_test:
      - alertname: CdcctlMetricsAbsent
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, probe: warehouse, instance: keeper }
            exp_annotations:
              summary: There are no figures from warehouse, so alerts on them cannot fire.
              fix: &fix Run `cdcctl status`.
              runbook_url: &runbook docs/runbook.md#metrics-are-absent
          - exp_labels: { severity: critical, job: cdcctl-kafka, instance: kafka }
            exp_annotations:
              summary: There are no figures from kafka, so alerts on them cannot fire.
              fix: *fix
              runbook_url: *runbook
      - alertname: CdcctlMetricsAbsent
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: There are no figures from any keeper, so alerts on them cannot fire.
              fix: *fix
              runbook_url: *runbook

  - name: a job's service that stays behind
    interval: 1m
    input_series:
      - { series: 'cdcctl_service_behind_seconds{service="pricing.trail"}', values: 90x9 }
      - { series: 'cdcctl_service_behind_seconds{service="pricing.bridge"}', values: 90x2 0x6 }
      - { series: 'cdcctl_freshness_limit_seconds', values: 60x9 }
    alert_rule_test:
      - alertname: CdcctlServiceBehind
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, service: pricing.trail }
            exp_annotations:
              summary: The service pricing.trail is 1m 30s behind its input.
              fix: See `cdcctl logs pricing.trail`.
              runbook_url: docs/runbook.md#a-job-has-failed-or-is-behind
