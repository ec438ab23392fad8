package plan

import (
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// This file moves a node's best start out of the avoid-hours of the namespaces that have pods on it. It only ever
// chooses among the starts that the operator's settings allow, and spacing goes back to all of those if it has to.

// avoidance is what the namespaces on a node ask of one of its starts.
type avoidance struct {
	// before is the choice as the operator's settings alone have made it.
	before choice
	// usable are the starts that it may be moved to, and last is the last of them that may be chosen.
	usable     allowedStarts
	last       time.Time
	namespaces []avoiding
}

// avoiding is one namespace, and the starts that are outside its hours.
type avoiding struct {
	name    string
	outside allowedStarts
}

// avoidNamespaceHours chooses the start that is within the hours of the fewest namespaces. Among
// those it chooses the nearest earlier one, or else the nearest later one.
func (c *choice) avoidNamespaceHours(cluster *Cluster) {
	a := newAvoidance(cluster, c)
	if a == nil {
		return
	}
	best, fewest := c.start, a.countWithin(c.start)
	if fewest > 0 {
		for _, start := range a.alternatives() {
			if count := a.countWithin(start); count < fewest {
				best, fewest = start, count
			}
		}
	}
	*c = a.movedTo(best)
}

// windowsTried is how many of a namespace's windows on each side of the best start are tried.
const windowsTried = 24

// alternatives returns the starts that are nearest to the best one in the windows of each namespace, in the order of preference.
func (a *avoidance) alternatives() []time.Time {
	var earlierStarts, laterStarts []time.Time
	best := a.before.start
	for _, namespace := range a.namespaces {
		starts := namespace.outside.and(a.usable)
		i := starts.from(best)
		for _, s := range starts.intervals[max(i-windowsTried, 0):min(i+windowsTried, len(starts.intervals))] {
			if start := starts.before(minTime(s.last, best)); !s.first.After(best) && !start.Before(a.before.earliest) {
				earlierStarts = append(earlierStarts, start)
			} else if s.first.After(best) && !s.first.After(a.last) {
				laterStarts = append(laterStarts, s.first)
			}
		}
	}
	slices.SortFunc(earlierStarts, func(x, y time.Time) int { return y.Compare(x) })
	slices.SortFunc(laterStarts, time.Time.Compare)
	return slices.CompactFunc(append(earlierStarts, laterStarts...), time.Time.Equal)
}

// newAvoidance returns nil if no namespace has a say.
func newAvoidance(cluster *Cluster, c *choice) *avoidance {
	if cluster.hours == nil || len(c.node.namespaces) == 0 || c.ignoresCalendar || isNever(c.start) {
		return nil
	}
	last := c.lastStartForNamespaces()
	if c.shift != earlier && !last.After(c.start) {
		return nil
	}
	hours, span := cluster.hours.byPolicy[c.policy], between(longAgo, c.start.Add(week))
	if c.shift == earlier {
		// If each VM could lose most of its life, pods that come and go would have nodes recycled again and again.
		// At a time that suits all namespaces, that happens only once.
		born := c.node.born()
		halfLife := maxTime(born.Add(divide(c.start.Sub(born), 2)), c.start.Add(-week))
		span = hours.outsideAll.and(between(maxTime(born, c.start.Add(-week)), halfLife)).followedBy(between(halfLife, minTime(c.start.Add(week), c.deadline)))
	}
	a := &avoidance{before: *c, usable: c.allowed.and(span), last: last}
	for _, name := range c.node.namespaces {
		if outside, used := hours.outside[name]; used {
			a.namespaces = append(a.namespaces, avoiding{name, outside.shortenedBy(c.node.Preparation.Needs - c.policy.DrainTimeout)})
		}
	}
	return a
}

// lastStartForNamespaces returns until when a start may be delayed. One that is for a deadline, for a cloud's notice or for a repair is not.
func (c *choice) lastStartForNamespaces() time.Time {
	if c.isForDeadline() || c.kind().FromCloud() || !c.kind().Voluntary() {
		return c.start
	}
	// The week counts from a fixed time, so that it ends. A node that is older than that still waits for daily hours.
	due := c.target
	if c.kind() != fleet.Expiry {
		due = c.node.Request.At
	}
	last := minTime(maxTime(due.Add(week), c.start.Add(day)), c.start.Add(week))
	if isNever(c.lastStart) {
		return last
	}
	// It has reached MAX_AGE, and also has a deadline. The whole pool may have to go after it.
	wholePool := time.Duration(c.pool.Size) * c.pool.slowestPace(c.policy)
	return maxTime(c.start, minTime(last, c.permitted.before(c.lastStart).Add(-wholePool)))
}

// movedTo returns the choice with this start. From then on it stays outside the hours that this start is outside of.
func (a *avoidance) movedTo(start time.Time) choice {
	c := a.undone()
	if !a.usable.has(start) {
		return c
	}
	// Each node keeps a list of its own, so that is limited to the days around the start.
	c.start, c.allowed, c.operatorAllows = start, a.usable.and(between(start.Add(-day), start.Add(day))), c.allowed
	for _, namespace := range a.namespaces {
		if namespace.outside.has(start) {
			c.allowed = c.allowed.and(namespace.outside)
		}
	}
	switch window, _ := c.allowed.around(start); {
	case start.Before(a.before.start) && c.shift == earlier:
		c.latest = minTime(c.latest, window.last)
	case start.After(a.before.start) && a.last.After(a.before.start) && c.kind().Spaced():
		c.shift, c.latest = later, a.last
	}
	return c
}

// moved reports whether its best start is not the one that the operator's settings alone would give it.
func (c *choice) moved() bool { return c.avoidance != nil && !c.start.Equal(c.avoidance.before.start) }

// undone returns the choice without regard to the namespaces. It can still say whose hours it is within.
func (a *avoidance) undone() choice {
	c := a.before
	c.avoidance = a
	return c
}

// within names the namespaces whose hours a start is within.
func (a *avoidance) within(start time.Time) (names []string) {
	for _, namespace := range a.namespaces {
		if !namespace.outside.has(start) {
			names = append(names, namespace.name)
		}
	}
	return names
}

func (a *avoidance) countWithin(start time.Time) (count int) {
	for _, namespace := range a.namespaces {
		if !namespace.outside.has(start) {
			count++
		}
	}
	return count
}

// avoided names the other namespaces that have hours between this start and the best one.
func (a *avoidance) avoided(start time.Time) (names []string) {
	for _, namespace := range a.namespaces {
		window, outside := namespace.outside.around(start)
		if outside && (a.before.start.Before(window.first) || a.before.start.After(window.last)) {
			names = append(names, namespace.name)
		}
	}
	return names
}

// namespacesChecksum is fleet.Plan.Namespaces for a start.
func (c *choice) namespacesChecksum(cluster *Cluster, start time.Time) uint32 {
	if stored := c.node.State.Plan; cluster.Namespaces.State != fleet.Read && start.Equal(stored.Start) {
		return stored.Namespaces // whoever stored it knew more
	}
	if c.avoidance == nil {
		return 0
	}
	within, avoided := c.avoidance.within(start), c.avoidance.avoided(start)
	// The best start of an overdue node follows the clock. Its delayed start must stay the same when the hours end.
	if before := &c.avoidance.before; before.shift == later || start.After(before.start) {
		avoided = c.node.namespaces
	}
	if len(within)+len(avoided) == 0 {
		return 0
	}
	sum := crc32.NewIEEE()
	for _, name := range slices.Concat(within, []string{""}, avoided) {
		_, _ = fmt.Fprintln(sum, name, cluster.hours.rulesOf(name))
	}
	return sum.Sum32()
}

// noteNamespaces adds to the note what the final start means for the namespaces.
func (c *choice) noteNamespaces() {
	if c.avoidance == nil {
		return
	}
	if names := c.avoidance.avoided(c.start); len(names) > 0 {
		c.note += "; moved out of the avoid-hours of " + nameNamespaces(names)
	}
	if names := c.avoidance.within(c.start); len(names) > 0 {
		c.note += "; within the avoid-hours of " + nameNamespaces(names) + ", because no better start fits"
	}
}

func nameNamespaces(names []string) string {
	if len(names) == 1 {
		return "namespace " + names[0]
	}
	return "namespaces " + nameSome(names)
}
