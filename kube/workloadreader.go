package kube

import (
	"context"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// WorkloadReader reads the objects that pods belong to. It makes each request only once, so
// use a new one to see changes. It is not safe for concurrent use.
type WorkloadReader struct {
	client      *Client
	members     replies[members]
	pdbs        replies[PDBs]
	services    replies[[]corev1.Service]
	claims      replies[*corev1.PersistentVolumeClaim]
	replicaSets replies[*appsv1.ReplicaSet]
	deployments replies[*appsv1.Deployment]
}

// NewWorkloadReader returns a reader that has read nothing yet.
func (c *Client) NewWorkloadReader() *WorkloadReader { return &WorkloadReader{client: c} }

// replies keeps the result of one request for each key.
type replies[T any] map[string]func() (T, error)

func (r *replies[T]) once(key string, request func() (T, error)) (T, error) {
	if *r == nil {
		*r = replies[T]{}
	}
	if (*r)[key] == nil {
		(*r)[key] = sync.OnceValues(request)
	}
	return (*r)[key]()
}

func (r *WorkloadReader) pdbsOf(ctx context.Context, namespace string, podLabels map[string]string) ([]*PDB, error) {
	pdbs, err := r.pdbs.once(namespace, func() (PDBs, error) { return r.client.listPDBs(ctx, namespace) })
	return pdbs.selecting(namespace, podLabels), err
}

// servicesOf returns the Services that select a pod with these labels.
func (r *WorkloadReader) servicesOf(ctx context.Context, namespace string, podLabels map[string]string) ([]corev1.Service, error) {
	services, err := r.services.once(namespace, func() (all []corev1.Service, err error) {
		err = EachPage(ctx, r.client, "list services in namespace "+namespace, metav1.ListOptions{Limit: largePageSize},
			r.client.core.Services(namespace).List, func(page *corev1.ServiceList) { all = append(all, page.Items...) })
		return all, err
	})
	var selecting []corev1.Service
	for _, s := range services {
		if len(s.Spec.Selector) > 0 && labels.ValidatedSetSelector(s.Spec.Selector).Matches(labels.Set(podLabels)) {
			selecting = append(selecting, s)
		}
	}
	return selecting, err
}

func (r *WorkloadReader) claim(ctx context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, error) {
	return r.claims.once(namespace+"/"+name, func() (*corev1.PersistentVolumeClaim, error) { return r.client.getClaim(ctx, namespace, name) })
}

func (r *WorkloadReader) replicaSet(ctx context.Context, o owner) (*appsv1.ReplicaSet, error) {
	return r.replicaSets.once(o.String(), func() (*appsv1.ReplicaSet, error) { return r.client.getReplicaSet(ctx, o) })
}

func (r *WorkloadReader) deployment(ctx context.Context, o owner) (*appsv1.Deployment, error) {
	key := o.namespace + "/" + o.deployment()
	return r.deployments.once(key, func() (*appsv1.Deployment, error) {
		return get(ctx, r.client, "get deployment "+key, r.client.apps.Deployments(o.namespace).Get, o.deployment())
	})
}
