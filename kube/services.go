package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"node-recycler/internal/fleet"
)

// service is what we keep of a Service.
type service struct {
	namespace, name string
	selector        labels.Set
	// throughNodes means that a load balancer may reach it through any node. That includes the
	// type NodePort, which many Ingress controllers send their traffic to.
	throughNodes bool
	// onlyLocal means that a node sends its external traffic only to pods on that node.
	onlyLocal bool
}

func trimService(s *corev1.Service) *service {
	return &service{
		namespace: s.Namespace, name: s.Name, selector: s.Spec.Selector,
		throughNodes: s.Spec.Type == corev1.ServiceTypeLoadBalancer || s.Spec.Type == corev1.ServiceTypeNodePort,
		onlyLocal:    s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
	}
}

func (s *service) key() string { return s.namespace + "/" + s.name }

func (s *service) selects(podLabels labels.Set) bool {
	return len(s.selector) > 0 && labels.ValidatedSetSelector(s.selector).Matches(podLabels)
}

func (k *Cluster) awaitServices(ctx context.Context) error {
	k.objects.services.start(k.ctx)
	return k.objects.services.await(ctx)
}

// HasLoadBalancers reports whether the cluster has a Service that a load balancer may reach through any node.
func (k *Cluster) HasLoadBalancers(ctx context.Context) (bool, error) {
	err := k.awaitServices(ctx)
	return slices.ContainsFunc(k.objects.services.values(), func(s *service) bool { return s.throughNodes }), err
}

// LastLocalBackend returns the namespace/name of a Service that sends external traffic only to
// local pods, and whose Ready pods on nodes in the load balancers are all among these pods.
func (k *Cluster) LastLocalBackend(ctx context.Context, pods []fleet.Pod) (string, error) {
	if err := k.awaitServices(ctx); err != nil {
		return "", err
	}
	leaving, checked := map[string]bool{}, map[string]bool{}
	for _, pod := range pods {
		leaving[pod.UID] = true
	}
	staying := func(p *corev1.Pod) bool {
		n := k.Node(p.Spec.NodeName)
		return active(p) && ready(p) && !leaving[string(p.UID)] && n != nil && !n.Excluded && !n.Removing
	}
	for _, pod := range pods {
		if !pod.Ready() || pod.Finished || pod.Terminating() {
			continue // It is no backend.
		}
		for _, s := range k.objects.servicesOf(pod) {
			if !s.onlyLocal || checked[s.key()] {
				continue
			}
			checked[s.key()] = true
			other, err := k.firstPod(ctx, s.namespace, s.selector.String(), staying)
			if err != nil {
				return "", err
			}
			if other == nil {
				return s.key(), nil
			}
		}
	}
	return "", nil
}
