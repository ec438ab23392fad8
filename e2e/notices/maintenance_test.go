package notices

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
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

// lead is the default DRAIN_TIMEOUT and SAFETY_MARGIN together.
const lead = 10 * time.Minute

// announcer is a source of maintenance for the node "db", which is not managed.
type announcer struct {
	// announce sets the event's start, or with the zero time calls it off.
	announce func(start time.Time)
	// fail returns once the product has seen the source fail. A label cannot.
	fail func(controller *rig.Process) (mend func())
}

func windowAt(start time.Time) gce.Maintenance {
	if start.IsZero() {
		return gce.Maintenance{}
	}
	return gce.Maintenance{Start: start, End: start.Add(4 * time.Hour)}
}

func byQueue(w *world) announcer {
	event := asg.Health{Name: "reboot", Instances: []string{w.addInstance("db").id}}
	return announcer{
		announce: func(start time.Time) {
			if event.Closed = start.IsZero(); !event.Closed {
				event.Start = start
			}
			w.deliver(event.Event(time.Now()))
		},
		fail: func(controller *rig.Process) func() {
			w.aws.Fail("ReceiveMessage", asg.Denied())
			w.queue.Send(asg.Trial("any")) // ends the long poll that is under way
			controller.AwaitLog(rig.Entry{Message: "Cannot read the queue"})
			return func() { w.aws.Mend("ReceiveMessage") }
		},
	}
}

func byCompute(w *world) announcer {
	w.addStandard("db")
	return announcer{
		announce: func(start time.Time) { w.Compute.Update("db", func(vm *gce.VM) { vm.Maintenance = windowAt(start) }) },
		fail: func(controller *rig.Process) func() {
			mend := w.Compute.Inject(gce.Fault{VM: "db", Status: http.StatusServiceUnavailable})
			controller.AwaitLog(rig.Entry{Reason: fleet.ReasonRetrying, Message: "look up VMs"})
			return mend
		},
	}
}

func byMetadata(w *world) announcer {
	w.addStandard("db")
	metadata := w.metadata()
	agent := w.gceAgent("db", metadata)
	return announcer{
		announce: func(start time.Time) { metadata.Announce(windowAt(start)) },
		fail: func(*rig.Process) func() {
			metadata.Fail(gce.UpcomingMaintenance, http.StatusInternalServerError)
			agent.AwaitLog(rig.Entry{Message: "Notices may be missed", Error: "HTTP 500"})
			return func() { metadata.Fail(gce.UpcomingMaintenance, 0) }
		},
	}
}

func byLabel(w *world) announcer {
	const label = "cloud.google.com/scheduled-maintenance-time"
	w.addStandard("db")
	return announcer{announce: func(start time.Time) {
		w.Edit("db", func(n *corev1.Node) {
			if delete(n.Labels, label); !start.IsZero() {
				n.Labels[label] = strconv.FormatInt(start.Unix(), 10)
			}
		})
	}}
}

func TestMaintenanceWeeksAwayIsPlannedMovedAndCalledOff(t *testing.T) {
	t.Parallel()
	for source, setUp := range map[fleet.Source]func(*world) announcer{
		fleet.SourceSQS: byQueue, fleet.SourceCompute: byCompute, fleet.SourceGCEMetadata: byMetadata, fleet.SourceGKELabel: byLabel,
	} {
		t.Run(string(source), func(t *testing.T) {
			w := newWorld(t, rig.Options{})
			w.AddBystander()
			cloud := setUp(w)
			w.AddPod("postgres", "db")
			controller := w.start()

			for _, event := range []time.Time{in(21 * day), in(28 * day)} {
				cloud.announce(event)
				w.Eventually("a plan for the event", func() bool { return w.State("db").Plan.For.Equal(event) })
				row := w.plan()["db"]
				if ahead := event.Sub(row.Start); row.Kind != fleet.ScheduledEvent || row.Source != source || !row.Deadline.Equal(event) || ahead < lead || ahead > 2*lead {
					t.Fatalf("for an event at %s the plan has %+v", event, row)
				}
			}
			controller.AwaitPasses()
			w.wantInService("db")
			w.wantRunning("postgres")
			cloud.announce(time.Time{})
			w.Eventually("the plan to be dropped", func() bool { return w.Phase("db") == fleet.Idle })
			if row := w.plan()["db"]; row.Kind != "" || len(controller.Logs(rig.Entry{Reason: fleet.ReasonStarted})) > 0 {
				t.Fatalf("a retirement has started, or is still planned: %+v", row)
			}

			cloud.announce(in(lead - time.Minute))
			w.awaitDrained("db", fleet.ScheduledEvent, source)
			if w.Pod("postgres") != nil {
				t.Error("the pod is still there")
			}
			if cloud.fail != nil {
				mend := cloud.fail(controller)
				controller.AwaitPasses()
				if !w.Cordoned("db") {
					t.Fatal("a failing source was read as a cancellation")
				}
				mend()
			}
			cloud.announce(time.Time{})
			w.awaitUncordoned("db")
			if deleted := w.Deleted(); len(deleted) > 0 {
				t.Errorf("deleted %v, though it is not managed", deleted)
			}
		})
	}
}

func TestANodeThatIsNotManagedComesBackWhenItsEventIsOver(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.AddBystander()
	_, nodes := w.addGroup("rebooted", "untouched")
	controller := w.start()
	event := asg.Health{Name: "reboot", Instances: []string{nodes[0].id, nodes[1].id}, Start: in(-time.Minute), End: in(time.Hour)}
	w.deliver(event.Event(time.Now()))
	w.awaitDrained("rebooted", fleet.ScheduledEvent, fleet.SourceSQS)
	w.awaitDrained("untouched", fleet.ScheduledEvent, fleet.SourceSQS)

	w.EditStatus("rebooted", func(n *corev1.Node) { n.Status.NodeInfo.BootID = "second" })
	w.awaitUncordoned("rebooted")
	event.End = in(4 * time.Second)
	w.deliver(event.Event(time.Now()))
	w.awaitUncordoned("untouched")
	if at := controller.AwaitLog(rig.Entry{Reason: fleet.ReasonUncordoned, Host: "untouched"}).Time; at.Before(event.End) {
		t.Errorf("uncordoned at %s, before the event's end at %s", at, event.End)
	}
	if starts := controller.Logs(rig.Entry{Reason: fleet.ReasonStarted}); len(starts) != 2 || len(w.aws.Calls(asg.Terminate)) > 0 {
		t.Errorf("started %+v, and terminated %v", starts, w.aws.Calls(asg.Terminate))
	}
}

func TestAManagedNodeIsReplacedAheadOfMaintenanceButNotOfALiveMigration(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.AddBystander()
	soon := windowAt(in(lead - time.Minute))
	w.Add(
		rig.Machine{Name: "stops", Age: time.Hour, VM: func(vm *gce.VM) { vm.Maintenance = soon }},
		rig.Machine{Name: "migrates", Age: time.Hour, VM: func(vm *gce.VM) { vm.Maintenance, vm.Migrates = soon, true }},
	)
	controller := w.start()
	controller.AwaitLog(rig.Entry{Host: "stops", Kind: fleet.ScheduledEvent, Source: fleet.SourceCompute, Result: fleet.Recycled})
	controller.AwaitPasses()
	w.wantInService("migrates")
	if deleted := w.Deleted(); !slices.Equal(deleted, []string{"stops"}) {
		t.Errorf("deleted the VMs %v", deleted)
	}
}

func TestAHundredNodesThatShareAnEventDoNotDrainTogether(t *testing.T) {
	const size, budget = 100, 10
	w := newWorld(t, rig.Options{NoAudit: true})
	names := make([]string, size)
	for i := range names {
		names[i] = fmt.Sprintf("worker-%02d", i)
	}
	_, instances := w.addGroup(names...)
	event := asg.Health{Name: "fleet", Start: in(2 * day)}
	for _, i := range instances {
		event.Instances = append(event.Instances, i.id)
	}
	// staggered checks that a budget's worth of drains has time to end before the next begins.
	staggered := func(controller *rig.Process) (first time.Time, retiring int) {
		t.Helper()
		w.deliver(event.Event(time.Now()))
		controller.AwaitPasses()
		var starts []time.Time
		for _, row := range w.plan() {
			if !row.Deadline.Equal(event.Start) || row.Start.IsZero() || event.Start.Sub(row.Start) < lead {
				t.Fatalf("for an event at %s the plan has %+v", event.Start, row)
			}
			if starts = append(starts, row.Start); row.Phase != fleet.Planned {
				retiring++
			}
		}
		slices.SortFunc(starts, time.Time.Compare)
		for i := budget; i < size; i++ {
			if span := starts[i].Sub(starts[i-budget]); span < lead {
				t.Fatalf("%d nodes start within %s", budget+1, span)
			}
		}
		return starts[0], retiring
	}

	controller := w.start()
	if first, retiring := staggered(controller); retiring > 0 || first.Before(in(day/2)) {
		t.Errorf("%d nodes are retiring, and the first starts at %s", retiring, first)
	}
	controller.Stop()

	event.Start = in(3 * day)
	controller = w.start("SCHEDULED_EVENT_START=early")
	if _, retiring := staggered(controller); retiring < 1 || retiring > budget {
		t.Errorf("with an early start %d nodes are retiring, want 1 to %d", retiring, budget)
	}
}

func TestARestartedAgentDoesNotPutOffGooglesLastWarning(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.addStandard("gpu")
	metadata := w.metadata()
	metadata.Set(gce.MaintenanceEvent, "TERMINATE_ON_HOST_MAINTENANCE")
	agent := w.gceAgent("gpu", metadata)
	first := w.awaitNotice("gpu", fleet.AgentNotices)
	agent.Kill()
	w.Eventually("the next second", func() bool { return time.Since(first.Seen) > time.Second })

	agent = w.gceAgent("gpu", metadata)
	agent.Eventually("every feed to have answered", agent.Ready)
	metadata.Preempt() // its write carries all that the new agent has heard
	w.Eventually("the preemption", func() bool { return len(w.notices("gpu", fleet.AgentNotices)) == 2 })
	if now := w.notices("gpu", fleet.AgentNotices); !slices.Contains(now, first) {
		t.Errorf("the warning was %+v, and the notices are now %+v", first, now)
	}
}
