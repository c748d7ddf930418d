# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: a leader stalls beside a ready standby, and recovers
    interval: 30s
    input_series:
      - series: 'choria_stream_replicator_replicator_unready{replicator="EAST", stream="ORDERS", worker="EAST", instance="a"}'
        values: 0x4 1x10 0x10
      - series: 'choria_stream_replicator_replicator_active{replicator="EAST", stream="ORDERS", worker="EAST", instance="a"}'
        values: 1x26
      - series: 'choria_stream_replicator_replicator_unready{replicator="EAST", stream="ORDERS", worker="EAST", instance="b"}'
        values: 0x26
      - series: 'choria_stream_replicator_replicator_active{replicator="EAST", stream="ORDERS", worker="EAST", instance="b"}'
        values: 0x26
    alert_rule_test:
      - {eval_time: 3m, alertname: SRFlowStalled, exp_alerts: []}
      - eval_time: 6m
        alertname: SRFlowStalled
        exp_alerts:
          - exp_labels: {severity: critical, replicator: EAST, stream: ORDERS, worker: EAST}
            exp_annotations: {summary: "Flow EAST of ORDERS at EAST is stalled. sr status gives the reason."}
      - {eval_time: 12m, alertname: SRFlowStalled, exp_alerts: []}

  - name: a flow that no node can run passes back and forth
    interval: 30s
    input_series:
      - series: 'choria_stream_replicator_replicator_unready{replicator="EAST", stream="ORDERS", worker="EAST", instance="a"}'
        values: 1 0 0 1 0 0 1 0 0
      - series: 'choria_stream_replicator_replicator_active{replicator="EAST", stream="ORDERS", worker="EAST", instance="a"}'
        values: 1 1 0 1 1 0 1 1 0
      - series: 'choria_stream_replicator_replicator_unready{replicator="EAST", stream="ORDERS", worker="EAST", instance="b"}'
        values: 0 0 1 0 0 1 0 0 1
      - series: 'choria_stream_replicator_replicator_active{replicator="EAST", stream="ORDERS", worker="EAST", instance="b"}'
        values: 0 0 1 0 0 1 0 0 1
    alert_rule_test:
      - eval_time: 4m
        alertname: SRFlowStalled
        exp_alerts:
          - exp_labels: {severity: critical, replicator: EAST, stream: ORDERS, worker: EAST}
            exp_annotations: {summary: "Flow EAST of ORDERS at EAST is stalled. sr status gives the reason."}

  - name: a node in trouble has been replaced
    interval: 30s
    input_series:
      - series: 'choria_stream_replicator_replicator_unready{replicator="EAST", stream="ORDERS", worker="EAST", instance="a"}'
        values: 1x20
      - series: 'choria_stream_replicator_replicator_active{replicator="EAST", stream="ORDERS", worker="EAST", instance="a"}'
        values: 1 0x19
      - series: 'choria_stream_replicator_replicator_unready{replicator="EAST", stream="ORDERS", worker="EAST", instance="b"}'
        values: 0x20
      - series: 'choria_stream_replicator_replicator_active{replicator="EAST", stream="ORDERS", worker="EAST", instance="b"}'
        values: 0 1x19
    alert_rule_test:
      - {eval_time: 3m, alertname: SRFlowStalled, exp_alerts: []}
      - {eval_time: 8m, alertname: SRFlowStalled, exp_alerts: []}

  - name: lag and retained WAL grow
    interval: 30s
    input_series:
      - series: 'choria_stream_replicator_replicator_lag_seconds{replicator="EAST", stream="ORDERS", worker="EAST", instance="a"}'
        values: 0+30x30
      - series: 'choria_stream_replicator_replicator_lag_seconds{replicator="EAST", stream="ORDERS", worker="EAST", instance="b"}'
        values: 0x30
      - series: 'choria_stream_replicator_replicator_lag_bytes{replicator="EAST", stream="ORDERS", worker="EAST", instance="a"}'
        values: 0+134217728x30
    alert_rule_test:
      - {eval_time: 9m, alertname: SRFlowLagging, exp_alerts: []}
      - eval_time: 12m
        alertname: SRFlowLagging
        exp_alerts:
          - exp_labels: {severity: warning, replicator: EAST, stream: ORDERS, worker: EAST}
            exp_annotations: {summary: "Flow EAST of ORDERS at EAST is 12m 0s behind."}
      - {eval_time: 8m, alertname: SRSourceRetainsTooMuch, exp_alerts: []}
      - eval_time: 12m
        alertname: SRSourceRetainsTooMuch
        exp_alerts:
          - exp_labels: {severity: warning, replicator: EAST, stream: ORDERS, worker: EAST}
            exp_annotations: {summary: "The source of ORDERS at EAST retains 3GiB of WAL for flow EAST."}

  - name: messages are missed while it runs
    interval: 30s
    input_series:
      - series: 'choria_stream_replicator_replicator_missed_messages{replicator="EAST", stream="ORDERS", worker="EAST", instance="a"}'
        values: 0x40 7x50
    alert_rule_test:
      - {eval_time: 19m, alertname: SRMessagesMissed, exp_alerts: []}
      - eval_time: 22m
        alertname: SRMessagesMissed
        exp_alerts:
          - exp_labels: {severity: critical, replicator: EAST, stream: ORDERS, worker: EAST}
            exp_annotations: {summary: "Retention removed messages from ORDERS at EAST before flow EAST had copied them."}
      - {eval_time: 40m, alertname: SRMessagesMissed, exp_alerts: []}

  - name: messages are missed before its first scrape
    interval: 30s
    input_series:
      - series: 'choria_stream_replicator_replicator_missed_messages{replicator="EAST", stream="ORDERS", worker="EAST", instance="a"}'
        values: 7x50
    alert_rule_test:
      - eval_time: 1m
        alertname: SRMessagesMissed
        exp_alerts:
          - exp_labels: {severity: critical, replicator: EAST, stream: ORDERS, worker: EAST}
            exp_annotations: {summary: "Retention removed messages from ORDERS at EAST before flow EAST had copied them."}
      - {eval_time: 20m, alertname: SRMessagesMissed, exp_alerts: []}

  - name: a failover, and then no leader
    interval: 30s
    input_series:
      - series: 'choria_stream_replicator_election_leader{replicator="EAST", election="SR_EAST_ORDERS", identity="a"}'
        values: 1 1 0x18
      - series: 'choria_stream_replicator_election_leader{replicator="EAST", election="SR_EAST_ORDERS", identity="b"}'
        values: 0 0 0 1x6 0x10
    alert_rule_test:
      - {eval_time: 2m, alertname: SRNoLeader, exp_alerts: []}
      - eval_time: 7m
        alertname: SRNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, replicator: EAST, election: SR_EAST_ORDERS}
            exp_annotations: {summary: "No node of EAST holds the election key SR_EAST_ORDERS."}

  - name: one heartbeat fails, and later all do
    interval: 30s
    input_series:
      - series: 'choria_stream_replicator_heartbeat_published_count{replicator="EAST", subject="beat"}'
        values: 0+3x12 36x12
      - series: 'choria_stream_replicator_heartbeat_published_error_count{replicator="EAST", subject="beat"}'
        values: 0 0 1x10 4+3x12
    alert_rule_test:
      - {eval_time: 4m, alertname: SRHeartbeatsFailing, exp_alerts: []}
      - eval_time: 10m
        alertname: SRHeartbeatsFailing
        exp_alerts:
          - exp_labels: {severity: warning, replicator: EAST, subject: beat}
            exp_annotations: {summary: "Heartbeats of EAST on beat are not being stored."}

  - name: a reload fails, and the nodes go one after the other
    interval: 30s
    input_series:
      - series: 'choria_stream_replicator_config_reload_failed{replicator="EAST", instance="a"}'
        values: 1x14 stale
      - series: 'choria_stream_replicator_config_reload_failed{replicator="EAST", instance="b"}'
        values: 0x24 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: SRReloadFailed, exp_alerts: []}
      - eval_time: 6m
        alertname: SRReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, replicator: EAST, instance: a}
            exp_annotations: {summary: "a did not apply its configuration file, and may not start from it."}
      - {eval_time: 11m, alertname: SRSiteSilent, exp_alerts: []}
      - eval_time: 16m
        alertname: SRSiteSilent
        exp_alerts:
          - exp_labels: {severity: critical, replicator: EAST}
            exp_annotations: {summary: "No node of EAST answers Prometheus."}

  - name: advisories wait behind one fault and then a lasting one, and some are given up
    interval: 30s
    input_series:
      - series: 'choria_stream_replicator_advisor_pending_messages{replicator="EAST", stream="REPORTS", worker="EAST"}'
        values: 7x50
      - series: 'choria_stream_replicator_advisor_publish_errors{replicator="EAST", stream="REPORTS", advisory="new"}'
        values: 0 1x19 16+15x30
      - series: 'choria_stream_replicator_advisor_dropped_messages{replicator="EAST", stream="REPORTS", worker="EAST"}'
        values: 0x50
      - series: 'choria_stream_replicator_advisor_merged_messages{replicator="EAST", stream="REPORTS", worker="EAST"}'
        values: 0x40 900x10
    alert_rule_test:
      - {eval_time: 9m, alertname: SRAdvisoriesDelayed, exp_alerts: []}
      - eval_time: 17m
        alertname: SRAdvisoriesDelayed
        exp_alerts:
          - exp_labels: {severity: warning, replicator: EAST, stream: REPORTS, worker: EAST}
            exp_annotations: {summary: "Advisories of flow EAST of REPORTS at EAST cannot be delivered. The log gives the reason."}
      - {eval_time: 17m, alertname: SRAdvisoriesLost, exp_alerts: []}
      - eval_time: 22m
        alertname: SRAdvisoriesLost
        exp_alerts:
          - exp_labels: {severity: warning, replicator: EAST, stream: REPORTS, worker: EAST}
            exp_annotations: {summary: "Flow EAST of REPORTS at EAST has given up on some advisories. The log gives the reason."}

  - name: a target is briefly wider, and narrower across a takeover until it is edited
    interval: 30s
    input_series:
      - series: 'choria_stream_replicator_replicator_differing_settings{replicator="EAST", stream="ORDERS", worker="EAST", target="wider", instance="a"}'
        values: 1x3 0x20
      - series: 'choria_stream_replicator_replicator_differing_settings{replicator="EAST", stream="ORDERS", worker="EAST", target="narrower", instance="a"}'
        values: 1x5 0x18
      - series: 'choria_stream_replicator_replicator_differing_settings{replicator="EAST", stream="ORDERS", worker="EAST", target="narrower", instance="b"}'
        values: 0x6 1x9 0x7
    alert_rule_test:
      - {eval_time: 4m, alertname: SRTargetDiffers, exp_alerts: []}
      - eval_time: 6m
        alertname: SRTargetDiffers
        exp_alerts:
          - exp_labels: {severity: warning, replicator: EAST, stream: ORDERS, worker: EAST, target: narrower}
            exp_annotations: {summary: "The target of flow EAST of ORDERS at EAST is narrower than its source. sr status names the settings."}
      - {eval_time: 10m, alertname: SRTargetDiffers, exp_alerts: []}

  - name: a replica's consumers fall behind briefly, and then for good
    interval: 30s
    input_series:
      - series: 'choria_stream_replicator_replicator_consumers_age_seconds{replicator="DR", stream="ORDERS", worker="DR"}'
        values: 2 40 70 2x7 120x20
    alert_rule_test:
      - {eval_time: 6m, alertname: SRReplicaConsumersStale, exp_alerts: []}
      - eval_time: 12m
        alertname: SRReplicaConsumersStale
        exp_alerts:
          - exp_labels: {severity: warning, replicator: DR, stream: ORDERS, worker: DR}
            exp_annotations: {summary: "The consumers of replica ORDERS at DR are 2m 0s behind the source's."}
