package rig

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/testenv"
)

// AddPod creates a pod as testenv.Pod builds it, and waits for it to be ready.
func (r *Rig) AddPod(name, node string, changes ...func(*corev1.Pod)) *corev1.Pod {
	r.t.Helper()
	pod := testenv.Pod(name, node)
	for _, change := range changes {
		change(pod)
	}
	if r.Kubelets == nil {
		testenv.Running(pod)
	}
	pod = r.AddPods(r.t, pod)[0]
	r.Eventually(name+" to be ready", func() bool {
		pod = testenv.Must(r.Admin.CoreV1().Pods(pod.Namespace).Get(r.t.Context(), name, metav1.GetOptions{}))(r.t)
		return testenv.PodReady(pod)
	})
	return pod
}

// Lingering is for AddPod: once told to go, the pod stays until RemovePod.
func Lingering(pod *corev1.Pod) { pod.Annotations[testenv.ExitAfter] = testenv.Never }

// Pod returns a pod in namespace "default", or nil if there is none.
func (r *Rig) Pod(name string) *corev1.Pod {
	r.t.Helper()
	pod, err := r.Admin.CoreV1().Pods(metav1.NamespaceDefault).Get(r.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	r.check(err)
	return pod
}

// AwaitTerminating waits for a pod that lingers to be told to go.
func (r *Rig) AwaitTerminating(name string) (pod *corev1.Pod) {
	r.t.Helper()
	r.Eventually(name+" to be terminating", func() bool {
		pod = r.Pod(name)
		return pod != nil && pod.DeletionTimestamp != nil
	})
	return pod
}

// RemovePod takes a pod away, as its kubelet does once it has exited.
func (r *Rig) RemovePod(name string) {
	r.t.Helper()
	r.check(r.Admin.CoreV1().Pods(metav1.NamespaceDefault).Delete(r.t.Context(), name, metav1.DeleteOptions{GracePeriodSeconds: new(int64)}))
}

// SetBudget gives the pods labelled app=app a disruption budget that allows so
// many disruptions for now, in place of the controller of Options.Workloads.
func (r *Rig) SetBudget(app string, allowed int32) {
	r.t.Helper()
	ctx, budgets := r.t.Context(), r.Admin.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault)
	budget, err := budgets.Get(ctx, app, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		budget, err = budgets.Create(ctx, testenv.Budget(app, 1), metav1.CreateOptions{})
	}
	r.check(err)
	budget.Status = policyv1.PodDisruptionBudgetStatus{
		ObservedGeneration: budget.Generation, DisruptionsAllowed: allowed, DesiredHealthy: 1, CurrentHealthy: 1 + allowed, ExpectedPods: 2 + allowed,
	}
	testenv.Must(budgets.UpdateStatus(ctx, budget, metav1.UpdateOptions{}))(r.t)
}

// Evictions returns "pod status" for each eviction that was asked for, in order.
func (r *Rig) Evictions() []string {
	r.t.Helper()
	var evictions []string
	for _, q := range r.Writes("pods/eviction") {
		evictions = append(evictions, q.Name+" "+strconv.Itoa(q.Code))
	}
	return evictions
}
