package plan

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// Hold is something that keeps a retirement from starting.
type Hold struct {
	// Why is a few words that can follow "waiting: ". Fix is a whole sentence, without
	// its full stop, that says what a person can do.
	Why, Fix string
	// Until is when it is expected to end, or zero if that is not known. A hold whose Until has passed is dropped.
	Until time.Time
	// Soft means that it gives way at the node's last safe start, so Holds sets Until to that time if it is earlier.
	Soft bool
	// StopsDrain means that a retirement that is under way is cancelled too. If the
	// hold is soft, that applies only to the early drain of failing hardware.
	StopsDrain bool
	Effect     Effect
}

// Effect is what a hold does to a start.
type Effect int

// The effects of a hold.
const (
	// Delays keeps the node from starting, and from getting room for its pods.
	Delays Effect = iota
	// DelaysBriefly is expected to end at any moment. The node keeps its room, and the forecast ignores it.
	DelaysBriefly
	// NoStart gives the node no start at all, so it takes no place among the starts of its pool.
	NoStart
	// FailsStart lets the start be attempted, but the forecast expects that to fail.
	FailsStart
)

// Note describes the hold as a plan does.
func (h *Hold) Note() string {
	if h.Effect == NoStart {
		return "left alone: " + h.Why
	}
	return "waiting: " + h.Why
}

// Subject is a retirement that may be held, and all that a rule may look at.
type Subject struct {
	Node    *Node
	Notice  *fleet.Notice
	Pool    *Pool
	Cluster *Cluster
	// SoftHoldsEnd is when soft holds give way. It is zero if the retirement is not for a deadline.
	SoftHoldsEnd time.Time
	// IgnoresCalendar means that the retirement may begin outside the allowed hours.
	IgnoresCalendar bool
}

// rule is one kind of hold.
//
// A rule does no I/O, and reads the time only from Cluster.Now. So the forecast knows of a hold only once it has begun.
// If a rule needs a fact that the Subject lacks, such as another label, add that to fleet.Node first. A fact about
// the whole cluster goes into Facts, and into sameConditions in routine.go.
//
// In the guards of a drain, the node and the pauses are the latest, the pool is as it was last counted, and the node has no findings.
type rule struct {
	appliesTo scope
	// find returns nil if the retirement is not held.
	find func(*Subject) *Hold
}

// rules has every kind of hold. To add one, write its function below and add a row here. The order
// matters only among holds that end at the same time, of which the first is shown.
var rules = []rule{
	{notUrgent, cloudIsDraining},
	{optional, heldByFinalizers},
	{optional, beingRemoved},
	{voluntary, markedDoNotDisrupt},
	{optional, cordonedBySomeoneElse},
	{optional, vmMustBeKept},
	{optional, poolOfAnotherInstallation},
	{everyKind, startKeepsFailing},
	{optional, lookupsKeepFailing},
	{voluntary, hasLocalData},
	{ourChoice, paused},
	{planned, pausedSoftly},
	{planned, alertIsFiring},
	{planned, keepsGap},
	{planned, namespacesAreBeingRead},
	{ourChoice, ledgerIsDamaged},
	{voluntary, postponed},
	{ourChoice, repairIsBlocked},
	{withinBudget, poolIsHalted},
	{withinBudget, estafetteIsRunning},
	{withinBudget, doesNotCountYet},
	{everyKind, startHasJustFailed},
	{notUrgent, cloudIsTakingTheVM},
	{notUrgent, cacheIsStale},
}

// scope says which retirements a rule can hold. Two of them need a word here. An extra VM is one that SURGE added for
// a retirement that then did not happen. A node on failing hardware is drained early, long before its scheduled event.
type scope int

const (
	// planned is expiry, recycle without --now, and an extra VM that has pods. It is the scope for a soft hold, which must not
	// cost a node: a cloud's notice may have no deadline, and a node that waits for repair uses the budget that others need.
	planned scope = iota
	// voluntary is expiry, recycle without --force, rebalance, any extra VM, and the early drain of failing hardware.
	voluntary
	// withinBudget is expiry, recycle without --now, rebalance, and the early drain of failing hardware.
	withinBudget
	// ourChoice is expiry, any recycle, rebalance, repair, an extra VM that has pods, and the early drain of failing hardware.
	ourChoice
	// optional is expiry, any recycle, rebalance, repair and any extra VM.
	optional
	// notUrgent is everything but interruptions, whose VM is going now.
	notUrgent
	everyKind
	numberOfScopes
)

// scopes says which of the scopes the retirement is in.
func (s *Subject) scopes() [numberOfScopes]bool {
	kind, failing := s.Notice.Kind, s.Notice.Effect == fleet.Failing
	// An extra VM may ignore the calendar only while it has no pods.
	emptyExtra := kind == fleet.ExtraVM && s.IgnoresCalendar
	chosen := failing || kind.Optional() && !emptyExtra
	return [numberOfScopes]bool{
		everyKind:    true,
		planned:      chosen && kind.Voluntary() && !kind.FromCloud() && (kind != fleet.Manual || !s.Node.Request.Now),
		notUrgent:    !kind.Immediate(),
		optional:     kind.Optional(),
		ourChoice:    chosen,
		withinBudget: chosen && !ignoresBudget(s.Node.Node, kind),
		voluntary:    failing || kind.Voluntary() && !s.Node.Request.Forces(kind),
	}
}

// softHoldsApply reports whether an alert, a soft pause or a roll's gap would hold the retirement now.
func (s *Subject) softHoldsApply() bool {
	return s.scopes()[planned] && (s.SoftHoldsEnd.IsZero() || s.SoftHoldsEnd.After(s.Cluster.Now))
}

// Holds returns all that keeps a retirement from starting now. What is expected to last the longest comes first.
// The schedule, admission, the forecast, the guards of a drain and every command get their answer here.
func Holds(s *Subject) (holds []Hold) {
	in := s.scopes()
	for _, rule := range rules {
		if !in[rule.appliesTo] {
			continue
		}
		hold := rule.find(s)
		if hold == nil {
			continue
		}
		// A scheduled event comes whatever we do, so nothing may keep the node until then.
		if s.Notice.Kind == fleet.ScheduledEvent && rule.appliesTo != everyKind && hold.Effect != NoStart {
			hold.Soft = true
		}
		if hold.Soft {
			hold.Until = fleet.Earliest(hold.Until, s.SoftHoldsEnd)
		}
		if hold.Until.IsZero() || hold.Until.After(s.Cluster.Now) {
			holds = append(holds, *hold)
		}
	}
	slices.SortStableFunc(holds, func(a, b Hold) int { return fleet.CompareTimes(b.Until, a.Until) })
	return holds
}

// holds is Holds for a candidate.
func (c *Cluster) holds(candidate *Candidate) []Hold { return Holds(c.subject(candidate)) }

func (c *Cluster) subject(candidate *Candidate) *Subject {
	end := candidate.softHoldsEnd
	if !isNever(candidate.forcedAt) {
		end = candidate.forcedAt
	}
	return &Subject{
		Node: candidate.node, Notice: candidate.notice, Pool: c.pool(candidate.node.Pool), Cluster: c,
		SoftHoldsEnd: orZero(end), IgnoresCalendar: candidate.ignoresCalendar,
	}
}

// firstWith returns the first hold that has one of these effects, or nil.
func firstWith(holds []Hold, effects ...Effect) *Hold {
	for i := range holds {
		if slices.Contains(effects, holds[i].Effect) {
			return &holds[i]
		}
	}
	return nil
}

const (
	drainItYourself   = "Drain it yourself"
	removeTheMark     = "Remove the mark, or drain the node yourself"
	runCheck          = "Run `node-recycler check`"
	checkTheFinalizer = "Check the controller that added the finalizer"
	checkTheGroup     = "Check the group's quota and capacity; `node-recycler resume` stops the wait"
	checkTheNode      = "Repair that node, or correct its group's template and run `node-recycler recycle --now` for it; `node-recycler resume` stops the wait"
)

// waitsForCloud reports whether this retirement has done its work, and only keeps the node cordoned.
func (s *Subject) waitsForCloud() bool {
	return s.Node.Phase() == fleet.Waiting && s.Node.State.Retirement.Kind == s.Notice.Kind
}

func cloudIsDraining(s *Subject) *Hold {
	if s.Node.CloudDraining == "" || s.waitsForCloud() {
		return nil
	}
	return &Hold{Why: s.Node.CloudDraining, Fix: "Check that the cloud's drain is making progress, or drain it yourself", Effect: NoStart, StopsDrain: true}
}

func heldByFinalizers(s *Subject) *Hold {
	if len(s.Node.Finalizers) == 0 {
		return nil
	}
	return &Hold{Why: heldBy(s.Node.Node), Fix: checkTheFinalizer, Effect: NoStart, StopsDrain: true}
}

func beingRemoved(s *Subject) *Hold {
	if !s.Node.Removing {
		return nil
	}
	return &Hold{Why: "someone else is removing it", Fix: drainItYourself, Effect: NoStart, StopsDrain: true}
}

func markedDoNotDisrupt(s *Subject) *Hold {
	if !s.Node.DoNotDisrupt {
		return nil
	}
	hold := &Hold{Why: "marked do-not-disrupt", Fix: removeTheMark}
	// Failing hardware needs its start all the same, because the mark gives way before the event.
	if s.Notice.Kind.Voluntary() {
		hold.Effect, hold.StopsDrain = NoStart, true
	}
	return hold
}

func cordonedBySomeoneElse(s *Subject) *Hold {
	if !s.Node.Cordoned || s.Node.State.Owned.Cordon || s.Notice.Kind == fleet.Manual {
		return nil
	}
	return &Hold{Why: "cordoned by someone else", Fix: "Uncordon it, or drain it yourself", Effect: NoStart, StopsDrain: true}
}

func vmMustBeKept(s *Subject) *Hold {
	why := WhyKept(s.Node.Node)
	if why == "" || !s.Notice.Kind.DeletesVM() {
		return nil
	}
	return &Hold{Why: why, Fix: drainItYourself, Effect: NoStart, StopsDrain: true}
}

func poolOfAnotherInstallation(s *Subject) *Hold {
	if s.Pool.otherOwner == "" || s.Notice.Kind.FromCloud() {
		return nil
	}
	return &Hold{Why: managedBy(s.Pool.otherOwner), Fix: "Give the two installations different FILTERS", Effect: NoStart}
}

func startKeepsFailing(s *Subject) *Hold {
	failure := &s.Node.StartFailure
	if !failure.Permanent || failure.Kind != s.Notice.Kind {
		return nil
	}
	return &Hold{Why: failure.Why, Fix: runCheck, Effect: FailsStart}
}

// shortOutage is how long a cloud may fail to answer before it is no longer expected to work again by itself.
const shortOutage = 15 * time.Minute

func lookupsKeepFailing(s *Subject) *Hold {
	failure := &s.Node.LookupFailure
	if failure.Since.IsZero() || s.Cluster.Now.Sub(failure.Since) < shortOutage || s.Notice.Kind.FromCloud() {
		return nil
	}
	return &Hold{Why: failure.Why, Fix: runCheck, Effect: FailsStart}
}

func hasLocalData(s *Subject) *Hold {
	volumes, kind := s.Node.State.LocalVolumes, s.Notice.Kind
	if len(volumes) == 0 || !kind.DeletesVM() {
		return nil
	}
	hold := &Hold{Why: fleet.DescribeLocalVolumes(volumes), Fix: volumes[0].Advice()}
	if kind.Voluntary() {
		hold.Until, hold.StopsDrain = s.Cluster.Settings.deadlineNearAt(s.Node.Node, s.Cluster.Now), true
	}
	return hold
}

func paused(s *Subject) *Hold {
	pause := s.Cluster.Ledger.Steering.For(s.Node.Pool, s.Cluster.Now)
	if !pause.Paused || s.Node.Request.IgnoresPause(s.Notice.Kind) {
		return nil
	}
	return &Hold{Why: "paused", Fix: "Run `" + pause.ResumeCommand() + "`", Until: pause.Until, StopsDrain: !s.waitsForCloud()}
}

func pausedSoftly(s *Subject) *Hold {
	pause := s.Cluster.Ledger.Steering.SoftFor(s.Node.Pool, s.Cluster.Now)
	if !pause.Paused {
		return nil
	}
	return &Hold{Why: "paused with --soft", Fix: "Run `" + pause.ResumeCommand() + "`", Until: pause.Until, Soft: true}
}

func ledgerIsDamaged(s *Subject) *Hold {
	if s.Cluster.Ledger.Damage == "" {
		return nil
	}
	return &Hold{Why: "the ConfigMap is damaged", Fix: "Repair it as the LedgerDamaged warning says"}
}

func postponed(s *Subject) *Hold {
	until := s.Node.PostponedUntil(s.Cluster.Now)
	if until.IsZero() {
		return nil
	}
	return &Hold{Why: "marked do-not-disrupt until " + s.Node.Policy.clock(until), Fix: removeTheMark, Until: until, StopsDrain: s.Notice.Kind.Voluntary()}
}

// clusterUnhealthy is the least share of a cluster that may be unhealthy before
// it counts as an outage, however strict a pool's own threshold is.
var clusterUnhealthy = Share{Value: 20, Percent: true}

// repairIsBlocked holds a repair if so many nodes are unhealthy that they are unlikely to be the cause themselves.
func repairIsBlocked(s *Subject) *Hold {
	repair := &s.Node.Policy.Repair
	if _, tolerated, _ := repair.due(s.Node.Node); s.Notice.Kind != fleet.Unhealthy || tolerated.After(s.Cluster.Now) {
		return nil
	}
	limit, unhealthy, size := repair.MaxUnhealthy, s.Cluster.Unhealthy, len(s.Cluster.Nodes)
	var what string
	switch {
	case s.Pool.Unhealthy > limit.Of(s.Pool.Size):
		what = "pool"
	case unhealthy > max(limit.Of(size), clusterUnhealthy.Of(size)), size > 1 && unhealthy >= size:
		what = "cluster"
	default:
		return nil
	}
	return &Hold{Why: "repair is blocked: too much of the " + what + " is unhealthy (REPAIR_MAX_UNHEALTHY)", Fix: "Look for a common cause"}
}

func poolIsHalted(s *Subject) *Hold {
	switch {
	case s.Pool.Late == 0:
		return nil
	case s.Pool.bad != nil:
		return &Hold{Why: "the pool is halted by a replacement that cannot run pods: " + s.Pool.bad.Problem, Fix: checkTheNode}
	}
	return &Hold{Why: "the pool is halted by a late replacement", Fix: checkTheGroup}
}

func estafetteIsRunning(s *Subject) *Hold {
	if s.Cluster.estafetteUntil.IsZero() || !s.Notice.Kind.Optional() {
		return nil
	}
	return &Hold{Why: "estafette-gke-preemptible-killer is still running", Fix: "Uninstall it", Until: s.Cluster.estafetteUntil}
}

// doesNotCountYet holds a new node that is still being checked. It counts as out, so it would
// start without a place in the budget, although it may be running pods.
func doesNotCountYet(s *Subject) *Hold {
	if !s.Node.role.pending || !s.Node.Ready || s.Node.NetworkUnavailable {
		return nil
	}
	return &Hold{Why: "it does not count as a replacement yet", Soft: true, Effect: DelaysBriefly}
}

// startHasJustFailed is the backoff after a failed cordon. Another node can use the budget meanwhile.
func startHasJustFailed(s *Subject) *Hold {
	failure, kind := &s.Node.StartFailure, s.Notice.Kind
	// The kinds that are not from the cloud need the same requests. If each had a backoff of its own, two of them would end each other's.
	if failure.Kind != kind && (failure.Kind == "" || failure.Kind.FromCloud() || kind.FromCloud()) {
		return nil
	}
	return &Hold{Why: failure.Why, Fix: runCheck, Until: failure.RetryAt, Effect: DelaysBriefly}
}

func cloudIsTakingTheVM(s *Subject) *Hold {
	notice, urgent := s.Cluster.Settings.UrgentNotice(s.Node.Node, s.Cluster.Now)
	if !urgent {
		return nil
	}
	return &Hold{Why: "the cloud is taking it", Until: notice.Deadline, Effect: DelaysBriefly}
}

func cacheIsStale(s *Subject) *Hold {
	if !s.Cluster.Stale {
		return nil
	}
	return &Hold{Why: "the API server cannot be watched", Fix: runCheck, Effect: DelaysBriefly}
}
