package sim

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// harmIsReported is about the promise that a pod which was not moved safely is reported by name.
var harmIsReported = newCheck("the outcome of a retirement names each pod that it harmed", describeHarm,
	excuse[*harm]{
		name:    "the ledger could not be written, and the controller was killed before it could",
		reason:  "A drain goes on if the ledger cannot be written.",
		applies: func(_ *testWorld, h *harm) bool { return h.killedUnstored && h.ledgerFailed },
	},
	excuse[*harm]{
		name:    "an interruption's cordon could not be written, and the controller was killed before it could",
		reason:  "Its pods are evicted even so, and the ledger can follow only a retirement that is on the Node.",
		applies: func(_ *testWorld, h *harm) bool { return h.killedUnstored && h.cordonFailed },
	},
	excuse[*harm]{
		name:    "it came in spite of the cordon, and its owner had told it to stop",
		reason:  "Such a pod is not waited for, and is named only if it is running.",
		applies: func(_ *testWorld, h *harm) bool { return h.wasLeaving },
	})

// harm is something that we did to a pod, and that has to be reported by name.
type harm struct {
	what, pod string
	at        time.Time
	vm        *seenVM
	// reasons are the reports that would be true of it. If there are none, any warning will do.
	reasons []fleet.Reason
	// These say what had kept the controller from storing it beforehand.
	ledgerFailed, cordonFailed bool
	// ledger is the one that was stored at the time.
	ledger fleet.Ledger
	// killedUnstored means that the controller was killed before the outcomes in that ledger changed.
	killedUnstored bool
	// wasLeaving means that the pod had come in spite of the cordon, and was terminating.
	wasLeaving bool
	// afterUnseenChange means that the watch had not shown what someone else had done to its workload.
	afterUnseenChange bool
	// outcome is that of the retirement that did it. It is looked up when the test ends, and may be nil.
	outcome *fleet.Outcome
}

// anyForce are the reports of a pod that did not get to stop in its own way.
var anyForce = []fleet.Reason{fleet.ReasonGraceShortened, fleet.ReasonBudgetOverridden, fleet.ReasonPodDeleted, fleet.ReasonPodsNotDrained}

func (h *harm) fits(d fleet.Disruption) bool {
	return h.reasons == nil || slices.Contains(h.reasons, d.Reason)
}

// isNamed reports whether the outcome names the pod. An outcome names only the first few pods for each reason, and says that there may be more.
func (h *harm) isNamed() bool {
	if h.outcome == nil {
		return false
	}
	named := slices.ContainsFunc(h.outcome.Disruptions, func(d fleet.Disruption) bool { return d.Pod == h.pod && h.fits(d) })
	return named || count(h.outcome.Disruptions, h.fits) >= fleet.MaxDisruptions
}

func describeHarm(s *testWorld, h *harm) string {
	node := h.vm.slot.name
	return fmt.Sprintf("at %s, pod %s on %s was %s, but the outcome is %+v\n%s",
		h.at.Format(time.DateTime), h.pod, node, h.what, h.outcome, s.eventsUntil(node, h.at.Add(5*time.Minute)))
}

func (s *testWorld) noteHarm(what string, p *pod, reasons ...fleet.Reason) *harm {
	h := s.newHarm(what, p, reasons...)
	s.harms = append(s.harms, h)
	return h
}

func (s *testWorld) newHarm(what string, p *pod, reasons ...fleet.Reason) *harm {
	vm := s.seen(p.slot)
	// A cordon whose reply was lost just now has failed too, as far as the controller knows.
	cordoned := p.slot.node.Retiring() && (p.slot.node.State.Retirement.Started.Before(s.now) || s.nodeRequestFailed.Before(s.now))
	cordonFailed := !cordoned && slices.ContainsFunc(s.cloudNotices(p.slot), func(n fleet.Notice) bool {
		return n.Kind.Immediate() && !s.nodeRequestFailed.Before(n.Seen)
	})
	h := &harm{
		what: what, pod: p.Key(), at: s.now, vm: vm, reasons: reasons,
		ledger: s.ledger, ledgerFailed: s.ledgerFails, cordonFailed: cordonFailed,
	}
	s.harmsOfLeader = append(s.harmsOfLeader, h)
	return h
}

func (s *testWorld) noteCrash() {
	s.ledgerFails = false
	for _, h := range s.harmsOfLeader {
		h.killedUnstored = reflect.DeepEqual(h.ledger.Open, s.ledger.Open) && reflect.DeepEqual(h.ledger.Recent, s.ledger.Recent)
	}
	s.harmsOfLeader = nil
}

func (s *testWorld) checkEachHarmWasReported() {
	if len(s.harms) == 0 || s.t.Failed() {
		return
	}
	outcomes := s.outcomes()
	for _, h := range s.harms {
		if !s.findOutcome(h, outcomes) {
			continue
		}
		harmIsReported.expect(s, h, h.isNamed())
		if h.isNamed() {
			s.checkPosts(h)
		}
	}
}

// findOutcome sets a harm's outcome. It returns false if the test has ended in the middle of that retirement.
func (s *testWorld) findOutcome(h *harm, outcomes []fleet.Outcome) bool {
	h.outcome = outcomeOfHarm(h, outcomes)
	n := h.vm.slot.node
	return h.outcome != nil || !h.vm.retiring || n == nil || n.InstanceID != h.vm.ID
}

// outcomeOfHarm returns the outcome of the retirement that did a harm, or nil. That is the last one of its node that had started by then.
// If none had, it is its VM's next one, because an interruption may evict before its cordon, and a more urgent notice restarts a drain.
func outcomeOfHarm(h *harm, outcomes []fleet.Outcome) *fleet.Outcome {
	outcomes = slices.DeleteFunc(slices.Clone(outcomes), func(o fleet.Outcome) bool {
		ofLaterVM := o.Started.After(h.at) && o.Instance != h.vm.ID
		return o.Node != h.vm.slot.name || o.Result == fleet.Lost || o.Ended.Before(h.at) || ofLaterVM
	})
	if len(outcomes) == 0 {
		return nil
	}
	slices.SortStableFunc(outcomes, func(a, b fleet.Outcome) int { return a.Started.Compare(b.Started) })
	started := count(outcomes, func(o fleet.Outcome) bool { return !o.Started.After(h.at) })
	return &outcomes[max(started-1, 0)]
}
