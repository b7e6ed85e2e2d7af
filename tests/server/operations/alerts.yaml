# For promtool test rules. Each alert has a server that sets it off, and one that must not.
rule_files: [../../../tuning/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'up{instance="a",job="quorate"}', values: 0x60 }
      - { series: 'up{instance="b",job="quorate"}', values: 1x60 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateDown
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, job: quorate }
            exp_annotations: { summary: "a does not answer.", runbook_url: "docs/runbooks.md#replacing-a-server" }
  - interval: 1m
    input_series:
      - { series: 'quorate_group_writable{instance="a",group="g"}', values: 0x60 }
      - { series: 'quorate_group_writable{instance="b",group="h"}', values: 1x60 }
      - { series: 'quorate_group_writable{instance="c",group="h"}', values: 0x60 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateWritesStopped
        exp_alerts:
          - exp_labels: { severity: critical, group: g }
            exp_annotations: { summary: "Group g takes no writes.", runbook_url: "docs/runbooks.md#stopped-writes" }
  - interval: 1m
    input_series:
      - { series: 'quorate_oldest_held_write_seconds{instance="a"}', values: 3x60 }
      - { series: 'quorate_oldest_held_write_seconds{instance="b"}', values: 0.01x60 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateWritesHeld
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "A write on a is waiting to be confirmed.", runbook_url: "docs/runbooks.md#stopped-writes" }
  - interval: 1m
    input_series:
      - { series: 'quorate_held_seconds_bucket{instance="a",le="0.01"}', values: 0x60 }
      - { series: 'quorate_held_seconds_bucket{instance="b",le="0.01"}', values: 0+100x60 }
      - { series: 'quorate_held_seconds_bucket{instance="a",le="1"}', values: 0+100x60 }
      - { series: 'quorate_held_seconds_bucket{instance="b",le="1"}', values: 0+100x60 }
      - { series: 'quorate_held_seconds_bucket{instance="a",le="+Inf"}', values: 0+100x60 }
      - { series: 'quorate_held_seconds_bucket{instance="b",le="+Inf"}', values: 0+100x60 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateConfirmationSlow
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "One write in a hundred on a takes over 100 ms to confirm.", runbook_url: "docs/runbooks.md#slow-confirmations" }
  - interval: 1m
    input_series:
      - { series: 'quorate_replica_lag_batches{instance="a",replica="r"}', values: 50000x60 }
      - { series: 'quorate_replica_lag_batches{instance="b",replica="r"}', values: 50000x60 }
      - { series: 'quorate_replica_online{instance="a",replica="r"}', values: 1x60 }
      - { series: 'quorate_replica_online{instance="b",replica="r"}', values: 0x60 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateReplicaLagging
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, replica: r }
            exp_annotations: { summary: "Replica r is far behind.", runbook_url: "docs/runbooks.md#slow-confirmations" }
  - interval: 1m
    input_series:
      - { series: 'quorate_group_voters{instance="a",group="g"}', values: 1x60 }
      - { series: 'quorate_group_voters{instance="b",group="h"}', values: 2x60 }
      - { series: 'quorate_group_need{instance="a",group="g"}', values: 1x60 }
      - { series: 'quorate_group_need{instance="b",group="h"}', values: 1x60 }
      - { series: 'quorate_info{instance="a",role="primary"}', values: 1x60 }
      - { series: 'quorate_info{instance="b",role="primary"}', values: 1x60 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateNoSpareVoter
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, group: g }
            exp_annotations: { summary: "One more failure stops the writes of group g.", runbook_url: "docs/runbooks.md#replacing-a-server" }
  - interval: 1m
    input_series:
      - { series: 'quorate_group_epoch{instance="a",group="g"}', values: 1x15 2x45 }
      - { series: 'quorate_group_epoch{instance="b",group="h"}', values: 1x60 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateFailedOver
        exp_alerts:
          - exp_labels: { severity: info, group: g }
            exp_annotations: { summary: "Group g has a new primary.", runbook_url: "docs/runbooks.md#after-a-failover" }
  - interval: 1m
    input_series:
      - { series: 'quorate_group_etcd_up{instance="a",group="g"}', values: 0x60 }
      - { series: 'quorate_group_etcd_up{instance="b",group="h"}', values: 1x60 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateEtcdUnreachable
        exp_alerts:
          - exp_labels: { severity: warning, group: g }
            exp_annotations: { summary: "A member of group g cannot reach etcd, which a failover needs.", runbook_url: "docs/runbooks.md#a-lost-etcd" }
  - interval: 1m
    input_series:
      - { series: 'quorate_disk_failing{instance="a"}', values: 1x60 }
      - { series: 'quorate_disk_failing{instance="b"}', values: 0x60 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateDiskFailing
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "a cannot store its data.", runbook_url: "docs/runbooks.md#disk-and-memory" }
  - interval: 1m
    input_series:
      - { series: 'quorate_disk_free_bytes{instance="a"}', values: 2000000000x60 }
      - { series: 'quorate_disk_free_bytes{instance="b"}', values: 9000000000x60 }
      - { series: 'quorate_log_bytes{instance="a"}', values: 1000000000x60 }
      - { series: 'quorate_log_bytes{instance="b"}', values: 1000000000x60 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateDiskLow
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a may lack the room to compact its log.", runbook_url: "docs/runbooks.md#disk-and-memory" }
  - interval: 1m
    input_series:
      - { series: 'quorate_memory_used_bytes{instance="a"}', values: 95x60 }
      - { series: 'quorate_memory_used_bytes{instance="b"}', values: 95x60 }
      - { series: 'quorate_memory_limit_bytes{instance="a"}', values: 100x60 }
      - { series: 'quorate_memory_limit_bytes{instance="b"}', values: 0x60 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateMemoryHigh
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a is near its maxmemory.", runbook_url: "docs/runbooks.md#disk-and-memory" }
  - interval: 1m
    input_series:
      - { series: 'quorate_cluster_slots_frozen{instance="a"}', values: 5x60 }
      - { series: 'quorate_cluster_slots_frozen{instance="b"}', values: 0x19 5 0x40 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateSlotsFrozen
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "Slots of a are not served, as their move is in doubt.", runbook_url: "docs/runbooks.md#a-stuck-move" }
  - interval: 1m
    input_series:
      - { series: 'quorate_cluster_moves_pending{job="a"}', values: 1x60 }
      - { series: 'quorate_cluster_moves_pending{job="b"}', values: 1x60 }
      - { series: 'quorate_cluster_move_keys{job="a"}', values: 7x60 }
      - { series: 'quorate_cluster_move_keys{job="b"}', values: 0+7x60 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateMoveStuck
        exp_alerts:
          - exp_labels: { severity: warning, job: a }
            exp_annotations: { summary: "A move of slots makes no progress.", runbook_url: "docs/runbooks.md#a-stuck-move" }
  - interval: 1m
    input_series:
      - { series: 'quorate_archive_lag_seconds{instance="a"}', values: 0+60x60 }
      - { series: 'quorate_archive_lag_seconds{instance="b"}', values: 1x60 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateArchiveBehind
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "The last backup of a is growing old.", runbook_url: "docs/runbooks.md#an-old-backup" }
  - interval: 1m
    input_series:
      - { series: 'quorate_archive_dropped_volumes_total{instance="a"}', values: 0x10 1x50 }
      - { series: 'quorate_archive_dropped_volumes_total{instance="b"}', values: 3x60 }
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateArchiveGap
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "The archive of a has a gap.", runbook_url: "docs/runbooks.md#an-old-backup" }
