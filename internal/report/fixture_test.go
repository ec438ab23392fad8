package report

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/windows"
)

// hostile is text that would break out of HTML, JSON, a log line or a label.
const hostile = "\"'><script>window.pwned=1</script><img src=x onerror=\"window.pwned=1\"><!channel>&\\\n{{.}}\x1b[2J\u202e"

// now is a Tuesday, 22:40 in Berlin, and far from the day that the tests run on.
var now = time.Date(2025, 3, 11, 21, 40, 0, 0, time.UTC)

func in(text string) time.Time {
	d, err := time.ParseDuration(text)
	if err != nil {
		panic(err)
	}
	return now.Add(d)
}

func calendar(t testing.TB, whitelist, blacklist, zone string) *windows.Calendar {
	t.Helper()
	c, err := windows.Parse(whitelist, blacklist, zone)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// resultOf makes a plan of these entries, with their pools in order of appearance.
func resultOf(t testing.TB, entries ...plan.Entry) *plan.Result {
	t.Helper()
	r := &plan.Result{Now: now, Entries: entries, Settings: &plan.Settings{
		Default:   plan.Policy{Calendar: calendar(t, "Mon-Fri 21:00-06:00; Sat, Sun", "03:00-04:00", "Europe/Berlin")},
		Overrides: map[string]*plan.Policy{"batch": {Calendar: calendar(t, "09:00-17:00", "", "Europe/Berlin")}},
	}}
	index := map[string]int{}
	for _, e := range entries {
		if _, ok := index[e.Node.Pool]; !ok {
			index[e.Node.Pool] = len(r.Pools)
			r.Pools = append(r.Pools, plan.PoolSummary{Pool: plan.Pool{Name: e.Node.Pool, Policy: r.Settings.For(e.Node)}})
		}
		p := &r.Pools[index[e.Node.Pool]]
		p.Size++
		p.Managed += boolToInt(e.Node.Scope.Managed)
		p.Out += boolToInt(e.Node.Retiring())
		p.AtRisk += boolToInt(e.AtRisk)
		p.Budget = (p.Size + 3) / 4
	}
	return r
}

// expiring is a preemptible node with a start and a deadline this far from now.
func expiring(name, pool, start, deadline string) plan.Entry {
	e := plan.Entry{Kind: fleet.Expiry, Source: fleet.SourceAge, Deadline: in(deadline), Node: &fleet.Node{
		Name: name, Pool: pool, Created: in(deadline).Add(-fleet.PreemptibleLife),
		Scope: fleet.Scope{Filtered: true, Managed: true, Override: pool},
	}}
	e.Node.State.VM = fleet.VM{Started: e.Node.Created, Class: fleet.Preemptible}
	if start != "" {
		e.Start = in(start)
	}
	return e
}

// held is a node that a pause puts at risk.
func held(name, pool, deadline string) plan.Entry {
	e := expiring(name, pool, "", deadline)
	e.Note, e.Hold, e.AtRisk = "waiting: paused", &plan.Hold{Why: "paused"}, true
	return e
}

func idle(name, pool, note string) plan.Entry {
	return plan.Entry{Node: &fleet.Node{Name: name, Pool: pool, Created: in("-300h")}, Note: note}
}

func retiring(e plan.Entry, phase fleet.Phase, blocks ...fleet.Block) plan.Entry {
	e.Node.State.Retirement = &fleet.Retirement{Phase: phase, Kind: e.Kind, Source: e.Source, Started: e.Start, Blocked: blocks}
	return e
}

// mixedFleet has an example of everything that the page can show.
func mixedFleet(t testing.TB) *plan.Result {
	t.Helper()
	preempted := expiring("gke-prod-batch-91c4e7aa-m2vd", "batch", "-12s", "18s")
	preempted.Kind, preempted.Source = fleet.SpotITN, fleet.SourceGCEMetadata
	preempted.Node.State.VM.Class = fleet.Spot
	missed := expiring("gke-prod-batch-91c4e7aa-x0fr", "batch", "", "7h20m")
	missed.Missed, missed.Note = true, "left to the cloud: no allowed start"
	maintained := idle("gke-prod-system-0be3d2f1-7hqk", "system", "planned late, in allowed time")
	maintained.Kind, maintained.Source, maintained.Start, maintained.Deadline = fleet.ScheduledEvent, fleet.SourceCompute, in("31h5m"), in("37h20m")
	later := idle("gke-prod-system-0be3d2f1-c5wn", "system", "planned late, in allowed time")
	later.Kind, later.Source, later.Start, later.Deadline = fleet.ScheduledEvent, fleet.SourceCompute, in("199h"), in("204h")

	r := resultOf(t,
		retiring(preempted, fleet.Draining), missed,
		expiring("gke-prod-batch-91c4e7aa-a8tz", "batch", "13h10m", "13h25m"),
		expiring("gke-prod-batch-91c4e7aa-k41p", "batch", "18h10m", "21h40m"),
		maintained, later,
		idle("gke-prod-system-0be3d2f1-p9ds", "system", "not managed: does not match NODE_SELECTOR"),
		retiring(expiring("gke-prod-web-5d8f1c2b-4kx9", "web", "-3m20s", "2h10m"), fleet.Draining,
			fleet.Block{Pod: "shop/checkout-7d9c6b5f4-x2lqp", By: "disruption budget checkout"},
			fleet.Block{Pod: "data/redis-1", By: "disruption budget redis"}),
		retiring(expiring("gke-prod-web-5d8f1c2b-9wzt", "web", "-1m35s", "40m"), fleet.Releasing),
		expiring("gke-prod-web-5d8f1c2b-b7rn", "web", "42m", "1h"),
		expiring("gke-prod-web-5d8f1c2b-h3mc", "web", "3h", "3h15m"),
		expiring("gke-prod-web-5d8f1c2b-q6jd", "web", "6h35m", "10h"),
		expiring("gke-prod-web-5d8f1c2b-t1vf", "web", "7h10m", "16h30m"),
		expiring("gke-prod-web-5d8f1c2b-z8ge", "web", "23h10m", "23h25m"),
	)
	r.Pools[0].Missed = 1
	r.Warnings = []plan.Warning{{
		Reason: fleet.ReasonMissedWindow, Node: missed.Node, Pool: "batch",
		Message: "The cloud takes this node before the next window. Widen the allowed hours, or set ON_MISSED_WINDOW=recycle",
	}}
	r.Ledger.Recent = []fleet.Outcome{
		{Node: "gke-prod-batch-91c4e7aa-k41p", Pool: "batch", Kind: fleet.SpotITN, Result: fleet.Drained, Started: in("-2h22m"), Ended: in("-2h21m39s")},
		{Node: "gke-prod-web-5d8f1c2b-4kx9", Pool: "web", Kind: fleet.Expiry, Result: fleet.Failed, Started: in("-80m"), Ended: in("-75m"), Message: "the drain timed out"},
		{Node: "gke-prod-web-5d8f1c2b-z8ge", Pool: "web", Kind: fleet.Expiry, Result: fleet.Recycled, Started: in("-39m"), Ended: in("-37m12s")},
	}
	return r
}

// blockedBy is a drain that a PDB blocks. As in the controller, only the first ten pods are stored.
func blockedBy(name string, pods int, outlook fleet.Outlook) plan.Entry {
	e := retiring(expiring(name, "web", "-4m", "48m"), fleet.Draining)
	ret := e.Node.State.Retirement
	for i := range min(pods, 10) {
		ret.Blocked = append(ret.Blocked, checkout(i))
	}
	outlook.Blocked = pods
	ret.Outlook = outlook
	return e
}

func checkout(i int) fleet.Block {
	return fleet.Block{Pod: fmt.Sprint("shop/checkout-", i), By: "disruption budget checkout"}
}

// denied is a release whose VM deletion the cloud refuses.
func denied(name string) plan.Entry {
	e := retiring(expiring(name, "web", "-2m", "3h"), fleet.Releasing)
	e.Node.State.Retirement.FailingSince = in("-1m")
	e.Node.State.Retirement.Failure = "delete its VM: denied: 403 Required 'compute.instances.delete' permission"
	return e
}

// planned is the real planner's plan for preemptible nodes. Those of pool web have deadlines
// from 20 minutes on, and that of pool db has one in five hours.
func planned(t testing.TB, steering fleet.Steering, change func(web []*fleet.Node)) *plan.Result {
	t.Helper()
	nodes := nodesOf(expiring("web-1", "web", "", "20m"), expiring("web-2", "web", "", "3h"), expiring("db-1", "db", "", "5h"))
	change(nodes[:2])
	return preview(t, steering, nodes)
}

// nodesOf returns the nodes of the entries, Ready and with their VMs looked up.
func nodesOf(entries ...plan.Entry) (nodes []*fleet.Node) {
	for _, e := range entries {
		n := e.Node
		n.UID, n.InstanceID, n.Ready = n.Name, n.Name, true
		nodes = append(nodes, n.WithVM(fleet.VM{ID: n.Name, Started: n.Created, Class: fleet.Preemptible, Group: n.Pool}))
	}
	return nodes
}

func preview(t testing.TB, steering fleet.Steering, nodes []*fleet.Node) *plan.Result {
	t.Helper()
	settings := &plan.Settings{Default: plan.Policy{
		Calendar: calendar(t, "", "", "Europe/Berlin"), SafetyMargin: 5 * time.Minute, DrainTimeout: 5 * time.Minute, ReplacementTimeout: 15 * time.Minute,
	}}
	return plan.Preview(settings, fleet.Snapshot{Nodes: nodes, Ledger: fleet.Ledger{Steering: steering}}, now)
}

// pastRetirements are a preemption of batch-1, and then the recycling of web-1, web-2 and so on,
// which move six pods each. That of web-2 overrides a PDB.
func pastRetirements(recycled int) []fleet.Outcome {
	outcomes := []fleet.Outcome{{
		Node: "batch-1", Pool: "batch", Kind: fleet.SpotITN, Result: fleet.Drained, Started: in("-20h"), Ended: in("-19h59m39s"), Pods: []string{"jobs/render-0"},
	}}
	for i := 1; i <= recycled; i++ {
		started := in("-19h").Add(time.Duration(i) * time.Minute)
		o := fleet.Outcome{
			Node: fmt.Sprint("web-", i), Pool: "web", Kind: fleet.Manual, Result: fleet.Recycled,
			Started: started, Ended: started.Add(108 * time.Second), Message: "its Node is deleted",
		}
		for _, app := range []string{"api", "cart", "front", "mail", "queue", "search"} {
			o.Pods = append(o.Pods, fmt.Sprintf("shop/%s-7d9c6b5f4-%05d", app, i))
		}
		if i == 2 {
			o.Disruptions = []fleet.Disruption{{Reason: fleet.ReasonBudgetOverridden, Block: checkout(1)}}
		}
		outcomes = append(outcomes, o)
	}
	return outcomes
}

func largeFleet(t testing.TB, nodes, pools int) *plan.Result {
	t.Helper()
	entries := make([]plan.Entry, nodes)
	for i := range entries {
		pool, minutes := fmt.Sprintf("pool-%03d", i%pools), i*7919%1400
		entries[i] = expiring(fmt.Sprintf("gke-prod-%s-5d8f1c2b-%04d", pool, i), pool, fmt.Sprint(minutes, "m"), fmt.Sprint(minutes+30, "m"))
	}
	return resultOf(t, entries...)
}

// hostileFleet has hostile text wherever a cluster or an operator can put any.
func hostileFleet(t testing.TB) *plan.Result {
	t.Helper()
	e := expiring(hostile, hostile, "-1m", "1h")
	e.Note, e.Kind, e.Source = hostile, hostile, hostile
	block := fleet.Block{Pod: hostile, By: hostile}
	r := resultOf(t, retiring(e, fleet.Draining, block))
	e.Node.State.Retirement.Failure, e.Node.State.Retirement.Outlook = hostile, fleet.Outlook{Blocked: 1, Deletes: block, At: now}
	r.Warnings = []plan.Warning{{Reason: hostile, Node: e.Node, Message: hostile}, {Reason: fleet.ReasonRepairBlocked, Pool: hostile, Message: hostile}}
	r.Ledger.Steering = fleet.Steering{Paused: true, Reason: hostile, By: hostile, Pools: []fleet.Steering{{Paused: true, Pool: hostile}}}
	r.Ledger.Recent = []fleet.Outcome{{
		Node: hostile, Pool: hostile, Kind: hostile, Result: hostile, Message: hostile,
		Pods: []string{hostile + "2"}, Disruptions: []fleet.Disruption{{Reason: hostile, Block: block}},
	}}
	return r
}

func always(r *plan.Result) func() *plan.Result { return func() *plan.Result { return r } }

func handlerOf(t testing.TB, o ServerOptions) http.Handler {
	t.Helper()
	if o.Metrics == nil {
		o.Metrics = NewAgentMetrics("v1")
	}
	s := &Server{routes: newRoutes(o)}
	return http.HandlerFunc(s.route)
}

func pageOf(t testing.TB, r *plan.Result) http.Handler {
	t.Helper()
	return handlerOf(t, ServerOptions{Page: &PageOptions{Latest: always(r)}})
}

func get(h http.Handler, target string) (status int, body string) {
	return portForward.get(h, target)
}
