package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"node-recycler/internal/fleet"
)

const (
	burstPeriod = 5 * time.Minute
	// burstPosts is how many events of one reason get a post of their own in a period.
	burstPosts = 5
	// burstNames is how many nodes, pods or pools a summary names.
	burstNames = 10
)

// burstReasons are those that one cause, such as a pause or an interruption, can give to many nodes, workloads or namespaces at once.
// HeldByAlert comes again whenever other alerts fire, which is often during an incident.
var burstReasons = []fleet.Reason{
	fleet.ReasonMissedWindow, fleet.ReasonNodeAtRisk, fleet.ReasonNodeLost, fleet.ReasonWorkloadDown, fleet.ReasonJobInterrupted,
	fleet.ReasonHeldByAlert, fleet.ReasonAvoidHoursIgnored,
}

// bursts replaces all but the first few events of those reasons with one summary for each period,
// so that they neither flood a channel nor fill the queue. It is safe for concurrent use.
type bursts struct {
	mu       sync.Mutex
	byReason map[fleet.Reason]*burst
}

type burst struct {
	posted, held int
	subjects     int      // how many subjects those that were held back have
	names        []string // of the first few that were held back
	pools        map[string]bool
	soonest      fleet.Event // the one with the first deadline
	latest       time.Time
	callbacks    []func() // Event.Posted of those that were held back
}

// holdBack reports whether e goes into a summary instead of a post of its own.
func (s *bursts) holdBack(e *fleet.Event) bool {
	if !slices.Contains(burstReasons, e.Reason) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byReason == nil {
		s.byReason = map[fleet.Reason]*burst{}
	}
	b := s.byReason[e.Reason]
	if b == nil {
		b = new(burst)
		s.byReason[e.Reason] = b
	}
	if b.posted < burstPosts {
		b.posted++
		return false
	}
	b.add(e)
	return true
}

func (b *burst) add(e *fleet.Event) {
	b.held++
	if b.held == 1 {
		b.soonest, b.pools = *e, map[string]bool{}
	} else if fleet.CompareTimes(e.Deadline, b.soonest.Deadline) < 0 {
		b.soonest = *e
	}
	_, names := subjectsOf(e)
	b.subjects += len(names)
	b.names = append(b.names, names...)
	b.names = b.names[:min(len(b.names), burstNames)]
	b.pools[poolOf(e)], b.latest = true, e.Time
	if e.Posted != nil {
		b.callbacks = append(b.callbacks, e.Posted)
	}
}

// subjectsOf returns the names of what an event is about, and a noun for them in the plural. An event about the cluster has none.
func subjectsOf(e *fleet.Event) (noun string, names []string) {
	for _, d := range e.ForOwners() {
		names = append(names, d.Pod)
	}
	switch {
	case len(names) > 0:
		return "pods", names
	case e.Namespace != nil:
		return "namespaces", []string{e.Namespace.Name}
	case e.Node != nil:
		return "nodes", []string{e.Node.Name}
	}
	return "", nil
}

// endPeriod returns the summaries. A reason that had one gets only summaries until a period
// passes without it.
func (s *bursts) endPeriod() (summaries []*fleet.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, reason := range burstReasons {
		if b := s.byReason[reason]; b != nil && b.held > 0 {
			summaries = append(summaries, b.summary())
			*b = burst{posted: burstPosts}
		} else {
			delete(s.byReason, reason)
		}
	}
	return summaries
}

func (b *burst) summary() *fleet.Event {
	first := b.soonest
	if b.held == 1 {
		return &first
	}
	e := &fleet.Event{Time: b.latest, Reason: first.Reason, Warning: true, Deadline: first.Deadline}
	callbacks := b.callbacks
	e.Posted = func() {
		for _, posted := range callbacks {
			posted()
		}
	}
	noun, firstNames := subjectsOf(&first)
	if len(firstNames) == 0 {
		e.Message = number(b.held) + " more warnings. The log has each of them. The first says: " + first.Message
		return e
	}
	e.Message = number(b.subjects) + " more " + noun
	if pools := slices.Sorted(maps.Keys(b.pools)); len(pools) == 1 {
		e.Pool = pools[0]
	} else {
		e.Message += fmt.Sprintf(" in %d pools (%s)", len(pools), listOf(pools[:min(len(pools), burstNames)], len(pools)))
	}
	e.Message += fmt.Sprintf(": %s. The log has each of them. For %s it says: %s", listOf(b.names, b.subjects), firstNames[0], first.Message)
	return e
}

// listOf writes the first few names out of a total.
func listOf(names []string, total int) string {
	text := strings.Join(names, ", ")
	if total > len(names) {
		text += " and " + number(total-len(names)) + " others"
	}
	return text
}
