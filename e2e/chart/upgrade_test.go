package chart

import (
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/helm"
)

const (
	releasedChart  = "testdata/release-0.1.0/node-recycler-0.1.0.tgz"
	releasedValues = `
image: {repository: example.com/node-recycler}
whitelistHours: 22:00 - 02:00
timezone: Asia/Tokyo
drainTimeout: 7m
config: {maxAge: 7d, pools: [{name: batch, selector: pool=batch, whitelistHours: "Sat, Sun"}]}
webhook: {url: "https://example.com/hook"}
dashboard: {enabled: true}
agent: {enabled: true}
`
)

func objectsOf(m helm.Manifest) (objects []string) {
	for _, object := range m {
		objects = append(objects, object.GetKind()+" "+object.GetName())
	}
	return objects
}

func without(list, others []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(item string) bool { return slices.Contains(others, item) })
}

func liveDeployment(t *testing.T, r *helm.Release) *appsv1.Deployment {
	t.Helper()
	return testenv.Must(r.Admin.AppsV1().Deployments(r.Namespace).Get(t.Context(), helm.ReleaseName, metav1.GetOptions{}))(t)
}

// testUpgradeWithTheSameFile checks what the upgrade notes say about the chart.
func testUpgradeWithTheSameFile(t *testing.T, kubeconfig string) {
	const namespace = "upgraded"
	r := helm.InstallChart(t, kubeconfig, namespace, releasedChart, releasedValues)
	old := r.Manifest
	r.Upgrade(t, helm.ChartDir(t), "--values", testenv.WriteFile(t, "values.yaml", releasedValues))

	placeholder, startFirst := "node-recycler-placeholder."+namespace, "node-recycler-start-first."+namespace
	assert.SameElements(t, "new objects", without(objectsOf(r.Manifest), objectsOf(old)),
		"PriorityClass "+placeholder, "ValidatingAdmissionPolicy "+placeholder, "ValidatingAdmissionPolicyBinding "+placeholder,
		"ValidatingAdmissionPolicy "+startFirst, "ValidatingAdmissionPolicyBinding "+startFirst)
	assert.SameElements(t, "removed objects", without(objectsOf(old), objectsOf(r.Manifest)))
	before, after := granted(t, old, namespace, "node-recycler"), granted(t, r.Manifest, namespace, "node-recycler")
	assert.SameElements(t, "new rights", without(after, before),
		"watch volumeattachments.storage.k8s.io", "list services", "get persistentvolumes", "create pods (local)",
		"list namespaces", "watch namespaces", "patch pods", "get replicasets.apps", "watch services", "watch poddisruptionbudgets.policy",
		"list deployments.apps", "watch deployments.apps", "list statefulsets.apps", "watch statefulsets.apps",
		"list mutatingwebhookconfigurations.admissionregistration.k8s.io", "watch mutatingwebhookconfigurations.admissionregistration.k8s.io",
		"list validatingwebhookconfigurations.admissionregistration.k8s.io", "watch validatingwebhookconfigurations.admissionregistration.k8s.io",
		"get configmaps node-recycler-history (local)", "update configmaps node-recycler-history (local)")
	assert.SameElements(t, "removed rights", without(before, after))
	assert.Equal(t, "the agent's rights", granted(t, r.Manifest, namespace, "node-recycler-agent"), granted(t, old, namespace, "node-recycler-agent"))
	assert.Equal(t, "cleanup Jobs", len(helm.All[batchv1.Job](t, r.Hooks(t), "Job")), 1)

	template := liveDeployment(t, r).Spec.Template
	assert.Equal(t, "image", template.Spec.Containers[0].Image, "example.com/node-recycler:0.3.0")
	assert.Equal(t, "memory request", template.Spec.Containers[0].Resources.Requests.Memory().String(), "64Mi")

	p := r.Controller(t, "pod-0")
	c := settings(t, p)
	assert.Equal(t, "durations", []time.Duration{c.Plan.Default.MaxAge, c.Plan.Default.DrainTimeout}, []time.Duration{7 * 24 * time.Hour, 7 * time.Minute})
	assert.Equal(t, "zone, pool and webhook", []string{c.Location().String(), c.Overrides()[0], c.Webhook.URL}, []string{"Asia/Tokyo", "batch", "https://example.com/hook"})
	assert.Equal(t, "placeholders are on", c.Plan.Default.MakeRoom, true)
	class := testenv.Must(r.Admin.SchedulingV1().PriorityClasses().Get(t.Context(), c.Placeholders.PriorityClass, metav1.GetOptions{}))(t)
	assert.Equal(t, "their priority", class.Value, -10)

	pods := helm.ClientFor(t, p.Env["KUBECONFIG"]).CoreV1().Pods(namespace)
	testenv.Eventually(t, "the policy to refuse a pod that is no placeholder", func() bool {
		_, err := pods.Create(t.Context(), helm.PodOf(template, namespace, "pod"), metav1.CreateOptions{DryRun: dryRun})
		return deniedByPolicy(err)
	})
	for _, finding := range connect(t, p).CheckAccess(t.Context()) {
		assert.Equal(t, finding.Subject+": "+finding.Detail, finding.Verdict, fleet.OK)
	}
}

func testNotesOfPlaceholders(t *testing.T, kubeconfig string) {
	const values = "{priorityClass: {create: false, name: mine}, rbac: {enable: false}}"
	r, file := helm.Install(t, kubeconfig, "unlimited", values), testenv.WriteFile(t, "values.yaml", values)
	assert.Contains(t, r.Notes, "placeholders have no PriorityClass, so none are made")

	r.Upgrade(t, helm.ChartDir(t), "--values", file, "--set", "placeholders.priorityClass.name=low,placeholders.admissionPolicy=false")
	assert.Contains(t, r.Notes, "may create any pod here")

	r.Upgrade(t, helm.ChartDir(t), "--values", file, "--set", "config.makeRoom=false")
	assert.Equal(t, "the notes name placeholders", strings.Contains(r.Notes, "placeholders"), false)
}
