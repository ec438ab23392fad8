package plan

import (
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/windows"
)

// Alone says what the planner would do under one policy with a preemptible VM that is alone in
// its pool. The warnings about the settings use it.
type Alone struct{ cluster *Cluster }

// NewAlone reads the policy's calendar when it is first needed, from two days before now until more than a year after.
func NewAlone(policy *Policy, now time.Time) Alone {
	empty := NewPlanner(&Settings{Default: *policy}, false).cluster
	return Alone{empty.with(nil, nil, Facts{}, now)}
}

// Window is a span of allowed time that is long enough for a retirement.
type Window struct {
	windows.Span
	// LastStart is the last start that is planned in it.
	LastStart time.Time
}

// Windows returns the windows in order.
func (a Alone) Windows() (all []Window) {
	policy := &a.cluster.Settings.Default
	allowed := a.cluster.calendars.allowedStarts(policy.Calendar, policy.DrainTimeout, a.cluster.Now)
	for _, s := range allowed.intervals {
		span := windows.Span{Start: s.first, End: s.last.Add(policy.DrainTimeout + releaseTime)}
		all = append(all, Window{span, allowed.before(s.last)})
	}
	return all
}

// Start returns the start of a VM that is created at a time from now on. It is zero if the VM is left to the cloud.
func (a Alone) Start(born time.Time) time.Time {
	vm := fleet.VM{Started: born, Class: fleet.Preemptible, Assumed: true}
	n := newNode(a.cluster.Settings, new(fleet.Node).WithVM(vm), noFindings, role{})
	return orZero(bestStart(a.cluster, a.cluster.pool(n.Pool), n, &expiring).start)
}

// AgeAtLastSafeStart is how old a preemptible VM is at its last safe start, whatever the calendar says, in a pool that has not been measured.
func (p *Policy) AgeAtLastSafeStart() time.Duration {
	return new(Pool).lastSafeStart(p, longAgo, longAgo.Add(fleet.PreemptibleLife)).Sub(longAgo)
}

// AgeAtStartForMaxAge is how old a VM is at the last start that keeps MAX_AGE, whatever the calendar says.
func (p *Policy) AgeAtStartForMaxAge() time.Duration {
	return new(Pool).startBefore(p, longAgo, longAgo.Add(p.MaxAge), p.DrainTimeout).Sub(longAgo)
}
