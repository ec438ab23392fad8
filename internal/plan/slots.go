package plan

import (
	"slices"
	"time"
)

// slots are the starts that are already taken.
type slots struct {
	taken []time.Time
	// tooClose holds, for each gap tried so far, the times that are nearer than that to a
	// start. They are merged, so a search skips many starts in one step.
	tooClose map[time.Duration]intervals
}

// spacing places the choices of one batch.
type spacing struct {
	pool, cluster *slots
	// gap is wanted between a pool's starts. Its budget needs pace, and the cluster's clusterPace.
	gap, pace, clusterPace time.Duration
}

// place gives a start to each choice. They are sorted by urgency.
func (s *spacing) place(choices []*choice) {
	if choices[0].shift == later {
		for _, c := range choices {
			s.placeOne(c)
		}
		return
	}
	starts := make([]time.Time, len(choices))
	for i, c := range slices.Backward(choices) {
		starts[i] = s.placeOne(c)
	}
	// Smaller gaps put starts out of order, so give the earliest to the most urgent again.
	slices.SortFunc(starts, time.Time.Compare)
	for i, c := range choices {
		if !c.allows(starts[i]) {
			return
		}
	}
	for i, c := range choices {
		c.start = starts[i]
	}
}

func (s *spacing) placeOne(c *choice) time.Time {
	start := s.withinBudget(c)
	if isNever(start) && c.narrowed() {
		*c = c.avoidance.undone()
		start = s.withinBudget(c)
	}
	if isNever(start) && c.policy.Preferred != nil && c.target.Equal(c.deadline) {
		avoided := *c
		avoided.allowed = c.permitted
		if c.shift == earlier {
			avoided.start = c.permitted.before(c.latest)
		}
		start = s.withinBudget(&avoided)
		if !isNever(start) {
			c.allowed = c.permitted
		}
	}
	// Starts that are closer than pace will wait for the budget, so the earliest is best.
	for gap := divide(s.pace, 2); isNever(start) && gap > 0; gap = divide(gap, 2) {
		start = c.firstFree(s.pool.near(gap))
	}
	if !isNever(start) {
		c.start = start
	}
	s.pool.add(c.start)
	s.cluster.add(c.start)
	return c.start
}

// withinBudget returns a start that the pool's budget can sustain, or never. It gives up
// the full gap first, and then taking turns with the other pools.
func (s *spacing) withinBudget(c *choice) time.Time {
	for _, clusterPace := range [...]time.Duration{s.clusterPace, 0} {
		for gap := max(s.gap, s.pace); ; gap = max(divide(gap, 2), s.pace) {
			if start := s.nearest(c, gap, clusterPace); !isNever(start) {
				return start
			}
			if gap == s.pace {
				break
			}
		}
	}
	return never
}

// nearest returns the free start that is nearest to c's best, or never.
func (s *spacing) nearest(c *choice, gap, clusterGap time.Duration) time.Time {
	if c.shift == later {
		// These are overdue or have no deadline, so they take turns with other pools when they are admitted.
		return c.firstFree(s.pool.near(gap))
	}
	start := c.lastFree(s.pool.near(gap), s.cluster.near(clusterGap))
	window, _ := c.allowed.around(c.start)
	length := window.last.Sub(window.first)
	if start.Equal(c.start) || length > day {
		return start
	}
	// Retirements differ in length, so the replacements' best starts are not as evenly spaced as the
	// starts were. Moving ahead of a whole row of starts for that would soon bring the node
	// to the opening of its window, where it has to be recycled twice. So the gap may be smaller.
	others := s.cluster.near(divide(3*clusterGap, 4))
	closer := c.lastFree(s.pool.near(gap-divide(s.pace, 4)), others)
	if tenth := max(divide(length, 10), s.pace); tenth < gap && c.lastFree(s.pool.near(tenth), others).Equal(c.start) {
		closer = c.start
	}
	if !isNever(closer) && (isNever(start) || closer.Sub(start) > gap) {
		return closer
	}
	return start
}

// lastFree returns the last allowed start up to c's best that is in neither of the sets.
func (c *choice) lastFree(a, b intervals) time.Time {
	for t := c.start; !t.Before(c.earliest); {
		run, taken := a.around(t)
		if !taken {
			run, taken = b.around(t)
		}
		if !taken {
			return t
		}
		t = c.allowed.before(run.first.Add(-time.Second))
	}
	return never
}

func (c *choice) firstFree(tooClose intervals) time.Time {
	for t := c.allowed.after(c.earliest); !isNever(t) && !t.After(c.latest); {
		run, taken := tooClose.around(t)
		if !taken {
			return t
		}
		t = c.allowed.after(run.last.Add(time.Second))
	}
	return never
}

func (s *slots) add(start time.Time) {
	s.taken = append(s.taken, start)
	for gap, near := range s.tooClose {
		s.tooClose[gap] = near.with(start, gap)
	}
}

func (s *slots) near(gap time.Duration) intervals {
	near, ok := s.tooClose[gap]
	if !ok && gap > 0 {
		slices.SortFunc(s.taken, time.Time.Compare)
		near = make(intervals, 0, len(s.taken))
		for i, start := range s.taken {
			if added := around(start, gap); i == 0 || start.Sub(s.taken[i-1]) >= 2*gap {
				near = append(near, added)
			} else {
				near[len(near)-1].last = added.last
			}
		}
		if s.tooClose == nil {
			s.tooClose = map[time.Duration]intervals{}
		}
		s.tooClose[gap] = near
	}
	return near
}

// around returns the seconds that are nearer than gap to start. Both are whole seconds.
func around(start time.Time, gap time.Duration) interval {
	return interval{start.Add(time.Second - gap), start.Add(gap - time.Second)}
}

// with adds the seconds that are nearer than gap to start.
func (s intervals) with(start time.Time, gap time.Duration) intervals {
	added := around(start, gap)
	i := s.from(added.first.Add(-time.Second))
	j := i
	for ; j < len(s) && s[j].first.Sub(added.last) <= time.Second; j++ {
		added = interval{minTime(added.first, s[j].first), maxTime(added.last, s[j].last)}
	}
	return slices.Replace(s, i, j, added)
}
