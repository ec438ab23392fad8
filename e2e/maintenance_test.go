package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

// maintenanceSource is a source of maintenance for the node "db", which is not managed.
type maintenanceSource struct {
	// announce sets the event's start, or cancels it if the time is zero.
	announce func(start time.Time)
	// fail returns once the product has seen the source fail. It is nil for a label, which cannot fail.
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

func byLabel(r *rig.Rig) maintenanceSource {
	const label = "cloud.google.com/scheduled-maintenance-time"
	r.AddStandardNode("db")
	return maintenanceSource{announce: func(start time.Time) {
		r.Edit("db", func(n *corev1.Node) {
			if delete(n.Labels, label); !start.IsZero() {
				n.Labels[label] = strconv.FormatInt(start.Unix(), 10)
			}
		})
	}}
}

func TestMaintenanceWeeksAwayIsPlannedMovedAndCancelled(t *testing.T) {
	t.Parallel()
	for source, setUp := range map[fleet.Source]func(*rig.Rig) maintenanceSource{
		fleet.SourceSQS: byQueue, fleet.SourceCompute: byCompute, fleet.SourceGCEMetadata: byMetadata, fleet.SourceGKELabel: byLabel,
	} {
		t.Run(string(source), func(t *testing.T) {
			r := rig.New(t, rig.Options{})
			r.AddUnrelatedNode()
			cloud := setUp(r)
			r.AddPod("postgres", "db")
			controller := r.StartWithoutLease()

			for _, event := range []time.Time{fromNow(21 * day), fromNow(28 * day)} {
				cloud.announce(event)
				r.Eventually("a plan for the event", func() bool { return r.State("db").Plan.For.Equal(event) })
				row := r.Plan()["db"]
				if ahead := event.Sub(row.Start); row.Kind != fleet.ScheduledEvent || row.Source != source || !row.Deadline.Equal(event) || ahead < leadTime || ahead > 2*leadTime {
					t.Fatalf("for an event at %s the plan has %+v", event, row)
				}
			}
			controller.AwaitReconciles()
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
			if cloud.fail != nil {
				clearFault := cloud.fail(controller)
				controller.AwaitReconciles()
				if !r.Cordoned("db") {
					t.Fatal("a failing source was read as a cancellation")
				}
				clearFault()
			}
			cloud.announce(time.Time{})
			r.AwaitUncordoned("db")
			if deleted := r.DeletedVMs(); len(deleted) > 0 {
				t.Errorf("deleted %v, though it is not managed", deleted)
			}
		})
	}
}

func TestAManagedNodeIsReplacedAheadOfMaintenanceButNotOfALiveMigration(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	soon := windowAt(fromNow(leadTime - time.Minute))
	r.Add(
		rig.Machine{Name: "stops", Age: time.Hour, VM: func(vm *gce.VM) { vm.Maintenance = soon }},
		rig.Machine{Name: "migrates", Age: time.Hour, VM: func(vm *gce.VM) { vm.Maintenance, vm.Migrates = soon, true }},
	)
	controller := r.StartWithoutLease()
	controller.AwaitLog(rig.Entry{Host: "stops", Kind: fleet.ScheduledEvent, Source: fleet.SourceCompute, Result: fleet.Recycled})
	controller.AwaitReconciles()
	r.WantInService("migrates")
	assert.Equal(t, "VMs deleted", r.DeletedVMs(), []string{"stops"})
}

func TestAHundredNodesThatShareAnEventDoNotDrainTogether(t *testing.T) {
	const size, budget = 100, 10
	r := rig.New(t, rig.Options{})
	names := make([]string, size)
	for i := range names {
		names[i] = fmt.Sprintf("worker-%02d", i)
	}
	_, instances := r.AddGroup(names...)
	event := asg.Health{Name: "fleet", Start: fromNow(2 * day)}
	for _, i := range instances {
		event.Instances = append(event.Instances, i.ID)
	}
	// wantStaggeredStarts checks that no more drains overlap than the budget allows.
	wantStaggeredStarts := func(controller *rig.Process) (first time.Time, retiring int) {
		t.Helper()
		r.Deliver(event.Event(time.Now()))
		controller.Eventually("the event in the plan of every node", func() bool {
			rows := controller.Plan()
			return !slices.ContainsFunc(names, func(name string) bool { return !rows[name].Deadline.Equal(event.Start) })
		})
		controller.AwaitReconciles()
		var starts []time.Time
		for _, row := range r.Plan() {
			if !row.Deadline.Equal(event.Start) || row.Start.IsZero() || event.Start.Sub(row.Start) < leadTime {
				t.Fatalf("for an event at %s the plan has %+v", event.Start, row)
			}
			if starts = append(starts, row.Start); row.Phase != fleet.Planned {
				retiring++
			}
		}
		slices.SortFunc(starts, time.Time.Compare)
		for i := budget; i < size; i++ {
			if span := starts[i].Sub(starts[i-budget]); span < leadTime {
				t.Fatalf("%d nodes start within %s", budget+1, span)
			}
		}
		return starts[0], retiring
	}

	controller := r.StartWithoutLease()
	if first, retiring := wantStaggeredStarts(controller); retiring > 0 || first.Before(fromNow(day/2)) {
		t.Errorf("%d nodes are retiring, and the first starts at %s", retiring, first)
	}
	controller.Stop()

	// moto keeps the stopped controller's long poll open, and would give it the next message.
	r.Queue = r.AWS.Queue()
	event.Start = fromNow(3 * day)
	controller = r.StartWithoutLease("SCHEDULED_EVENT_START=early")
	if _, retiring := wantStaggeredStarts(controller); retiring < 1 || retiring > budget {
		t.Errorf("with an early start %d nodes are retiring, want 1 to %d", retiring, budget)
	}
}

func TestARestartedAgentKeepsTheDeadlineOfAMaintenanceEvent(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddStandardNode("gpu")
	metadata := r.Metadata()
	metadata.Set(gce.MaintenanceEvent, "TERMINATE_ON_HOST_MAINTENANCE")
	agent := r.StartGCEAgent("gpu", metadata)
	first := r.AwaitNotice("gpu", fleet.AgentNotices)
	agent.Kill()
	r.Eventually("the next second", func() bool { return time.Since(first.Seen) > time.Second })

	agent = r.StartGCEAgent("gpu", metadata)
	agent.AwaitReady()
	metadata.Preempt() // This makes the new agent write all of its notices.
	r.Eventually("the preemption", func() bool { return len(r.Notices("gpu", fleet.AgentNotices)) == 2 })
	if now := r.Notices("gpu", fleet.AgentNotices); !slices.Contains(now, first) {
		t.Errorf("the warning was %+v, and the notices are now %+v", first, now)
	}
}

func TestAStoredStartFollowsAChangeOfScheduledEventStart(t *testing.T) {
	r := rig.New(t, rig.Options{})
	event := fromNow(14 * day)
	byLabel(r).announce(event)
	settings, opens := closedWindow()
	controller := r.StartWithoutLease(settings...)
	assert.InOrder(t, "the day before the event, then the start", event.Add(-day-leadTime), r.AwaitPhase("db", fleet.Planned).Plan.Start)
	controller.Stop()

	r.StartWithoutLease(append(settings, "SCHEDULED_EVENT_START=early")...)
	r.Eventually("the start to move to the first window", func() bool {
		start := r.State("db").Plan.Start
		return !start.Before(opens) && start.Before(opens.Add(2*time.Hour))
	})
}
