# Prometheus rules for programs that use redfence's `metrics` feature. `redfence print alerts` prints this file.
#
# The thresholds suit the default lease of 30 s. The exporter must give histograms buckets, with one that ends at 10 s.
# A counter appears with its first sample, and `increase` does not see that step. The `unless ... offset` parts do.
groups:
  - name: redfence
    rules:
      - alert: RedfenceLockLost
        expr: >-
          increase(redfence_losses_total{reason=~"taken|not_renewed"}[5m]) > 0
          or (redfence_losses_total{reason=~"taken|not_renewed"} > 0 unless redfence_losses_total offset 5m)
        labels:
          severity: page
        annotations:
          summary: Work may have run without its lock
          description: The "lock lost" warning names the lock and its token. Check what that work wrote outside a fence.
      - alert: RedfenceNoQuorum
        expr: rate(redfence_acquires_total{outcome=~"unavailable|misconfigured"}[5m]) > 0
        labels:
          severity: page
        annotations:
          summary: Too few nodes answer, so no lock can be taken
          description: Run "redfence status". After a majority restarts, locks are back when its quarantine ends.
      - alert: RedfenceLockStuck
        expr: redfence_oldest_hold_seconds > 900
        for: 1m
        labels:
          severity: page
        annotations:
          summary: A lock has been held, and renewed, for more than 15 minutes
          description: >-
            "redfence top" shows it and who waits, and "redfence unlock --revoke NAME" frees it safely. Set the
            limit above your longest work, and leave out the programs that lead an election.
      - alert: RedfenceNodeInQuarantine
        expr: redfence_nodes_in_quarantine > 0
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: Nodes have been in quarantine for much longer than max_ttl
          description: One keeps restarting, or waits for the others to answer. Run "redfence status", and restart no other node.
      - alert: RedfenceOtherSettings
        expr: redfence_other_views > 0
        for: 1h
        labels:
          severity: ticket
        annotations:
          summary: A client has had other nodes or another max_ttl for longer than a rollout takes
          description: Fewer nodes may fail until it is corrected. Its log says how its settings differ from the stored ones, which "redfence status" shows.
      - alert: RedfenceNodeOut
        expr: rate(redfence_node_errors_total[5m]) > 0
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: The node {{ $labels.node }} is out
          description: Locks work, with one failure less to spare. Restart no other node.
      - alert: RedfenceClockFault
        expr: >-
          increase(redfence_node_clock_faults_total[15m]) > 0
          or (redfence_node_clock_faults_total > 0 unless redfence_node_clock_faults_total offset 15m)
        labels:
          severity: ticket
        annotations:
          summary: The clock of {{ $labels.node }} strays or has leapt
          description: If one client reports all nodes, the clock at fault is that client's.
      - alert: RedfenceRenewalsLate
        expr: histogram_quantile(0.01, sum by (le) (rate(redfence_validity_left_seconds_bucket[15m]))) < 10
        labels:
          severity: ticket
        annotations:
          summary: Renewals come late
          description: A timely one leaves about two thirds of the lease. Look for slow nodes, or a blocked runtime, which dedicated_thread cures.
      - alert: RedfenceOverload
        expr: redfence_attempts_waiting > 0
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: New locks wait in the client, so that held ones are renewed
          description: If redfence_node_lag_seconds is high too, the nodes need more room.
      - alert: RedfenceWorkOutlastsItsLock
        expr: >-
          increase(redfence_losses_total{reason=~"expired|max_hold"}[1h]) > 0
          or (redfence_losses_total{reason=~"expired|max_hold"} > 0 unless redfence_losses_total offset 1h)
        labels:
          severity: ticket
        annotations:
          summary: Work outlasts its fixed lease or max_hold
          description: It hangs, or the limit is too low.
      - alert: RedfenceContention
        expr: >-
          sum by (job) (rate(redfence_acquires_total{outcome="timeout"}[15m]))
          > 0.05 * sum by (job) (rate(redfence_acquires_total[15m]))
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: More than 5% of the waits for a lock run out
          description: Compare wait times with hold times. Set this share above your usual level.
