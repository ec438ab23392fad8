package testenv

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AddPlaceholderClass is AddPriorityClass with the value -10.
func (c *Cluster) AddPlaceholderClass(t testing.TB, name string, policy corev1.PreemptionPolicy) {
	t.Helper()
	c.AddPriorityClass(t, name, -10, policy)
}

// AddPriorityClass creates a PriorityClass, and returns once pods can use it.
func (c *Cluster) AddPriorityClass(t testing.TB, name string, value int32, policy corev1.PreemptionPolicy) {
	t.Helper()
	class := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Value: value, PreemptionPolicy: &policy}
	Must(c.Admin.SchedulingV1().PriorityClasses().Create(t.Context(), class, metav1.CreateOptions{}))(t)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "probe"},
		Spec:       corev1.PodSpec{PriorityClassName: name, Containers: []corev1.Container{{Name: "probe", Image: "probe"}}},
	}
	Eventually(t, "admission to know PriorityClass "+name, func() bool {
		_, err := c.Admin.CoreV1().Pods(metav1.NamespaceDefault).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err == nil
	})
}
