package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

// awaitPodOf waits until the only pod with the label app=name is Ready.
func awaitPodOf(r *rig.Rig, name string) corev1.Pod {
	r.T.Helper()
	var pods []corev1.Pod
	r.Eventually("the pod of "+name+" to be Ready", func() bool {
		pods = r.PodsOf(name)
		return len(pods) == 1 && testenv.PodReady(&pods[0])
	})
	return pods[0]
}

// addJob adds a Job that fails if its pod is evicted. The pod runs until the test says that it has finished.
func addJob(r *rig.Rig, name string) corev1.Pod {
	r.T.Helper()
	d := testenv.Deployment(name, 1)
	d.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	job := &batchv1.Job{ObjectMeta: d.ObjectMeta, Spec: batchv1.JobSpec{BackoffLimit: new(int32), Template: d.Spec.Template}}
	testenv.Must(r.Admin.BatchV1().Jobs(job.Namespace).Create(r.T.Context(), job, metav1.CreateOptions{}))(r.T)
	return awaitPodOf(r, name)
}

// addDaemonSet adds one that runs only on the node "old".
func addDaemonSet(r *rig.Rig, name string, annotations map[string]string) {
	r.T.Helper()
	d := testenv.Deployment(name, 1)
	d.Spec.Template.Annotations = annotations
	d.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "old"}
	set := &appsv1.DaemonSet{ObjectMeta: d.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: d.Spec.Selector, Template: d.Spec.Template}}
	testenv.Must(r.Admin.AppsV1().DaemonSets(set.Namespace).Create(r.T.Context(), set, metav1.CreateOptions{}))(r.T)
	awaitPodOf(r, name)
}

// addInjector makes a Service the backend of a webhook for new pods. No pod has the label
// that it asks for, so the API server never dials the Service's address.
func addInjector(r *rig.Rig, service string) {
	r.T.Helper()
	testenv.Must(r.Admin.AdmissionregistrationV1().MutatingWebhookConfigurations().Create(r.T.Context(), &admissionv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: service},
		Webhooks: []admissionv1.MutatingWebhook{{
			Name: "sidecars.example.com", AdmissionReviewVersions: []string{"v1"},
			SideEffects: new(admissionv1.SideEffectClassNone), FailurePolicy: new(admissionv1.Ignore),
			ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"sidecar": "wanted"}},
			ClientConfig:   admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: metav1.NamespaceDefault, Name: service}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		}},
	}, metav1.CreateOptions{}))(r.T)
}

// evictedApps returns the first word of the name of each pod whose eviction was asked for, in order.
func evictedApps(r *rig.Rig) (apps []string) {
	r.T.Helper()
	for _, q := range r.Writes("pods/eviction") {
		app, _, _ := strings.Cut(q.Name, "-")
		apps = append(apps, app)
	}
	return apps
}

func TestAShortJobFinishesAndALongOneAnInjectorAndADaemonSetLeaveLast(t *testing.T) {
	// The injector can have no copy, so a pod that is created after its eviction would get no sidecar.
	injector := rig.Workload{Name: "injector", Change: func(spec *appsv1.DeploymentSpec) { spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }}
	r := oneNode(t, injector, rig.Workload{Name: "client", Startup: time.Second})
	addInjector(r, injector.Name)
	short, long := addJob(r, "short"), addJob(r, "long")
	addDaemonSet(r, "dns", map[string]string{"cluster-autoscaler.kubernetes.io/enable-ds-eviction": "true"})
	addDaemonSet(r, "logs", nil)
	r.AddNode("spare", time.Hour)
	p := r.Install("DRAIN_TIMEOUT=10").Start()
	r.RunAsOperator("recycle", "old")

	p.Eventually("the first eviction", func() bool { return len(evictedApps(r)) > 0 })
	short.Status.Phase, short.Status.Conditions, short.ResourceVersion = corev1.PodSucceeded, nil, ""
	testenv.Must(r.Admin.CoreV1().Pods(short.Namespace).UpdateStatus(t.Context(), &short, metav1.UpdateOptions{}))(t)

	ended := p.AwaitEnd("old", fleet.Recycled)
	assert.Equal(t, "evictions", evictedApps(r), []string{"client", "long", "injector", "dns"})
	assert.Equal(t, "the severity of the result", ended.Severity, "warning")
	r.AwaitWarningIn(long.Namespace, fleet.ReasonJobInterrupted, long.Name)
	r.Eventually("the ledger to have the retirement", func() bool { return len(r.Ledger().Recent) == 1 })
	interrupted := slices.DeleteFunc(r.Ledger().Recent[0].Disruptions, func(d fleet.Disruption) bool { return d.Workload.Name == injector.Name })
	assert.Equal(t, "the disruptions, besides the injector's", interrupted, []fleet.Disruption{{
		Reason: fleet.ReasonJobInterrupted, Block: fleet.Block{Pod: "default/" + long.Name},
		Workload: fleet.WorkloadID{Namespace: "default", Kind: "Job", Name: "long"},
	}})
	r.WantNoForbiddenWrite()
}
