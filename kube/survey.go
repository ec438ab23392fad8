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
	trimmed := map[string][]*trimmedPod{}
	var count int
	var lastLabels map[string]string
	err := c.eachUnfinishedPod(ctx, func(pod *corev1.Pod) {
		node := pod.Spec.NodeName
		if node == "" || !chosen(node) {
			return
		}
		// The pods of a ReplicaSet are listed one after another, and can share one map.
		if maps.Equal(pod.Labels, lastLabels) {
			pod.Labels = lastLabels
		}
		lastLabels = pod.Labels
		trimmed[node] = append(trimmed[node], c.trimPod(pod))
		count++
	})
	if err != nil {
		return Survey{}, err
	}
	survey := Survey{Pods: map[string][]fleet.Pod{}}
	all := make([]fleet.Pod, 0, count)
	for _, node := range slices.Sorted(maps.Keys(trimmed)) {
		first := len(all)
		all = append(all, podsAt(trimmed[node], time.Now())...)
		survey.Pods[node] = slices.Clip(all[first:])
		delete(trimmed, node)
	}
	survey.Workloads, err = c.readAndDescribe(ctx, c.newWorkloadObjects(), all, func(w resourceWatch) error {
		_, err := w.list(ctx, "")
		return err
	})
	if err != nil && !errors.Is(err, fleet.ErrDenied) {
		return Survey{}, err
	}
	denied := err
	survey.Replicas, err = c.listReplicas(ctx, survey.Workloads)
	if err != nil {
		return Survey{}, err
	}
	return survey, denied
}

// listReplicas lists the pods a second time, because the first list would have had to keep those of every workload.
func (c *Client) listReplicas(ctx context.Context, workloads fleet.Workloads) (map[fleet.WorkloadID][]fleet.Replica, error) {
	replicas := map[fleet.WorkloadID][]fleet.Replica{}
	if len(workloads.ByID) == 0 {
		return replicas, nil
	}
	err := c.eachUnfinishedPod(ctx, func(pod *corev1.Pod) {
		id := workloadOf(pod)
		_, wanted := workloads.ByID[id]
		if wanted && !runsToEnd(pod) {
			replicas[id] = append(replicas[id], replicaOf(pod))
		}
	})
	for _, pods := range replicas {
		sortReplicas(pods)
	}
	return replicas, err
}

func (c *Client) eachUnfinishedPod(ctx context.Context, visit func(*corev1.Pod)) error {
	return c.EachPod(ctx, "list pods", metav1.NamespaceAll, metav1.ListOptions{FieldSelector: unfinishedPods.String()}, visit)
}
