package e2e

import (
	"net/http"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

// maintenanceSource is a source of maintenance for the node "db", which is not managed.
type maintenanceSource struct {
	// announce sets the event's start, or cancels it if the time is zero.
	announce func(start time.Time)
	// fail returns once the product has seen the source fail.
	fail func(controller *rig.Process) (clearFault func())
}

func windowAt(start time.Time) gce.Maintenance {
	if start.IsZero() {
		return gce.Maintenance{}
	}
	return gce.Maintenance{Start: start, End: start.Add(4 * time.Hour)}
}

func byQueue(r *rig.Rig) maintenanceSource {
	event := asg.Health{Name: "reboot", Instances: []string{r.AddInstance("db").ID}}
	return maintenanceSource{
		announce: func(start time.Time) {
			if event.Closed = start.IsZero(); !event.Closed {
				event.Start = start
			}
			r.Deliver(event.Event(time.Now()))
		},
		fail: func(controller *rig.Process) func() {
			r.AWS.Fail("ReceiveMessage", asg.Denied())
			r.Queue.Send(asg.Trial("any")) // ends the long poll that is under way
			controller.AwaitLog(rig.Entry{Message: "Cannot read the queue"})
			return func() { r.AWS.Mend("ReceiveMessage") }
		},
	}
}

func byCompute(r *rig.Rig) maintenanceSource {
	r.AddStandardNode("db")
	return maintenanceSource{
		announce: func(start time.Time) { r.Compute.Update("db", func(vm *gce.VM) { vm.Maintenance = windowAt(start) }) },
		fail: func(controller *rig.Process) func() {
			clearFault := r.Compute.Inject(gce.Fault{VM: "db", Status: http.StatusServiceUnavailable})
			controller.AwaitLog(rig.Entry{Reason: fleet.ReasonRetrying, Message: "look up VMs"})
			return clearFault
		},
	}
}

func byMetadata(r *rig.Rig) maintenanceSource {
	r.AddStandardNode("db")
	metadata := r.Metadata()
	agent := r.StartGCEAgent("db", metadata)
	return maintenanceSource{
		announce: func(start time.Time) { metadata.Announce(windowAt(start)) },
		fail: func(*rig.Process) func() {
			metadata.Fail(gce.UpcomingMaintenance, http.StatusInternalServerError)
			agent.AwaitLog(rig.Entry{Message: "Notices may be missed", Error: "HTTP 500"})
			return func() { metadata.Fail(gce.UpcomingMaintenance, 0) }
		},
	}
}

func TestMaintenanceWeeksAwayIsPlannedMovedAndCancelled(t *testing.T) {
	t.Parallel()
	for source, setUp := range map[fleet.Source]func(*rig.Rig) maintenanceSource{
		fleet.SourceSQS: byQueue, fleet.SourceCompute: byCompute, fleet.SourceGCEMetadata: byMetadata,
	} {
		t.Run(string(source), func(t *testing.T) {
			r := rig.New(t, rig.Options{})
			r.AddUnrelatedNode()
			cloud := setUp(r)
			r.AddPod("postgres", "db")
			controller := r.StartWithoutLease(everySecond)

			for _, event := range []time.Time{fromNow(21 * day), fromNow(28 * day)} {
				cloud.announce(event)
				r.Eventually("a plan for the event", func() bool { return r.State("db").Plan.For.Equal(event) })
				row := r.Plan()["db"]
				if ahead := event.Sub(row.Start); row.Kind != fleet.ScheduledEvent || row.Source != source || !row.Deadline.Equal(event) || ahead < leadTime || ahead > 2*leadTime {
					t.Fatalf("for an event at %s the plan has %+v", event, row)
				}
			}
			r.WantInService("db")
			r.WantRunning("postgres")
			cloud.announce(time.Time{})
			r.Eventually("the plan to be dropped", func() bool { return r.Phase("db") == fleet.Idle })
			if row := r.Plan()["db"]; row.Kind != "" || len(controller.Logs(rig.Entry{Reason: fleet.ReasonStarted})) > 0 {
				t.Fatalf("a retirement has started, or is still planned: %+v", row)
			}

			cloud.announce(fromNow(leadTime - time.Minute))
			r.AwaitDrained("db", fleet.ScheduledEvent, source)
			if r.Pod("postgres") != nil {
				t.Error("the pod is still there")
			}
			clearFault := cloud.fail(controller)
			controller.AwaitReconciles()
			if !r.Cordoned("db") {
				t.Fatal("a failing source was read as a cancellation")
			}
			clearFault()
			cloud.announce(time.Time{})
			r.AwaitUncordoned("db")
			if deleted := r.DeletedVMs(); len(deleted) > 0 {
				t.Errorf("deleted %v, though it is not managed", deleted)
			}
		})
	}
}
