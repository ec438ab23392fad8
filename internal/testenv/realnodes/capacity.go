//go:build linux

package realnodes

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
)

// expendableBelow is the Cluster Autoscaler's default: a pod of lower priority gets no VM.
const expendableBelow = -10

// Fill runs a pod on a node that requests all the CPU that is free there.
func (c *Cluster) Fill(node string) {
	t := c.T
	t.Helper()
	free := c.Node(node).Status.Allocatable.Cpu().MilliValue()
	for _, pod := range c.Pods(metav1.NamespaceAll, "") {
		if pod.Spec.NodeName == node {
			free -= pod.Spec.Containers[0].Resources.Requests.Cpu().MilliValue()
		}
	}
	filler := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "fills-" + node}, Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{
		Name: "app", Image: appImage, Resources: cpuRequest(free),
	}}}}
	pods := c.Admin.CoreV1().Pods(metav1.NamespaceDefault)
	testenv.Must(pods.Create(t.Context(), filler, metav1.CreateOptions{}))(t)
	c.Eventually(filler.Name+" to run", func() bool {
		return testenv.PodReady(testenv.Must(pods.Get(t.Context(), filler.Name, metav1.GetOptions{}))(t))
	})
}

// SetBootTime sets how long the default pool's group takes to rebuild or add a VM. Its kubelet then needs a few seconds more.
func (c *Cluster) SetBootTime(d time.Duration) {
	c.Compute.UpdateGroup(testenv.Pool, func(g *gce.Group) { g.RebuildAfter = d })
}

// AddNodeWhenNeeded stands in for the Cluster Autoscaler. As soon as a pod is unschedulable,
// it adds one VM to the default pool, which starts this much later.
func (c *Cluster) AddNodeWhenNeeded(name string, bootTime time.Duration) {
	added := false
	c.every(500*time.Millisecond, func(ctx context.Context) {
		if added {
			return
		}
		pods, err := c.Admin.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName="})
		if err != nil || !slices.ContainsFunc(pods.Items, needsNode) {
			return
		}
		added = true
		vm := c.Compute.Add(Preemptible(name, 0))
		select {
		case <-ctx.Done():
		case <-time.After(bootTime):
			c.powerOn(vm)
		}
	})
}

// needsNode is false for a pod that only waits for the pods that it has preempted to go.
func needsNode(pod corev1.Pod) bool {
	return *pod.Spec.Priority >= expendableBelow && pod.Status.NominatedNodeName == "" && pod.DeletionTimestamp == nil &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
		})
}
