package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/helm"
	"node-recycler/internal/testenv/rig"
)

func (s *scene) runPod(p helm.Container) *rig.Process {
	s.t.Helper()
	return s.Spawn(p.Environ(), p.Args...)
}

func TestTheInstalledChartRecyclesANode(t *testing.T) {
	s := stage(t, rig.Options{NoAccount: true})
	release := helm.Install(t, s.Kubeconfig, rig.Namespace, `
whitelistHours: `+hours(-time.Hour, time.Hour)+`
logFormat: json
config:
  filters: "cloud.google.com/gke-nodepool: old"
`)
	s.Add(due("old"), due("filtered-out"))
	s.stockout("old", true)
	s.AddPod("web", "old")

	// Pod Security only warns of a Deployment, but refuses a pod.
	d := testenv.Must(s.Admin.AppsV1().Deployments(rig.Namespace).Get(t.Context(), "node-recycler", metav1.GetOptions{}))(t)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: rig.Namespace, Name: "controller"}, Spec: d.Spec.Template.Spec}
	s.AddPods(t, pod)

	controller := release.Controller(t, pod.Name)
	p := s.runPod(controller)
	awaitEnd(p, "old", fleet.Recycled)
	equal(t, "evictions", s.Evictions(), []string{"web 201"})
	equal(t, "the Node", s.Node("old"), nil)
	s.wantCordons("old")
	s.wantDeletions("old")
	container := d.Spec.Template.Spec.Containers[0]
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		status, _ := p.Get(probe.HTTPGet.Path)
		equal(t, probe.HTTPGet.Path, status, 200)
	}
	mentions(t, s.Spawn(controller.Environ(), "check").Wait().String(), "exit 0", " 0 failed", "led by controller")
	s.wantNothingForbidden()
}

func (s *scene) wantNothingForbidden() {
	s.t.Helper()
	for _, q := range s.Asked() {
		if q.Code == 403 && q.Writes() {
			s.t.Errorf("%s may not %s %s %s", q.User, q.Verb, q.Resource, q.Name)
		}
	}
}

func TestAnUninstallInAnyPhaseLeavesNoMarkOfOurs(t *testing.T) {
	s := stage(t, rig.Options{NoAccount: true})
	release := helm.Install(t, s.Kubeconfig, rig.Namespace, "logFormat: json")
	s.AddBystander()
	s.Add(rig.Machine{Name: "waiting"}, rig.Machine{Name: "theirs", Node: func(n *corev1.Node) {
		n.Spec.Unschedulable, n.Labels[corev1.LabelNodeExcludeBalancers] = true, ""
	}})
	before := testenv.Must(s.Admin.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}))(t).Items
	s.notify("waiting", preemption(time.Hour))
	s.notify("theirs", preemption(time.Hour))
	p, _ := s.holdInEveryPhase(func() *rig.Process { return s.runPod(release.Controller(t, "controller")) })
	s.AwaitPhase("waiting", fleet.Waiting)
	s.AwaitPhase("theirs", fleet.Waiting)
	s.AwaitPhase("bystander", fleet.Planned)

	release.Uninstall(t, func(hook helm.Container) {
		job := s.runPod(hook)
		job.Eventually("the Deployment to be scaled down", func() bool {
			return *testenv.Must(s.Admin.AppsV1().Deployments(rig.Namespace).Get(t.Context(), "node-recycler", metav1.GetOptions{}))(t).Spec.Replicas == 0
		})
		equal(t, "cordoned while the controller runs", s.Cordoned("draining"), true)
		p.Stop()
		mentions(t, job.Wait().String(), "exit 0", "Cleaned 8 nodes")
	})

	for _, name := range inEveryPhase {
		s.wantInService(name)
		for key := range s.Node(name).Annotations {
			if strings.HasPrefix(key, fleet.Prefix) {
				t.Errorf("%s still has %s", name, key)
			}
		}
	}
	for _, was := range before {
		is := s.Node(was.Name)
		equal(t, was.Name+"'s spec", is.Spec, was.Spec)
		equal(t, was.Name+"'s labels", is.Labels, was.Labels)
		equal(t, was.Name+"'s annotations", is.Annotations, was.Annotations)
	}
	_, err := s.Admin.CoreV1().ConfigMaps(rig.Namespace).Get(t.Context(), "node-recycler", metav1.GetOptions{})
	equal(t, "the ConfigMap is gone", apierrors.IsNotFound(err), true)
	_, err = s.Admin.CoordinationV1().Leases(rig.Namespace).Get(t.Context(), "node-recycler", metav1.GetOptions{})
	equal(t, "the Lease is gone", apierrors.IsNotFound(err), true)
	s.wantNothingForbidden()
}

func TestCheckNamesFragileWorkloadsAndChangesNothing(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddNode("old", rig.Due)
	check := func() string { return s.Spawn([]string{"KUBECONFIG=" + s.Account}, "check").Wait().String() }
	mentions(t, check(), "exit 0", " 0 failed", "rbac: create pods/eviction", "gce: compute.instances.delete", "none rules out eviction", "none on managed nodes")

	s.AddPod("db-0", "old", ownedBy("StatefulSet"))
	s.addStrictBudget("db-0")
	mentions(t, check(), "exit 0", "disruption budget: default/db-0", "can never allow an eviction", "single replica: StatefulSet default/owner")
	equal(t, "writes", s.Writes(), nil)
	s.wantDeletions()
}

func TestWhatCouldNotBeFinishedIsReportedAndNotBegun(t *testing.T) {
	without := func(verb, resource string) func(*scene) []string {
		return func(s *scene) []string { return []string{"KUBECONFIG=" + s.AccountWithout(verb, resource)} }
	}
	for name, test := range map[string]struct {
		spoil        func(*scene) (env []string)
		subject, fix string
	}{
		"no right to evict":        {without("create", "pods/eviction"), "rbac: create pods/eviction", `resources: ["pods/eviction"]`},
		"no right to delete Nodes": {without("delete", "nodes"), "rbac: delete nodes", `resources: ["nodes"]`},
		"no right to delete VMs": {func(s *scene) []string {
			s.Compute.SetRole(gce.RoleWithout(gce.Delete))
			return nil
		}, "gce: compute.instances.delete", "gcloud iam roles create"},
		"a bad key": {func(s *scene) []string {
			// Credentials are used only with https.
			return []string{"GCP_ENDPOINT=https://127.0.0.1:1", "GOOGLE_APPLICATION_CREDENTIALS=" + writeFile(s.t, `{"type": "service_acc`)}
		}, "gce: credentials", "GOOGLE_APPLICATION_CREDENTIALS"},
	} {
		t.Run(name, func(t *testing.T) {
			s := stage(t, rig.Options{})
			s.AddNode("young", time.Hour)
			env := append([]string{"KUBECONFIG=" + s.Account}, test.spoil(s)...)
			mentions(t, s.Spawn(env, "check").Wait().String(), "exit 1", " 1 failed", test.subject, test.fix)

			p := s.Start(env...)
			p.AwaitLog(rig.Entry{Severity: "error", Message: test.subject})
			p.Eventually("/readyz to say so", func() bool {
				status, why := p.Get("/readyz")
				return status == 503 && strings.Contains(why, test.subject)
			})

			s.Add(due("old"))
			s.AddPod("web", "old")
			p.Eventually("a decision on the node", func() bool {
				_, plan := p.Get("/api/v1/plan")
				return strings.Contains(plan, "a check has failed") || strings.Count(plan, "cannot be looked up") == 2 || s.Cordoned("old")
			})
			s.wantNoHarm()
		})
	}
}
