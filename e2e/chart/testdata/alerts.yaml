# promtool's unit tests of the chart's alerts, rendered for the namespace ops, with agents in the namespace agents.
# "stale" is how Prometheus ends the series of a pod that has gone.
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
      - {eval_time: 34m, alertname: NodeRecyclerNoLeader, exp_alerts: []}
      - eval_time: 37m
        alertname: NodeRecyclerNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops}
            exp_annotations:
              summary: No node-recycler is leading, so no node is being drained.
              description: Look at its pods, and whether Prometheus can scrape them.
              runbook_url: docs/alerts.md#noderecyclernoleader

  - name: no pod at all
    interval: 1m
    input_series:
      - {series: 'node_recycler_leader{namespace="ops", pod="a"}', values: 1x5 stale}
    alert_rule_test:
      - eval_time: 22m
        alertname: NodeRecyclerNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops}
            exp_annotations:
              summary: No node-recycler is leading, so no node is being drained.
              description: Look at its pods, and whether Prometheus can scrape them.
              runbook_url: docs/alerts.md#noderecyclernoleader

  - name: a missed window, across two minutes with no leader
    interval: 1m
    input_series:
      - {series: 'node_recycler_missed_window_nodes{namespace="ops", pool="batch", pod="a"}', values: 0 3x1 stale}
      - {series: 'node_recycler_missed_window_nodes{namespace="ops", pool="batch", pod="b"}', values: _x5 3x38 0x5}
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
              runbook_url: docs/alerts.md#noderecyclermissedwindow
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
          - exp_labels: {severity: warning, namespace: ops, pool: batch}
            exp_annotations:
              summary: A deleted VM has not been replaced, so its pool's recycling has halted.
              description: '2 late in pool "batch". Look at its instance group.'
              runbook_url: docs/alerts.md#noderecyclerreplacementlate
      - {eval_time: 45m, alertname: NodeRecyclerReplacementLate, exp_alerts: []}

  - name: blocked repair
    interval: 1m
    input_series:
      - {series: 'node_recycler_repair_blocked{namespace="ops", pool="batch", pod="a"}', values: 0 1x1 stale}
      - {series: 'node_recycler_repair_blocked{namespace="ops", pool="batch", pod="b"}', values: _x5 1x38 0x5}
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
              runbook_url: docs/alerts.md#noderecyclerrepairblocked
      - {eval_time: 45m, alertname: NodeRecyclerRepairBlocked, exp_alerts: []}

  - name: an overbooked pool
    interval: 1m
    input_series:
      - {series: 'node_recycler_pool_overbooked{namespace="ops", pool="batch", pod="a"}', values: 0 1x1 stale}
      - {series: 'node_recycler_pool_overbooked{namespace="ops", pool="batch", pod="b"}', values: _x5 1x38 0x5}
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
              runbook_url: docs/alerts.md#noderecyclerpooloverbooked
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
              runbook_url: docs/alerts.md#noderecyclerretirementstuck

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
              runbook_url: docs/alerts.md#noderecyclerclouderrors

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
      - {series: 'node_recycler_paused_since_timestamp_seconds{namespace="ops"}', values: _ 60x370 stale}
    alert_rule_test:
      - {eval_time: 6h, alertname: NodeRecyclerPauseForgotten, exp_alerts: []}
      - eval_time: 6h5m
        alertname: NodeRecyclerPauseForgotten
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops}
            exp_annotations:
              summary: node-recycler has been paused for a long time, and nodes go on expiring.
              description: If the reason has passed, run "node-recycler resume".
              runbook_url: docs/alerts.md#noderecyclerpauseforgotten
      - {eval_time: 6h15m, alertname: NodeRecyclerPauseForgotten, exp_alerts: []}

  - name: the pause of one pool, across two minutes with no leader
    interval: 1m
    input_series:
      - {series: 'node_recycler_pool_paused_since_timestamp_seconds{namespace="ops", pool="db", pod="a"}', values: 0x363 stale}
      - {series: 'node_recycler_pool_paused_since_timestamp_seconds{namespace="ops", pool="db", pod="b"}', values: _x366 0x4 stale}
      - {series: 'node_recycler_pool_paused_since_timestamp_seconds{namespace="ops", pool="web", pod="b"}', values: _x366 21900x10}
    alert_rule_test:
      - {eval_time: 6h, alertname: NodeRecyclerPauseForgotten, exp_alerts: []}
      - {eval_time: 6h15m, alertname: NodeRecyclerPauseForgotten, exp_alerts: []}
      - eval_time: 6h5m
        alertname: NodeRecyclerPauseForgotten
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: db}
            exp_annotations:
              summary: node-recycler has been paused for a long time, and nodes go on expiring.
              description: 'If the reason has passed, run "node-recycler resume --pool db".'
              runbook_url: docs/alerts.md#noderecyclerpauseforgotten

  - name: an override fires once, also after a change of leader, and again for the next override on that node
    interval: 1m
    input_series:
      - {series: 'node_recycler_leader{namespace="ops", pod="a"}', values: 1x5 stale}
      - {series: 'node_recycler_pod_disrupted_timestamp_seconds{namespace="ops", pool="db", node="n", reason="BudgetOverridden", pod="a"}', values: _x50 60x10 stale}
      - {series: 'node_recycler_pod_disrupted_timestamp_seconds{namespace="ops", pool="db", node="n", reason="BudgetOverridden", pod="b"}', values: _x63 60x56 4500x20}
      - {series: 'node_recycler_pod_disrupted_timestamp_seconds{namespace="ops", pool="db", node="n", reason="NoRoom", pod="b"}', values: _x90 60x50}
      - {series: 'node_recycler_warnings_total{namespace="ops", reason="BudgetOverridden", pod="a"}', values: 0x48 1x11 stale}
    alert_rule_test:
      - {eval_time: 50m, alertname: NodeRecyclerPDBOverridden, exp_alerts: []}
      - {eval_time: 82m, alertname: NodeRecyclerPDBOverridden, exp_alerts: []}
      - {eval_time: 92m, alertname: NodeRecyclerPDBOverridden, exp_alerts: []}
      - {eval_time: 119m, alertname: NodeRecyclerPDBOverridden, exp_alerts: []}
      - eval_time: 52m
        alertname: NodeRecyclerPDBOverridden
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: db, node: "n"}
            exp_annotations:
              summary: A pod was deleted although its PodDisruptionBudget did not allow that.
              description: '"node-recycler history --node n" names the pod and the PDB.'
              runbook_url: docs/alerts.md#noderecyclerpdboverridden
      - eval_time: 62m
        alertname: NodeRecyclerPDBOverridden
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: db, node: "n"}
            exp_annotations:
              summary: A pod was deleted although its PodDisruptionBudget did not allow that.
              description: '"node-recycler history --node n" names the pod and the PDB.'
              runbook_url: docs/alerts.md#noderecyclerpdboverridden
      - eval_time: 123m
        alertname: NodeRecyclerPDBOverridden
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: db, node: "n"}
            exp_annotations:
              summary: A pod was deleted although its PodDisruptionBudget did not allow that.
              description: '"node-recycler history --node n" names the pod and the PDB.'
              runbook_url: docs/alerts.md#noderecyclerpdboverridden

  - name: an override that only the counter shows, from its first scrape
    interval: 1m
    input_series:
      - {series: 'node_recycler_leader{namespace="ops", pod="a"}', values: 1x5 stale}
      - {series: 'node_recycler_warnings_total{namespace="ops", reason="BudgetOverridden", pod="b"}', values: _x45 1x40}
    alert_rule_test:
      - eval_time: 48m
        alertname: NodeRecyclerPDBOverridden
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops}
            exp_annotations:
              summary: A pod was deleted although its PodDisruptionBudget did not allow that.
              description: '"node-recycler history" names the pod and the PDB.'
              runbook_url: docs/alerts.md#noderecyclerpdboverridden
      - {eval_time: 65m, alertname: NodeRecyclerPDBOverridden, exp_alerts: []}

  - name: a new Prometheus reports no event from before its start, but one after it
    interval: 1m
    input_series:
      - {series: 'node_recycler_leader{namespace="ops", pod="standby"}', values: 0x60}
      - {series: 'node_recycler_leader{namespace="ops", pod="a"}', values: _ 1x59}
      - {series: 'node_recycler_pod_disrupted_timestamp_seconds{namespace="ops", pool="db", node="n", reason="BudgetOverridden", pod="a"}', values: _ 60x59}
      - {series: 'node_recycler_warnings_total{namespace="ops", reason="BudgetOverridden", pod="a"}', values: _ 1x8 2x50}
      - {series: 'node_recycler_warnings_total{namespace="ops", reason="NoRoom", pod="a"}', values: _ 1x59}
      - {series: 'node_recycler_nodes_lost_total{namespace="ops", pool="db", pod="a"}', values: _ 1x59}
    alert_rule_test:
      - {eval_time: 5m, alertname: NodeRecyclerPDBOverridden, exp_alerts: []}
      - {eval_time: 30m, alertname: NodeRecyclerPDBOverridden, exp_alerts: []}
      - {eval_time: 36m, alertname: NodeRecyclerPDBOverridden, exp_alerts: []}
      - {eval_time: 5m, alertname: NodeRecyclerNodeLost, exp_alerts: []}
      - {eval_time: 30m, alertname: NodeRecyclerNodeLost, exp_alerts: []}
      - {eval_time: 36m, alertname: NodeRecyclerNodeLost, exp_alerts: []}
      - {eval_time: 5m, alertname: NodeRecyclerNoRoom, exp_alerts: []}
      - {eval_time: 30m, alertname: NodeRecyclerNoRoom, exp_alerts: []}
      - {eval_time: 36m, alertname: NodeRecyclerNoRoom, exp_alerts: []}
      - eval_time: 13m
        alertname: NodeRecyclerPDBOverridden
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops}
            exp_annotations:
              summary: A pod was deleted although its PodDisruptionBudget did not allow that.
              description: '"node-recycler history" names the pod and the PDB.'
              runbook_url: docs/alerts.md#noderecyclerpdboverridden

  - name: nodes at risk across two minutes with no leader, apart from those that miss their window
    interval: 1m
    input_series:
      - {series: 'node_recycler_at_risk_nodes{namespace="ops", pool="db", pod="a"}', values: 0 3x1 stale}
      - {series: 'node_recycler_missed_window_nodes{namespace="ops", pool="db", pod="a"}', values: 0 1x1 stale}
      - {series: 'node_recycler_at_risk_nodes{namespace="ops", pool="db", pod="b"}', values: _x5 3x10 1x5}
      - {series: 'node_recycler_missed_window_nodes{namespace="ops", pool="db", pod="b"}', values: _x5 1x16}
      - {series: 'node_recycler_at_risk_nodes{namespace="ops", pool="web", pod="b"}', values: 0 4x2 0x20}
      - {series: 'node_recycler_missed_window_nodes{namespace="ops", pool="web", pod="b"}', values: 0x24}
    alert_rule_test:
      - {eval_time: 5m, alertname: NodeRecyclerNodeAtRisk, exp_alerts: []}
      - {eval_time: 17m, alertname: NodeRecyclerNodeAtRisk, exp_alerts: []}
      - eval_time: 6m
        alertname: NodeRecyclerNodeAtRisk
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: db}
            exp_annotations:
              summary: The cloud is expected to take nodes before they are drained.
              description: '2 in pool "db". "node-recycler plan" names them, and the cause.'
              runbook_url: docs/alerts.md#noderecyclernodeatrisk

  - name: the first loss, a loss before the first scrape of a leader that then stops, and a loss after a restart
    interval: 1m
    input_series:
      - {series: 'node_recycler_leader{namespace="ops", pod="a"}', values: 1x5 stale}
      - {series: 'node_recycler_nodes_lost_total{namespace="ops", pool="db", pod="a"}', values: 0x39 1x130 0 1x20}
      - {series: 'node_recycler_nodes_lost_total{namespace="ops", pool="web", pod="b"}', values: _x100 1 stale}
    alert_rule_test:
      - {eval_time: 39m, alertname: NodeRecyclerNodeLost, exp_alerts: []}
      - {eval_time: 75m, alertname: NodeRecyclerNodeLost, exp_alerts: []}
      - {eval_time: 135m, alertname: NodeRecyclerNodeLost, exp_alerts: []}
      - eval_time: 40m
        alertname: NodeRecyclerNodeLost
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: db}
            exp_annotations:
              summary: The cloud has taken a node before it was drained.
              description: '"node-recycler history" names the node of pool "db".'
              runbook_url: docs/alerts.md#noderecyclernodelost
      - eval_time: 100m
        alertname: NodeRecyclerNodeLost
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: web}
            exp_annotations:
              summary: The cloud has taken a node before it was drained.
              description: '"node-recycler history" names the node of pool "web".'
              runbook_url: docs/alerts.md#noderecyclernodelost
      - eval_time: 125m
        alertname: NodeRecyclerNodeLost
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: web}
            exp_annotations:
              summary: The cloud has taken a node before it was drained.
              description: '"node-recycler history" names the node of pool "web".'
              runbook_url: docs/alerts.md#noderecyclernodelost
      - eval_time: 173m
        alertname: NodeRecyclerNodeLost
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: db}
            exp_annotations:
              summary: The cloud has taken a node before it was drained.
              description: '"node-recycler history" names the node of pool "db".'
              runbook_url: docs/alerts.md#noderecyclernodelost

  - name: an old loss does not fire again after failed scrapes
    interval: 1m
    input_series:
      - {series: 'node_recycler_nodes_lost_total{namespace="ops", pool="db", pod="a"}', values: 0 1x39 stale _x9 1x60}
    alert_rule_test:
      - {eval_time: 52m, alertname: NodeRecyclerNodeLost, exp_alerts: []}
      - {eval_time: 72m, alertname: NodeRecyclerNodeLost, exp_alerts: []}
      - {eval_time: 78m, alertname: NodeRecyclerNodeLost, exp_alerts: []}
      - {eval_time: 85m, alertname: NodeRecyclerNodeLost, exp_alerts: []}

  - name: no room, counted from zero and then before the first scrape of the next leader
    interval: 1m
    input_series:
      - {series: 'node_recycler_leader{namespace="ops", pod="a"}', values: 1x5 stale}
      - {series: 'node_recycler_warnings_total{namespace="ops", reason="NoRoom", pod="a"}', values: 0x39 1x5 stale}
      - {series: 'node_recycler_warnings_total{namespace="ops", reason="NoRoom", pod="b"}', values: _x90 1x50}
      - {series: 'node_recycler_warnings_total{namespace="ops", reason="Retrying", pod="b"}', values: 0+1x140}
    alert_rule_test:
      - {eval_time: 39m, alertname: NodeRecyclerNoRoom, exp_alerts: []}
      - {eval_time: 80m, alertname: NodeRecyclerNoRoom, exp_alerts: []}
      - {eval_time: 125m, alertname: NodeRecyclerNoRoom, exp_alerts: []}
      - eval_time: 40m
        alertname: NodeRecyclerNoRoom
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops}
            exp_annotations:
              summary: No room could be made for the pods of a node that is being retired.
              description: '"kubectl get events -A --field-selector reason=NoRoom" names them.'
              runbook_url: docs/alerts.md#noderecyclernoroom
      - eval_time: 60m
        alertname: NodeRecyclerNoRoom
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops}
            exp_annotations:
              summary: No room could be made for the pods of a node that is being retired.
              description: '"kubectl get events -A --field-selector reason=NoRoom" names them.'
              runbook_url: docs/alerts.md#noderecyclernoroom
      - eval_time: 90m
        alertname: NodeRecyclerNoRoom
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops}
            exp_annotations:
              summary: No room could be made for the pods of a node that is being retired.
              description: '"kubectl get events -A --field-selector reason=NoRoom" names them.'
              runbook_url: docs/alerts.md#noderecyclernoroom

  - name: a second failed attempt fires, and one that two leaders report does not
    interval: 1m
    input_series:
      - {series: 'node_recycler_failed_attempts{namespace="ops", pool="db", node="n", pod="a"}', values: 1x9 2x1 stale}
      - {series: 'node_recycler_failed_attempts{namespace="ops", pool="db", node="n", pod="b"}', values: _x14 2x10 stale}
      - {series: 'node_recycler_failed_attempts{namespace="ops", pool="web", node="m", pod="a"}', values: 1x11 stale}
      - {series: 'node_recycler_failed_attempts{namespace="ops", pool="web", node="m", pod="b"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: NodeRecyclerRetirementsFailing, exp_alerts: []}
      - {eval_time: 30m, alertname: NodeRecyclerRetirementsFailing, exp_alerts: []}
      - eval_time: 15m
        alertname: NodeRecyclerRetirementsFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: db}
            exp_annotations:
              summary: Drains or VM deletions keep failing.
              description: 'The status page and the Events of the nodes in pool "db" have the errors.'
              runbook_url: docs/alerts.md#noderecyclerretirementsfailing

  - name: a VM deletion that keeps failing across two minutes with no leader, and one that recovers
    interval: 1m
    input_series:
      - {series: 'node_recycler_deletion_failing_since_timestamp_seconds{namespace="ops", pool="db", node="db-1", pod="a"}', values: 0x7 stale}
      - {series: 'node_recycler_deletion_failing_since_timestamp_seconds{namespace="ops", pool="db", node="db-1", pod="b"}', values: _x10 0x10}
      - {series: 'node_recycler_deletion_failing_since_timestamp_seconds{namespace="ops", pool="web", node="web-1", pod="a"}', values: 0x5 stale}
    alert_rule_test:
      - {eval_time: 10m, alertname: NodeRecyclerRetirementsFailing, exp_alerts: []}
      - eval_time: 11m
        alertname: NodeRecyclerRetirementsFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: db}
            exp_annotations:
              summary: Drains or VM deletions keep failing.
              description: 'The status page and the Events of the nodes in pool "db" have the errors.'
              runbook_url: docs/alerts.md#noderecyclerretirementsfailing

  - name: no node has the tag, until one has it or there are no nodes
    interval: 1m
    input_series:
      - {series: 'node_recycler_queue_nodes{namespace="ops", tagged="true", pod="a"}', values: 0x5 stale}
      - {series: 'node_recycler_queue_nodes{namespace="ops", tagged="false", pod="a"}', values: 9x5 stale}
      - {series: 'node_recycler_queue_nodes{namespace="ops", tagged="true", pod="b"}', values: _x8 0x10 1x20 0x30}
      - {series: 'node_recycler_queue_nodes{namespace="ops", tagged="false", pod="b"}', values: _x8 9x10 8x20 0x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: NodeRecyclerNoNodeTagged, exp_alerts: []}
      - {eval_time: 38m, alertname: NodeRecyclerNoNodeTagged, exp_alerts: []}
      - {eval_time: 65m, alertname: NodeRecyclerNoNodeTagged, exp_alerts: []}
      - eval_time: 15m
        alertname: NodeRecyclerNoNodeTagged
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops}
            exp_annotations:
              summary: No node's instance has MANAGED_TAG, so the queue's notices drain nothing.
              description: 'Tag the instances, or set CHECK_TAG_BEFORE_DRAINING to false.'
              runbook_url: docs/alerts.md#noderecyclernonodetagged

  - name: an agent that stays unready, and neither one that starts nor the pod of another DaemonSet
    interval: 1m
    input_series:
      - {series: 'kube_pod_info{namespace="agents", pod="blind", node="of-blind", created_by_kind="DaemonSet", created_by_name="node-recycler-agent"}', values: 1x30}
      - {series: 'kube_pod_status_ready{namespace="agents", pod="blind", condition="true"}', values: 1 0x19 1x10}
      - {series: 'kube_pod_info{namespace="agents", pod="new", node="of-new", created_by_kind="DaemonSet", created_by_name="node-recycler-agent"}', values: 1x30}
      - {series: 'kube_pod_status_ready{namespace="agents", pod="new", condition="true"}', values: 0x3 1x27}
      - {series: 'kube_pod_info{namespace="agents", pod="other", node="of-other", created_by_kind="DaemonSet", created_by_name="logs"}', values: 1x30}
      - {series: 'kube_pod_status_ready{namespace="agents", pod="other", condition="true"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: NodeRecyclerAgentBlind, exp_alerts: []}
      - {eval_time: 22m, alertname: NodeRecyclerAgentBlind, exp_alerts: []}
      - eval_time: 11m
        alertname: NodeRecyclerAgentBlind
        exp_alerts:
          - exp_labels: {severity: warning, namespace: agents, pod: blind, node: of-blind}
            exp_annotations:
              summary: An agent is not ready, so a preemption of its node would go unseen.
              description: '"kubectl -n agents logs blind" says why.'
              runbook_url: docs/alerts.md#noderecycleragentblind

  - name: a node at risk 14 hours ahead is a warning, and critical in its last 2 hours, across a change of leader
    interval: 1m
    input_series:
      - {series: 'node_recycler_at_risk_nodes{namespace="ops", pool="db", pod="a"}', values: 1x722 stale}
      - {series: 'node_recycler_missed_window_nodes{namespace="ops", pool="db", pod="a"}', values: 0x722 stale}
      - {series: 'node_recycler_at_risk_deadline_timestamp_seconds{namespace="ops", pool="db", pod="a"}', values: 50400x722 stale}
      - {series: 'node_recycler_at_risk_deadline_timestamp_seconds{namespace="ops", pool="db", pod="b"}', values: _x725 50400x10 stale}
    alert_rule_test:
      - {eval_time: 10m, alertname: NodeRecyclerDeadlineNear, exp_alerts: []}
      - {eval_time: 12h, alertname: NodeRecyclerDeadlineNear, exp_alerts: []}
      - {eval_time: 12h20m, alertname: NodeRecyclerDeadlineNear, exp_alerts: []}
      - eval_time: 10m
        alertname: NodeRecyclerNodeAtRisk
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: db}
            exp_annotations:
              summary: The cloud is expected to take nodes before they are drained.
              description: '1 in pool "db". "node-recycler plan" names them, and the cause.'
              runbook_url: docs/alerts.md#noderecyclernodeatrisk
      - eval_time: 12h6m
        alertname: NodeRecyclerDeadlineNear
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops, pool: db}
            exp_annotations:
              summary: The cloud takes a node within 2 hours, and it is not expected to be drained by then.
              description: '"node-recycler plan" names the node of pool "db", the cause, and what would help.'
              runbook_url: docs/alerts.md#noderecyclerdeadlinenear

  - name: the first outage of a namespace, its second, and no other disruption
    interval: 1m
    input_series:
      - {series: 'node_recycler_leader{namespace="ops", pod="a"}', values: 1x150}
      - {series: 'node_recycler_workload_disruptions_total{namespace="ops", workload_namespace="shop", reason="WorkloadDown", pod="a"}', values: _x40 1x59 2x50}
      - {series: 'node_recycler_workload_disruptions_total{namespace="ops", workload_namespace="jobs", reason="JobInterrupted", pod="a"}', values: _x40 1+1x100}
    alert_rule_test:
      - {eval_time: 39m, alertname: NodeRecyclerWorkloadDown, exp_alerts: []}
      - {eval_time: 75m, alertname: NodeRecyclerWorkloadDown, exp_alerts: []}
      - {eval_time: 135m, alertname: NodeRecyclerWorkloadDown, exp_alerts: []}
      - eval_time: 40m
        alertname: NodeRecyclerWorkloadDown
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, workload_namespace: shop}
            exp_annotations:
              summary: A workload had no Ready pod while its node was drained.
              description: '"node-recycler history --summary --since 2h" names the workload in namespace "shop", and says for how long.'
              runbook_url: docs/alerts.md#noderecyclerworkloaddown
      - eval_time: 101m
        alertname: NodeRecyclerWorkloadDown
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, workload_namespace: shop}
            exp_annotations:
              summary: A workload had no Ready pod while its node was drained.
              description: '"node-recycler history --summary --since 2h" names the workload in namespace "shop", and says for how long.'
              runbook_url: docs/alerts.md#noderecyclerworkloaddown

  - name: holds that last a day across ten minutes with no leader, and one that had a break
    interval: 1m
    input_series:
      - {series: 'node_recycler_pool_held_by_alert{namespace="ops", pool="db", pod="a"}', values: 1x600 stale}
      - {series: 'node_recycler_pool_held_by_alert{namespace="ops", pool="db", pod="b"}', values: _x610 0 1x840 0x30}
      - {series: 'node_recycler_pool_soft_paused{namespace="ops", pool="web", pod="a"}', values: 1x600 stale}
      - {series: 'node_recycler_pool_soft_paused{namespace="ops", pool="web", pod="b"}', values: _x610 1x841 0x30}
      - {series: 'node_recycler_pool_held_by_alert{namespace="ops", pool="batch", pod="b"}', values: 1x600 0x30 1x850}
    alert_rule_test:
      - {eval_time: 23h59m, alertname: NodeRecyclerHeldForADay, exp_alerts: []}
      - {eval_time: 24h30m, alertname: NodeRecyclerHeldForADay, exp_alerts: []}
      - eval_time: 24h1m
        alertname: NodeRecyclerHeldForADay
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, pool: db}
            exp_annotations:
              summary: An alert, alerts that cannot be read, or a soft pause has held a pool for a day.
              description: 'The nodes of pool "db" are recycled only at their last safe start. "node-recycler plan" names the hold.'
              runbook_url: docs/alerts.md#noderecyclerheldforaday
          - exp_labels: {severity: warning, namespace: ops, pool: web}
            exp_annotations:
              summary: An alert, alerts that cannot be read, or a soft pause has held a pool for a day.
              description: 'The nodes of pool "web" are recycled only at their last safe start. "node-recycler plan" names the hold.'
              runbook_url: docs/alerts.md#noderecyclerheldforaday
