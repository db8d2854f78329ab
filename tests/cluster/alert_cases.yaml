# Each series is sound for 20 minutes, then goes wrong.
rule_files: [../../cluster/prometheus/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: 'ray_jev_replicas{pool="p"}'
        values: 1x20
    alert_rule_test:
      - {alertname: JevDown, eval_time: 20m, exp_alerts: []}
      - alertname: JevDown
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "No ingress is reporting."}
  - interval: 1m
    input_series:
      - series: 'ray_jev_replicas{role="engine",pool="p"}'
        values: 0x60
      - series: 'ray_jev_queue_depth{pool="p"}'
        values: 0x20 3x40
    alert_rule_test:
      - {alertname: JevNoEngine, eval_time: 20m, exp_alerts: []}
      - alertname: JevNoEngine
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: page, pool: p}
            exp_annotations: {summary: "Calls wait for p, which has no replica."}
  - interval: 1m
    input_series:
      - series: 'ray_jev_requests_total{status="200"}'
        values: 0+100x60
      - series: 'ray_jev_requests_total{status="503"}'
        values: 0+0.5x20 12+2x40
    alert_rule_test:
      - {alertname: JevFailing, eval_time: 20m, exp_alerts: []}
      - alertname: JevFailing
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "Over 1% of requests get a 5xx."}
  - interval: 1m
    input_series:
      - series: 'ray_jev_requests_total{status="200"}'
        values: 0+100x60
      - series: 'ray_jev_requests_total{status="429"}'
        values: 0+4x20 90+10x40
    alert_rule_test:
      - {alertname: JevOverloaded, eval_time: 20m, exp_alerts: []}
      - alertname: JevOverloaded
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "Over 5% of requests get a 429."}
  - interval: 1m
    input_series:
      - series: 'ray_jev_decisions_total{pool="p",reason="off"}'
        values: 0+100x60
      - series: 'ray_jev_decisions_total{pool="p",reason="shed"}'
        values: 0+4x20 90+10x40
    alert_rule_test:
      - {alertname: JevRereadsLost, eval_time: 20m, exp_alerts: []}
      - alertname: JevRereadsLost
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: ticket, pool: p}
            exp_annotations: {summary: "Over 5% of the answers of p lose their re-reads."}
  - interval: 1m
    input_series:
      - series: 'ray_jev_latency_seconds_bucket{pool="p",stage="total",le="5"}'
        values: 0+99x20 2060+80x40
      - series: 'ray_jev_latency_seconds_bucket{pool="p",stage="total",le="10"}'
        values: 0+100x60
      - series: 'ray_jev_latency_seconds_bucket{pool="p",stage="total",le="+Inf"}'
        values: 0+100x60
    alert_rule_test:
      - {alertname: JevSlow, eval_time: 20m, exp_alerts: []}
      - alertname: JevSlow
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: ticket, pool: p}
            exp_annotations: {summary: "One decision in 20 on p takes over 5 seconds."}
  - interval: 1m
    input_series:
      - series: 'ray_jev_label_mass_count{pool="p"}'
        values: 0+100x60
      - series: 'ray_jev_label_mass_sum{pool="p"}'
        values: 0+90x20 1840+40x40
    alert_rule_test:
      - {alertname: JevOffLabel, eval_time: 20m, exp_alerts: []}
      - alertname: JevOffLabel
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: ticket, pool: p}
            exp_annotations: {summary: "p puts under half its probability on the labels."}
  - interval: 1m
    input_series:
      - series: ray_jev_store_up
        values: 1x20 0x40
    alert_rule_test:
      - {alertname: JevStoreDown, eval_time: 20m, exp_alerts: []}
      - alertname: JevStoreDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "The store does not answer, so tasks cannot be loaded or changed."}
  - interval: 1m
    input_series:
      - series: 'ray_jev_replicas{role="coordinator",pool="all"}'
        values: 1x20 0x40
    alert_rule_test:
      - {alertname: JevNoCoordinator, eval_time: 20m, exp_alerts: []}
      - alertname: JevNoCoordinator
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "No coordinator is running, so uncertain answers are not read again."}
  - interval: 1m
    input_series:
      - series: 'ray_jev_tasks_drifting{kind="error"}'
        values: 0x20 1x40
      - series: 'ray_jev_records_total{outcome="dropped"}'
        values: 0x20 0+5x40
    alert_rule_test:
      - {alertname: JevTaskDrift, eval_time: 20m, exp_alerts: []}
      - alertname: JevTaskDrift
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: ticket, kind: error}
            exp_annotations: {summary: "A task has drifted (error); `jev-serve tasks` names it."}
      - {alertname: JevRecordsDropped, eval_time: 20m, exp_alerts: []}
      - alertname: JevRecordsDropped
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "Decisions are being dropped before they reach the store."}
