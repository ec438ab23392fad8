package kube

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
)

// ReadClaims describes claims, by namespace/name, that pods on a node use. The result has
// every claim even if there is an error: one that could not be read is marked Unreadable.
func (c *Client) ReadClaims(ctx context.Context, node string, keys []string) (map[string]fleet.Claim, error) {
	return c.readClaims(ctx, keys, localOn(node))
}

// UnscheduledClaims returns the pods that have claims and no node, and describes their claims as ReadClaims
// does. Here a claim is Local only if its volume's node affinity matches this node.
func (c *Client) UnscheduledClaims(ctx context.Context, node string) (pods []fleet.Pod, claims map[string]fleet.Claim, err error) {
	var keys []string
	opts := metav1.ListOptions{FieldSelector: onNode("").String(), Limit: largePageSize, ResourceVersion: "0"}
	err = c.EachPod(backgroundUnlessUrgent(ctx), "list unscheduled pods", metav1.NamespaceAll, opts, func(full *corev1.Pod) {
		if pod := c.trimPod(full).pod; active(full) && len(pod.Claims) > 0 {
			pods, keys = append(pods, pod), append(keys, pod.Claims...)
		}
	})
	if err != nil || len(pods) == 0 {
		return nil, nil, err
	}
	full, err := c.GetFullNode(ctx, node)
	if err != nil {
		return nil, nil, fleet.IgnoreGone(err)
	}
	slices.Sort(keys)
	claims, err = c.readClaims(ctx, slices.Compact(keys), func(volume *corev1.PersistentVolume) bool {
		return isLocal(volume, node) && affinityMatches(volume, full)
	})
	return pods, claims, err
}

// affinityMatches reports whether the volume has a node affinity that the node meets. One that cannot be parsed may do so.
func affinityMatches(volume *corev1.PersistentVolume, node *corev1.Node) bool {
	if volume.Spec.NodeAffinity == nil || volume.Spec.NodeAffinity.Required == nil {
		return false
	}
	matches, err := nodeaffinity.NewLazyErrorNodeSelector(volume.Spec.NodeAffinity.Required).Match(node)
	return matches || err != nil
}

// volumeFilter says which volumes count as local.
type volumeFilter func(*corev1.PersistentVolume) bool

func localOn(node string) volumeFilter {
	return func(volume *corev1.PersistentVolume) bool { return isLocal(volume, node) }
}

func (c *Client) readClaims(ctx context.Context, keys []string, local volumeFilter) (map[string]fleet.Claim, error) {
	read, errs := make([]fleet.Claim, len(keys)), make([]error, len(keys))
	c.Parallel(ctx, len(keys), func(ctx context.Context, i int) { read[i], errs[i] = c.readClaim(ctx, keys[i], local) })
	claims := map[string]fleet.Claim{}
	for i, key := range keys {
		claims[key] = read[i]
	}
	// An error that may pass comes first, so that the caller tries again.
	transient := slices.DeleteFunc(slices.Clone(errs), fleet.Permanent)
	return claims, cmp.Or(cmp.Or(transient...), cmp.Or(errs...))
}

// ReadClaim is ReadClaims for one claim.
func (c *Client) ReadClaim(ctx context.Context, node, key string) (fleet.Claim, error) {
	return c.readClaim(ctx, key, localOn(node))
}

func (c *Client) readClaim(ctx context.Context, key string, local volumeFilter) (fleet.Claim, error) {
	namespace, name, _ := strings.Cut(key, "/")
	full, err := c.getClaim(ctx, namespace, name)
	switch {
	case errors.Is(err, fleet.ErrGone):
		return fleet.Claim{}, nil
	case err != nil:
		// Its annotation may override the pod's.
		return fleet.Claim{Unreadable: true, Policy: fleet.DataKept}, err
	}
	claim := fleet.Claim{Volume: full.Spec.VolumeName, Policy: dataPolicyOf(full.Annotations)}
	if claim.Volume == "" {
		return claim, nil
	}
	volume, err := c.getVolume(ctx, claim.Volume)
	switch {
	case errors.Is(err, fleet.ErrGone):
		return claim, nil
	case err != nil:
		claim.Unreadable = true
		return claim, err
	}
	claim.Local = local(volume)
	return claim, nil
}

func (c *Client) getVolume(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	return get(ctx, c, "get persistentvolume "+name, c.core.PersistentVolumes().Get, name)
}

// dataPolicyOf reads the annotation fleet.DisposableData. A value that cannot be read keeps the data.
func dataPolicyOf(annotations map[string]string) fleet.DataPolicy {
	value, marked := annotations[fleet.DisposableData]
	if !marked {
		return fleet.DataUnmarked
	}
	if disposable, err := input.Bool(value); err == nil && disposable {
		return fleet.DataDisposable
	}
	return fleet.DataKept
}

// persistentClaims returns the namespace/names of the pod's claims. It leaves out
// those of ephemeral volumes, whose data ends with the pod anyway.
func persistentClaims(pod *corev1.Pod) (keys []string) {
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			keys = append(keys, pod.Namespace+"/"+v.PersistentVolumeClaim.ClaimName)
		}
	}
	return keys
}

// isLocal reports whether a volume that is used on this node keeps its data there. For a CSI
// volume, only a node affinity that lists nodes, and not zones or pools, shows that.
func isLocal(volume *corev1.PersistentVolume, node string) bool {
	if volume.Spec.Local != nil || volume.Spec.HostPath != nil {
		return true
	}
	if volume.Spec.NodeAffinity == nil {
		return false
	}
	terms := termsOf(volume.Spec.NodeAffinity.Required)
	for _, term := range terms {
		if !listsNodes(term, node) {
			return false
		}
	}
	return len(terms) > 0
}

// nodeKeys end the topology keys with which drivers name a node, as in topology.topolvm.io/node.
var nodeKeys = []string{"hostname", "node", "nodename", "nodeid", "node-name", "node-id", "metadata.name"}

// listsNodes reports whether a term matches only nodes that it names.
func listsNodes(term corev1.NodeSelectorTerm, node string) bool {
	return slices.ContainsFunc(slices.Concat(term.MatchExpressions, term.MatchFields), func(r corev1.NodeSelectorRequirement) bool {
		namesNodes := slices.Contains(nodeKeys, strings.ToLower(path.Base(r.Key))) || slices.Contains(r.Values, node)
		return r.Operator == corev1.NodeSelectorOpIn && namesNodes
	})
}
