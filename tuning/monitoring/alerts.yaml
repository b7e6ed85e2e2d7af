# Alert rules for Prometheus. They expect every server's metrics-port in a job called "quorate".
groups:
  - name: quorate
    rules:
      - alert: QuorateDown
        expr: up{job="quorate"} == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          runbook_url: docs/runbooks.md#replacing-a-server
      - alert: QuorateWritesStopped
        expr: max by (group) (quorate_group_writable) == 0
        for: 15s
        labels: { severity: critical }
        annotations:
          summary: "Group {{ $labels.group }} takes no writes."
          runbook_url: docs/runbooks.md#stopped-writes
      - alert: QuorateWritesHeld
        expr: quorate_oldest_held_write_seconds > 1
        for: 15s
        labels: { severity: critical }
        annotations:
          summary: "A write on {{ $labels.instance }} is waiting to be confirmed."
          runbook_url: docs/runbooks.md#stopped-writes
      - alert: QuorateConfirmationSlow
        expr: histogram_quantile(0.99, rate(quorate_held_seconds_bucket[5m])) > 0.1 or histogram_quantile(0.99, rate(quorate_wait_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One write in a hundred on {{ $labels.instance }} takes over 100 ms to confirm."
          runbook_url: docs/runbooks.md#slow-confirmations
      - alert: QuorateReplicaLagging
        expr: quorate_replica_lag_batches > 10000 and quorate_replica_online == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Replica {{ $labels.replica }} is far behind."
          runbook_url: docs/runbooks.md#slow-confirmations
      - alert: QuorateNoSpareVoter
        expr: quorate_group_voters <= quorate_group_need and on (instance) quorate_info{role="primary"} and quorate_group_need > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "One more failure stops the writes of group {{ $labels.group }}."
          runbook_url: docs/runbooks.md#replacing-a-server
      - alert: QuorateFailedOver
        expr: max by (group) (changes(quorate_group_epoch[10m])) > 0
        labels: { severity: info }
        annotations:
          summary: "Group {{ $labels.group }} has a new primary."
          runbook_url: docs/runbooks.md#after-a-failover
      - alert: QuorateEtcdUnreachable
        expr: min by (group) (quorate_group_etcd_up) == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A member of group {{ $labels.group }} cannot reach etcd, which a failover needs."
          runbook_url: docs/runbooks.md#a-lost-etcd
      - alert: QuorateDiskFailing
        expr: quorate_disk_failing == 1
        for: 15s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot store its data."
          runbook_url: docs/runbooks.md#disk-and-memory
      - alert: QuorateDiskLow
        expr: quorate_disk_free_bytes < 2 * quorate_log_bytes + 2^29
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} may lack the room to compact its log."
          runbook_url: docs/runbooks.md#disk-and-memory
      - alert: QuorateMemoryHigh
        expr: quorate_memory_used_bytes / (quorate_memory_limit_bytes > 0) > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is near its maxmemory."
          runbook_url: docs/runbooks.md#disk-and-memory
      - alert: QuorateSlotsFrozen
        expr: quorate_cluster_slots_frozen > 0
        for: 15s
        labels: { severity: critical }
        annotations:
          summary: "Slots of {{ $labels.instance }} are not served, as their move is in doubt."
          runbook_url: docs/runbooks.md#a-stuck-move
      - alert: QuorateMoveStuck
        expr: max by (job) (quorate_cluster_moves_pending) > 0 and max by (job) (changes(quorate_cluster_move_keys[5m])) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A move of slots makes no progress."
          runbook_url: docs/runbooks.md#a-stuck-move
      - alert: QuorateArchiveBehind
        expr: quorate_archive_lag_seconds > 300 or quorate_archive_failing == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The last backup of {{ $labels.instance }} is growing old."
          runbook_url: docs/runbooks.md#an-old-backup
      - alert: QuorateArchiveGap
        expr: increase(quorate_archive_dropped_volumes_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The archive of {{ $labels.instance }} has a gap."
          runbook_url: docs/runbooks.md#an-old-backup
