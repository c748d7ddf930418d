# Prometheus alert rules for sr. Each is about a site's fleet as a whole, so a
# failover raises none. The thresholds are a starting point.
groups:
  - name: sr
    rules:
      - alert: SRFlowStalled
        # A flow that no node can run passes from one to the next, so ask whether any node is running it well.
        expr: |
          max by (replicator, stream, worker) (max_over_time(choria_stream_replicator_replicator_unready[1m])) == 1
          unless on (replicator, stream, worker)
          (max_over_time(choria_stream_replicator_replicator_unready[1m]) == 0
            and min_over_time(choria_stream_replicator_replicator_active[1m]) == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Flow {{ $labels.worker }} of {{ $labels.stream }} at {{ $labels.replicator }} is stalled. sr status gives the reason."

      - alert: SRFlowLagging
        expr: max by (replicator, stream, worker) (max_over_time(choria_stream_replicator_replicator_lag_seconds[1m])) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Flow {{ $labels.worker }} of {{ $labels.stream }} at {{ $labels.replicator }} is {{ $value | humanizeDuration }} behind."

      - alert: SRMessagesMissed
        # A process finds most losses as it starts, before its counter has been scraped at 0.
        expr: |
          sum by (replicator, stream, worker) (
            (choria_stream_replicator_replicator_missed_messages unless choria_stream_replicator_replicator_missed_messages offset 15m)
            or increase(choria_stream_replicator_replicator_missed_messages[15m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: "Retention removed messages from {{ $labels.stream }} at {{ $labels.replicator }} before flow {{ $labels.worker }} had copied them."

      - alert: SRTargetDiffers
        # Only the leader knows, so look back over a takeover.
        expr: max by (replicator, stream, worker, target) (max_over_time(choria_stream_replicator_replicator_differing_settings[1m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The target of flow {{ $labels.worker }} of {{ $labels.stream }} at {{ $labels.replicator }} is {{ $labels.target }} than its source. sr status names the settings."

      - alert: SRReplicaConsumersStale
        expr: max by (replicator, stream, worker) (max_over_time(choria_stream_replicator_replicator_consumers_age_seconds[1m])) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The consumers of replica {{ $labels.stream }} at {{ $labels.replicator }} are {{ $value | humanizeDuration }} behind the source's."

      - alert: SRNoLeader
        expr: max by (replicator, election) (choria_stream_replicator_election_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.replicator }} holds the election key {{ $labels.election }}."

      - alert: SRHeartbeatsFailing
        expr: |
          sum by (replicator, subject) (increase(choria_stream_replicator_heartbeat_published_error_count[5m])) > 0
          and
          sum by (replicator, subject) (increase(choria_stream_replicator_heartbeat_published_count[2m])) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Heartbeats of {{ $labels.replicator }} on {{ $labels.subject }} are not being stored."

      - alert: SRAdvisoriesDelayed
        # A busy flow always has some waiting, so ask whether attempts fail too.
        expr: |
          sum by (replicator, stream, worker) (max_over_time(choria_stream_replicator_advisor_pending_messages[1m])) > 0
          and on (replicator, stream)
          sum by (replicator, stream) (increase(choria_stream_replicator_advisor_publish_errors[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Advisories of flow {{ $labels.worker }} of {{ $labels.stream }} at {{ $labels.replicator }} cannot be delivered. The log gives the reason."

      - alert: SRAdvisoriesLost
        expr: |
          sum by (replicator, stream, worker) (
            increase(choria_stream_replicator_advisor_dropped_messages[15m])
            + increase(choria_stream_replicator_advisor_merged_messages[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Flow {{ $labels.worker }} of {{ $labels.stream }} at {{ $labels.replicator }} has given up on some advisories. The log gives the reason."

      - alert: SRSourceRetainsTooMuch
        expr: max by (replicator, stream, worker) (max_over_time(choria_stream_replicator_replicator_lag_bytes[1m])) > 1024 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The source of {{ $labels.stream }} at {{ $labels.replicator }} retains {{ $value | humanize1024 }}B of WAL for flow {{ $labels.worker }}."

      - alert: SRReloadFailed
        expr: choria_stream_replicator_config_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} did not apply its configuration file, and may not start from it."

      - alert: SRSiteSilent
        # With every node gone, no rule above has a series to fire on.
        expr: |
          count by (replicator) (last_over_time(choria_stream_replicator_config_reload_failed[1d]))
          unless count by (replicator) (choria_stream_replicator_config_reload_failed)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.replicator }} answers Prometheus."
