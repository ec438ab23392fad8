package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

// These checks are about the promise that whatever happened is recorded once.
var (
	deletionIsRecordedOnce = newCheck("each deleted VM is in the history once", describeHistory, excuse[*Life]{
		name:   "a delete-only role, and the Node went before any request for the deletion was answered",
		reason: "The role cannot see whether the VM has gone, so the result is that someone else removed the node.",
		applies: func(s *testWorld, life *Life) bool {
			outcomes := s.outcomesOf(life.VM)
			vanished := count(outcomes, func(o fleet.Outcome) bool { return o.Result == fleet.Vanished })
			return s.faults.deleteOnly && !s.answeredDeletions[life.VM] && vanished == 1 && count(outcomes, saysDeleted) == 0
		},
	})
	lossIsRecordedOnce  = newCheck("no VM is in the history as lost twice", describeHistory)
	outcomeIsPosted     = newCheck("each outcome is posted to the webhook", describeOutcome)
	outcomeIsPostedOnce = newCheck("no outcome is posted twice", describePost, excuse[post]{
		name:   "the last leader was killed before the ledger had its post",
		reason: "A post and its record in the ledger cannot be one step.",
		applies: func(s *testWorld, p post) bool {
			return !s.recordedPosts[p.OutcomeID] && !slices.Contains(s.posts[p.OutcomeID], p.by)
		},
	})
)

// post is a message that the webhook has accepted.
type post struct {
	fleet.Event
	by *controller
}

func describePost(s *testWorld, p post) string { return p.Message + "\n" + s.tail(p.Node.Name) }

func describeOutcome(s *testWorld, o fleet.Outcome) string {
	return fmt.Sprintf("%+v\n%s", o, s.tail(o.Node))
}

func describeHistory(s *testWorld, life *Life) string {
	return fmt.Sprintf("the history has %+v\n%s", s.outcomesOf(life.VM), describeLife(s, life))
}

// postTime is how long the webhook takes to accept a message.
const postTime = time.Second

// keepOutcomes gives the world a history and a webhook.
func (s *testWorld) keepOutcomes() {
	s.history = new([]byte)
	s.faults.post = func(c *controller, e fleet.Event) {
		if e.OutcomeID == "" {
			return
		}
		s.in(postTime, func() {
			if c.dead {
				return
			}
			outcomeIsPostedOnce.expect(s, post{e, c}, len(s.posts[e.OutcomeID]) == 0)
			s.posts[e.OutcomeID] = append(s.posts[e.OutcomeID], c)
			s.postedAsClean[e.OutcomeID] = s.postedAsClean[e.OutcomeID] || !e.Warning
			e.Posted()
		})
	}
}

// noteRecordedPosts notes the outcomes that the ledger has as posted.
func (s *testWorld) noteRecordedPosts() {
	for _, o := range s.ledger.Recent {
		if !slices.Contains(s.ledger.Unposted, o.ID) {
			s.recordedPosts[o.ID] = true
		}
	}
}

// checkEachOutcomeWasRecordedOnce compares the history and the webhook's posts with what was done. Call it at rest.
func (s *testWorld) checkEachOutcomeWasRecordedOnce() {
	retiring := count(s.allSlots(), func(slot *slot) bool { return slot.node != nil && slot.node.Retiring() })
	noRecordIsLeft.expect(s, s.ledger, len(s.ledger.Open)+len(s.ledger.Unposted) <= retiring)
	byVM := map[string][]fleet.Outcome{}
	for _, o := range s.outcomes() {
		byVM[o.Instance] = append(byVM[o.Instance], o)
		outcomeIsPosted.expect(s, o, len(s.posts[o.ID]) > 0)
	}
	for _, vm := range s.vms {
		outcomes := byVM[vm.ID]
		lossIsRecordedOnce.expect(s, vm.life, count(outcomes, func(o fleet.Outcome) bool { return o.Result == fleet.Lost }) <= 1)
		if vm.life.Ending == Recycled {
			deletionIsRecordedOnce.expect(s, vm.life, count(outcomes, saysDeleted) == 1)
		}
	}
}

func saysDeleted(o fleet.Outcome) bool {
	return o.Result == fleet.Recycled || o.Result == fleet.Undrained && strings.HasPrefix(o.Message, "Recycled")
}
