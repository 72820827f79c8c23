# Prometheus alert rules for `pgretire run --listen`, scraped as job "pgretire".
#
# Replicas each report on the families that they have looked at, so the family rules take the best
# replica's word. One that cannot tell reports NaN. They assume one database to the job:
# for a fleet, add its label to each `by`.
groups:
  - name: pgretire
    rules:
      - alert: PgretireNotRunning
        expr: |
          absent(
            pgretire_last_pass_timestamp_seconds{job="pgretire"} > time() - 300
            and pgretire_standby == 0
          )
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: No pgretire daemon reaches a primary, so no partition is created or dropped.
          action: Read the daemon's log, and check that its connection does not lead to a standby.

      - alert: PgretireCoverageRunningOut
        expr: |
          max by (job, family) (pgretire_coverage_seconds)
          <= clamp_max(min by (job, family) (pgretire_coverage_margin_seconds), 12 * 3600)
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Inserts into {{ $labels.family }} find no partition in {{ $value | humanizeDuration }}.
          action: Run `pgretire status` to see what stops creating ahead.

      - alert: PgretireBucketOverdue
        expr: min by (job, family) (pgretire_overdue_seconds) > 24 * 3600
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A bucket of {{ $labels.family }} is {{ $value | humanizeDuration }} past due.
          action: Run `pgretire status` to see what keeps it.

      - alert: PgretireFamilyFailing
        expr: min by (job, family) (pgretire_family_failing) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A step of {{ $labels.family }} keeps failing.
          action: Run `pgretire status` for the cause.

      - alert: PgretireConfigRefused
        expr: pgretire_config_refused == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The config file is wrong, so an older one is in force and a restart may fail.
          action: Read the daemon's log, and mend the file.

      - alert: PgretireSweepFailing
        expr: |
          max by (job, sweep) (pgretire_sweep_failing) == 1
          or max by (job, sweep) (pgretire_sweep_failing_items) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The sweep {{ $labels.sweep }}, or one of its items, keeps failing.
          action: Run `pgretire status` for the cause.

      - alert: PgretireErasureOverdue
        expr: min by (job, sweep) (pgretire_sweep_overdue_seconds) > 24 * 3600
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: An item of {{ $labels.sweep }} is {{ $value | humanizeDuration }} past due.
          action: Run `pgretire status` to see what keeps it.

      - alert: PgretireItemsParked
        expr: max by (job, sweep) (pgretire_sweep_parked_items) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.sweep }} has given up on {{ $value }} items."
          action: Mend the cause that `pgretire status` shows, then requeue them.
