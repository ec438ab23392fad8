package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"node-recycler/internal/fleet"
)

// mostPodsOnANode is GKE's limit, which is far above what one Deployment usually has on a node.
const mostPodsOnANode = 256

// members is what we keep of the pods of a PDB or a Deployment.
type members struct {
	here      map[string]*corev1.Pod // a Deployment's pods on the node, by UID
	expected  int                    // those that are active and not detached
	elsewhere int                    // a Deployment's available pods on other nodes that take pods
	// These say whether any pod is unschedulable, and whether any other is not Ready.
	unschedulable, starting bool
}

func (m *members) count(pod *corev1.Pod) {
	if active(pod) && !IsDetached(pod) {
		m.expected++
	}
	if active(pod) && !ready(pod) {
		m.unschedulable, m.starting = m.unschedulable || unschedulable(pod), m.starting || !unschedulable(pod)
	}
}

// Workloads describes pods of one node, by their UID. It reads Deployments only with
// startFirst. If it may not read something, it returns the rest together with fleet.ErrDenied.
func (k *Cluster) Workloads(ctx context.Context, node string, pods []fleet.Pod, startFirst bool) (map[string]fleet.OldWorkload, error) {
	r, workloads := k.NewWorkloadReader(), make(map[string]fleet.OldWorkload, len(pods))
	var denied error
	for _, pod := range pods {
		var w fleet.OldWorkload
		if pod.Detached {
			w.Deployment = pod.Namespace + "/" + parseOwner(pod.Owner).deployment()
		}
		if !pod.StaysOnNode && !pod.Finished && !pod.Terminating() {
			ofPDB, pdbErr := r.describePDB(ctx, pod, pods, &w)
			var ofDeployment members
			var deploymentErr error
			if startFirst {
				ofDeployment, deploymentErr = k.describeDeployment(ctx, r, node, pod, &w)
			}
			for _, err := range []error{pdbErr, deploymentErr} {
				if err != nil && !errors.Is(err, fleet.ErrDenied) {
					return nil, err
				}
				denied = cmp.Or(denied, err)
			}
			w.Unschedulable = (ofPDB.unschedulable || ofDeployment.unschedulable) && !ofPDB.starting && !ofDeployment.starting
		}
		workloads[pod.UID] = w
	}
	return workloads, denied
}

// describePDB fills in what the pod's PDB allows. It reads the PDB's pods only if
// the PDB does not allow the eviction of all of its pods among those that are leaving.
func (r *WorkloadReader) describePDB(ctx context.Context, pod fleet.Pod, leaving []fleet.Pod, w *fleet.OldWorkload) (m members, err error) {
	pdbs, err := r.pdbsOf(ctx, pod.Namespace, pod.Labels)
	if err != nil || len(pdbs) == 0 {
		return m, err
	}
	if pod.Startup == 0 { // A PDB guards every pod that is Ready, but only some others.
		if full, err := r.client.findPod(ctx, pod.Namespace, pod.Name); err != nil || !guarded(r.client.trimPod(full).pod, pdbs) {
			return m, fleet.IgnoreGone(err)
		}
	}
	pdb, evictions := pdbs[0], 0
	for _, other := range leaving {
		if other.Namespace == pod.Namespace && pdb.selector.Matches(labels.Set(other.Labels)) {
			evictions++
		}
	}
	if len(pdbs) > 1 || pdb.allowed < evictions {
		m, err = r.members.once("PDB "+pod.Namespace+"/"+pdb.Name, func() (m members, err error) {
			_, err = r.client.firstPod(ctx, pod.Namespace, pdb.selector.String(), func(p *corev1.Pod) bool {
				m.count(p)
				return m.starting && pdb.current // No other pod can change the answer.
			})
			return m, err
		})
		if err != nil {
			return members{}, err
		}
	}
	w.PDB = pod.Namespace + "/" + PDBNames(pdbs)
	if len(pdbs) == 1 {
		w.Allowed, w.AtBest = pdb.allowed, pdb.allowsOf(m.expected)
		if pdb.current {
			w.AtBest = max(pdb.allowed, pdb.allowsOf(pdb.expectedPods))
		}
	}
	return m, nil
}

// describeDeployment fills in the pod's Deployment, if the pod has a copy to wait for, or needs one and can have it.
func (k *Cluster) describeDeployment(ctx context.Context, r *WorkloadReader, node string, pod fleet.Pod, w *fleet.OldWorkload) (members, error) {
	o := parseOwner(pod.Owner)
	if o.deployment() == "" {
		return members{}, nil
	}
	if pod.Detached {
		if comes, err := r.copyCanCome(ctx, o); err != nil {
			return members{}, err
		} else if !comes {
			w.Deployment = ""
			return members{}, nil
		}
	}
	d, err := r.deployment(ctx, o)
	// Unless its PDB can never allow an eviction, a pod needs no copy if another is available elsewhere.
	oneIsEnough := !pod.Detached && (w.PDB == "" || w.AtBest > 0)
	if err != nil || oneIsEnough && k.surelyRunsElsewhere(d, node) {
		return members{}, fleet.IgnoreGone(err)
	}
	m, err := r.members.once(fmt.Sprint("Deployment ", keyOf(d), " ", oneIsEnough), func() (members, error) {
		return k.deploymentMembers(ctx, d, node, oneIsEnough)
	})
	full := m.here[pod.UID]
	if err != nil || full == nil || oneIsEnough && m.elsewhere > 0 {
		return members{}, err
	}
	if full.Labels[detachedLabel] != k.namespace {
		if why, err := r.WhyNotStartFirst(ctx, full); why != "" || err != nil {
			return members{}, err
		}
	}
	w.Deployment, w.Elsewhere = keyOf(d), m.elsewhere
	return m, nil
}

// surelyRunsElsewhere reports whether the Deployment has more available pods than fit on this node and the cordoned ones.
func (k *Cluster) surelyRunsElsewhere(d *appsv1.Deployment, node string) bool {
	rest := int(d.Status.AvailableReplicas) - mostPodsOnANode
	if rest <= 0 {
		return false
	}
	for _, n := range k.nodes.values() {
		if n.Name != node && !takesPods(n) {
			rest -= mostPodsOnANode
		}
	}
	return rest > 0
}

// deploymentMembers reads a Deployment's pods. With oneIsEnough it stops at the first that is available elsewhere.
func (k *Cluster) deploymentMembers(ctx context.Context, d *appsv1.Deployment, node string, oneIsEnough bool) (members, error) {
	m := members{here: map[string]*corev1.Pod{}}
	_, err := k.firstPod(ctx, d.Namespace, metav1.FormatLabelSelector(d.Spec.Selector), func(p *corev1.Pod) bool {
		if p.Spec.NodeName == node {
			m.here[string(p.UID)] = new(*p) // A pointer into the page would keep all of the page.
		}
		if ownerOf(p).deployment() == d.Name && !IsDetached(p) {
			m.count(p)
			if p.Spec.NodeName != node && takesPods(k.Node(p.Spec.NodeName)) && available(p, d.Spec.MinReadySeconds) {
				m.elsewhere++
			}
		}
		return oneIsEnough && m.elsewhere > 0
	})
	return m, err
}

func available(pod *corev1.Pod, minReadySeconds int32) bool {
	since, ok := readySince(pod)
	return ok && active(pod) && (minReadySeconds == 0 || time.Since(since) >= seconds(int64(minReadySeconds)))
}
