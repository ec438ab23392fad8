package kube

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
)

// Survey is what the drains of some nodes would find.
type Survey struct {
	// Pods are the unfinished pods of the chosen nodes, by node and sorted.
	Pods map[string][]fleet.Pod
	// Workloads describes all of Pods.
	Workloads fleet.Workloads
	// Replicas has the pods of each of those workloads, on all nodes.
	Replicas map[fleet.WorkloadID][]fleet.Replica
}

// SurveyWorkloads reads, without a watch, what WatchPods, DescribeWorkloads and WatchReplicas would return for the chosen
// nodes. It holds one page of full objects at a time. If it may list pods but may not read something
// else, it returns the rest together with fleet.ErrDenied. After any other failure, Pods is nil.
func (c *Client) SurveyWorkloads(ctx context.Context, chosen func(node string) bool) (Survey, error) {
	ctx = fleet.WithPriority(ctx, fleet.Background)
	trimmed, replicas := map[string][]*trimmedPod{}, map[fleet.WorkloadID][]fleet.Replica{}
	err := c.EachPod(ctx, "list pods", metav1.NamespaceAll, metav1.ListOptions{FieldSelector: unfinishedPods.String()}, func(pod *corev1.Pod) {
		id := workloadOf(pod)
		replicas[id] = append(replicas[id], replicaOf(pod))
		if node := pod.Spec.NodeName; node != "" && chosen(node) {
			trimmed[node] = append(trimmed[node], c.trimPod(pod))
		}
	})
	if err != nil {
		return Survey{}, err
	}
	survey := Survey{Pods: map[string][]fleet.Pod{}, Replicas: map[fleet.WorkloadID][]fleet.Replica{}}
	var all []fleet.Pod
	for _, node := range slices.Sorted(maps.Keys(trimmed)) {
		survey.Pods[node] = podsAt(trimmed[node], time.Now())
		all = append(all, survey.Pods[node]...)
		delete(trimmed, node)
	}
	survey.Workloads, err = c.readAndDescribe(ctx, c.newWorkloadObjects(), all, func(w resourceWatch) error {
		_, err := w.list(ctx, "")
		return err
	})
	if err != nil && !errors.Is(err, fleet.ErrDenied) {
		return Survey{}, err
	}
	for id := range survey.Workloads.ByID {
		sortReplicas(replicas[id])
		survey.Replicas[id] = replicas[id]
	}
	return survey, err
}
