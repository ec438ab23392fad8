package kube

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"node-recycler/internal/fleet"
)

// DescribeWorkloads describes the workloads and PDBs of these pods. It answers from caches, and makes requests only
// the first time that it needs something. If ctx ends, what it has read is kept for the next call.
// If it may not read something, it returns the rest together with fleet.ErrDenied.
func (k *Cluster) DescribeWorkloads(ctx context.Context, pods []fleet.Pod) (fleet.Workloads, error) {
	if len(pods) == 0 {
		return fleet.Workloads{}, nil
	}
	for _, w := range k.objects.watches() {
		w.start(k.ctx)
	}
	return k.readAndDescribe(ctx, k.objects, pods, func(w resourceWatch) error { return w.await(ctx) })
}

// WantsPods is false only if the cache shows that a Deployment or a StatefulSet is gone or is scaled to 0. It makes no request.
func (k *Cluster) WantsPods(id fleet.WorkloadID) bool {
	controllers := k.objects.controllersOf(id.Kind)
	if controllers == nil || !controllers.current() {
		return true
	}
	c := controllers.get(id.Namespace + "/" + id.Name)
	return c != nil && c.workload.Replicas > 0
}

// readAndDescribe fills objects with read. It then reads the claims of the Deployments
// in which two pods might use one: a pod and its copy, or several replicas.
func (c *Client) readAndDescribe(ctx context.Context, objects *workloadObjects, pods []fleet.Pod, read func(resourceWatch) error) (fleet.Workloads, error) {
	denied, err := objects.readEach(read)
	if err != nil {
		return fleet.Workloads{}, err
	}
	described := describe(objects, pods)
	workloadsOfClaim := map[string][]fleet.WorkloadID{}
	for _, pod := range pods {
		w := described.ByID[pod.Workload]
		if pod.Workload.Kind == fleet.KindDeployment && (w.NoCopy == "" || w.Replicas > 1) {
			for _, key := range pod.Claims {
				workloadsOfClaim[key] = append(workloadsOfClaim[key], pod.Workload)
			}
		}
	}
	keys := slices.Sorted(maps.Keys(workloadsOfClaim))
	claims, err := c.readClaimAccesses(ctx, keys)
	if err != nil {
		return fleet.Workloads{}, err
	}
	for _, key := range keys {
		denied = cmp.Or(denied, claims[key].denied)
		for _, id := range workloadsOfClaim[key] {
			w := described.ByID[id]
			w.NoCopy = cmp.Or(w.NoCopy, whyClaimAllowsNoCopy(key, claims[key]))
			w.OneNodeOnly = w.OneNodeOnly || claims[key].oneNodeOnly
			described.ByID[id] = w
		}
	}
	return described, denied
}

func whyClaimAllowsNoCopy(key string, claim claimAccess) string {
	_, name, _ := strings.Cut(key, "/")
	switch {
	case claim.denied != nil:
		return "its PersistentVolumeClaim " + name + " cannot be read"
	case claim.missing:
		return "its PersistentVolumeClaim " + name + " does not exist"
	case claim.oneNodeOnly:
		return "two nodes cannot share its PersistentVolumeClaim " + name
	}
	return ""
}

// describe says what the objects mean for these pods. It makes no request.
func describe(objects *workloadObjects, pods []fleet.Pod) fleet.Workloads {
	podsOf := map[fleet.WorkloadID][]fleet.Pod{}
	for _, pod := range pods {
		podsOf[pod.Workload] = append(podsOf[pod.Workload], pod)
	}
	described := fleet.Workloads{ByID: make(map[fleet.WorkloadID]fleet.Workload, len(podsOf)), PDBs: map[string]fleet.PDB{}}
	webhooks := objects.webhooksByService()
	for id, members := range podsOf {
		w := describeController(objects, id, members)
		atBest := map[*disruptionBudget]int{}
		for _, pod := range members {
			pdbs, services := objects.pdbsOf(pod), objects.servicesOf(pod)
			w.NoCopy = cmp.Or(w.NoCopy, pod.NoCopy, whySelectorsAllowNoCopy(pdbs, services))
			for _, s := range services {
				w.Webhook = cmp.Or(w.Webhook, webhooks[s.key()])
			}
			switch {
			case !guarded(pod, pdbs):
				continue
			case len(pdbs) > 1:
				described.PDBs[pod.UID] = fleet.PDB{Name: pdbNames(pdbs), Several: true}
				continue
			}
			pdb := pdbs[0]
			if _, known := atBest[pdb]; !known {
				atBest[pdb] = allowedAtBest(objects, pdb, id, len(members))
			}
			described.PDBs[pod.UID] = fleet.PDB{Name: pdb.name, Allowed: pdb.allowed, AtBest: atBest[pdb], TooFewPods: pdb.hasTooFewPods()}
		}
		described.ByID[id] = w
	}
	return described
}

// describeController returns what the Deployment or the StatefulSet of these pods says.
func describeController(objects *workloadObjects, id fleet.WorkloadID, pods []fleet.Pod) fleet.Workload {
	controllers := objects.controllersOf(id.Kind)
	if controllers == nil {
		return fleet.Workload{NoCopy: notOfDeployment}
	}
	if !controllers.readable() {
		return fleet.Workload{NoCopy: "its " + id.Kind + " cannot be read"}
	}
	c := controllers.get(id.Namespace + "/" + id.Name)
	if c == nil {
		// A ReplicaSet may live on without a Deployment, and its pods must then not all go at once.
		// Only a Deployment's pod is ever detached, so such a pod shows that the Deployment has been deleted.
		deleted := slices.ContainsFunc(pods, func(pod fleet.Pod) bool { return pod.Detached })
		return fleet.Workload{HasStrategy: deleted, NoCopy: "its " + id.Kind + " does not exist"}
	}
	w := c.workload
	if !objects.pdbs.readable() || !objects.services.readable() {
		w.NoCopy = cmp.Or(w.NoCopy, "its Services and PDBs cannot be read")
	}
	return w
}

// allowedAtBest returns how many evictions the PDB of a workload would allow if all of its pods were healthy and none
// were detached. The PDB's own count of pods is wrong while one is detached, so the replicas that are asked for are
// counted where that is possible. podsSeen stands in for a count that the disruption controller has not made yet.
func allowedAtBest(objects *workloadObjects, pdb *disruptionBudget, id fleet.WorkloadID, podsSeen int) int {
	replicas, counted := 0, false
	for _, c := range objects.controllersUnder(pdb) {
		replicas += c.workload.Replicas
		counted = counted || c.id == id
	}
	switch {
	case counted:
		return pdb.allowsOf(replicas)
	case pdb.current:
		return max(pdb.allowed, pdb.allowsOf(pdb.expectedPods))
	}
	return pdb.allowsOf(max(pdb.expectedPods, podsSeen))
}
