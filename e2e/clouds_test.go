package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"

	corev1 "k8s.io/api/core/v1"
)

func TestWhatGKEDrainsOrWouldNotRebuildIsLeftAloneAndPlanAndCheckSayWhy(t *testing.T) {
	r := rig.New(t, rig.Options{})
	labelled := func(name, key, value string) rig.Machine {
		return rig.Machine{Name: name, Pool: name, Age: rig.Due, Node: func(n *corev1.Node) { n.Labels[key] = value }}
	}
	r.Compute.UpdateGroup("unrepaired", func(g *gce.Group) { g.NoRepairs = true })
	r.AddUnrelatedNode()
	r.Add(
		labelled("unrepaired", "a", "b"), labelled("slice", "cloud.google.com/gke-tpu-topology", "4x4"),
		labelled("autopilot", "cloud.google.com/autopilot-managed-node", "true"),
		labelled("maintained", "cloud.google.com/active-node-maintenance", "ONGOING"), labelled("upgraded", "operation.gke.io/type", "drain"),
	)
	controller := r.StartForCommands()
	controller.Eventually("the lookup", func() bool { return r.State("unrepaired").VM.Known() })
	controller.AwaitPlan("repairs turned off")

	plan, check := controller.Plan(), r.RunAsAdmin("check").Stdout
	for name, why := range map[string]string{
		"unrepaired": "repairs turned off", "slice": "whole slice", "autopilot": "Autopilot node", "maintained": "host maintenance", "upgraded": "an upgrade",
	} {
		if !strings.Contains(plan[name].Note, why) || !strings.Contains(plan[name].Note, "GKE") && !strings.Contains(check, why) {
			t.Errorf("%s: want %q in the plan's note %q, and in:\n%s", name, why, plan[name].Note, check)
		}
	}
	r.WantNoDisruption()
}

func TestAReplicaWithoutCredentialsIsNotReadyAndGivesWay(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	badKey := []string{"GCP_ENDPOINT=https://127.0.0.1:1", "GOOGLE_APPLICATION_CREDENTIALS=" + t.TempDir() + "/missing.json"}
	leader := r.Start(badKey...).AwaitLead()
	standby := r.Start(badKey...)
	standby.AwaitLog(rig.Entry{Message: "Check failed: gce: credentials"})
	if status, body := standby.Get("/readyz"); standby.Ready() || !strings.Contains(body, "standby") {
		t.Errorf("/readyz of the standby gives %d:\n%s", status, body)
	}
	standby.Stop()

	good := r.Start()
	good.AwaitReady()
	leader.AwaitLog(rig.Entry{Message: "Gave up the lease"})
	good.AwaitLead()
}

func TestTheHandlersTaintsAndWebhookFieldsWork(t *testing.T) {
	r := rig.New(t, rig.Options{})
	_, nodes := r.AddGroup("worker")
	theirs := corev1.Taint{Key: "aws-node-termination-handler/spot-itn", Value: "event", Effect: corev1.TaintEffectPreferNoSchedule}
	r.Edit("worker", func(n *corev1.Node) {
		n.Labels[corev1.LabelInstanceTypeStable], n.Labels["team"], n.Spec.Taints = "m5.large", "shop", []corev1.Taint{theirs}
	})
	r.AddUnrelatedNode()
	r.AddReplica("web", "worker")
	rec := newReceiver(t, 200)
	r.StartWithoutLease("TAINT_NODE=true", "ENABLE_OUT_OF_SERVICE_TAINT=true", "MANAGED_ASG_TAG=absent", "CHECK_ASG_TAG_BEFORE_DRAINING=false", rec.setting(),
		`WEBHOOK_TEMPLATE={"text":"{{.InstanceType}} {{.AutoScalingGroupName}} {{.InstanceLifeCycle}} {{.Pods}} {{.EventID | trunc 5}} {{.NodeLabels.team}}"}`)
	taints := func() (all []string) {
		for _, taint := range r.Node("worker").Spec.Taints {
			all = append(all, taint.ToString())
		}
		return all
	}

	r.Deliver(asg.Spot(nodes[0].ID, time.Now()))
	r.AwaitPhase("worker", fleet.Waiting)
	want := []string{theirs.ToString(), "aws-node-termination-handler/spot-itn=node-recycler:NoSchedule", "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"}
	if !slices.Equal(taints(), want) {
		t.Errorf("the taints are %v, want %v", taints(), want)
	}
	r.Eventually("two posts", func() bool { return len(rec.received()) == 2 })
	if got, want := decode[struct{ Text string }](t, rec.received()), "m5.large "+nodes[0].Group+" spot [web] spot/ shop"; got[0].Text != want || got[1].Text != want {
		t.Errorf("posted %q, want %q twice", got, want)
	}

	r.Deliver(asg.StateChange(nodes[0].ID, "running", time.Now()))
	r.AwaitUncordoned("worker")
	if !slices.Equal(taints(), want[:1]) {
		t.Errorf("the taints are %v, want %v", taints(), want[:1])
	}
}
