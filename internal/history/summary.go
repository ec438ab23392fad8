package history

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

// Summary has the totals of a period. The pools add up to Total, and the namespaces to its PodTotals.
type Summary struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Only names the filters, and is empty if there are none.
	Only []string `json:"only"`
	// Incomplete says in whole sentences why a total may be too low. It is empty if none is.
	Incomplete []string `json:"incomplete"`

	Total      Totals            `json:"total"`
	Pools      []PoolTotals      `json:"pools"`         // by name
	Namespaces []NamespaceTotals `json:"namespaces"`    // those with the most harm first
	Workloads  []WorkloadTotals  `json:"workloadsDown"` // the longest time first
}

// Totals are those of a pool, or of all pools.
type Totals struct {
	NodesReplaced int         `json:"nodesReplaced"`
	NodesTaken    TakenTotals `json:"nodesTaken"`
	PodTotals
}

// TakenTotals count the VMs that the cloud took. Each has one of the four causes.
type TakenTotals struct {
	EarlyPreemptions int `json:"earlyPreemptions"`
	MissedDeadlines  int `json:"missedDeadlines"`
	Other            int `json:"other"`
	Unknown          int `json:"unknown"`
	// Lost counts those of them that were not drained safely.
	Lost int `json:"lost"`
	// Ages are those of the early preemptions. It is nil if none is known.
	Ages *Ages `json:"earlyPreemptionAges"`

	ages []time.Duration
}

// Ages are in seconds.
type Ages struct {
	Youngest int `json:"youngestSeconds"`
	Median   int `json:"medianSeconds"`
	Oldest   int `json:"oldestSeconds"`
}

// PodTotals say what happened to pods and their workloads. A pod counts once for each VM that it left.
type PodTotals struct {
	PodsMoved int `json:"podsMoved"`
	// PodsLost stopped with their VM, without having been told to.
	PodsLost      int `json:"podsLost"`
	WorkloadsDown int `json:"workloadsDown"`
	Outages       int `json:"outages"`
	DownSeconds   int `json:"downSeconds"`
	// JobPodsCutShort includes pods with no controller.
	JobPodsCutShort int `json:"jobPodsCutShort"`
	// PDBOverrides counts pods.
	PDBOverrides int `json:"pdbOverrides"`

	down map[fleet.WorkloadID]bool
}

// PoolTotals are those of one pool. A workload that was down in two pools is among the WorkloadsDown of both.
type PoolTotals struct {
	Pool string `json:"pool"`
	Totals
}

// NamespaceTotals are those of one namespace.
type NamespaceTotals struct {
	Namespace string `json:"namespace"`
	PodTotals
}

// WorkloadTotals are the outages of one workload.
type WorkloadTotals struct {
	fleet.WorkloadID
	Outages        int `json:"outages"`
	DownSeconds    int `json:"downSeconds"`
	LongestSeconds int `json:"longestSeconds"`
}

// Summarize adds up the outcomes that a query selects. With Query.Pod, it counts only the pods that match,
// and the nodes that had one. The times in its sentences are in the zone of now.
func (h History) Summarize(q Query, now time.Time) Summary {
	c := counter{
		query: q, outages: map[outageID]outage{},
		pools: map[string]*Totals{}, namespaces: map[string]*PodTotals{}, workloads: map[fleet.WorkloadID]*WorkloadTotals{},
	}
	for _, outcomes := range byVM(h.Outcomes) {
		c.addVM(outcomes)
	}
	c.addOutages()

	s := Summary{From: cmp.Or(fleet.Latest(q.Since, h.begins()), now).UTC(), To: now.UTC(), Only: q.describe()}
	s.Incomplete = append([]string{}, slices.Concat(h.describeStart(q.Since, now), c.gaps.describe())...)
	s.Total = c.total.withAges()
	s.Pools, s.Namespaces, s.Workloads = c.sortedPools(), c.sortedNamespaces(), c.sortedWorkloads()
	return s
}

// begins is the time from which the history is known to have every outcome. It is zero if it is empty.
func (h History) begins() time.Time {
	if !h.CutAt.IsZero() || len(h.Outcomes) == 0 {
		return h.CutAt
	}
	return h.Outcomes[0].Ended
}

// byVM puts the outcomes of each VM together, in their order.
func byVM(outcomes []fleet.Outcome) (vms [][]fleet.Outcome) {
	// The loss of a VM can be reported after an outcome of the next VM of that name.
	const lookBack = 2
	byNode := map[string][]int{} // indexes of vms, the latest first
	for _, o := range outcomes {
		candidates := byNode[o.Node]
		found := slices.IndexFunc(candidates, func(i int) bool { return vms[i][len(vms[i])-1].SameVM(o) })
		if found >= 0 {
			vms[candidates[found]] = append(vms[candidates[found]], o)
			continue
		}
		byNode[o.Node] = append([]int{len(vms)}, candidates[:min(len(candidates), lookBack-1)]...)
		vms = append(vms, []fleet.Outcome{o})
	}
	return vms
}

// counter holds a summary while it is made.
type counter struct {
	query      Query
	total      Totals
	pools      map[string]*Totals
	namespaces map[string]*PodTotals
	workloads  map[fleet.WorkloadID]*WorkloadTotals
	outages    map[outageID]outage
	gaps       gaps
}

// outageID is the same in all the outcomes that share an outage.
type outageID struct {
	workload fleet.WorkloadID
	since    int64
}

type outage struct {
	fleet.Disruption
	pool string
}

func (o outage) over() bool { return o.Seconds > 0 || o.EndUnknown }

// entry returns the value of a key, and adds an empty one if there is none.
func entry[K comparable, V any](values map[K]*V, key K) *V {
	if values[key] == nil {
		values[key] = new(V)
	}
	return values[key]
}

// nodeTotals returns the totals that a node counts in.
func (c *counter) nodeTotals(pool string) []*Totals { return []*Totals{&c.total, entry(c.pools, pool)} }

// podTotals returns the totals that a pod counts in. pod is a namespace/name.
func (c *counter) podTotals(pool, pod string) []*PodTotals {
	namespace, _, _ := strings.Cut(pod, "/")
	return []*PodTotals{&c.total.PodTotals, &entry(c.pools, pool).PodTotals, entry(c.namespaces, namespace)}
}

// addVM counts what the selected outcomes of one VM have. Its other outcomes still say how it and its pods ended.
func (c *counter) addVM(all []fleet.Outcome) {
	// The pod that is asked for may be among those that are not known.
	if slices.ContainsFunc(all, func(o fleet.Outcome) bool { return o.PodsUnknown && c.query.selectsNode(o) }) {
		c.gaps.podsUnknown++
	}
	selected := slices.DeleteFunc(slices.Clone(all), func(o fleet.Outcome) bool { return !c.query.selects(o) })
	if len(selected) == 0 {
		return
	}
	pool := selected[len(selected)-1].Pool
	for _, totals := range c.nodeTotals(pool) {
		if slices.ContainsFunc(selected, fleet.Outcome.Replaced) {
			totals.NodesReplaced++
		}
		if slices.ContainsFunc(selected, fleet.Outcome.Taken) {
			totals.NodesTaken.add(takenBy(all))
		}
		if slices.ContainsFunc(selected, isLost) {
			totals.NodesTaken.Lost++
		}
	}
	c.addPods(pool, selected, fatesOf(all))
	c.addDisruptions(pool, selected)
	c.gaps.addVM(selected, all)
}

func isLost(o fleet.Outcome) bool { return o.Result == fleet.Lost }

// takenBy returns the first of a VM's outcomes that says why the cloud took it, or else one that says that it did.
func takenBy(outcomes []fleet.Outcome) (taken fleet.Outcome) {
	for _, o := range outcomes {
		if !o.Taken() {
			continue
		}
		taken = o
		if o.Cause() != fleet.UnknownCause {
			break
		}
	}
	return taken
}

func (t *TakenTotals) add(o fleet.Outcome) {
	switch o.Cause() {
	case fleet.EarlyPreemption:
		t.EarlyPreemptions++
		if age, known := o.VMAge(); known {
			t.ages = append(t.ages, age)
		}
	case fleet.MissedDeadline:
		t.MissedDeadlines++
	case fleet.OtherCause:
		t.Other++
	case fleet.UnknownCause:
		t.Unknown++
	}
}

// fate is how a pod left its VM. If outcomes differ about a pod, the highest value is right,
// because the outcome of a loss also lists the pods that a drain had moved.
type fate int

const (
	lostWithVM fate = iota
	// movedOrLost is for a node that went during its drain. Its outcome lists all the pods that the drain had found.
	movedOrLost
	moved
	notDrained
)

func fatesOf(outcomes []fleet.Outcome) map[string]fate {
	fates := map[string]fate{}
	for _, o := range outcomes {
		usual := moved
		switch o.Result {
		case fleet.Lost:
			usual = lostWithVM
		case fleet.Vanished:
			usual = movedOrLost
		}
		for _, pod := range o.Pods {
			fates[pod] = max(fates[pod], usual)
		}
		for _, d := range o.Disruptions {
			switch d.Reason {
			case fleet.ReasonPodsNotDrained:
				fates[d.Pod] = notDrained
			case fleet.ReasonBudgetOverridden, fleet.ReasonPodDeleted, fleet.ReasonJobInterrupted:
				fates[d.Pod] = max(fates[d.Pod], moved)
			}
		}
	}
	return fates
}

// addPods counts each pod of fates once, and removes it from them.
func (c *counter) addPods(pool string, selected []fleet.Outcome, fates map[string]fate) {
	for _, o := range selected {
		for _, pod := range c.query.Pods(o) {
			how, uncounted := fates[pod]
			if !uncounted {
				continue
			}
			delete(fates, pod)
			if how == movedOrLost {
				c.gaps.podsMovedOrLost++
				continue
			}
			for _, totals := range c.podTotals(pool, pod) {
				if how == moved {
					totals.PodsMoved++
				} else {
					totals.PodsLost++
				}
			}
		}
	}
}

// addDisruptions counts each once. A retirement that goes on after it has waited repeats those of its first outcome.
func (c *counter) addDisruptions(pool string, selected []fleet.Outcome) {
	type harm struct {
		reason fleet.Reason
		pod    string
	}
	counted := map[harm]bool{}
	for _, o := range selected {
		for _, d := range o.Disruptions {
			if !c.query.selectsDisruption(d) || counted[harm{d.Reason, d.Pod}] {
				continue
			}
			if d.IsOutage() {
				c.noteOutage(outage{d, pool})
				continue
			}
			counted[harm{d.Reason, d.Pod}] = true
			c.addHarm(pool, d)
		}
	}
}

func (c *counter) addHarm(pool string, d fleet.Disruption) {
	switch d.Reason {
	case fleet.ReasonJobInterrupted:
		for _, totals := range c.podTotals(pool, d.Pod) {
			totals.JobPodsCutShort++
		}
	case fleet.ReasonBudgetOverridden:
		for _, totals := range c.podTotals(pool, d.Pod) {
			totals.PDBOverrides++
		}
	}
}

// noteOutage keeps one copy of an outage that several retirements share: the first that has its end.
func (c *counter) noteOutage(o outage) {
	id := outageID{o.Workload, o.Since.UnixNano()}
	if !c.outages[id].over() {
		c.outages[id] = o
	}
}

// addOutages counts those that are over, as the metrics do. Any other may turn out to have been none.
func (c *counter) addOutages() {
	for _, o := range c.outages {
		if !o.over() {
			c.gaps.outagesOpen++
			continue
		}
		if o.EndUnknown {
			c.gaps.outagesWithoutEnd++
		}
		seconds := max(o.Seconds, 0)
		for _, totals := range c.podTotals(o.pool, o.Pod) {
			totals.addOutage(o.Workload, seconds)
		}
		workload := entry(c.workloads, o.Workload)
		workload.WorkloadID = o.Workload
		workload.Outages++
		workload.DownSeconds += seconds
		workload.LongestSeconds = max(workload.LongestSeconds, seconds)
	}
}

func (t *PodTotals) addOutage(workload fleet.WorkloadID, seconds int) {
	if t.down == nil {
		t.down = map[fleet.WorkloadID]bool{}
	}
	t.down[workload] = true
	t.WorkloadsDown = len(t.down)
	t.Outages++
	t.DownSeconds += seconds
}

func (t Totals) withAges() Totals {
	ages := slices.Sorted(slices.Values(t.NodesTaken.ages))
	if n := len(ages); n > 0 {
		median := ages[(n-1)/2]/2 + ages[n/2]/2
		t.NodesTaken.Ages = &Ages{Youngest: int(ages[0].Seconds()), Median: int(median.Seconds()), Oldest: int(ages[n-1].Seconds())}
	}
	return t
}

func (c *counter) sortedPools() []PoolTotals {
	pools := []PoolTotals{}
	for _, name := range slices.Sorted(maps.Keys(c.pools)) {
		pools = append(pools, PoolTotals{name, c.pools[name].withAges()})
	}
	return pools
}

func (c *counter) sortedNamespaces() []NamespaceTotals {
	namespaces := []NamespaceTotals{}
	for name, totals := range c.namespaces {
		namespaces = append(namespaces, NamespaceTotals{name, *totals})
	}
	harmed := func(n NamespaceTotals) int { return n.Outages + n.PDBOverrides + n.JobPodsCutShort + n.PodsLost }
	slices.SortFunc(namespaces, func(a, b NamespaceTotals) int {
		return cmp.Or(cmp.Compare(b.DownSeconds, a.DownSeconds), cmp.Compare(harmed(b), harmed(a)),
			cmp.Compare(b.PodsMoved, a.PodsMoved), cmp.Compare(a.Namespace, b.Namespace))
	})
	return namespaces
}

func (c *counter) sortedWorkloads() []WorkloadTotals {
	workloads := []WorkloadTotals{}
	for _, totals := range c.workloads {
		workloads = append(workloads, *totals)
	}
	slices.SortFunc(workloads, func(a, b WorkloadTotals) int {
		return cmp.Or(cmp.Compare(b.DownSeconds, a.DownSeconds), cmp.Compare(a.String(), b.String()))
	})
	return workloads
}
