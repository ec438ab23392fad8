# The chart fills in the words in capitals, and adds each rule's runbook_url.
#
# A rule is critical only if a person has to act now. What has already happened, and
# what can wait for the morning, is a warning.
#
# A change of leader must neither end an alert nor restart its "for" period. So
# each rule drops the pod's labels, and last_over_time keeps a gauge for the
# time in which no leader is scraped.
#
# increase() misses what a counter has counted before its first scrape. So a rule
# that must see a single event also looks for a series that is new and above zero.
# To a new Prometheus every series is new, so that part also requires older samples
# of node_recycler_leader. Without them it would report old events again.
rules:
  - alert: NodeRecyclerNoLeader
    expr: absent(node_recycler_leader{namespace="NAMESPACE"} == 1)
    # Kubernetes waits 5 minutes before it replaces the pods of a node that was preempted without a notice.
    for: 15m
    labels: {severity: critical, namespace: "NAMESPACE"}
    annotations:
      summary: No node-recycler is leading, so no node is being drained.
      description: Look at its pods, and whether Prometheus can scrape them.

  - alert: NodeRecyclerMissedWindow
    expr: max by (namespace, pool) (last_over_time(node_recycler_missed_window_nodes{namespace="NAMESPACE"}[3m])) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The cloud will take nodes before a window lets them be drained.
      description: '{{ $value }} in pool "{{ $labels.pool }}". "node-recycler plan" names them.'

  - alert: NodeRecyclerRetirementStuck
    # A node in phase waiting is meant to stay cordoned until the cloud acts.
    expr: >-
      time() - max by (namespace, pool, node)
      (last_over_time(node_recycler_retirement_started_timestamp_seconds{namespace="NAMESPACE", phase!="waiting"}[3m]))
      > STUCK_MINUTES * 60
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A retirement is taking too long.
      description: '"kubectl describe node {{ $labels.node }}" says what holds it up.'

  - alert: NodeRecyclerReplacementLate
    expr: max by (namespace, pool) (last_over_time(node_recycler_replacements_late{namespace="NAMESPACE"}[3m])) > 0
    for: 2m
    labels: {severity: warning}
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
      time() - max by (namespace, pool) (
        last_over_time(node_recycler_paused_since_timestamp_seconds{namespace="NAMESPACE"}[3m])
        or last_over_time(node_recycler_pool_paused_since_timestamp_seconds{namespace="NAMESPACE"}[3m])
      ) > PAUSE_MINUTES * 60
    labels: {severity: warning}
    annotations:
      summary: node-recycler has been paused for a long time, and nodes go on expiring.
      description: If the reason has passed, run "node-recycler resume{{ with $labels.pool }} --pool {{ . }}{{ end }}".

  - alert: NodeRecyclerRepairBlocked
    expr: max by (namespace, pool) (last_over_time(node_recycler_repair_blocked{namespace="NAMESPACE"}[3m])) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Too many nodes are unhealthy for repair to be safe.
      description: Nothing is being repaired in pool "{{ $labels.pool }}". Look for a common cause.

  - alert: NodeRecyclerPoolOverbooked
    expr: max by (namespace, pool) (last_over_time(node_recycler_pool_overbooked{namespace="NAMESPACE"}[3m])) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: A pool has more nodes than its windows and budget have room for.
      description: '"node-recycler plan" says what to change for pool "{{ $labels.pool }}".'

  - alert: NodeRecyclerPDBOverridden
    # The gauge is stored, so the next leader has it even if the last one stopped before
    # a scrape. It fires for 30 minutes after a series appears or changes. The counter
    # covers an override that could not be stored; "for" gives the gauge time to come first.
    expr: >-
      (
        max by (namespace, pool, node)
        (max_over_time(node_recycler_pod_disrupted_timestamp_seconds{namespace="NAMESPACE", reason="BudgetOverridden"}[30m]))
        unless
        max by (namespace, pool, node)
        (max_over_time(node_recycler_pod_disrupted_timestamp_seconds{namespace="NAMESPACE", reason="BudgetOverridden"}[30m]))
        == max by (namespace, pool, node)
        (max_over_time(node_recycler_pod_disrupted_timestamp_seconds{namespace="NAMESPACE", reason="BudgetOverridden"}[1d] offset 30m))
        and on (namespace) last_over_time(node_recycler_leader{namespace="NAMESPACE"}[1d] offset 35m)
      ) or on (namespace) sum by (namespace) (
        increase(node_recycler_warnings_total{namespace="NAMESPACE", reason="BudgetOverridden"}[15m]) > 0
        or max_over_time(node_recycler_warnings_total{namespace="NAMESPACE", reason="BudgetOverridden"}[15m]) > 0
        unless last_over_time(node_recycler_warnings_total{namespace="NAMESPACE", reason="BudgetOverridden"}[1d] offset 15m)
        and on (namespace) last_over_time(node_recycler_leader{namespace="NAMESPACE"}[1d] offset 20m)
      )
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: A pod was deleted although its PodDisruptionBudget did not allow that.
      description: '"node-recycler history{{ with $labels.node }} --node {{ . }}{{ end }}" names the pod and the PDB.'

  - alert: NodeRecyclerNodeAtRisk
    # The nodes that miss their window have an alert of their own.
    expr: >-
      max by (namespace, pool) (
        last_over_time(node_recycler_at_risk_nodes{namespace="NAMESPACE"}[3m])
        - last_over_time(node_recycler_missed_window_nodes{namespace="NAMESPACE"}[3m])
      ) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The cloud is expected to take nodes before they are drained.
      description: '{{ $value }} in pool "{{ $labels.pool }}". "node-recycler plan" names them, and the cause.'

  - alert: NodeRecyclerDeadlineNear
    expr: >-
      min by (namespace, pool) (last_over_time(node_recycler_at_risk_deadline_timestamp_seconds{namespace="NAMESPACE"}[3m]))
      - time() < 2 * 3600
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: The cloud takes a node within 2 hours, and it is not expected to be drained by then.
      description: '"node-recycler plan" names the node of pool "{{ $labels.pool }}", the cause, and what would help.'

  - alert: NodeRecyclerWorkloadDown
    expr: >-
      sum by (namespace, workload_namespace) (
        increase(node_recycler_workload_disruptions_total{namespace="NAMESPACE", reason="WorkloadDown"}[30m]) > 0
        or max_over_time(node_recycler_workload_disruptions_total{namespace="NAMESPACE", reason="WorkloadDown"}[30m]) > 0
        unless last_over_time(node_recycler_workload_disruptions_total{namespace="NAMESPACE", reason="WorkloadDown"}[1d] offset 30m)
        and on (namespace) last_over_time(node_recycler_leader{namespace="NAMESPACE"}[1d] offset 35m)
      )
    labels: {severity: warning}
    annotations:
      summary: A workload had no Ready pod while its node was drained.
      description: '"node-recycler history --summary --since 2h" names the workload in namespace "{{ $labels.workload_namespace }}", and says for how long.'

  - alert: NodeRecyclerHeldForADay
    # A break of less than 15 minutes does not end a hold. That covers a change of leader, and an alert that comes and goes.
    # A hard pause has NodeRecyclerPauseForgotten.
    expr: >-
      max by (namespace, pool) (max_over_time(node_recycler_pool_held_by_alert{namespace="NAMESPACE"}[15m])) > 0
      or max by (namespace, pool) (max_over_time(node_recycler_pool_soft_paused{namespace="NAMESPACE"}[15m])) > 0
    for: 1d
    labels: {severity: warning}
    annotations:
      summary: An alert, alerts that cannot be read, or a soft pause has held a pool for a day.
      description: The nodes of pool "{{ $labels.pool }}" are recycled only at their last safe start. "node-recycler plan" names the hold.

  - alert: NodeRecyclerNodeLost
    expr: >-
      sum by (namespace, pool) (
        increase(node_recycler_nodes_lost_total{namespace="NAMESPACE"}[30m]) > 0
        or max_over_time(node_recycler_nodes_lost_total{namespace="NAMESPACE"}[30m]) > 0
        unless last_over_time(node_recycler_nodes_lost_total{namespace="NAMESPACE"}[1d] offset 30m)
        and on (namespace) last_over_time(node_recycler_leader{namespace="NAMESPACE"}[1d] offset 35m)
      )
    labels: {severity: warning}
    annotations:
      summary: The cloud has taken a node before it was drained.
      description: '"node-recycler history" names the node of pool "{{ $labels.pool }}".'

  - alert: NodeRecyclerNoRoom
    expr: >-
      sum by (namespace) (
        increase(node_recycler_warnings_total{namespace="NAMESPACE", reason="NoRoom"}[30m]) > 0
        or max_over_time(node_recycler_warnings_total{namespace="NAMESPACE", reason="NoRoom"}[30m]) > 0
        unless last_over_time(node_recycler_warnings_total{namespace="NAMESPACE", reason="NoRoom"}[1d] offset 30m)
        and on (namespace) last_over_time(node_recycler_leader{namespace="NAMESPACE"}[1d] offset 35m)
      )
    labels: {severity: warning}
    annotations:
      summary: No room could be made for the pods of a node that is being retired.
      description: '"kubectl get events -A --field-selector reason=NoRoom" names them.'

  - alert: NodeRecyclerRetirementsFailing
    expr: >-
      sum by (namespace, pool) (max by (namespace, pool, node) (last_over_time(node_recycler_failed_attempts{namespace="NAMESPACE"}[3m]))) >= 2
      or time() - min by (namespace, pool) (last_over_time(node_recycler_deletion_failing_since_timestamp_seconds{namespace="NAMESPACE"}[3m])) > 5 * 60
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Drains or VM deletions keep failing.
      description: The status page and the Events of the nodes in pool "{{ $labels.pool }}" have the errors.

  - alert: NodeRecyclerNoNodeTagged
    expr: >-
      max by (namespace) (last_over_time(node_recycler_queue_nodes{namespace="NAMESPACE", tagged="false"}[3m])) > 0
      unless max by (namespace) (last_over_time(node_recycler_queue_nodes{namespace="NAMESPACE", tagged="true"}[3m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: No node's instance has MANAGED_TAG, so the queue's notices drain nothing.
      description: Tag the instances, or set CHECK_TAG_BEFORE_DRAINING to false.

  - alert: NodeRecyclerAgentBlind
    # An agent serves its metrics only on loopback, so this reads its readiness from kube-state-metrics.
    # It looks at each pod, because a large DaemonSet always has some pod that is starting.
    expr: >-
      max by (namespace, pod, node) (kube_pod_info{namespace="AGENT_NAMESPACE", created_by_kind="DaemonSet", created_by_name="AGENT_NAME"})
      and on (namespace, pod) kube_pod_status_ready{namespace="AGENT_NAMESPACE", condition="true"} == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: An agent is not ready, so a preemption of its node would go unseen.
      description: '"kubectl -n {{ $labels.namespace }} logs {{ $labels.pod }}" says why.'
