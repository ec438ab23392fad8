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
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

func TestABadSettingExitsBeforeAnythingIsContacted(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddNode("old", rig.Due)
	for setting, piece := range map[string]string{
		"WHITELIST_HOURS=09:00 - 12:00, 13:00 - 25:00": "25:00",
		"BLACKLIST_HOURS=9-5":                          "9-5",
		"TIMEZONE=Europe/Atlantis":                     "Europe/Atlantis",
		"DRAIN_TIMEOUT=soon":                           "soon",
		"MAX_UNAVAILABLE=150%":                         "150%",
		"WEBHOOK_TEMPLATE={{ .Unclosed":                "WEBHOOK_TEMPLATE",
	} {
		name, _, _ := strings.Cut(setting, "=")
		mentions(t, s.Start(setting, "WEBHOOK_URL=http://127.0.0.1:1").Wait().String(), "exit 2", name, piece)
	}
	equal(t, "requests to Kubernetes", s.Asked(), nil)
	equal(t, "requests to Compute", s.Compute.Requests(), nil)
}

func TestAnUnreachableAPIServerIsShownAndRetried(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddBystander()
	proxy := s.Proxy(t, s.Account)
	proxy.Cut()
	p := s.Start("KUBECONFIG=" + proxy.Kubeconfig)
	failures := func() float64 { return p.Metric("node_recycler_api_requests_total", "api=kubernetes", "result=error") }

	for _, node := range []string{"at-the-start", "later"} {
		warnings, failed := len(p.Logs(rig.Entry{Severity: "warning", Message: "Cannot watch"})), failures()
		proxy.Cut()
		s.Add(due(node))
		p.Eventually("the outage to show", func() bool {
			return len(p.Logs(rig.Entry{Severity: "warning", Message: "Cannot watch"})) > warnings && failures() > failed+2 && !p.Ready()
		})
		_, why := p.Get("/readyz")
		mentions(t, why, "kubernetes API")
		alive, _ := p.Get("/healthz")
		equal(t, "/healthz", alive, http.StatusOK)

		proxy.Intercept(nil)
		awaitEnd(p, node, fleet.Recycled)
		p.Eventually("readiness", p.Ready)
	}
}

func TestAnUnreachableCloudIsShownAndRetriedWithBackoff(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddNode("old", rig.Due)
	mend := s.Compute.Inject(gce.Fault{Drop: true})
	p := s.Start("INTERVAL=10m")

	retries := func() []rig.Entry { return p.Logs(rig.Entry{Reason: fleet.ReasonRetrying, Message: "look up VMs"}) }
	p.Eventually("a second attempt", func() bool { return len(retries()) >= 2 })
	inOrder(t, "a pause between attempts", retries()[0].Time.Add(time.Second), retries()[1].Time)
	status, why := p.Get("/readyz")
	equal(t, "/readyz", status, http.StatusServiceUnavailable)
	mentions(t, why, "gce API")
	if p.Metric("node_recycler_api_requests_total", "api=gce", "result=error") < 2 {
		t.Error("the failures are not counted")
	}
	s.wantNoHarm()

	mend()
	awaitEnd(p, "old", fleet.Recycled)
	p.Eventually("readiness", p.Ready)
}

func TestAFailedDeletionIsRetriedAndTheNodeStays(t *testing.T) {
	for name, test := range map[string]struct {
		spoil  func(*gce.Compute) (mend func())
		sameID bool
	}{
		"it times out": {sameID: true, spoil: func(c *gce.Compute) func() {
			return c.Inject(gce.Fault{Verb: gce.Delete, Status: http.StatusGatewayTimeout})
		}},
		"its operation ends with an error": {spoil: func(c *gce.Compute) func() {
			c.FailOperations("INTERNAL_ERROR", "Internal error.")
			return func() { c.FailOperations("", "") }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := stage(t, rig.Options{})
			s.AddNode("old", rig.Due)
			s.stockout(testenv.Pool, true)
			mend := test.spoil(s.Compute)
			p := s.Start()

			p.Eventually("two failures", func() bool { return len(p.Logs(rig.Entry{Reason: fleet.ReasonRetrying, Host: "old"})) >= 2 })
			equal(t, "cordoned", s.Cordoned("old"), true)
			equal(t, "Node deletions", s.deletes("nodes"), nil)
			equal(t, "deletions told of", p.Logs(rig.Entry{Message: "deleted"}), nil)

			mend()
			told := p.AwaitLog(rig.Entry{Message: "Node deleted", Host: "old"})
			inOrder(t, "the VM goes, then the log says so", s.Compute.Deletions()[0].Done.Truncate(time.Millisecond), told.Time)
			equal(t, "the Node", s.Node("old"), nil)
			var ids []string
			for _, q := range s.Compute.Requests(gce.Delete) {
				ids = append(ids, q.RequestID)
			}
			want := len(ids)
			if test.sameID {
				want = 1
			}
			equal(t, "request ids", len(slices.Compact(ids)), want)
		})
	}
}

func TestOneNodeInTroubleDelaysNoOther(t *testing.T) {
	s := stage(t, rig.Options{})
	names := []string{"a-hangs", "b-fails", "c-lingers", "d-sound"}
	for _, name := range names {
		s.AddNode(name, rig.Due)
	}
	s.Compute.Inject(gce.Fault{Verb: gce.Delete, VM: "a-hangs", Hang: true})
	s.Compute.Inject(gce.Fault{Verb: gce.Delete, VM: "b-fails", Status: http.StatusInternalServerError})
	s.AddPod("slow", "c-lingers", rig.Lingering)
	s.AddPod("web", "d-sound", rig.Lingering)
	p := s.Start("MAX_UNAVAILABLE=4")

	p.AwaitLog(rig.Entry{Reason: fleet.ReasonRetrying, Host: "b-fails"})
	s.Eventually("a deletion to hang", func() bool {
		return slices.ContainsFunc(s.Compute.Requests(gce.Delete), func(q gce.Request) bool { return q.VM == "a-hangs" })
	})
	s.AwaitTerminating("slow")
	s.AwaitTerminating("web")
	s.RemovePod("web")
	awaitEnd(p, "d-sound", fleet.Recycled)
	equal(t, "VMs deleted", s.Deleted(), []string{"d-sound"})
	equal(t, "ends of the hanging request", p.Logs(rig.Entry{Reason: fleet.ReasonRetrying, Host: "a-hangs"}), nil)
}

func TestDamageToOneNodeAffectsNoOther(t *testing.T) {
	s := stage(t, rig.Options{})
	providerID := func(id string) func(*corev1.Node) { return func(n *corev1.Node) { n.Spec.ProviderID = id } }
	const later = `{"v":99,"plan":"anything"}`
	s.Add(
		rig.Machine{Name: "damaged", Age: time.Hour, Node: annotated(fleet.StateAnnotation, `{"v":1,"plan":{"start":"yester`)},
		rig.Machine{Name: "later", Age: rig.Due, Node: annotated(fleet.StateAnnotation, later)},
		rig.Machine{Name: "no-cloud", Age: rig.Due, Node: providerID("kind://docker/kind/worker")},
		rig.Machine{Name: "no-zone", Age: rig.Due, Node: providerID("gce://shop/sound")},
		rig.Machine{Name: "no-id", Age: rig.Due, Node: providerID("")},
		rig.Machine{Name: "sound", Age: rig.Due},
	)
	p := s.Start()

	awaitEnd(p, "sound", fleet.Recycled)
	for _, name := range []string{"damaged", "later", "no-cloud", "no-zone", "no-id"} {
		p.AwaitLog(rig.Entry{Severity: "warning", Reason: fleet.ReasonNodeProblem, Host: name})
	}
	p.AwaitPasses()
	s.wantCordons("sound")
	s.wantDeletions("sound")
	equal(t, "the damaged node", s.Phase("damaged"), fleet.Planned)
	equal(t, "a later release's state", s.Node("later").Annotations[fleet.StateAnnotation], later)
	equal(t, "ready", p.Ready(), true)
}

func TestOnlyTheNodesOwnVMIsDeletedAndOnlyIfItWillComeBack(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddBystander()
	stranger, alone, protected := due("stranger"), due("alone"), due("protected")
	stranger.Node = annotated(testenv.InstanceAnnotation, "42")
	alone.VM = func(vm *gce.VM) { vm.Group = "" }
	protected.VM = func(vm *gce.VM) { vm.Protected = true }
	s.Add(stranger, alone, protected, due("swapped"))
	s.AddPod("web", "swapped", rig.Lingering)
	p := s.Start("INTERVAL=10m")

	s.AwaitTerminating("web")
	s.Compute.Add(gce.VM{Name: "swapped", Group: "swapped", Preemptible: true, Started: time.Now()})
	s.RemovePod("web")
	awaitEnd(p, "swapped", fleet.Vanished)
	for _, note := range []string{"runs on instance 42", "no group would rebuild", "deletion protection"} {
		s.awaitNote(p, note)
	}
	s.wantInService("swapped")
	s.wantCordons("swapped")
	s.wantDeletions()
}

func TestANodeRemovedMidDrainFreesItsBudget(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddBystander()
	s.AddNode("first", rig.Due+time.Minute)
	s.AddNode("second", rig.Due)
	s.AddPod("web", "first", rig.Lingering)
	p := s.Start()

	s.AwaitTerminating("web")
	p.AwaitPasses()
	s.wantCordons("first")

	s.Compute.Remove("first")
	s.removeNode("first")
	awaitEnd(p, "first", fleet.Vanished)
	awaitEnd(p, "second", fleet.Recycled)
	s.wantDeletions("second")
}
