package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

func TestABadSettingExitsBeforeAnythingIsContacted(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddNode("old", rig.Due)
	for setting, piece := range map[string]string{
		"WHITELIST_HOURS=09:00 - 12:00, 13:00 - 25:00": "25:00",
		"WEBHOOK_TEMPLATE={{ .Unclosed":                "WEBHOOK_TEMPLATE",
	} {
		name, _, _ := strings.Cut(setting, "=")
		assert.Contains(t, r.Start(setting, "WEBHOOK_URL=http://127.0.0.1:1").Wait().String(), "exit 2", name, piece)
	}
	assert.Equal(t, "requests to Kubernetes", r.APIRequests(), nil)
	assert.Equal(t, "requests to Compute", r.Compute.Requests(), nil)
}

func TestAnUnreachableAPIServerIsShownAndRetried(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	proxy := r.Proxy(t, r.Account)
	proxy.Cut()
	p := r.Start("KUBECONFIG=" + proxy.Kubeconfig)
	failures := func() float64 { return p.Metric("node_recycler_api_requests_total", "api=kubernetes", "result=error") }

	for _, node := range []string{"at-the-start", "later"} {
		warnings, failed := len(p.Logs(rig.Entry{Severity: "warning", Message: "Cannot watch"})), failures()
		proxy.Cut()
		r.Add(due(node))
		p.Eventually("the outage to show", func() bool {
			return len(p.Logs(rig.Entry{Severity: "warning", Message: "Cannot watch"})) > warnings && failures() > failed+2 && !p.Ready()
		})
		_, why := p.Get("/readyz")
		assert.Contains(t, why, "kubernetes API")
		alive, _ := p.Get("/healthz")
		assert.Equal(t, "/healthz", alive, http.StatusOK)

		proxy.Intercept(nil)
		p.AwaitEnd(node, fleet.Recycled)
		p.AwaitReady()
	}
}

func TestAnUnreachableCloudIsShownAndRetriedWithBackoff(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddNode("old", rig.Due)
	clearFault := r.Compute.Inject(gce.Fault{Drop: true})
	p := r.Start()

	retries := func() []rig.Entry { return p.Logs(rig.Entry{Reason: fleet.ReasonRetrying, Message: "look up VMs"}) }
	p.Eventually("a second attempt", func() bool { return len(retries()) >= 2 })
	assert.InOrder(t, "a pause between attempts", retries()[0].Time.Add(time.Second), retries()[1].Time)
	status, why := p.Get("/readyz")
	assert.Equal(t, "/readyz", status, http.StatusServiceUnavailable)
	assert.Contains(t, why, "gce API")
	if p.Metric("node_recycler_api_requests_total", "api=gce", "result=error") < 2 {
		t.Error("the failures are not counted")
	}
	r.WantNoDisruption()

	clearFault()
	p.AwaitEnd("old", fleet.Recycled)
	p.AwaitReady()
}

func TestAStuckRetirementDoesNotDelayAnother(t *testing.T) {
	r := rig.New(t, rig.Options{})
	names := []string{"a-hangs", "b-fails", "c-slow", "d-healthy"}
	for _, name := range names {
		r.AddNode(name, rig.Due)
	}
	r.Compute.Inject(gce.Fault{Verb: gce.Delete, VM: "a-hangs", Hang: true})
	r.Compute.Inject(gce.Fault{Verb: gce.Delete, VM: "b-fails", Status: http.StatusInternalServerError})
	r.AddPod("slow", "c-slow", rig.SlowToExit)
	r.AddPod("web", "d-healthy", rig.SlowToExit)
	p := r.Start("MAX_UNAVAILABLE=4")

	p.AwaitLog(rig.Entry{Reason: fleet.ReasonRetrying, Host: "b-fails"})
	r.Eventually("a deletion to hang", func() bool {
		return slices.ContainsFunc(r.Compute.Requests(gce.Delete), func(q gce.Request) bool { return q.VM == "a-hangs" })
	})
	r.AwaitTerminating("slow")
	r.AwaitTerminating("web")
	r.RemovePod("web")
	p.AwaitEnd("d-healthy", fleet.Recycled)
	assert.Equal(t, "VMs deleted", r.DeletedVMs(), []string{"d-healthy"})
	assert.Equal(t, "logged failures of the hanging request", p.Logs(rig.Entry{Reason: fleet.ReasonRetrying, Host: "a-hangs"}), nil)
}

func TestANodeWithUnreadableStateOrProviderIDDoesNotAffectAnother(t *testing.T) {
	r := rig.New(t, rig.Options{})
	providerID := func(id string) func(*corev1.Node) { return func(n *corev1.Node) { n.Spec.ProviderID = id } }
	const later = `{"v":99,"plan":"anything"}`
	r.Add(
		rig.Machine{Name: "damaged", Age: time.Hour, Node: annotated(fleet.StateAnnotation, `{"v":1,"plan":{"start":"yester`)},
		rig.Machine{Name: "later", Age: rig.Due, Node: annotated(fleet.StateAnnotation, later)},
		rig.Machine{Name: "no-cloud", Age: rig.Due, Node: providerID("kind://docker/kind/worker")},
		rig.Machine{Name: "no-zone", Age: rig.Due, Node: providerID("gce://shop/healthy")},
		rig.Machine{Name: "no-id", Age: rig.Due, Node: providerID("")},
		rig.Machine{Name: "healthy", Age: rig.Due},
	)
	p := r.Start()

	p.AwaitEnd("healthy", fleet.Recycled)
	for _, name := range []string{"damaged", "later", "no-cloud", "no-zone", "no-id"} {
		p.AwaitLog(rig.Entry{Severity: "warning", Reason: fleet.ReasonNodeProblem, Host: name})
	}
	r.WantCordons("healthy")
	r.WantVMDeletions("healthy")
	assert.Equal(t, "the damaged node", r.Phase("damaged"), fleet.Planned)
	assert.Equal(t, "a later release's state", r.Node("later").Annotations[fleet.StateAnnotation], later)
	assert.Equal(t, "ready", p.Ready(), true)
}

func TestOnlyTheNodesOwnVMIsDeletedAndOnlyIfItWillComeBack(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	mismatched, alone, protected := due("mismatched"), due("alone"), due("protected")
	mismatched.Node = annotated(testenv.InstanceAnnotation, "42")
	alone.VM = func(vm *gce.VM) { vm.Group = "" }
	protected.VM = func(vm *gce.VM) { vm.Protected = true }
	r.Add(mismatched, alone, protected, due("swapped"))
	r.AddPod("web", "swapped", rig.SlowToExit)
	p := r.Start()

	r.AwaitTerminating("web")
	r.Compute.Add(gce.VM{Name: "swapped", Group: "swapped", Preemptible: true, Started: time.Now()})
	r.RemovePod("web")
	p.AwaitEnd("swapped", fleet.Vanished)
	for _, note := range []string{"runs on instance 42", "no group would rebuild", "deletion protection"} {
		p.AwaitPlan(note)
	}
	r.WantInService("swapped")
	r.WantCordons("swapped")
	r.WantVMDeletions()
}
