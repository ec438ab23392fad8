package kube

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Attached returns the persistent volumes that are still attached to the node,
// except those of pods that go with it.
func (k *Cluster) Attached(ctx context.Context, node string) ([]string, error) {
	// VolumeAttachments cannot be listed by node, so look for a reason first. A
	// Node's status drops a volume as its detachment begins: hence the pods too.
	if w := k.pods.get(node); w == nil || !w.hadClaims.Load() {
		full, err := k.getNode(ctx, node)
		if err != nil {
			return nil, ignoreGone(err)
		}
		if len(full.Status.VolumesAttached) == 0 && len(full.Status.VolumesInUse) == 0 {
			return nil, nil
		}
	}

	volumes, err := k.attachedTo(ctx, node)
	if err != nil || len(volumes) == 0 {
		return nil, err
	}
	staying, err := k.stayingVolumes(ctx, node)
	if err != nil {
		return nil, err
	}
	slices.Sort(volumes)
	return slices.DeleteFunc(volumes, func(name string) bool { return staying[name] }), nil
}

// attachments is the latest listing of the whole cluster's, by node.
type attachments struct {
	mu     sync.Mutex
	begun  time.Time
	byNode map[string][]string
}

// attachedTo makes one listing at a time, which serves all who asked before it began.
func (k *Cluster) attachedTo(ctx context.Context, node string) ([]string, error) {
	asked, a := time.Now(), &k.attachments
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.begun.Before(asked) {
		begun, byNode := time.Now(), map[string][]string{}
		err := EachPage(ctx, k.Client, "list volumeattachments", metav1.ListOptions{Limit: 500}, k.storage.VolumeAttachments().List,
			func(page *storagev1.VolumeAttachmentList) {
				for i := range page.Items {
					spec := &page.Items[i].Spec
					if volume := spec.Source.PersistentVolumeName; volume != nil {
						byNode[spec.NodeName] = append(byNode[spec.NodeName], *volume)
					}
				}
			})
		if err != nil {
			return nil, err
		}
		a.begun, a.byNode = begun, byNode
	}
	return slices.Clone(a.byNode[node]), nil
}

// stayingVolumes are those of pods that no drain gets off the node.
func (c *Client) stayingVolumes(ctx context.Context, node string) (map[string]bool, error) {
	var held []types.NamespacedName
	err := c.eachPodOn(ctx, node, func(pod *corev1.Pod) {
		if StaysOnNode(pod) || toleratesCordon(pod) && pod.DeletionTimestamp == nil && !Finished(pod) {
			held = append(held, claims(pod)...)
		}
	})
	if err != nil {
		return nil, err
	}
	volumes := map[string]bool{}
	for _, name := range held {
		claim, err := Fetch(ctx, c, "get persistentvolumeclaim "+name.String(), func(ctx context.Context) (*corev1.PersistentVolumeClaim, error) {
			return c.core.PersistentVolumeClaims(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		})
		if err == nil {
			volumes[claim.Spec.VolumeName] = true
		} else if ignoreGone(err) != nil {
			return nil, err
		}
	}
	return volumes, nil
}

func claims(pod *corev1.Pod) []types.NamespacedName {
	var names []types.NamespacedName
	for i := range pod.Spec.Volumes {
		switch v := &pod.Spec.Volumes[i]; {
		case v.PersistentVolumeClaim != nil:
			names = append(names, types.NamespacedName{Namespace: pod.Namespace, Name: v.PersistentVolumeClaim.ClaimName})
		case v.Ephemeral != nil:
			names = append(names, types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name + "-" + v.Name})
		}
	}
	return names
}
