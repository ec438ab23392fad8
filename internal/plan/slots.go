package plan

import "slices"

// slots are the starts that are already taken.
type slots struct {
	taken []instant
	// tooClose holds, for each gap tried so far, the instants that are nearer than that to a
	// start. They are merged, so a search skips many starts in one step.
	tooClose map[instant]intervals
}

// spacing places the candidates of one batch.
type spacing struct {
	pool, cluster *slots
	// gap is wanted between a pool's starts. Its budget needs pace, and the cluster's clusterPace.
	gap, pace, clusterPace instant
}

// place gives a start to each candidate. They are sorted by urgency.
func (s *spacing) place(candidates []*candidate) {
	if candidates[0].shift == later {
		for _, c := range candidates {
			s.placeOne(c)
		}
		return
	}
	starts := make([]instant, len(candidates))
	for i, c := range slices.Backward(candidates) {
		starts[i] = s.placeOne(c)
	}
	// Smaller gaps put starts out of order, so give the earliest to the most urgent again.
	slices.Sort(starts)
	for i, c := range candidates {
		if !c.allows(starts[i]) {
			return
		}
	}
	for i, c := range candidates {
		c.start = starts[i]
	}
}

func (s *spacing) placeOne(c *candidate) instant {
	start := s.withinBudget(c)
	if start == never && c.policy.Preferred != nil && c.target == c.deadline {
		avoided := *c
		if avoided.allowed = c.permitted; c.shift == earlier {
			avoided.start = c.permitted.before(c.latest)
		}
		if start = s.withinBudget(&avoided); start != never {
			c.allowed = c.permitted
		}
	}
	// Starts that are closer than pace will wait for the budget, so the earliest is best.
	for gap := s.pace / 2; start == never && gap > 0; gap /= 2 {
		start = c.firstFree(s.pool.near(gap))
	}
	if start != never {
		c.start = start
	}
	s.pool.add(c.start)
	s.cluster.add(c.start)
	return c.start
}

// withinBudget returns a start that the pool's budget can sustain, or never. It gives up
// the full gap first, and then taking turns with the other pools.
func (s *spacing) withinBudget(c *candidate) instant {
	for _, clusterPace := range [...]instant{s.clusterPace, 0} {
		for gap := max(s.gap, s.pace); ; gap = max(gap/2, s.pace) {
			if start := s.nearest(c, gap, clusterPace); start != never {
				return start
			} else if gap == s.pace {
				break
			}
		}
	}
	return never
}

// nearest returns the free start that is nearest to c's best, or never.
func (s *spacing) nearest(c *candidate, gap, clusterGap instant) instant {
	if c.shift == later {
		// These are overdue or have no deadline, so they take turns with other pools when they are admitted.
		return c.firstFree(s.pool.near(gap))
	}
	start := c.lastFree(s.pool.near(gap), s.cluster.near(clusterGap))
	window, _ := c.allowed.around(c.start)
	if start == c.start || window.last-window.first > seconds(day) {
		return start
	}
	// Retirements differ in length, so the replacements' best starts are not as evenly spaced as the
	// starts were. Moving ahead of a whole row of starts for that would soon bring the node
	// to the opening of its window, where it has to be recycled twice. So the gap may be smaller.
	others := s.cluster.near(clusterGap * 3 / 4)
	closer := c.lastFree(s.pool.near(gap-s.pace/4), others)
	if tenth := max((window.last-window.first)/10, s.pace); tenth < gap && c.lastFree(s.pool.near(tenth), others) == c.start {
		closer = c.start
	}
	if closer != never && (start == never || closer-start > gap) {
		return closer
	}
	return start
}

// lastFree returns the last allowed start up to c's best that is in neither of the sets.
func (c *candidate) lastFree(a, b intervals) instant {
	for t := c.start; t >= c.earliest; {
		run, taken := a.around(t)
		if !taken {
			run, taken = b.around(t)
		}
		if !taken {
			return t
		}
		t = c.allowed.before(run.first - 1)
	}
	return never
}

func (c *candidate) firstFree(tooClose intervals) instant {
	for t := c.allowed.after(c.earliest); t != never && t <= c.latest; {
		run, taken := tooClose.around(t)
		if !taken {
			return t
		}
		t = c.allowed.after(run.last + 1)
	}
	return never
}

func (s *slots) add(start instant) {
	s.taken = append(s.taken, start)
	for gap, near := range s.tooClose {
		s.tooClose[gap] = near.with(start, gap)
	}
}

func (s *slots) near(gap instant) intervals {
	near, ok := s.tooClose[gap]
	if !ok && gap > 0 {
		slices.Sort(s.taken)
		for _, start := range s.taken {
			near = near.with(start, gap)
		}
		if s.tooClose == nil {
			s.tooClose = map[instant]intervals{}
		}
		s.tooClose[gap] = near
	}
	return near
}

// with adds the instants that are nearer than gap to start.
func (s intervals) with(start, gap instant) intervals {
	added := interval{start - gap + 1, start + gap - 1}
	i := s.from(added.first - 1)
	j := i
	for ; j < len(s) && s[j].first <= added.last+1; j++ {
		added = interval{min(added.first, s[j].first), max(added.last, s[j].last)}
	}
	return slices.Replace(s, i, j, added)
}
