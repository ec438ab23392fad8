package plan

import "slices"

// slots finds starts that keep a gap from those already taken.
type slots struct {
	taken []instant
	// tooClose holds, for each gap tried so far, the instants that are nearer
	// than that to a start. They are merged, so a search leaps over any run of
	// taken starts in one step.
	tooClose map[instant]stretches
}

// place gives a start to each of a batch of claims, which are in order of
// urgency. Where nothing fits the gap is halved, stopping once at pace.
func (s *slots) place(claims []*claim, gap, pace instant) {
	if claims[0].drift == later {
		for _, c := range claims {
			s.placeOne(c, gap, pace)
		}
		return
	}
	starts := make([]instant, len(claims))
	for i, c := range slices.Backward(claims) {
		starts[i] = s.placeOne(c, gap, pace)
	}
	// Halving fills holes from the back, out of order. Deal the starts again.
	slices.Sort(starts)
	for i, c := range claims {
		if !c.allows(starts[i]) {
			return
		}
	}
	for i, c := range claims {
		c.start = starts[i]
	}
}

func (s *slots) placeOne(c *claim, gap, pace instant) instant {
	for gap = max(gap, pace); gap > 0; {
		var start instant
		// Below pace, starts queue for the budget, so the sooner the better.
		if c.drift == later || gap < pace {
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

func (s *slots) lastFree(c *claim, gap instant) instant {
	near := s.near(gap)
	for t := c.start; t >= c.earliest; {
		run, taken := near.around(t)
		if !taken {
			return t
		}
		t = c.open.before(run.first - 1)
	}
	return never
}

func (s *slots) firstFree(c *claim, gap instant) instant {
	near := s.near(gap)
	for t := c.open.after(c.earliest); t != never && t <= c.latest; {
		run, taken := near.around(t)
		if !taken {
			return t
		}
		t = c.open.after(run.last + 1)
	}
	return never
}

func (s *slots) near(gap instant) stretches {
	near, ok := s.tooClose[gap]
	if !ok {
		slices.Sort(s.taken)
		for _, start := range s.taken {
			near = near.with(start, gap)
		}
		if s.tooClose == nil {
			s.tooClose = map[instant]stretches{}
		}
		s.tooClose[gap] = near
	}
	return near
}

// with adds the instants that are nearer than gap to start.
func (s stretches) with(start, gap instant) stretches {
	added := stretch{start - gap + 1, start + gap - 1}
	i := s.from(added.first - 1)
	j := i
	for ; j < len(s) && s[j].first <= added.last+1; j++ {
		added = stretch{min(added.first, s[j].first), max(added.last, s[j].last)}
	}
	return slices.Replace(s, i, j, added)
}
