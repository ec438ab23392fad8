package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

func TestAnOperatorFindsOutWhyAPodRestarted(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.Add(due("old"))
	pod := r.AddPod("checkout-1", "old")
	controller := r.StartForCommands()
	controller.AwaitEnd("old", fleet.Recycled)

	const why = "Evicted pod default/checkout-1 from node old, because its VM is near its deadline"
	controller.AwaitLog(rig.Entry{Reason: fleet.ReasonPodEviction, Host: "old", Message: why})
	r.Eventually("the pod's Event", func() bool {
		events := testenv.Must(r.Admin.CoreV1().Events("default").List(t.Context(), metav1.ListOptions{FieldSelector: "reason=PodEviction,involvedObject.uid=" + string(pod.UID)}))(t)
		return len(events.Items) == 1 && strings.Contains(events.Items[0].Message, why)
	})
	r.Eventually("the ledger to have the retirement", func() bool { return len(r.Ledger().Recent) == 1 })
	controller.Stop()

	assert.Contains(t, r.RunAsAdmin("history", "--pod", "default/checkout", "--since", "1h").Stdout, "old", "EXPIRY", "recycled", "default/checkout-1")
	assert.Contains(t, r.RunAsAdmin("history", "--kind", "spot").Stdout, "No retirement matches")
	assert.Contains(t, r.RunAsAdmin("history", "--node", "old", "-o", "json").Stdout, `"default/checkout-1"`, `"seconds"`)
	assert.Contains(t, r.RunAsAdmin("history", "--summary", "--node", "old").Stdout, "only for node old", "Nodes replaced             1")
	assert.Contains(t, r.RunAsAdmin("history", "--summary", "-o", "json").Stdout, `"nodesReplaced": 1`, `"podsMoved": 1`, `"incomplete": []`)
	limited := r.StartAsOperator("history").Wait()
	assert.Contains(t, limited.String(), "exit 0", "recycled", "warning: Only the last retirements are known")
	assert.Contains(t, r.RunAsAdmin("cleanup").Stdout, "node-recycler-history")
}

func TestRecycleRollsAPoolWithinItsBudgetAndAsksBeforeDrainingSeveralAtOnce(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.RegisterReplacements()
	r.Compute.UpdateGroup("web", func(g *gce.Group) { g.RebuildAfter = 2 * time.Second })
	r.Add(rig.Machine{Name: "a", Pool: "web"}, rig.Machine{Name: "b", Pool: "web"}, rig.Machine{Name: "kept", Pool: "web", Node: annotated(fleet.DoNotDisrupt, "true")})
	r.StartForCommands()

	r.StartAsOperator("recycle", "a", "kept").WantFailure("kept is marked do-not-disrupt")
	assert.Contains(t, r.StartAsOperator("recycle", "-l", "cloud.google.com/gke-nodepool=web", "--now").Wait().String(), "exit 2", "these 2 nodes at once", "--yes")
	assert.Equal(t, "the request", r.Node("a").Annotations[fleet.RequestAnnotation], "")

	result := r.StartAsOperator("recycle", "--pool", "web", "--wait").Wait()
	assert.Contains(t, result.String(), "exit 0", "[1/2] ", "[2/2] ", "a: recycled in", "b: recycled in", "skipped: kept is marked")
	cordons, most := r.Cordons()
	assert.Equal(t, "cordons, and the most at once", []int{len(cordons), most}, []int{2, 1})
}

func TestForceGetsABlockedAndMarkedNodeOutDuringAPause(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.Add(rig.Machine{Name: "bad", Pool: "db", Node: annotated(fleet.DoNotDisrupt, "true")})
	r.AddBlockedPod("db", "bad", grace(1))
	r.StartForCommands("DRAIN_TIMEOUT=5")
	assert.Contains(t, r.StartAsOperator("pause", "--pool", "bd").Wait().String(), "exit 2", "the pools are: db, unrelated")
	assert.Contains(t, r.RunAsOperator("pause", "--pool", "db"), "Paused pool db until resumed, asked for by system:serviceaccount:shop:on-call")

	assert.Contains(t, r.RunAsOperator("recycle", "bad", "--force"), "waiting: paused. Run `node-recycler resume --pool db`")
	assert.Contains(t, r.RunAsOperator("recycle", "bad", "--force", "--now", "--wait"), "default/db is deleted at", "recycled in", "Deleted despite a PDB")
	assert.Contains(t, r.RunAsOperator("resume"), "But pool db is still paused")
	assert.Equal(t, "the output", r.RunAsOperator("resume", "--pool", "db"), "Resumed pool db.\n")
}

func TestPostponeStopsADrainAndSaysIfTheCloudComesFirst(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.Add(due("old"))
	r.AddBlockedPod("db", "old")
	r.StartForCommands()
	r.AwaitBlocked("old")
	assert.Contains(t, r.RunAsOperator("postpone", "old", "--for", "2h"), "old is postponed until", "The cloud comes first")
	assert.Equal(t, "retiring", r.State("old").Retirement, nil)
	assert.Contains(t, r.RunAsOperator("postpone", rig.Unrelated, "--for", "2h"), "It is retired on")

	r.RunAsOperator("postpone", "old", "--cancel")
	r.AwaitBlocked("old")
}

func TestWindowsShowsTheControllersHoursUnlessItIsGivenOthers(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.StartForCommands("WHITELIST_HOURS=01:23-04:56", "TIMEZONE=Asia/Tokyo")
	assert.Contains(t, r.RunAsAdmin("windows", "--pool", rig.Unrelated).String(), "exit 0", "01:23", "Asia/Tokyo", "the controller in namespace ops")
	if own := r.RunAsAdmin("windows", "-w", "Sat, Sun").String(); strings.Contains(own, "Tokyo") {
		t.Errorf("hours that were given are mixed with the controller's settings:\n%s", own)
	}
}

func TestPlanAndCheckInThePodOfADryRunGiveItsRealPlan(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddNode("old", 20*time.Hour) // Its Node is new, so only the controller's lookup shows its age.
	r.Edit("old", func(n *corev1.Node) {
		n.Annotations[fleet.LegacyAnnotation] = fromNow(time.Hour).UTC().Format(time.RFC3339)
	})
	controller := r.Start("DRY_RUN=true", "SAFETY_MARGIN=2h")
	controller.AwaitLog(rig.Entry{Reason: fleet.ReasonDryRun, Host: "old"})
	inPod := func(args ...string) rig.Result {
		env := []string{"KUBECONFIG=" + r.Account, "POD_NAME=controller-1", "POD_NAMESPACE=" + rig.Namespace, "DRY_RUN=true"}
		return r.Spawn(env, append(args, "--metrics-listen-address", strings.TrimPrefix(controller.URL(), "http://"))...).Wait()
	}

	want, got := controller.Plan()["old"], inPod("plan", "-o", "json")
	assert.Contains(t, got.Stdout, `"deadline":"`+want.Deadline.Format(time.RFC3339)+`","start":"`+want.Start.Format(time.RFC3339), `"warnings": []`)
	assert.Equal(t, "the warnings of plan", got.Stderr, "")
	assert.Contains(t, inPod("check").String(), "exit 0", "in namespace ops, in a dry run")
	assert.Equal(t, "writes", r.Writes("nodes", "configmaps"), nil)
}
