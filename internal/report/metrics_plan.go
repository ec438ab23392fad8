package report

import (
	"cmp"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// collectPlan makes gauges from the latest plan at each scrape, so the series of a node or a
// pool disappear together with it.
func (m *Metrics) collectPlan(out chan<- prometheus.Metric) {
	r := m.latest()
	if r == nil {
		return
	}
	m.taken.setStored(r.Ledger.Recent)
	if m.leading.Load() {
		collectPause(out, r)
		collectPools(out, r)
		collectRisks(out, r)
		collectNodes(out, r)
		collectFailures(out, r)
		collectDisruptions(out, r)
		gauge(out, "alerts_unreadable", "1 while Alertmanager or Prometheus gives no complete answer.")(int64(boolToInt(r.Alerts.Failure != "")))
	}
}

// gauge returns a function that sends one series of a gauge.
func gauge(out chan<- prometheus.Metric, name, help string, labels ...string) func(value int64, labelValues ...string) {
	desc := prometheus.NewDesc(metricPrefix+name, help, labels, nil)
	return func(value int64, labelValues ...string) {
		for i, text := range labelValues {
			labelValues[i] = truncate(text, maxLabel) // invalid UTF-8 would cause a panic
		}
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labelValues...)
	}
}

// collectPause covers the hard pauses, which can cost nodes.
func collectPause(out chan<- prometheus.Metric, r *plan.Result) {
	paused := r.Ledger.Steering.PausedAt(r.Now) && !r.Ledger.Steering.Soft
	gauge(out, "paused", "1 while a hard pause of all pools is in force.")(int64(boolToInt(paused)))
	if since := pausedSince(&r.Ledger); paused && !since.IsZero() {
		gauge(out, "paused_since_timestamp_seconds", "When the hard pause of all pools began.")(since.Unix())
	}
	poolSince := gauge(out, "pool_paused_since_timestamp_seconds", "When the hard pause of this pool alone began.", "pool")
	for _, pause := range r.Ledger.Steering.InForce(r.Now) {
		if pause.Pool != "" && !pause.Soft && !pause.At.IsZero() {
			poolSince(pause.At.Unix(), pause.Pool)
		}
	}
}

// pausedSince returns when the pause began. A pause that was written by hand has no time, so
// it counts from when the controller first saw it.
func pausedSince(l *fleet.Ledger) time.Time {
	if l.Steering.At.IsZero() && l.AckedSteering == l.Steering.ID {
		return l.AckedSteeringAt
	}
	return l.Steering.At
}

func collectPools(out chan<- prometheus.Metric, r *plan.Result) {
	each := func(name, help string, value func(*plan.PoolSummary) int) {
		send := gauge(out, name, help, "pool")
		for i := range r.Pools {
			send(int64(value(&r.Pools[i])), r.Pools[i].Name)
		}
	}
	each("window_open", "1 while the pool is in allowed time.", func(p *plan.PoolSummary) int {
		return boolToInt(cmp.Or(p.Policy, &r.Settings.Default).Calendar.Allowed(r.Now))
	})
	each("pool_paused", "1 while the pool has a hard pause, alone or with all pools.", func(p *plan.PoolSummary) int {
		return boolToInt(r.Ledger.Steering.For(p.Name, r.Now).PausedAt(r.Now))
	})
	each("pool_soft_paused", "1 while the pool has a soft pause, alone or with all pools.", func(p *plan.PoolSummary) int {
		return boolToInt(r.Ledger.Steering.SoftFor(p.Name, r.Now).PausedAt(r.Now))
	})
	each("pool_held_by_alert", "1 while an alert holds the pool, or the alerts cannot be read.", func(p *plan.PoolSummary) int { return boolToInt(p.HeldByAlert) })
	each("pool_budget", "Nodes of the pool that may be out at once.", func(p *plan.PoolSummary) int { return p.Budget })
	each("pool_out", "Nodes of the pool that are out, for any reason.", func(p *plan.PoolSummary) int { return p.Out })
	each("pool_overbooked", "1 if the pool's nodes do not all fit into its allowed time.", func(p *plan.PoolSummary) int { return boolToInt(p.Overbooked) })
	each("missed_window_nodes", "Nodes with no allowed start left before their deadline.", func(p *plan.PoolSummary) int { return p.Missed })
	each("at_risk_nodes", "Nodes that the cloud is expected to take undrained, for any reason.", func(p *plan.PoolSummary) int { return p.AtRisk })
	each("replacements_awaited", "Deleted VMs that have not been replaced yet.", func(p *plan.PoolSummary) int { return p.Awaited })
	each("replacements_late", "Replacements later than REPLACEMENT_TIMEOUT; any halts the pool.", func(p *plan.PoolSummary) int { return p.Late })
	each("repair_blocked", "1 if too many nodes are unhealthy for repair to go on.", func(p *plan.PoolSummary) int { return boolToInt(p.RepairBlocked) })

	type poolPhase struct {
		pool  string
		phase fleet.Phase
	}
	counts := map[poolPhase]int64{}
	for _, e := range entriesOf(r) {
		counts[poolPhase{e.Node.Pool, phaseOf(e)}]++
	}
	send := gauge(out, "nodes", "Nodes, by how far they have come.", "pool", "phase")
	for _, p := range r.Pools {
		for _, phase := range phases {
			send(counts[poolPhase{p.Name, phase}], p.Name, string(phase))
		}
	}
}

// collectRisks covers the nodes that a person can still save. It leaves out those that the calendar leaves
// to the cloud, which have ReasonMissedWindow, and those that are not Ready, such as after a preemption.
func collectRisks(out chan<- prometheus.Metric, r *plan.Result) {
	first := map[string]time.Time{}
	for _, w := range r.Warnings {
		if w.Reason == fleet.ReasonNodeAtRisk && w.Node != nil && w.Node.Ready && !w.Node.Deadline().IsZero() {
			first[w.Node.Pool] = fleet.Earliest(first[w.Node.Pool], w.Node.Deadline())
		}
	}
	send := gauge(out, "at_risk_deadline_timestamp_seconds", "The first deadline of the pool's Ready nodes that are at risk, without those that miss their window.", "pool")
	for pool, deadline := range first {
		send(deadline.Unix(), pool)
	}
}

func collectNodes(out chan<- prometheus.Metric, r *plan.Result) {
	start := gauge(out, "node_planned_start_timestamp_seconds", "When the node's retirement is planned to start.", "node", "pool", "kind", "source")
	deadline := gauge(out, "node_deadline_timestamp_seconds", "When the cloud will act on the node.", "node", "pool", "kind", "source")
	started := gauge(out, "retirement_started_timestamp_seconds", "When a retirement that is under way began.", "node", "pool", "kind", "source", "phase")
	for _, e := range entriesOf(r) {
		n, kind, source := e.Node, knownOrOther(kinds, e.Kind), knownOrOther(sources, e.Source)
		if !e.Start.IsZero() {
			start(e.Start.Unix(), n.Name, n.Pool, kind, source)
		}
		if !e.Deadline.IsZero() {
			deadline(e.Deadline.Unix(), n.Name, n.Pool, kind, source)
		}
		if ret := n.State.Retirement; ret != nil {
			started(ret.Started.Unix(), n.Name, n.Pool, knownOrOther(kinds, ret.Kind), knownOrOther(sources, ret.Source), knownOrOther(phases, ret.Phase))
		}
	}
}

// collectFailures reads what is stored on the Nodes, so a new leader goes on from the same values.
func collectFailures(out chan<- prometheus.Metric, r *plan.Result) {
	attempts := gauge(out, "failed_attempts", "How often a retirement that the node still needs has been given up.", "node", "pool")
	failing := gauge(out, "deletion_failing_since_timestamp_seconds", "When the deletion of a drained node's VM first failed.", "node", "pool")
	for _, e := range entriesOf(r) {
		n := e.Node
		if failed := n.State.FailedAttempt; failed != nil && !failed.Uncordoned && failed.Kind == e.Kind {
			attempts(int64(failed.Count), n.Name, n.Pool)
		}
		if ret := n.State.Retirement; ret != nil && ret.Phase == fleet.Releasing && !ret.FailingSince.IsZero() {
			failing(ret.FailingSince.Unix(), n.Name, n.Pool)
		}
	}
}

// collectDisruptions covers the retirements that are stored, so the number of series is bounded.
// It names no pod and no PDB, because every pod of the cluster can read the metrics.
func collectDisruptions(out chan<- prometheus.Metric, r *plan.Result) {
	latest := map[[3]string]time.Time{}
	add := func(node, pool string, started time.Time, disruptions []fleet.Disruption) {
		for _, d := range disruptions {
			labels := [3]string{node, pool, knownOrOther(warningReasons, d.Reason)}
			latest[labels] = fleet.Latest(latest[labels], started)
		}
	}
	for _, o := range r.Ledger.Recent {
		add(o.Node, o.Pool, o.Started, o.Disruptions)
	}
	for _, e := range entriesOf(r) {
		if ret := e.Node.State.Retirement; ret != nil {
			add(e.Node.Name, e.Node.Pool, ret.Started, ret.Disruptions)
		}
	}
	send := gauge(out, "pod_disrupted_timestamp_seconds", "When a retirement began that could not move some pod safely.", "node", "pool", "reason")
	for labels, started := range latest {
		send(started.Unix(), labels[:]...)
	}
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}
