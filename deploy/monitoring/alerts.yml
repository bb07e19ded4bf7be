# Prometheus rules for one cluster. docs/operate/monitoring.md says how to load them.
groups:
  - name: muster
    rules:
      - alert: MusterCoordinatorDown
        # Only the leader serves /metrics, so a standby that is `up == 0` is no fault.
        expr: absent(muster_build_info)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No coordinator answers. Running jobs go on, but none is placed.
      - alert: MusterStoreStalled
        expr: muster_store_stalled == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store takes no changes. Look for a full disk.
      - alert: MusterSlowCommits
        expr: histogram_quantile(0.9, sum by (le) (rate(muster_store_commit_duration_seconds_bucket[10m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A tenth of the commits take over 250 ms. Look at the store's disk or network.
      - alert: MusterCallsFailing
        expr: >-
          sum(rate(muster_rpcs_total{code=~"INTERNAL|UNKNOWN|UNAVAILABLE|DATA_LOSS"}[10m]))
          / sum(rate(muster_rpcs_total[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the calls fail on the coordinator's side. Read its log.
      - alert: MusterNodesDown
        expr: muster_nodes{state="unhealthy"} > 0 or delta(muster_nodes{state="lost"}[1h]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nodes are {{ $labels.state }}. `muster nodes` says why."
      - alert: MusterGpuFaulty
        expr: sum(muster_gpus{state="faulty"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "GPUs out of service for a fault: {{ $value }}. `muster nodes` names them."
      - alert: MusterGpusHeldIdle
        expr: muster_gpu_utilization_ratio < 0.1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Jobs hold {{ $labels.precision }} GPUs and hardly use them."
      - alert: MusterLongQueueWait
        expr: muster_queue_oldest_wait_seconds > 12 * 3600
        labels: {severity: info}
        annotations:
          summary: "A job in queue {{ $labels.queue }} has waited over 12 hours. `muster why` says why."
      - alert: MusterPoolNotGrowing
        expr: muster_pool_wanted_nodes > muster_pool_nodes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has had too few nodes for 30 minutes. Look at its autoscaler."
      - alert: MusterPrecisionEmulated
        expr: sum by (precision) (increase(muster_emulation_warnings_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: "A job computes in {{ $labels.precision }} on devices that emulate it."
      - alert: MusterManyRestarts
        expr: sum by (cause) (increase(muster_job_restarts_total{cause!~"preempted|moved"}[30m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "Jobs keep restarting, with the cause {{ $labels.cause }}."
      - alert: MusterLowGoodput
        # Only once there are enough hours to judge by.
        expr: >-
          sum(increase(muster_useful_rank_seconds_total[1d]))
          / (sum(increase(muster_allocated_rank_seconds_total[1d])) > 24 * 3600) < 0.5
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Over half of a day's device time went into starting, or into work that was lost.
      - alert: MusterWebhookLosingEvents
        expr: sum(increase(muster_webhook_events_total{result!="delivered"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The webhook's receiver has missed events. The coordinator's log says why.
