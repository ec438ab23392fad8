package plan

import "slices"

// slots finds starts that keep a gap from those already taken.
type slots struct {
	taken []instant
	// tooClose holds, for each gap tried so far, the instants that are nearer than that to a
	// start. They are merged, so a search skips many starts in one step.
	tooClose map[instant]intervals
}

// place gives a start to each candidate of a batch, which is sorted by urgency. If nothing
// fits, the gap is halved. pace is always one of the gaps that are tried.
func (s *slots) place(candidates []*candidate, gap, pace instant) {
	if candidates[0].shift == later {
		for _, c := range candidates {
			s.placeOne(c, gap, pace)
		}
		return
	}
	starts := make([]instant, len(candidates))
	for i, c := range slices.Backward(candidates) {
		starts[i] = s.placeOne(c, gap, pace)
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

func (s *slots) placeOne(c *candidate, gap, pace instant) instant {
	for gap = max(gap, pace); gap > 0; {
		var start instant
		// Starts that are closer than pace will wait for the budget, so the earliest is best.
		if c.shift == later || gap < pace {
			start = s.firstFree(c, gap)
		} else {
			start = s.lastFree(c, gap)
		}
		if start != never {
			c.start = start
			break
		}
		if gap > pace {
			gap = max(gap/2, pace)
		} else {
			gap /= 2
		}
	}
	s.taken = append(s.taken, c.start)
	for gap, near := range s.tooClose {
		s.tooClose[gap] = near.with(c.start, gap)
	}
	return c.start
}

func (s *slots) lastFree(c *candidate, gap instant) instant {
	near := s.near(gap)
	for t := c.start; t >= c.earliest; {
		run, taken := near.around(t)
		if !taken {
			return t
		}
		t = c.allowed.before(run.first - 1)
	}
	return never
}

func (s *slots) firstFree(c *candidate, gap instant) instant {
	near := s.near(gap)
	for t := c.allowed.after(c.earliest); t != never && t <= c.latest; {
		run, taken := near.around(t)
		if !taken {
			return t
		}
		t = c.allowed.after(run.last + 1)
	}
	return never
}

func (s *slots) near(gap instant) intervals {
	near, ok := s.tooClose[gap]
	if !ok {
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
