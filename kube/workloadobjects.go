package kube

import (
	"context"
	"errors"
	"slices"
	"strings"

	"node-recycler/internal/fleet"
)

// workloadObjects holds the objects of the whole cluster, other than pods and claims, that decide how
// a pod may be evicted. A Cluster watches them from its first drain on, and a survey lists them once.
type workloadObjects struct {
	deployments, statefulSets *lazyWatch[controller]
	pdbs                      *lazyWatch[disruptionBudget]
	services                  *lazyWatch[service]
	mutating, validating      *lazyWatch[webhookConfiguration]
}

// resourceWatch is a lazyWatch of any type.
type resourceWatch interface {
	list(ctx context.Context, minVersion string) (version string, err error)
	start(ctx context.Context)
	await(ctx context.Context) error
}

func (c *Client) newWorkloadObjects() *workloadObjects {
	o := &workloadObjects{
		deployments:  newClusterWatch(c, c.api.AppsV1().RESTClient(), "deployments", trimDeployment),
		statefulSets: newClusterWatch(c, c.api.AppsV1().RESTClient(), "statefulsets", trimStatefulSet),
		pdbs:         newClusterWatch(c, c.api.PolicyV1().RESTClient(), "poddisruptionbudgets", trimPDB),
		services:     newClusterWatch(c, c.core.RESTClient(), "services", trimService),
		mutating:     newClusterWatch(c, c.api.AdmissionregistrationV1().RESTClient(), "mutatingwebhookconfigurations", trimMutating),
		validating:   newClusterWatch(c, c.api.AdmissionregistrationV1().RESTClient(), "validatingwebhookconfigurations", trimValidating),
	}
	o.pdbs.pageSize, o.services.pageSize = largePageSize, largePageSize
	o.deployments.indexKey = func(c *controller) string { return c.id.Namespace }
	o.statefulSets.indexKey = func(c *controller) string { return c.id.Namespace }
	o.pdbs.indexKey = func(p *disruptionBudget) string { return p.namespace }
	o.services.indexKey = func(s *service) string { return s.namespace }
	return o
}

func (o *workloadObjects) watches() []resourceWatch {
	return []resourceWatch{o.deployments, o.statefulSets, o.pdbs, o.services, o.mutating, o.validating}
}

// readEach calls read for each resource. It goes on after one that we may not read, and returns the first such error as denied.
func (o *workloadObjects) readEach(read func(resourceWatch) error) (denied, err error) {
	for _, w := range o.watches() {
		err := read(w)
		if err != nil && !errors.Is(err, fleet.ErrDenied) {
			return nil, err
		}
		if denied == nil {
			denied = err
		}
	}
	return denied, nil
}

// controllersOf returns nil for a kind of workload that we do not read.
func (o *workloadObjects) controllersOf(kind string) *lazyWatch[controller] {
	switch kind {
	case fleet.KindDeployment:
		return o.deployments
	case fleet.KindStatefulSet:
		return o.statefulSets
	}
	return nil
}

// pdbsOf returns the PDBs that select the pod, sorted by name.
func (o *workloadObjects) pdbsOf(pod fleet.Pod) []*disruptionBudget {
	pdbs := slices.DeleteFunc(o.pdbs.find(pod.Namespace), func(p *disruptionBudget) bool { return !p.selects(pod.Labels) })
	slices.SortFunc(pdbs, func(a, b *disruptionBudget) int { return strings.Compare(a.name, b.name) })
	return pdbs
}

// servicesOf returns the Services that select the pod, sorted by name.
func (o *workloadObjects) servicesOf(pod fleet.Pod) []*service {
	services := slices.DeleteFunc(o.services.find(pod.Namespace), func(s *service) bool { return !s.selects(pod.Labels) })
	slices.SortFunc(services, func(a, b *service) int { return strings.Compare(a.name, b.name) })
	return services
}

// controllersUnder returns the Deployments and StatefulSets whose template the PDB selects.
func (o *workloadObjects) controllersUnder(pdb *disruptionBudget) []*controller {
	all := slices.Concat(o.deployments.find(pdb.namespace), o.statefulSets.find(pdb.namespace))
	return slices.DeleteFunc(all, func(c *controller) bool { return !pdb.selects(c.podLabels) })
}

// webhooksByService has the first name of a configuration that calls each Service, by the Service's namespace/name.
func (o *workloadObjects) webhooksByService() map[string]string {
	names := map[string]string{}
	for _, configuration := range slices.Concat(o.mutating.values(), o.validating.values()) {
		for _, key := range configuration.services {
			if names[key] == "" || configuration.name < names[key] {
				names[key] = configuration.name
			}
		}
	}
	return names
}
