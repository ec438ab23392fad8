package sim

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

func TestANodeThatAFinalizerHoldsIsDeletedOnceAndNotCalledGone(t *testing.T) {
	s, slot := lone(t, "", due)
	slot.finalizer, slot.vacant = "example.com/backup", true
	s.runTo(5 * time.Minute)
	if deletions, told := len(s.did(actDeleteNode)), len(s.said(fleet.ReasonNodeDeleted)); deletions != 1 || told != 0 {
		t.Fatalf("deleted %d times, and told so %d times", deletions, told)
	}
	s.publish(slot, nil)
	s.runTo(6 * time.Minute)
	if ended := s.said(fleet.ReasonEnded); len(s.said(fleet.ReasonNodeDeleted)) != 1 || len(ended) != 1 || ended[0].Result != fleet.Recycled {
		t.Errorf("the story is\n%s", s.tail(""))
	}
}

func TestALookupThatIsRefusedSaysNothingOfADeletion(t *testing.T) {
	s, slot := lone(t, "", due)
	s.chooseFault = func(r request) fault {
		if r.name != "delete VM" {
			return noFault
		}
		s.faults.lookupError, s.steered = fleet.ErrRefused, s.now
		s.steer(fleet.Steering{Paused: true})
		return lostReply
	}
	s.runTo(time.Minute)
	if n := slot.node; !n.Cordoned || n.State.Retirement.RequestID == "" || len(s.ledger.Replacements) != 1 {
		t.Errorf("the deletion has been written off:\n%s", s.tail(""))
	}
}

func TestASecondSendingKeepsTheRecordOfTheFirst(t *testing.T) {
	s, _ := lone(t, "", due)
	s.chooseFault = func(r request) fault {
		if r.name == "delete VM" && s.now.Before(monday.Add(time.Minute)) {
			return timeout
		}
		return noFault
	}
	s.runTo(2 * time.Minute)
	if records := s.ledger.Replacements; len(records) != 1 || records[0].Since.Sub(monday) > 6*time.Second || records[0].Due.Sub(monday) < 16*time.Minute {
		t.Errorf("awaiting %+v", records)
	}
}

func TestADeletionThatKeepsFailingPutsTheNodeBackToWork(t *testing.T) {
	s, slot := lone(t, "", 12*time.Hour)
	s.Settings.Default.MaxAge, s.faults.failDeletions = 12*time.Hour, 1000
	s.runTo(time.Hour)
	if ended := s.said(fleet.ReasonEnded); slot.node.Cordoned || len(ended) != 1 || ended[0].Result != fleet.Failed || len(s.ledger.Replacements) > 0 {
		t.Errorf("the story is\n%s", s.tail(""))
	}
}

func TestANodeAheadOfMaintenanceStaysDrainedWhileItsDeletionFails(t *testing.T) {
	s, slot := lone(t, "", time.Hour)
	s.faults.failDeletions = 1000
	s.ScheduleMaintenance(slot.name, monday.Add(10*time.Minute))
	s.runTo(40 * time.Minute)
	s.edit(slot, func(n *fleet.Node) { n.Cordoned = false })
	s.place(slot, fleet.Pod{Name: "newcomer", Grace: time.Minute}, time.Second)
	s.faults.failDeletions = 0
	s.runTo(time.Hour)
	if len(s.did(actUncordon)) > 0 || len(s.did(actEvict)) != 1 || s.Report().Recycled != 1 {
		t.Errorf("the acts are %v\n%s", s.acts, s.tail(""))
	}
}

func TestAReplacementIsSparedBeforeItsNodeShowsAnySignOfIt(t *testing.T) {
	s, slot := lone(t, "", due)
	s.edit(slot, func(n *fleet.Node) { n.InstanceID = "" })
	s.faults.observe = nil // the judge goes by the Node's instance id
	s.chooseFault = func(r request) fault {
		if r.name == "list attachments" {
			s.startVM(slot, s.now)
		}
		return noFault
	}
	s.runTo(time.Minute)
	if n := slot.node; s.Report().Recycled > 0 || n == nil || n.Cordoned || n.State.VM.ID != slot.vm.ID {
		t.Errorf("the story is\n%s", s.tail(""))
	}
}

func TestARoleThatIsDeniedForAWhileUnsaysNothing(t *testing.T) {
	s, slot := lone(t, "", time.Hour)
	s.ScheduleMaintenance(slot.name, monday.Add(2*time.Hour))
	s.runTo(time.Minute)
	s.faults.lookupError = fleet.ErrDenied
	s.runTo(time.Hour)
	if plan := slot.node.State.Plan; plan.Kind != fleet.ScheduledEvent {
		t.Errorf("the plan is now %+v", plan)
	}
}
