# The chart fills in the words in capitals. Each rule drops the pod's labels, so
# that a change of leader neither ends an alert nor restarts its "for" period.
rules:
  - alert: NodeRecyclerNoLeader
    expr: absent(node_recycler_leader{namespace="NAMESPACE"} == 1)
    for: 5m
    labels: {severity: critical, namespace: "NAMESPACE"}
    annotations:
      summary: No node-recycler is leading, so no node is being drained.
      description: Look at its pods, and whether Prometheus can scrape them.

  - alert: NodeRecyclerMissedWindow
    expr: max by (namespace, pool) (node_recycler_missed_window_nodes{namespace="NAMESPACE"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The cloud will take nodes before a window lets them be drained.
      description: '{{ $value }} in pool "{{ $labels.pool }}". "node-recycler plan" names them.'

  - alert: NodeRecyclerRetirementStuck
    # A node in phase waiting is meant to stay cordoned until the cloud acts.
    expr: >-
      time() - max by (namespace, pool, node)
      (node_recycler_retirement_started_timestamp_seconds{namespace="NAMESPACE", phase!="waiting"})
      > STUCK_MINUTES * 60
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A retirement is taking too long.
      description: '"kubectl describe node {{ $labels.node }}" says what holds it up.'

  - alert: NodeRecyclerReplacementLate
    expr: max by (namespace, pool) (node_recycler_replacements_late{namespace="NAMESPACE"}) > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: A deleted VM has not been replaced, so its pool's recycling has halted.
      description: '{{ $value }} late in pool "{{ $labels.pool }}". Look at its instance group.'

  - alert: NodeRecyclerCloudErrors
    # A small cluster makes few calls, so a ratio alone would fire on one failure.
    expr: >-
      sum by (namespace, api) (increase(node_recycler_api_requests_total{namespace="NAMESPACE", api!="kubernetes", result!="ok"}[30m]))
      > clamp_min(sum by (namespace, api) (increase(node_recycler_api_requests_total{namespace="NAMESPACE"}[30m])) / 4, 2)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Requests to the cloud keep failing.
      description: More than a quarter of those to {{ $labels.api }} fail. Run "node-recycler check" in its pod.

  - alert: NodeRecyclerPauseForgotten
    expr: >-
      time() - max by (namespace)
      (node_recycler_paused_since_timestamp_seconds{namespace="NAMESPACE"} > 0 and node_recycler_paused{namespace="NAMESPACE"} == 1)
      > PAUSE_MINUTES * 60
    labels: {severity: warning}
    annotations:
      summary: node-recycler has been paused for a long time, and nodes go on expiring.
      description: If the reason has passed, run "node-recycler resume".

  - alert: NodeRecyclerRepairBlocked
    expr: max by (namespace, pool) (node_recycler_repair_blocked{namespace="NAMESPACE"}) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Too many nodes are unhealthy for repair to be safe.
      description: Nothing is being repaired in pool "{{ $labels.pool }}". Look for a common cause.

  - alert: NodeRecyclerPoolOverbooked
    expr: max by (namespace, pool) (node_recycler_pool_overbooked{namespace="NAMESPACE"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: A pool has more nodes than its windows and budget have room for.
      description: '"node-recycler plan" says what to change for pool "{{ $labels.pool }}".'
