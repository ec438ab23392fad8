package e2e

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

var quorum = rig.Workload{Name: "db", Replicas: 3, Stateful: true, Startup: 3 * time.Second, MaxUnavailable: "1"}

func TestMembersThatNeedLongerThanTheDrainTimeoutMoveInTurnFromAnEarlierStart(t *testing.T) {
	r := sparePool(t, quorum)
	chart, seen := r.Install("DRAIN_TIMEOUT=4", "SAFETY_MARGIN=1m"), r.WatchAvailability(quorum)
	makeDue(r, "old", 95*time.Second) // There is no time for a second attempt.
	p := chart.Start()

	wantCleanEnd(r, p, "old")
	assert.Contains(t, p.AwaitLog(rig.Entry{Reason: fleet.ReasonStarted}).Message, "its pods need about")
	r.AwaitWhole(quorum)
	assert.Equal(t, "the fewest Ready members", seen.FewestReady(quorum), 2)
	r.WantCordons("old")
}

func TestAPodThatComesStraightBackIsEvictedTwice(t *testing.T) {
	r := oneNode(t, rig.Workload{Name: "pinned", Node: "old", Shutdown: time.Second})
	r.AddNode("spare", time.Hour)
	p := r.Install().Start()
	r.RunAsOperator("recycle", "old")

	p.AwaitLog(rig.Entry{Reason: fleet.ReasonEnded, Host: "old"})
	assert.Equal(t, "VMs deleted", r.DeletedVMs(), []string{"old"})
	if evictions := r.Evictions(); len(evictions) != 2 {
		t.Errorf("the evictions are %v, want two", evictions)
	}
}

// addBrokenWebhook makes every eviction and deletion of a pod fail.
func addBrokenWebhook(r *rig.Rig, pod string) {
	r.T.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	r.T.Cleanup(server.Close)
	rule := func(operation admissionv1.OperationType, resource string) admissionv1.RuleWithOperations {
		return admissionv1.RuleWithOperations{
			Operations: []admissionv1.OperationType{operation},
			Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{resource}},
		}
	}
	testenv.Must(r.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(r.T.Context(), &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "broken"},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "broken.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			Rules: []admissionv1.RuleWithOperations{rule(admissionv1.Create, "pods/eviction"), rule(admissionv1.Delete, "pods")},
			ClientConfig: admissionv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
		}},
	}, metav1.CreateOptions{}))(r.T)
	r.Eventually("the webhook to be in force", func() bool {
		err := r.Admin.CoreV1().Pods("default").Delete(r.T.Context(), pod, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil && strings.Contains(err.Error(), "broken.example.com")
	})
}

func TestPodsThatABrokenWebhookKeepsAreReportedAsNotDrained(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddNode("old", rig.Due)
	r.AddPod("web", "old", grace(1))
	r.AddPod("queue", "old", grace(1))
	addBrokenWebhook(r, "web")
	p := r.Start("ON_DRAIN_TIMEOUT=force", "DRAIN_TIMEOUT=3", "SAFETY_MARGIN=10m")

	ended := p.AwaitLog(rig.Entry{Reason: fleet.ReasonEnded, Host: "old"})
	assert.Equal(t, "the result", ended.Result, fleet.Undrained)
	assert.Equal(t, "its severity", ended.Severity, "warning")
	assert.Contains(t, ended.Message, "default/web", "default/queue")
	assert.Contains(t, r.AwaitEvent("old", "PodsNotDrained").Message, "default/web", "default/queue")
	assert.Equal(t, "counted as undrained", p.Metric("node_recycler_retirements_total", "result=undrained"), 1)
	assert.Equal(t, "counted as recycled", p.Metric("node_recycler_retirements_total", "result=recycled"), 0)
}

func TestTheSoftTaintSteersANewPodToAYoungNodeUntilAPauseOrACleanup(t *testing.T) {
	r := rig.New(t, rig.Options{Workloads: true})
	theirs := corev1.Taint{Key: "dedicated", Value: "jobs", Effect: corev1.TaintEffectNoSchedule}
	soft := corev1.Taint{Key: fleet.SoftTaint, Effect: corev1.TaintEffectPreferNoSchedule}
	r.Add(rig.Machine{Name: "old", Age: 23*time.Hour + 15*time.Minute, Node: func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{theirs} }})
	r.AddUnrelatedNode()
	// The young node is busy, so that the scheduler prefers the old one.
	r.AddPod("busy", rig.Unrelated, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse("3"), "memory": resource.MustParse("12Gi")}
	})
	schedule := func(name string) (node string) {
		return r.AddPod(name, "", func(pod *corev1.Pod) {
			pod.Spec.Tolerations = []corev1.Toleration{{Key: theirs.Key, Operator: corev1.TolerationOpExists}}
		}).Spec.NodeName
	}
	awaitTaints := func(what string, want ...corev1.Taint) {
		t.Helper()
		r.Eventually(what, func() bool { return slices.Equal(r.Node("old").Spec.Taints, want) })
	}
	assert.Equal(t, "the node of a pod before the taint", schedule("first"), "old")

	controller := r.StartForCommands()
	awaitTaints("the soft taint", theirs, soft)
	// The scheduler may see a pod before it sees the taint.
	r.Eventually("a new pod to go to the young node", func() bool {
		defer r.RemovePod("second")
		return schedule("second") == rig.Unrelated
	})

	r.RunAsOperator("pause")
	awaitTaints("a pause to remove the soft taint", theirs)
	r.RunAsOperator("resume")
	awaitTaints("the soft taint to come back", theirs, soft)

	controller.Stop()
	assert.Contains(t, r.RunAsAdmin("cleanup").String(), "exit 0", "old: ")
	assert.Equal(t, "taints after the cleanup", r.Node("old").Spec.Taints, []corev1.Taint{theirs})
	r.WantCordons()
}
