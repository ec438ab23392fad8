package kube

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"node-recycler/internal/fleet"
)

// attachment is what we keep of a VolumeAttachment.
type attachment struct{ node, volume string }

// newAttachments returns a cache of the whole cluster's VolumeAttachments, because they cannot be listed by node.
func (c *Client) newAttachments() *lazyWatch[attachment] {
	w := newClusterWatch(c, c.api.StorageV1().RESTClient(), "volumeattachments", func(full *storagev1.VolumeAttachment) *attachment {
		return &attachment{full.Spec.NodeName, ptr.Deref(full.Spec.Source.PersistentVolumeName, "")}
	})
	w.pageSize = largePageSize
	w.indexKey = func(a *attachment) string { return a.node }
	return w
}

// Attached returns the persistent volumes that are still attached to the node,
// except those of pods that stay on it. It reads the pods as WatchPods does, so
// UnwatchPods must follow.
func (k *Cluster) Attached(ctx context.Context, node string) ([]string, error) {
	pods, err := k.watchPods(ctx, node)
	if err != nil {
		return nil, fleet.IgnoreGone(err)
	}
	k.attachments.start(k.ctx)
	if err := k.attachments.await(ctx); err != nil {
		return nil, err
	}
	attached := slices.DeleteFunc(k.attachments.find(node), func(a *attachment) bool { return a.volume == "" })
	if len(attached) == 0 {
		return nil, nil
	}
	staying, err := k.stayingVolumes(ctx, pods.values())
	if err != nil {
		return nil, err
	}
	var volumes []string
	for _, a := range attached {
		if !staying[a.volume] {
			volumes = append(volumes, a.volume)
		}
	}
	slices.Sort(volumes)
	return volumes, nil
}

// stayingVolumes returns the volumes of the pods that no drain removes.
func (c *Client) stayingVolumes(ctx context.Context, pods []*trimmedPod) (map[string]bool, error) {
	var keys []string
	for _, t := range pods {
		if p := t.pod; p.StaysOnNode || p.ToleratesCordon && !p.Terminating() && !p.Finished {
			keys = append(keys, t.claims...)
		}
	}
	claims, err := c.readClaimAccesses(ctx, keys)
	volumes := map[string]bool{}
	for _, claim := range claims {
		volumes[claim.volume] = true
		err = cmp.Or(err, claim.denied)
	}
	return volumes, err
}

// claims returns the namespace/names of the pod's PersistentVolumeClaims, with those of its ephemeral volumes.
func claims(pod *corev1.Pod) []string {
	keys := persistentClaims(pod)
	for _, v := range pod.Spec.Volumes {
		if v.Ephemeral != nil {
			keys = append(keys, keyOf(pod)+"-"+v.Name)
		}
	}
	return keys
}
