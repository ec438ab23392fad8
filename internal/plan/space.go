package plan

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// cohortSpan is how close targets must be for zones to take turns.
	cohortSpan = 2 * time.Minute
	// packingPercent of a pool's usable time is taken up by gaps. The rest is for nodes that
	// are added or preempted later.
	packingPercent = 70
)

// space gives each spaced choice its start: the stored one if that is still
// good, or else the nearest to its best that keeps a gap from the others.
func space(cluster *Cluster, byPool map[*Pool][]*choice) {
	unplaced, kept := map[*Pool][]*choice{}, map[*Pool][]time.Time{}
	for pool, choices := range byPool {
		for _, c := range choices {
			if !c.spaced {
				continue
			}
			if c.keepStored(cluster) || c.shift == fixed {
				kept[pool] = append(kept[pool], c.start)
			} else {
				unplaced[pool] = append(unplaced[pool], c)
			}
		}
	}
	if len(unplaced) == 0 {
		return
	}
	var all slots
	own, waiting := make([]slots, len(cluster.Pools)), make([]int, len(cluster.Pools))
	for i, pool := range cluster.Pools {
		planned := slices.Concat(plannedStarts(cluster.membersOf(pool)), kept[pool])
		waiting[i] = len(planned) + len(unplaced[pool])
		own[i].taken = slices.Concat(planned, pastStarts(cluster, pool))
		slices.SortFunc(own[i].taken, time.Time.Compare)
		all.taken = append(all.taken, own[i].taken...)
	}
	for i, pool := range cluster.Pools {
		for _, batch := range batchesOf(unplaced[pool]) {
			policy := batch[0].policy
			s := spacing{pool: &own[i], cluster: &all, pace: pool.pace(policy), clusterPace: pace(pool.turnaround(policy), cluster.Budget)}
			if !batch[0].retries {
				s.gap = batch[len(batch)-1].gap(max(waiting[i], pool.Managed+pool.Awaited), cluster.wholeNow)
			}
			s.place(batch)
			for _, c := range batch {
				c.heldPastWindow = c.isHeldPastWindow(cluster)
			}
		}
	}
}

// plannedStarts returns the spaced starts of those of the nodes that have a schedule.
func plannedStarts(nodes []*Node) []time.Time {
	starts := make([]time.Time, 0, len(nodes))
	for _, n := range nodes {
		if start := n.schedule.Plan.Start; !start.IsZero() {
			starts = append(starts, start)
		}
	}
	return starts
}

// pastStarts returns the starts of the pool's retirements that are under way, or have just deleted a VM.
func pastStarts(cluster *Cluster, pool *Pool) (starts []time.Time) {
	for _, n := range pool.members {
		if n.owned && n.Retiring() {
			starts = append(starts, roundDown(n.State.Retirement.Started))
		}
	}
	for _, o := range cluster.Ledger.Recent {
		if o.Pool == pool.Name && (o.Result == fleet.Recycled || o.Result == fleet.Undrained) {
			starts = append(starts, roundDown(o.Started))
		}
	}
	return starts
}

// batchesOf groups the choices whose starts are interchangeable. Those that have a deadline come first.
func batchesOf(choices []*choice) (batches [][]*choice) {
	for _, c := range choices {
		i := slices.IndexFunc(batches, func(batch []*choice) bool {
			o := batch[0]
			sameRules := o.policy == c.policy && o.ignoresCalendar == c.ignoresCalendar && o.moved() == c.moved()
			return sameRules && o.kind() == c.kind() && o.shift == c.shift && o.retries == c.retries
		})
		if i < 0 {
			i, batches = len(batches), append(batches, nil)
		}
		batches[i] = append(batches[i], c)
	}
	slices.SortStableFunc(batches, func(a, b []*choice) int { return cmp.Compare(a[0].shift, b[0].shift) })
	for _, batch := range batches {
		interleaveZones(batch)
	}
	return batches
}

// keepStored takes over the stored start, unless it has become invalid or the settings
// have changed. One that has passed is due for as long as its own window stays open.
func (c *choice) keepStored(cluster *Cluster) bool {
	stored := c.node.State.Plan
	if stored.Start.IsZero() || stored.Namespaces != c.namespacesChecksum(cluster, stored.Start) {
		return false
	}
	kept := *c
	if c.avoidance != nil {
		kept = c.avoidance.movedTo(roundDown(stored.Start))
	}
	if !kept.takeStart(cluster, stored) {
		return false
	}
	*c = kept
	return true
}

// takeStart takes over a plan's start if that is valid under the operator's settings.
func (c *choice) takeStart(cluster *Cluster, stored fleet.Plan) bool {
	wanted := c.plan(cluster)
	// A start that was taken over from estafette has no target.
	sameTarget := stored.For.Equal(wanted.For) || stored.For.IsZero() && c.kind() == fleet.Expiry
	sameSettings := stored.Settings == wanted.Settings || stored.Settings == 0
	if stored.Kind != wanted.Kind || stored.IgnoresCalendar != wanted.IgnoresCalendar || !sameTarget || !sameSettings {
		return false
	}
	start, allowed := roundDown(stored.Start), c.allowed
	if !allowed.has(start) && stored.Settings != 0 && !isNever(c.deadline) {
		allowed = c.permitted // the preferred hours were full
	}
	from := maxTime(start, cluster.wholeNow)
	if window, open := allowed.around(from); !open || start.Before(window.first) || from.Before(c.earliest) || from.After(c.latest) {
		return false
	}
	c.start, c.allowed = start, allowed
	return true
}

// gap is MIN_GAP, or less if the starts of this many nodes would not fit into one VM's life.
func (c *choice) gap(nodes int, now time.Time) time.Duration {
	return min(c.policy.MinGap.Truncate(time.Second), divide(c.usable(now)*packingPercent/100, nodes))
}

// usable returns how much of one VM's life allows a start, from the candidate's window on.
func (c *Candidate) usable(now time.Time) time.Duration {
	life := day
	if c.kind() == fleet.Expiry {
		life = c.target.Sub(c.node.born())
	}
	allowed := c.allowedByOperator()
	window, _ := allowed.around(c.start)
	return allowed.usable(maxTime(window.first, now), life)
}

// interleaveZones sorts choices by target. Among those whose targets are nearly equal
// it alternates the zones, so that no zone is emptied first.
func interleaveZones(choices []*choice) {
	slices.SortStableFunc(choices, func(a, b *choice) int { return a.target.Compare(b.target) })
	for rest := choices; len(rest) > 0; {
		size, mixed := 1, false
		for ; size < len(rest) && rest[size].target.Sub(rest[0].target) <= cohortSpan; size++ {
			mixed = mixed || rest[size].node.Zone != rest[0].node.Zone
		}
		if mixed {
			takeTurns(rest[:size])
		}
		rest = rest[size:]
	}
}

func takeTurns(cohort []*choice) {
	first, latest := cohort[0].start, cohort[0].latest
	var zones [][]*choice
	index := map[string]int{}
	for _, c := range cohort {
		// The order is about to change, so all of them get the earliest start, unless that is early because of its own node's pods.
		if c.shift == earlier && c.allows(first) && c.latest.Sub(latest) <= cohortSpan {
			c.start = first
		}
		zone := c.node.Zone
		if _, ok := index[zone]; !ok {
			index[zone] = len(zones)
			zones = append(zones, nil)
		}
		zones[index[zone]] = append(zones[index[zone]], c)
	}
	cohort = cohort[:0]
	for turn := 0; len(zones) > 0; turn++ {
		for _, zone := range zones {
			cohort = append(cohort, zone[turn])
		}
		zones = slices.DeleteFunc(zones, func(zone []*choice) bool { return len(zone) == turn+1 })
	}
}
