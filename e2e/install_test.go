package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/helm"
	"node-recycler/internal/testenv/rig"
)

func TestAnUninstallInAnyPhaseLeavesNoMarkOfOurs(t *testing.T) {
	r := rig.New(t, rig.Options{NoAccount: true})
	release := helm.Install(t, r.Kubeconfig, rig.Namespace, "logFormat: json")
	r.AddUnrelatedNode()
	r.Add(rig.Machine{Name: "waiting"}, rig.Machine{Name: "theirs", Node: func(n *corev1.Node) {
		n.Spec.Unschedulable, n.Labels[corev1.LabelNodeExcludeBalancers] = true, ""
	}})
	before := testenv.Must(r.Admin.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}))(t).Items
	r.Preempt("waiting", time.Hour)
	r.Preempt("theirs", time.Hour)
	p, _ := holdInEveryPhase(r, func() *rig.Process { return r.StartContainer(release.Controller(t, "controller")) })
	r.AwaitPhase("waiting", fleet.Waiting)
	r.AwaitPhase("theirs", fleet.Waiting)
	r.AwaitPhase("unrelated", fleet.Planned)
	r.WantNoForbiddenWrite()

	// The controller runs on for a moment after Helm has deleted its roles.
	release.Uninstall(t, func(hook helm.Container) {
		job := r.StartContainer(hook)
		job.Eventually("the Job to look at the lease twice", func() bool {
			reads := slices.DeleteFunc(r.Requests(t), func(request testenv.Request) bool {
				return !strings.HasSuffix(request.User, "-cleanup") || request.Resource != "leases"
			})
			return len(reads) > 2
		})
		assert.Equal(t, "cordoned while the controller runs", r.Cordoned("draining"), true)
		p.Stop()
		expireLease(r)
		assert.Contains(t, job.Wait().String(), "exit 0", "Cleaned 8 nodes")
	})

	for _, name := range inEveryPhase {
		r.WantInService(name)
		for key := range r.Node(name).Annotations {
			if strings.HasPrefix(key, fleet.Prefix) {
				t.Errorf("%s still has %s", name, key)
			}
		}
	}
	for _, was := range before {
		is := r.Node(was.Name)
		assert.Equal(t, was.Name+"'s spec", is.Spec, was.Spec)
		assert.Equal(t, was.Name+"'s labels", is.Labels, was.Labels)
		assert.Equal(t, was.Name+"'s annotations", is.Annotations, was.Annotations)
	}
	_, err := r.Admin.CoreV1().ConfigMaps(rig.Namespace).Get(t.Context(), rig.ObjectName, metav1.GetOptions{})
	assert.Equal(t, "the ConfigMap is gone", apierrors.IsNotFound(err), true)
	_, err = r.Admin.CoordinationV1().Leases(rig.Namespace).Get(t.Context(), rig.ObjectName, metav1.GetOptions{})
	assert.Equal(t, "the Lease is gone", apierrors.IsNotFound(err), true)
}

// expireLease saves the wait for the Lease, which an uninstalled controller may no longer release.
func expireLease(r *rig.Rig) {
	r.T.Helper()
	patch := []byte(`{"spec":{"renewTime":"2020-01-01T00:00:00.000000Z"}}`)
	testenv.Must(r.Admin.CoordinationV1().Leases(rig.Namespace).Patch(r.T.Context(), rig.ObjectName, types.MergePatchType, patch, metav1.PatchOptions{}))(r.T)
}

func TestTheCleanupJobOfARenderedChartLeavesALiveInstallationAlone(t *testing.T) {
	r := rig.New(t, rig.Options{NoAccount: true})
	r.Add(rig.Machine{Name: "waiting"})
	r.Preempt("waiting", time.Hour)
	// Without a Lease, only the Deployment shows that the controller is installed.
	const values = "{logFormat: json, replicaCount: 1, agent: {enabled: true}, config: {leaderElect: false}}"
	r.Namespace(t, rig.Namespace)
	release := helm.Apply(t, r.Kubeconfig, rig.Namespace, values, "--dry-run=server")
	r.StartContainer(release.Controller(t, "controller"))
	r.AwaitPhase("waiting", fleet.Waiting)

	for _, args := range [][]string{
		{"--dry-run=server", "--take-ownership"},
		{"--set", "image.tag=second"},
		// Argo CD tells Helm what the cluster serves.
		{"--set", "extraPodLabels.team=a", "--api-versions", "apps/v1/Deployment,admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy"},
	} {
		release = helm.Apply(t, r.Kubeconfig, rig.Namespace, values, args...)
		assert.Contains(t, r.StartContainer(release.CleanupJob(t)).Wait().String(), "exit 0", "nothing was cleaned")
	}
	d := testenv.Must(r.Admin.AppsV1().Deployments(rig.Namespace).Get(t.Context(), rig.ObjectName, metav1.GetOptions{}))(t)
	assert.Equal(t, "replicas", *d.Spec.Replicas, 1)
	assert.Equal(t, "cordoned", r.Cordoned("waiting"), true)
	for _, request := range r.Requests(t) {
		assert.Equal(t, "the Job wrote "+request.Resource, strings.HasSuffix(request.User, "-cleanup") && request.Writes(), false)
	}
}

func TestCheckNamesFragileWorkloadsAndChangesNothing(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddNode("old", rig.Due)
	check := func() string { return r.StartCommand(r.Account, "check", "--all").Wait().String() }
	assert.Contains(t, check(), "exit 0", " 0 failed", "rbac: create pods/eviction", "gce: compute.instances.delete", "on managed nodes can be moved safely")

	r.AddPod("db-0", "old", ownedBy("StatefulSet"))
	r.AddStrictPDB("db-0")
	assert.Contains(t, check(), "exit 0", "disruption budget: StatefulSet default/owner", "PDB db-0 can never allow an eviction", "Its only pod is on node old")
	assert.Equal(t, "writes", r.Writes(), nil)
	r.WantVMDeletions()
}

func TestAMissingPermissionIsReportedAndNoRetirementStarts(t *testing.T) {
	t.Parallel()
	without := func(verb, resource string) func(*rig.Rig) []string {
		return func(r *rig.Rig) []string { return []string{"KUBECONFIG=" + r.AccountWithout(verb, resource)} }
	}
	for name, test := range map[string]struct {
		injectFault  func(*rig.Rig) (env []string)
		subject, fix string
	}{
		"no right to evict":        {without("create", "pods/eviction"), "rbac: create pods/eviction", `resources: ["pods/eviction"]`},
		"no right to delete Nodes": {without("delete", "nodes"), "rbac: delete nodes", `resources: ["nodes"]`},
		"no right to delete VMs": {func(r *rig.Rig) []string {
			r.Compute.SetRole(gce.RoleWithout(gce.Delete))
			return nil
		}, "gce: compute.instances.delete", "gcloud iam roles create"},
		"a bad key": {func(r *rig.Rig) []string {
			// Credentials are used only with https.
			return []string{"GCP_ENDPOINT=https://127.0.0.1:1", "GOOGLE_APPLICATION_CREDENTIALS=" + testenv.WriteFile(r.T, "file", `{"type": "service_acc`)}
		}, "gce: credentials", "GOOGLE_APPLICATION_CREDENTIALS"},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Options{})
			r.AddNode("young", time.Hour)
			env := append([]string{"KUBECONFIG=" + r.Account}, test.injectFault(r)...)
			assert.Contains(t, r.Spawn(env, "check").Wait().String(), "exit 1", " 1 failed", test.subject, test.fix)

			p := r.Start(env...)
			p.AwaitLog(rig.Entry{Severity: "error", Message: test.subject})
			p.Eventually("/readyz to say so", func() bool {
				status, why := p.Get("/readyz")
				return status == 503 && strings.Contains(why, test.subject)
			})

			r.Add(due("old"))
			r.AddPod("web", "old")
			p.Eventually("a decision on the node", func() bool {
				_, plan := p.Get("/api/v1/plan")
				return strings.Contains(plan, "a check has failed") || strings.Count(plan, "cannot be looked up") == 2 || r.Cordoned("old")
			})
			r.WantNoDisruption()
		})
	}
}
