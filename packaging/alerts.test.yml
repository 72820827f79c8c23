# promtool test rules packaging/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy replica silences one that is stale or on a standby
    interval: 1m
    input_series:
      - { series: 'pgretire_last_pass_timestamp_seconds{job="pgretire",instance="a"}', values: 0+60x90 }
      - { series: 'pgretire_standby{job="pgretire",instance="a"}', values: 0x90 }
      - { series: 'pgretire_standby{job="pgretire",instance="b"}', values: 1x90 }
      - { series: 'pgretire_coverage_seconds{family="events",instance="a"}', values: 400000x90 }
      - { series: 'pgretire_coverage_seconds{family="events",instance="b"}', values: 0x90 }
      - { series: 'pgretire_coverage_margin_seconds{family="events"}', values: 604800x90 }
      - { series: 'pgretire_coverage_seconds{family="hourly"}', values: 14400x90 }
      - { series: 'pgretire_coverage_margin_seconds{family="hourly"}', values: 3600x90 }
      - { series: 'pgretire_overdue_seconds{family="events",instance="a"}', values: 0x90 }
      - { series: 'pgretire_overdue_seconds{family="events",instance="b"}', values: 90000x90 }
      - { series: 'pgretire_family_failing{family="events"}', values: 1x5 0x85 }
      - { series: 'pgretire_sweep_failing{sweep="users"}', values: 0x90 }
      - { series: 'pgretire_sweep_parked_items{sweep="users"}', values: 0x90 }
      - { series: 'pgretire_sweep_overdue_seconds{sweep="files"}', values: 60x90 }
      - { series: 'pgretire_config_refused', values: 0x90 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 80m, exp_samples: [] }

  - name: each trouble fires its alert
    interval: 1m
    input_series:
      - { series: 'pgretire_last_pass_timestamp_seconds{job="pgretire",instance="stale"}', values: 0x90 }
      - { series: 'pgretire_standby{job="pgretire",instance="stale"}', values: 0x90 }
      - { series: 'pgretire_last_pass_timestamp_seconds{job="pgretire",instance="standby"}', values: 0+60x90 }
      - { series: 'pgretire_standby{job="pgretire",instance="standby"}', values: 1x90 }
      - { series: 'pgretire_coverage_seconds{family="events"}', values: 3600x90 }
      - { series: 'pgretire_coverage_margin_seconds{family="events"}', values: 604800x90 }
      - { series: 'pgretire_coverage_seconds{family="hourly"}', values: 1800x90 }
      - { series: 'pgretire_coverage_margin_seconds{family="hourly"}', values: 3600x90 }
      - { series: 'pgretire_coverage_seconds{family="events",instance="standby"}', values: NaN+0x90 }
      - { series: 'pgretire_overdue_seconds{family="events",instance="standby"}', values: NaN+0x90 }
      - { series: 'pgretire_family_failing{family="events",instance="standby"}', values: NaN+0x90 }
      - { series: 'pgretire_overdue_seconds{family="events"}', values: 90000x90 }
      - { series: 'pgretire_family_failing{family="events"}', values: 1x90 }
      - { series: 'pgretire_sweep_failing{sweep="users"}', values: 1x90 }
      - { series: 'pgretire_sweep_failing_items{sweep="files"}', values: 2x90 }
      - { series: 'pgretire_sweep_parked_items{sweep="objects"}', values: 3x90 }
      - { series: 'pgretire_config_refused', values: 1x90 }
      - { series: 'pgretire_sweep_overdue_seconds{sweep="files"}', values: 90000x90 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - { labels: '{alertname="PgretireNotRunning"}', value: 1 }
          - { labels: '{alertname="PgretireCoverageRunningOut"}', value: 2 }
          - { labels: '{alertname="PgretireBucketOverdue"}', value: 1 }
          - { labels: '{alertname="PgretireFamilyFailing"}', value: 1 }
          - { labels: '{alertname="PgretireConfigRefused"}', value: 1 }
          - { labels: '{alertname="PgretireSweepFailing"}', value: 2 }
          - { labels: '{alertname="PgretireErasureOverdue"}', value: 1 }
          - { labels: '{alertname="PgretireItemsParked"}', value: 1 }
    alert_rule_test:
      - alertname: PgretireBucketOverdue
        eval_time: 80m
        exp_alerts:
          - exp_labels: { family: events, severity: warning }
            exp_annotations:
              summary: A bucket of events is 1d 1h 0m 0s past due.
              action: Run `pgretire status` to see what keeps it.
