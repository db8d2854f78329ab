# docs/operations.md gives each alert's first step.
groups:
  - name: jev-serve
    rules:
      - alert: JevDown
        expr: absent(ray_jev_replicas)
        for: 2m
        labels: {severity: page}
        annotations: {summary: No ingress is reporting.}

      # A pool that has scaled to zero has no queue.
      - alert: JevNoEngine
        expr: >-
          (max by (pool) (ray_jev_replicas{role="engine"}) == 0)
          and (sum by (pool) (ray_jev_queue_depth) > 0)
        for: 10m
        labels: {severity: page}
        annotations: {summary: "Calls wait for {{ $labels.pool }}, which has no replica."}

      - alert: JevNoCoordinator
        expr: max(ray_jev_replicas{role="coordinator"}) == 0
        for: 2m
        labels: {severity: ticket}
        annotations: {summary: "No coordinator is running, so uncertain answers are not read again."}

      - alert: JevFailing
        expr: >-
          sum(rate(ray_jev_requests_total{status=~"5.."}[5m]))
          / sum(rate(ray_jev_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations: {summary: Over 1% of requests get a 5xx.}

      - alert: JevOverloaded
        expr: >-
          sum(rate(ray_jev_requests_total{status="429"}[5m]))
          / sum(rate(ray_jev_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: page}
        annotations: {summary: Over 5% of requests get a 429.}

      - alert: JevRereadsLost
        expr: >-
          sum by (pool) (rate(ray_jev_decisions_total{reason=~"shed|failed"}[5m]))
          / sum by (pool) (rate(ray_jev_decisions_total[5m])) > 0.05
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Over 5% of the answers of {{ $labels.pool }} lose their re-reads."}

      - alert: JevSlow
        expr: >-
          histogram_quantile(0.95,
            sum by (le, pool) (rate(ray_jev_latency_seconds_bucket{stage="total"}[5m]))) > 5
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "One decision in 20 on {{ $labels.pool }} takes over 5 seconds."}

      - alert: JevOffLabel
        expr: >-
          sum by (pool) (rate(ray_jev_label_mass_sum[15m]))
          / sum by (pool) (rate(ray_jev_label_mass_count[15m])) < 0.5
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.pool }} puts under half its probability on the labels."}

      - alert: JevStoreDown
        expr: min(ray_jev_store_up) == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "The store does not answer, so tasks cannot be loaded or changed."}

      - alert: JevTaskDrift
        expr: max by (kind) (ray_jev_tasks_drifting) > 0
        labels: {severity: ticket}
        annotations: {summary: "A task has drifted ({{ $labels.kind }}); `jev-serve tasks` names it."}

      - alert: JevRecordsDropped
        expr: sum(rate(ray_jev_records_total{outcome="dropped"}[5m])) > 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "Decisions are being dropped before they reach the store."}
