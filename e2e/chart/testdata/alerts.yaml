# promtool's unit tests of the chart's alerts, rendered for the namespace ops.
rule_files: [rules.json]
evaluation_interval: 1m
tests:
  - name: a handover is quiet, and standbys alone are not
    interval: 1m
    input_series:
      - {series: 'node_recycler_leader{namespace="ops", pod="a"}', values: 1x5 0x40}
      - {series: 'node_recycler_leader{namespace="ops", pod="b"}', values: 0x7 1x12 0x25}
      - {series: 'node_recycler_leader{namespace="other"}', values: 1x45}
    alert_rule_test:
      - {eval_time: 7m, alertname: NodeRecyclerNoLeader, exp_alerts: []}
      - {eval_time: 24m, alertname: NodeRecyclerNoLeader, exp_alerts: []}
      - eval_time: 27m
        alertname: NodeRecyclerNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops}
            exp_annotations:
              summary: No node-recycler is leading, so no node is being drained.
              description: Look at its pods, and whether Prometheus can scrape them.

  - name: no pod at all
    interval: 1m
    input_series:
      - {series: 'node_recycler_leader{namespace="ops", pod="a"}', values: 1x5 stale}
    alert_rule_test:
      - eval_time: 12m
        alertname: NodeRecyclerNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops}
            exp_annotations:
              summary: No node-recycler is leading, so no node is being drained.
              description: Look at its pods, and whether Prometheus can scrape them.

  - name: a missed window, across a change of leader
    interval: 1m
    input_series:
      - {series: 'node_recycler_missed_window_nodes{namespace="ops", pool="batch", pod="a"}', values: 0 3x1 stale}
      - {series: 'node_recycler_missed_window_nodes{namespace="ops", pool="batch", pod="b"}', values: _ _ _ 3x40 0x5}
      - {series: 'node_recycler_missed_window_nodes{namespace="ops", pool="web", pod="b"}', values: 0x50}
    alert_rule_test:
      - {eval_time: 5m, alertname: NodeRecyclerMissedWindow, exp_alerts: []}
      - eval_time: 6m
        alertname: NodeRecyclerMissedWindow
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: batch}
            exp_annotations:
              summary: The cloud will take nodes before a window lets them be drained.
              description: '3 in pool "batch". "node-recycler plan" names them.'
      - {eval_time: 45m, alertname: NodeRecyclerMissedWindow, exp_alerts: []}

  - name: a late replacement
    interval: 1m
    input_series:
      - {series: 'node_recycler_replacements_late{namespace="ops", pool="batch", pod="a"}', values: 0 2x1 stale}
      - {series: 'node_recycler_replacements_late{namespace="ops", pool="batch", pod="b"}', values: _ _ _ 2x40 0x5}
      - {series: 'node_recycler_replacements_late{namespace="ops", pool="web", pod="b"}', values: 0x50}
    alert_rule_test:
      - {eval_time: 2m, alertname: NodeRecyclerReplacementLate, exp_alerts: []}
      - eval_time: 3m
        alertname: NodeRecyclerReplacementLate
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops, pool: batch}
            exp_annotations:
              summary: A deleted VM has not been replaced, so its pool's recycling has halted.
              description: '2 late in pool "batch". Look at its instance group.'
      - {eval_time: 45m, alertname: NodeRecyclerReplacementLate, exp_alerts: []}

  - name: blocked repair
    interval: 1m
    input_series:
      - {series: 'node_recycler_repair_blocked{namespace="ops", pool="batch", pod="a"}', values: 0 1x1 stale}
      - {series: 'node_recycler_repair_blocked{namespace="ops", pool="batch", pod="b"}', values: _ _ _ 1x40 0x5}
      - {series: 'node_recycler_repair_blocked{namespace="ops", pool="web", pod="b"}', values: 0x50}
    alert_rule_test:
      - {eval_time: 5m, alertname: NodeRecyclerRepairBlocked, exp_alerts: []}
      - eval_time: 6m
        alertname: NodeRecyclerRepairBlocked
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops, pool: batch}
            exp_annotations:
              summary: Too many nodes are unhealthy for repair to be safe.
              description: Nothing is being repaired in pool "batch". Look for a common cause.
      - {eval_time: 45m, alertname: NodeRecyclerRepairBlocked, exp_alerts: []}

  - name: an overbooked pool
    interval: 1m
    input_series:
      - {series: 'node_recycler_pool_overbooked{namespace="ops", pool="batch", pod="a"}', values: 0 1x1 stale}
      - {series: 'node_recycler_pool_overbooked{namespace="ops", pool="batch", pod="b"}', values: _ _ _ 1x40 0x5}
      - {series: 'node_recycler_pool_overbooked{namespace="ops", pool="web", pod="b"}', values: 0x50}
    alert_rule_test:
      - {eval_time: 30m, alertname: NodeRecyclerPoolOverbooked, exp_alerts: []}
      - eval_time: 31m
        alertname: NodeRecyclerPoolOverbooked
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: batch}
            exp_annotations:
              summary: A pool has more nodes than its windows and budget have room for.
              description: '"node-recycler plan" says what to change for pool "batch".'
      - {eval_time: 45m, alertname: NodeRecyclerPoolOverbooked, exp_alerts: []}

  - name: a retirement is stuck across phases, and one that waits is not
    interval: 1m
    input_series:
      - {series: 'node_recycler_retirement_started_timestamp_seconds{namespace="ops", pool="batch", node="slow", phase="draining"}', values: 0x32 stale}
      - {series: 'node_recycler_retirement_started_timestamp_seconds{namespace="ops", pool="batch", node="slow", phase="releasing"}', values: _x33 0x20}
      - {series: 'node_recycler_retirement_started_timestamp_seconds{namespace="ops", pool="batch", node="patient", phase="waiting"}', values: 0x60}
      - {series: 'node_recycler_retirement_started_timestamp_seconds{namespace="ops", pool="batch", node="recent", phase="draining"}', values: _x30 1800x20}
    alert_rule_test:
      - {eval_time: 35m, alertname: NodeRecyclerRetirementStuck, exp_alerts: []}
      - eval_time: 37m
        alertname: NodeRecyclerRetirementStuck
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: batch, node: slow}
            exp_annotations:
              summary: A retirement is taking too long.
              description: '"kubectl describe node slow" says what holds it up.'

  - name: denied requests
    interval: 1m
    input_series:
      - {series: 'node_recycler_api_requests_total{namespace="ops", api="gce", result="ok"}', values: 0+1x40}
      - {series: 'node_recycler_api_requests_total{namespace="ops", api="gce", result="denied"}', values: 0+1x40}
    alert_rule_test:
      - {eval_time: 11m, alertname: NodeRecyclerCloudErrors, exp_alerts: []}
      - eval_time: 20m
        alertname: NodeRecyclerCloudErrors
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, api: gce}
            exp_annotations:
              summary: Requests to the cloud keep failing.
              description: More than a quarter of those to gce fail. Run "node-recycler check" in its pod.

  - name: one failure, a small share, and the Kubernetes API
    interval: 1m
    input_series:
      - {series: 'node_recycler_api_requests_total{namespace="ops", api="gce", result="error"}', values: 0x5 1x40}
      - {series: 'node_recycler_api_requests_total{namespace="ops", api="aws", result="ok"}', values: 0+100x45}
      - {series: 'node_recycler_api_requests_total{namespace="ops", api="aws", result="rate_limited"}', values: 0+5x45}
      - {series: 'node_recycler_api_requests_total{namespace="ops", api="kubernetes", result="error"}', values: 0+9x45}
    alert_rule_test:
      - {eval_time: 20m, alertname: NodeRecyclerCloudErrors, exp_alerts: []}
      - {eval_time: 34m, alertname: NodeRecyclerCloudErrors, exp_alerts: []}

  - name: a pause of over six hours, until it is lifted
    interval: 1m
    input_series:
      - {series: 'node_recycler_paused{namespace="ops"}', values: 0 1x370 0x10}
      - {series: 'node_recycler_paused_since_timestamp_seconds{namespace="ops"}', values: _ 60x380}
    alert_rule_test:
      - {eval_time: 6h, alertname: NodeRecyclerPauseForgotten, exp_alerts: []}
      - eval_time: 6h5m
        alertname: NodeRecyclerPauseForgotten
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops}
            exp_annotations:
              summary: node-recycler has been paused for a long time, and nodes go on expiring.
              description: If the reason has passed, run "node-recycler resume".
      - {eval_time: 6h15m, alertname: NodeRecyclerPauseForgotten, exp_alerts: []}
