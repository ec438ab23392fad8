package sim

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// What can be made to happen to a world, besides its own course.

// Preempt has the cloud give notice, as an agent would report it, and then take the VM.
func (w *World) Preempt(name string) {
	s := w.slots[name]
	vm := s.vm
	if vm == nil || s.node == nil {
		return
	}
	deadline := w.now.Add(warningTime)
	w.edit(s, func(n *fleet.Node) {
		n.Notices = []fleet.Notice{{
			ID: "preemption", Kind: fleet.SpotITN, Source: fleet.SourceGCEMetadata,
			Deadline: deadline, Ends: deadline.Add(10 * time.Minute), Seen: w.now, Instance: vm.ID, BootID: n.BootID,
		}}
	})
	w.At(deadline, func() { w.reclaim(s, vm, Preempted) })
}

// ScheduleMaintenance has Compute announce an hour's maintenance of a VM's
// host, or with the zero time call it off.
func (w *World) ScheduleMaintenance(name string, start time.Time) {
	if vm := w.slots[name].vm; vm != nil {
		vm.Notices = nil
		if !start.IsZero() {
			vm.Notices = []fleet.Notice{{
				ID: "maintenance", Kind: fleet.ScheduledEvent, Source: fleet.SourceCompute, Deadline: start, Ends: start.Add(time.Hour),
			}}
		}
	}
}

// AddGuardedPod puts a pod on a node that a disruption budget holds until a time.
func (w *World) AddGuardedPod(name, podName, budget string, until time.Time) {
	if s := w.slots[name]; s.node != nil {
		p := w.addPod(s, fleet.Pod{Name: podName, Grace: 30 * time.Second})
		p.budget, p.guardedUntil = budget, until
	}
}

// KillKubelet leaves a node's VM running, but silent.
func (w *World) KillKubelet(name string) {
	if s := w.slots[name]; s.vm != nil {
		id := s.vm.ID
		s.vm.silent = true
		w.in(silenceTime, func() { w.markSilent(s, id) })
	}
}

// Fate is how a VM's life ended.
type Fate string

// The fates. A VM that still runs has none.
const (
	Recycled  Fate = "recycled"  // the controller deleted it
	Expired   Fate = "expired"   // the cloud took it at its deadline
	Preempted Fate = "preempted" // the cloud took it earlier
)

// Life is the story of one VM.
type Life struct {
	Node string
	Born time.Time
	// Start is when it was last cordoned, and End when it was deleted or taken.
	Start, End time.Time
	Fate       Fate
}

// Report is what the world has seen happen.
type Report struct {
	From, To time.Time
	// Lives are in order of birth, and include those that have not ended.
	Lives                        []Life
	Recycled, Expired, Preempted int
	// OutsideWindow counts the voluntary retirements that cordoned, evicted or
	// deleted at a time that the calendar does not allow.
	OutsideWindow int
	MeanLife      time.Duration
	// Busiest is the most retirements that started within any ten minutes.
	Busiest int
}

// Report sums up the history so far.
func (w *World) Report() Report {
	r := Report{From: w.Start, To: w.now, OutsideWindow: w.outside}
	var hours float64
	var starts []time.Time
	for _, life := range w.lives {
		r.Lives = append(r.Lives, *life)
		switch life.Fate {
		case Recycled:
			r.Recycled++
			starts = append(starts, life.Start)
		case Expired:
			r.Expired++
		case Preempted:
			r.Preempted++
		default:
			continue
		}
		hours += life.End.Sub(life.Born).Hours()
	}
	if ended := r.Recycled + r.Expired + r.Preempted; ended > 0 {
		r.MeanLife = time.Duration(hours / float64(ended) * float64(time.Hour))
	}
	r.Busiest = busiest(starts, 10*time.Minute)
	return r
}

// busiest returns the most of the times that lie within one period.
func busiest(times []time.Time, period time.Duration) (most int) {
	slices.SortFunc(times, time.Time.Compare)
	first := 0
	for i, t := range times {
		for t.Sub(times[first]) >= period {
			first++
		}
		most = max(most, i-first+1)
	}
	return most
}
