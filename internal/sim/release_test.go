package sim

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

func TestANodeThatAFinalizerHoldsIsDeletedOnceAndNotCalledGone(t *testing.T) {
	s, slot := oneNode(t, "", due)
	slot.finalizer, slot.noReplacement = "example.com/backup", true
	s.runTo(5 * time.Minute)
	if deletions, told := len(s.actsOf(actDeleteNode)), len(s.eventsOf(fleet.ReasonNodeDeleted)); deletions != 1 || told != 0 {
		t.Fatalf("deleted %d times, and told so %d times", deletions, told)
	}
	s.publish(slot, nil)
	s.runTo(6 * time.Minute)
	if ended := s.eventsOf(fleet.ReasonEnded); len(s.eventsOf(fleet.ReasonNodeDeleted)) != 1 || len(ended) != 1 || ended[0].Result != fleet.Recycled {
		t.Errorf("the events are\n%s", s.tail(""))
	}
}

func TestARefusedLookupDoesNotCountAsAFailedDeletion(t *testing.T) {
	s, slot := oneNode(t, "", due)
	s.chooseFault = func(r request) fault {
		if r.name != "delete VM" {
			return noFault
		}
		s.faults.lookupError = fleet.ErrRefused
		s.steer(fleet.Steering{Paused: true})
		return lostReply
	}
	s.runTo(time.Minute)
	if n := slot.node; !n.Cordoned || n.State.Retirement.RequestID == "" || len(s.ledger.Replacements) != 1 {
		t.Errorf("the deletion was counted as failed:\n%s", s.tail(""))
	}
}

func TestARepeatedDeletionKeepsTheRecordOfTheFirst(t *testing.T) {
	s, _ := oneNode(t, "", due)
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

// A node that joins between the two attempts must not be taken for the replacement.
func TestADeletionAfterOneThatFailedGetsANewRecord(t *testing.T) {
	s, _ := oneNode(t, "", due)
	s.faults.failDeletions = 1000
	s.runTo(2 * time.Minute)
	if records := s.ledger.Replacements; len(records) != 1 || records[0].Since.Sub(monday) < 20*time.Second {
		t.Errorf("awaiting %+v", records)
	}
}

func TestADeletionThatKeepsFailingEndsInAnUncordon(t *testing.T) {
	s, slot := oneNode(t, "", 12*time.Hour)
	s.Settings.Default.MaxAge, s.faults.failDeletions = 12*time.Hour, 1000
	s.runTo(time.Hour)
	if ended := s.eventsOf(fleet.ReasonEnded); slot.node.Cordoned || len(ended) != 1 || ended[0].Result != fleet.Failed || len(s.ledger.Replacements) > 0 {
		t.Errorf("the events are\n%s", s.tail(""))
	}
}

func TestANodeAheadOfMaintenanceStaysDrainedWhileItsDeletionFails(t *testing.T) {
	s, slot := oneNode(t, "", time.Hour)
	s.faults.failDeletions = 1000
	s.ScheduleMaintenance(slot.name, monday.Add(10*time.Minute))
	s.runTo(40 * time.Minute)
	s.edit(slot, func(n *fleet.Node) { n.Cordoned = false })
	s.place(slot, fleet.Pod{Name: "newcomer", Grace: time.Minute}, time.Second)
	s.faults.failDeletions = 0
	s.runTo(time.Hour)
	if len(s.actsOf(actUncordon)) > 0 || len(s.actsOf(actEvict)) != 1 || s.Report().Recycled != 1 {
		t.Errorf("the acts are %v\n%s", s.acts, s.tail(""))
	}
}

func TestAReplacementIsNotDeletedEvenIfItsNodeLooksUnchanged(t *testing.T) {
	s, slot := oneNode(t, "", due)
	s.edit(slot, func(n *fleet.Node) { n.InstanceID = "" })
	s.faults.observe = nil // the checks use the Node's instance id
	s.chooseFault = func(r request) fault {
		if r.name == "list attachments" {
			s.startVM(slot, s.now)
		}
		return noFault
	}
	s.runTo(time.Minute)
	if n := slot.node; s.Report().Recycled > 0 || n == nil || n.Cordoned || n.State.VM.ID != slot.vm.ID {
		t.Errorf("the events are\n%s", s.tail(""))
	}
}

func TestWhatIsKnownOfAVMIsKeptWhileLookupsAreDenied(t *testing.T) {
	s, slot := oneNode(t, "", time.Hour)
	s.ScheduleMaintenance(slot.name, monday.Add(2*time.Hour))
	s.runTo(time.Minute)
	s.faults.lookupError = fleet.ErrDenied
	s.runTo(time.Hour)
	if plan := slot.node.State.Plan; plan.Kind != fleet.ScheduledEvent {
		t.Errorf("the plan is now %+v", plan)
	}
}
