package report

import (
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"node-recycler/internal/fleet"
)

// maxTakenRemembered is how many of the VMs that the cloud took are remembered, to count each once.
const maxTakenRemembered = 5000

// takenCounters count the VMs that the cloud took, as history.Summarize does.
// A VM can have two outcomes: that of the drain on its notice, and that of its loss.
type takenCounters struct {
	byCause map[fleet.Cause]*poolCounter
	ages    prometheus.Histogram

	mu sync.Mutex
	// counted are the outcomes of this process, the latest last. stored are the ledger's, which include those of earlier leaders.
	counted, stored []fleet.Outcome
}

func (m *Metrics) newTakenCounters() *takenCounters {
	const minute, hour = 60, 3600
	c := &takenCounters{
		byCause: map[fleet.Cause]*poolCounter{},
		ages: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: metricPrefix + "early_preemption_age_seconds", Help: "How long a VM had run when it was preempted early.",
			Buckets: []float64{10 * minute, 30 * minute, hour, 3 * hour, 6 * hour, 12 * hour, 18 * hour, 24 * hour, 72 * hour, 168 * hour},
		}),
	}
	for _, cause := range []fleet.Cause{fleet.EarlyPreemption, fleet.MissedDeadline, fleet.OtherCause, fleet.UnknownCause} {
		c.byCause[cause] = m.newPoolCounter("nodes_taken_total", "Nodes that the cloud took, drained or not.", prometheus.Labels{"cause": string(cause)})
	}
	return c
}

func (c *takenCounters) record(o fleet.Outcome) {
	if !o.Taken() || !c.isFirstOfItsVM(o) {
		return
	}
	c.byCause[o.Cause()].inc(o.Pool)
	if age, known := o.VMAge(); known && o.Cause() == fleet.EarlyPreemption {
		c.ages.Observe(age.Seconds())
	}
}

func (c *takenCounters) isFirstOfItsVM(o fleet.Outcome) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	cameFirst := func(earlier fleet.Outcome) bool { return earlier.Taken() && !earlier.Same(o) && earlier.SameVM(o) }
	if slices.ContainsFunc(c.counted, cameFirst) || slices.ContainsFunc(c.stored, cameFirst) {
		return false
	}
	o.Pods, o.Disruptions, o.Message = nil, nil, ""
	c.counted = append(c.counted[max(len(c.counted)+1-maxTakenRemembered, 0):], o)
	return true
}

// setStored takes the ledger's outcomes. A standby gets them too, so it knows what was counted before it took over.
func (c *takenCounters) setStored(recent []fleet.Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stored = recent
}
