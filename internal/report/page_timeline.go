package report

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/windows"
)

const (
	lookAhead = 48 * time.Hour
	// The scale begins on the hour, one to two hours ago, so that it does not move at each refresh
	// and running retirements are visible.
	scaleLength = lookAhead + 2*time.Hour

	rowsPerPage = 150
	minPoolRows = 5
)

// timeline is drawn in SVG, where positions are attributes, because the page's
// Content-Security-Policy allows no inline style.
type timeline struct {
	Now       string
	Ticks     []tick
	Calendars []shading // each that a row refers to
	Avoids    bool      // some calendar has AVOID_HOURS
	Pools     []poolRows

	Matches int
	Pager   pager
}

type tick struct {
	X, Label, Class string
}

type bar struct{ X, Width string }

// shading is the time of a calendar. Preferred is drawn over Allowed, which is empty unless some of it is avoided.
type shading struct{ Allowed, Preferred []bar }

type poolRows struct {
	plan.PoolSummary
	Link                 string
	Paused, SoftlyPaused bool
	Rows                 []row
	More                 bool // the pool has further nodes, behind Link
}

type row struct {
	Node              *namedLink
	Class, Tag, Note  string
	Start, Deadline   *timeText
	Calendar          int
	Life, Slack       *bar
	StartX, DeadlineX string
	Later             bool // its next mark is beyond the scale
	Held              bool // it is held or at risk, so the row says how long it has left
}

// scale places times across the timeline's width.
type scale struct{ from, to time.Time }

func newScale(now time.Time) scale {
	from := now.Truncate(time.Hour).Add(-time.Hour)
	return scale{from, from.Add(scaleLength)}
}

func (s scale) fraction(t time.Time) float64 {
	return min(max(t.Sub(s.from).Seconds()/scaleLength.Seconds(), 0), 1)
}

// x is empty for a time that is zero or after the scale. A time before the scale is at its left edge.
func (s scale) x(t time.Time) string {
	if t.IsZero() || t.After(s.to) {
		return ""
	}
	return percent(s.fraction(t))
}

// bar is nil if nothing of it would show.
func (s scale) bar(from, to time.Time) *bar {
	left, right := s.fraction(from), s.fraction(to)
	if right <= left {
		return nil
	}
	return &bar{percent(left), percent(right - left)}
}

func percent(fraction float64) string { return strconv.FormatFloat(100*fraction, 'f', 2, 64) + "%" }

// ticks follow the local time, whose offset from UTC is a multiple of 15 minutes.
func (s scale) ticks() []tick {
	var ticks []tick
	for t := s.from.Add(time.Hour); t.Before(s.to.Add(-time.Hour)); t = t.Add(15 * time.Minute) {
		switch {
		case t.Day() != t.Add(-time.Second).Day():
			ticks = append(ticks, tick{s.x(t), t.Format("Mon 2"), "day"})
		case t.Minute() == 0 && t.Hour() == 12:
			ticks = append(ticks, tick{s.x(t), "12:00", "noon"})
		case t.Minute() == 0 && t.Hour()%12 == 6:
			ticks = append(ticks, tick{s.x(t), t.Format("15:04"), "minor"})
		}
	}
	return ticks
}

func (s scale) allowed(calendar *windows.Calendar) []bar {
	var bars []bar
	for _, span := range calendar.Spans(s.from, s.to) {
		if b := s.bar(span.Start, span.End); b != nil {
			bars = append(bars, *b)
		}
	}
	return bars
}

func (s scale) shading(p *plan.Policy) shading {
	if p.Preferred == nil {
		return shading{Preferred: s.allowed(p.Calendar)}
	}
	return shading{s.allowed(p.Calendar), s.allowed(p.Preferred)}
}

func timelineOf(r *plan.Result, entries []*plan.Entry, f filter, c timeFormatter) timeline {
	s := newScale(c.now)
	t := timeline{Now: s.x(c.now), Ticks: s.ticks(), Matches: len(entries)}
	pools := make(map[string]*plan.PoolSummary, len(r.Pools))
	for i := range r.Pools {
		pools[r.Pools[i].Name] = &r.Pools[i]
	}
	entries, shortened := groupByPool(entries, f)
	entries, t.Pager = paginate(entries, rowsPerPage, f.page, func(page int) string {
		f.page = page
		return f.link()
	})

	var policies []*plan.Policy
	for _, e := range entries {
		if name := e.Node.Pool; len(t.Pools) == 0 || t.Pools[len(t.Pools)-1].Name != name {
			pool := cmp.Or(pools[name], &plan.PoolSummary{Pool: plan.Pool{Name: name}})
			t.Pools = append(t.Pools, poolRows{
				PoolSummary: *pool, Link: filter{Pool: name, ByPool: true}.link(), More: shortened[name],
				Paused: r.Ledger.Steering.For(name, r.Now).Paused, SoftlyPaused: r.Ledger.Steering.SoftFor(name, r.Now).Paused,
			})
		}
		policy := r.Settings.For(e.Node)
		if !slices.Contains(policies, policy) {
			policies, t.Calendars = append(policies, policy), append(t.Calendars, s.shading(policy))
			t.Avoids = t.Avoids || policy.Preferred != nil
		}
		pool := &t.Pools[len(t.Pools)-1]
		pool.Rows = append(pool.Rows, rowOf(e, slices.Index(policies, policy), s, c))
	}
	return t
}

// groupByPool is given the most urgent entry first. It groups the entries by pool, and the pool with the
// most urgent node comes first. For a large fleet without a filter, it keeps only the first entries of
// each pool, so that every pool is shown.
func groupByPool(entries []*plan.Entry, f filter) (kept []*plan.Entry, shortened map[string]bool) {
	var pools []string
	members := map[string][]*plan.Entry{}
	for _, e := range entries {
		if members[e.Node.Pool] == nil {
			pools = append(pools, e.Node.Pool)
		}
		members[e.Node.Pool] = append(members[e.Node.Pool], e)
	}
	limit := len(entries)
	if !f.Active() && len(entries) > rowsPerPage {
		limit = max(minPoolRows, rowsPerPage/len(pools))
	}
	shortened = map[string]bool{}
	for _, pool := range pools {
		all := members[pool]
		kept, shortened[pool] = append(kept, all[:min(len(all), limit)]...), len(all) > limit
	}
	return kept, shortened
}

func rowOf(e *plan.Entry, calendar int, s scale, c timeFormatter) row {
	deadline := deadlineOf(e)
	end := fleet.Earliest(e.Start, deadline)
	r := row{
		Node: linkTo(e.Node.Name), Note: truncate(e.Describe(), maxText), Calendar: calendar, Held: e.Hold != nil || e.AtRisk,
		Start: c.format(e.Start), Deadline: c.format(deadline), StartX: s.x(e.Start), DeadlineX: s.x(deadline),
		Life: s.bar(e.Born(), cmp.Or(end, s.to)), Later: end.After(s.to),
	}
	if !e.Start.IsZero() && !deadline.IsZero() {
		r.Slack = s.bar(e.Start, deadline)
	}
	switch {
	case failing(e):
		r.Class, r.Tag = "failure", "Failing"
	case blocked(e):
		r.Class, r.Tag = "blocked", "Blocked"
	case e.Node.Retiring():
		r.Class, r.Tag = "retiring", string(e.Node.Phase())
		if r.Note == r.Tag {
			r.Note = ""
		}
	case e.Missed:
		r.Class, r.Tag = "missed", "Missed"
	case e.AtRisk:
		r.Class, r.Tag = "at-risk", "At risk"
	case e.Held():
		r.Class, r.Tag = "held", "Held"
	case end.IsZero():
		r.Class = "idle"
	case e.Kind != fleet.Expiry: // the usual kind needs no tag
		r.Class, r.Tag = "notice", kindTitle(e.Kind)
	}
	return r
}
