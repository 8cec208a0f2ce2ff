# Each limit is a metric of the keeper's, made from a setting, so this file serves any pipeline and any Prometheus.
groups:
  - name: cdcctl
    rules:
      - alert: CdcctlDataStale
        expr: cdcctl_freshness_seconds > ignoring (warehouse) group_left cdcctl_freshness_limit_seconds
        labels: { severity: critical }
        annotations:
          summary: The {{ $labels.warehouse }} warehouse is {{ $value | humanizeDuration }} behind the source.
          fix: Run `cdcctl status`, then `cdcctl doctor`.
          runbook_url: docs/runbook.md#the-data-is-stale-or-wait-times-out

      - alert: CdcctlWarehouseDown
        expr: cdcctl_warehouse_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The {{ $labels.warehouse }} warehouse cannot be written.
          fix: "`cdcctl status` gives the cause."
          runbook_url: docs/runbook.md#a-warehouse-is-down-or-full

      - alert: CdcctlJobStale
        expr: cdcctl_job_freshness_seconds > ignoring (flink_job) group_left cdcctl_freshness_limit_seconds
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The job {{ $labels.flink_job }} is {{ $value | humanizeDuration }} behind the source.
          fix: Run `cdcctl status`.
          runbook_url: docs/runbook.md#a-job-has-failed-or-is-behind

      - alert: CdcctlWalGrowing
        expr: |
          cdcctl_retained_wal_bytes > ignoring (slot) group_left cdcctl_retained_wal_limit_bytes
          and delta(cdcctl_retained_wal_bytes[5m]) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The slot {{ $labels.slot }} holds {{ $value | humanize }}B of the source's WAL, and that is growing.
          fix: Run `cdcctl doctor`.
          runbook_url: docs/runbook.md#the-sources-disk-is-filling

      - alert: CdcctlTableStopped
        expr: cdcctl_table_state{state="stopped"} == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: The table {{ $labels.table }} is stopped.
          fix: "`cdcctl table list` gives the reason and the fix."
          runbook_url: docs/runbook.md#a-table-is-stopped

      - alert: CdcctlSourceWritesFail
        expr: cdcctl_unwritable_tables > 0
        labels: { severity: critical }
        annotations:
          summary: The application's UPDATE and DELETE fail on a published table that has lost its replica identity.
          fix: "`cdcctl status` names the table, and gives the way out."
          runbook_url: docs/runbook.md#the-applications-update-or-delete-fails-for-want-of-a-replica-identity

      # The keeper restarts what has failed, so a task that cannot run is only now and then seen as failed.
      - alert: CdcctlTaskFailed
        expr: |
          max without (task, state) (max_over_time(cdcctl_task_state{state="failed"}[70s])) == 1
          or max without (state) (max_over_time(cdcctl_connector_state{state="failed"}[70s])) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The connector {{ $labels.connector }} keeps failing.
          fix: "`cdcctl connector list` gives the cause."
          runbook_url: docs/runbook.md#a-connector-or-its-task-has-failed

      - alert: CdcctlJobFailed
        expr: max without (state) (cdcctl_job_state{state=~"failed|restarting"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The job {{ $labels.flink_job }} has failed, or keeps restarting.
          fix: "`cdcctl status` gives the cause."
          runbook_url: docs/runbook.md#a-job-has-failed-or-is-behind

      - alert: CdcctlServiceDown
        expr: cdcctl_service_up == 0
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: The service {{ $labels.service }} does not answer.
          fix: See `cdcctl logs {{ $labels.service }}`.
          runbook_url: docs/runbook.md#a-service-keeps-crashing

      - alert: CdcctlServiceBehind
        expr: cdcctl_service_behind_seconds > ignoring (service) group_left cdcctl_freshness_limit_seconds
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The service {{ $labels.service }} is {{ $value | humanizeDuration }} behind its input.
          fix: See `cdcctl logs {{ $labels.service }}`.
          runbook_url: docs/runbook.md#a-job-has-failed-or-is-behind

      - alert: CdcctlNewDeadLetters
        expr: cdcctl_dead_letters - min_over_time(cdcctl_dead_letters[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Unreadable records were set aside: {{ $value }} in the last 15 minutes."
          fix: See `cdcctl dlq list`.
          runbook_url: docs/runbook.md#there-are-dead-letters

      - alert: CdcctlVerifyFailed
        expr: cdcctl_verify_tables{result="different"} > 0
        labels: { severity: critical }
        annotations:
          summary: "Tables differ from the source: {{ $value }} at the last verify."
          fix: Run `cdcctl verify --repair`.
          runbook_url: docs/runbook.md#verify-finds-a-difference

      - alert: CdcctlVerifyAborted
        expr: cdcctl_verify_aborted == 1
        labels: { severity: warning }
        annotations:
          summary: The scheduled verify could not finish.
          fix: "`cdcctl status` gives the cause."
          runbook_url: docs/runbook.md#the-scheduled-verify-cannot-finish

      - alert: CdcctlLowDisk
        expr: cdcctl_disk_free_bytes < cdcctl_disk_free_limit_bytes
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: The pipeline's disk has {{ $value | humanize }}B left.
          fix: Make room, or lower CDCCTL_RETENTION_DAYS.
          runbook_url: docs/runbook.md#the-pipelines-disk-is-full

      - alert: CdcctlMetricsAbsent
        expr: absent(cdcctl_probe_success) or cdcctl_probe_success == 0 or up{job=~"cdcctl-.+"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: There are no figures from {{ or $labels.probe $labels.instance "any keeper" }}, so alerts on them cannot fire.
          fix: Run `cdcctl status`.
          runbook_url: docs/runbook.md#metrics-are-absent
