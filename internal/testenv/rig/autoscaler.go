package rig

import (
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/backoff"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
)

const (
	scanInterval = 500 * time.Millisecond
	// expendableBelow is the Cluster Autoscaler's default: a pod of lower priority gets no VM.
	expendableBelow = -10
)

// RunAutoscaler stands in for the Cluster Autoscaler until the test ends. It adds one
// VM to the default pool for each pod that is unschedulable, and the VM's Node comes
// this much later. It never removes a VM.
func (r *Rig) RunAutoscaler(boot time.Duration) {
	ctx := r.T.Context()
	var running sync.WaitGroup
	r.T.Cleanup(running.Wait)
	running.Go(func() {
		served := map[types.UID]bool{}
		for backoff.Sleep(ctx, scanInterval) {
			pods, err := r.Admin.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName="})
			if err != nil {
				continue
			}
			for _, pod := range pods.Items {
				if served[pod.UID] || !needsNode(&pod) {
					continue
				}
				served[pod.UID] = true
				vm := r.Compute.Add(gce.VM{Name: fmt.Sprintf("scaled-%d", len(served)), Started: time.Now(), Preemptible: true, Group: testenv.Pool})
				running.Go(func() {
					if backoff.Sleep(ctx, boot) {
						r.register(vm)
					}
				})
			}
		}
	})
}

// needsNode is false for a pod that only waits for the pods that it has preempted to go.
func needsNode(pod *corev1.Pod) bool {
	return *pod.Spec.Priority >= expendableBelow && pod.Status.NominatedNodeName == "" && pod.DeletionTimestamp == nil &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
		})
}
