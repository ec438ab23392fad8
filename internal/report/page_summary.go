package report

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/windows"
)

// overview is the four cards at the top. They are about the filter's node or pool, or else the whole fleet.
type overview struct {
	// Of names that node or pool.
	Of                         string
	Nodes, Managed, Pools      int
	Retiring, Blocked, Failing int
	Planned, Held, AtRisk      int
	Next                       *nextRetirement
	Window                     window
}

// nextRetirement is the node that goes next. If no node has a start, it is the held one with the nearest deadline.
type nextRetirement struct {
	Node             *namedLink
	When, Kind, Note string
	Start            *timeText
	// Held means that something delays it. Its Deadline, which may be nil, is then shown.
	Held     bool
	Deadline *timeText
}

type window struct {
	Title   string
	Open    bool
	Changes *timeText // when it next opens or closes
	Rules   []windows.Rule
	Zone    string // of the rules
}

func overviewOf(r *plan.Result, f filter, c timeFormatter) overview {
	entries := slices.DeleteFunc(entriesOf(r), func(e *plan.Entry) bool { return !f.covers(e.Node.Name, e.Node.Pool) })
	o := overview{Of: f.Node, Nodes: len(entries), Next: nextOf(entries, c)}
	if o.Of == "" && f.ByPool {
		o.Of = "pool " + cmp.Or(f.Pool, "(none)")
	}
	pools := map[string]bool{}
	for _, e := range entries {
		pools[e.Node.Pool] = true
		o.Managed += boolToInt(e.Node.Scope.Managed)
		o.Retiring += boolToInt(e.Node.Retiring())
		o.Blocked += boolToInt(blocked(e))
		o.Failing += boolToInt(failing(e))
		o.Planned += boolToInt(!e.Node.Retiring() && !e.Start.IsZero() && e.Start.Sub(r.Now) < lookAhead)
		o.Held += boolToInt(e.Held())
		o.AtRisk += boolToInt(e.AtRisk)
	}
	o.Pools = len(pools)

	title, policy := "Window", &r.Settings.Default
	switch {
	case o.Of != "" && len(entries) > 0:
		title, policy = "Window of "+o.Of, r.Settings.For(entries[0].Node)
		// An override selects nodes by any label, so the nodes of one pool can differ.
		if slices.ContainsFunc(entries, func(e *plan.Entry) bool { return r.Settings.For(e.Node) != policy }) {
			title = "Window of " + entries[0].Node.Name + "; other nodes have their own settings"
		}
	case len(r.Settings.Overrides) > 0:
		title = "Default window"
	}
	o.Window = windowOf(title, policy, c)
	return o
}

func nextOf(entries []*plan.Entry, c timeFormatter) *nextRetirement {
	entries = slices.DeleteFunc(slices.Clone(entries), func(e *plan.Entry) bool { return e.Node.Retiring() || e.Start.IsZero() && !e.Held() })
	if len(entries) == 0 {
		return nil
	}
	e := slices.MinFunc(entries, func(a, b *plan.Entry) int {
		return cmp.Or(fleet.CompareTimes(a.Start, b.Start), fleet.CompareTimes(deadlineOf(a), deadlineOf(b)))
	})
	next := &nextRetirement{Node: linkTo(e.Node.Name), Kind: kindTitle(e.Kind), Note: truncate(e.Describe(), maxText)}
	next.Held, next.Deadline = e.Hold != nil, c.format(deadlineOf(e))
	switch {
	case e.Held():
		next.When = "on hold"
	case e.Start.After(c.now):
		next.Start = c.format(e.Start)
		next.When = next.Start.Relative
	case e.Hold != nil:
		next.When = "waiting"
	default:
		next.When = "due"
	}
	return next
}

func windowOf(title string, p *plan.Policy, c timeFormatter) window {
	w := window{Title: title, Rules: p.PreferredCalendar().Rules(), Zone: p.Calendar.Location().String()}
	horizon := c.now.Add(8 * 24 * time.Hour)
	if spans := p.Calendar.Spans(c.now, horizon); len(spans) > 0 {
		w.Open = !spans[0].Start.After(c.now)
		if !w.Open {
			w.Changes = c.format(spans[0].Start)
		} else if spans[0].End.Before(horizon) {
			w.Changes = c.format(spans[0].End)
		}
	}
	return w
}
