package notices

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/rig"
)

func TestTheLatestWordOnAnEventWinsInAnyOrder(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.AddBystander()
	_, nodes := w.addGroup("moved", "cancelled", "twice")
	controller := w.start()
	now := time.Now()

	// The first word on each event would drain its node at once. It comes last.
	moved := asg.Health{Name: "one", Instances: []string{nodes[0].id}, Start: in(time.Minute)}
	cancelled := asg.Health{Name: "two", Instances: []string{nodes[1].id}, Start: in(time.Minute)}
	originals := []string{moved.Event(now), cancelled.Event(now)}
	moved.Start, cancelled.Closed = in(7*day), true
	w.deliver(moved.Event(now.Add(time.Second)), cancelled.Event(now.Add(time.Second)))
	w.deliver(originals...)

	spot := asg.Spot(nodes[2].id, now)
	w.deliver(spot, spot, asg.SNS(spot))
	w.awaitDrained("twice", fleet.SpotITN, fleet.SourceSQS)
	controller.AwaitPasses()
	if starts := controller.Logs(rig.Entry{Reason: fleet.ReasonStarted}); len(starts) != 1 || len(w.notices("twice", fleet.QueueNotices)) != 1 {
		t.Errorf("started %+v, for the notices %+v", starts, w.notices("twice", fleet.QueueNotices))
	}
	if plan := w.plan(); !plan["moved"].Deadline.Equal(moved.Start) || plan["cancelled"].Kind != "" {
		t.Errorf("the plan has %+v and %+v", plan["moved"], plan["cancelled"])
	}
}

func TestAMalformedMessageIsCountedLoggedAndBlocksNothing(t *testing.T) {
	w := newWorld(t, rig.Options{})
	node := w.addInstance("worker")
	now := time.Now()
	spot := asg.Spot(node.id, now)
	malformed := []string{"hello", "{}", "[1]", spot[:len(spot)/2], asg.SNS("hello"), asg.Spot("worker", now), asg.StateChange(node.id, "asleep", now)}
	harmless := []string{asg.Trial(node.group), asg.StateChange(node.id, "running", now)}
	w.queue.Send(malformed...)
	w.queue.Send(harmless...)
	controller := w.start()
	w.deliver(spot)

	w.awaitDrained("worker", fleet.SpotITN, fleet.SourceSQS)
	for result, want := range map[string]int{"malformed": len(malformed), "ignored": len(harmless), "stored": 1} {
		controller.Eventually("the count of "+result, func() bool { return controller.Metric(queueMessages, "result="+result) == float64(want) })
	}
	if logged := controller.Logs(rig.Entry{Severity: "warning", Message: "malformed"}); len(logged) != len(malformed) {
		t.Errorf("logged %+v", logged)
	}
}

func TestMessagesAboutOthersInstancesAreLeftAndTheirHooksUnanswered(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.AddBystander()
	gone := w.addInstance("gone")
	w.deleteNode("gone")
	theirs := w.aws.Group(1, asg.ManagedTag)
	id, now := theirs.Instances()[0], time.Now()
	w.queue.Send(asg.Spot(gone.id, now), asg.Spot(id, now), w.aws.Terminating(theirs.Name, id).Event(now))

	controller := w.start("SQS_MSG_VISIBILITY_TIMEOUT_SEC=1")
	controller.Eventually("each message to come back", func() bool { return controller.Metric(queueMessages, "result=left") >= 6 })
	if logged := controller.Logs(rig.Entry{Message: "Leaving a message"}); len(logged) != 3 || w.queue.Len() != 3 {
		t.Errorf("%d messages are on the queue, and the log has %+v", w.queue.Len(), logged)
	}
	controller.Stop()

	controller = w.start("SQS_MSG_VISIBILITY_TIMEOUT_SEC=1", "DELETE_SQS_MSG_IF_NODE_NOT_FOUND=true")
	w.deliver()
	controller.AwaitPasses()
	if answers := append(w.aws.Calls(asg.Complete), w.aws.Calls(asg.Heartbeat)...); len(answers) > 0 || len(w.Ledger().Hooks) > 0 {
		t.Errorf("answered %+v, and owes %+v", answers, w.Ledger().Hooks)
	}
}

func TestAMessageOutlastsAControllerThatCannotStoreIt(t *testing.T) {
	t.Parallel()
	for _, resource := range []string{"nodes", "configmaps"} {
		t.Run(resource, func(t *testing.T) {
			w := newWorld(t, rig.Options{})
			node := w.addInstance("worker")
			account := w.AccountWithout("patch", "nodes")
			if resource == "configmaps" {
				account = w.AccountWithout("create", "configmaps")
			}
			w.queue.Send(w.aws.Terminating(node.group, node.id).Event(time.Now()))
			controller := w.start("KUBECONFIG="+account, "SQS_MSG_VISIBILITY_TIMEOUT_SEC=1")
			controller.Eventually("the message to be tried again", func() bool { return controller.Metric(queueMessages, "result=error") >= 2 })
			controller.Kill()

			w.start("SQS_MSG_VISIBILITY_TIMEOUT_SEC=1")
			w.awaitContinue(node)
			w.deliver()
		})
	}
}

func TestOnlyInstancesWithTheManagedTagAreDrained(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.AddBystander()
	usual := w.addInstance("usual")
	custom, untagged := instance{node: "custom", group: "custom"}, instance{node: "untagged", group: "untagged"}
	custom.id, untagged.id = w.aws.Group(1, "team/drain").Instances()[0], w.aws.Group(1).Instances()[0]
	w.AddNodes(t, custom.asNode(), untagged.asNode())
	for _, i := range []instance{usual, custom, untagged} {
		w.queue.Send(asg.StateChange(i.id, "stopping", time.Now()))
	}

	waiting := []string{"usual", "custom", "untagged"}
	for _, setting := range []string{"MANAGED_TAG=", "MANAGED_TAG=team/drain", "CHECK_TAG_BEFORE_DRAINING=false"} {
		controller := w.start(setting, "SQS_MSG_VISIBILITY_TIMEOUT_SEC=1")
		w.awaitDrained(waiting[0], fleet.StateChange, fleet.SourceSQS)
		waiting = waiting[1:]
		controller.Eventually("the others' messages to be left", func() bool {
			return controller.Metric(queueMessages, "result=left") >= float64(2*len(waiting)) && w.queue.Len() == len(waiting)
		})
		w.wantInService(waiting...)
		controller.Stop()
	}
}
