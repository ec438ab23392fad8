package rig

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

// AddPod creates a pod as testenv.Pod builds it, and waits for it to be ready.
// It has no controller, so a retirement that stops it names it in JobInterrupted.
func (r *Rig) AddPod(name, node string, changes ...func(*corev1.Pod)) *corev1.Pod {
	r.T.Helper()
	pod := testenv.Pod(name, node)
	for _, change := range changes {
		change(pod)
	}
	if r.Kubelets == nil {
		testenv.Running(pod)
	}
	pod = r.AddPods(r.T, pod)[0]
	r.Eventually(name+" to be ready", func() bool {
		pod = testenv.Must(r.Admin.CoreV1().Pods(pod.Namespace).Get(r.T.Context(), name, metav1.GetOptions{}))(r.T)
		return testenv.PodReady(pod)
	})
	return pod
}

// AddReplica is AddPod for a pod that can be moved with a clean result. It has a controller,
// which does not run, and which has another Ready pod on the node of AddUnrelatedNode.
func (r *Rig) AddReplica(name, node string, changes ...func(*corev1.Pod)) {
	r.T.Helper()
	owned := func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "App", Name: name, UID: types.UID(name), Controller: new(true)}}
	}
	r.AddPod(name+"-elsewhere", Unrelated, owned)
	r.AddPod(name, node, append(changes, owned)...)
}

// SlowToExit is for AddPod. After its eviction, the pod stays terminating until RemovePod.
func SlowToExit(pod *corev1.Pod) { pod.Annotations[testenv.ExitAfter] = testenv.Never }

// Pod returns a pod in namespace "default", or nil if there is none.
func (r *Rig) Pod(name string) *corev1.Pod {
	r.T.Helper()
	pod, err := r.Admin.CoreV1().Pods(metav1.NamespaceDefault).Get(r.T.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	assert.NoError(r.T, err)
	return pod
}

// AwaitTerminating waits for a SlowToExit pod to be evicted or deleted.
func (r *Rig) AwaitTerminating(name string) (pod *corev1.Pod) {
	r.T.Helper()
	r.Eventually(name+" to be terminating", func() bool {
		pod = r.Pod(name)
		return pod != nil && pod.DeletionTimestamp != nil
	})
	return pod
}

// RemovePod takes a pod away, as its kubelet does once it has exited.
func (r *Rig) RemovePod(name string) {
	r.T.Helper()
	assert.NoError(r.T, r.Admin.CoreV1().Pods(metav1.NamespaceDefault).Delete(r.T.Context(), name, metav1.DeleteOptions{GracePeriodSeconds: new(int64)}))
}

// SetPDB gives the pods labelled app=app a PDB that currently allows this many
// disruptions. It writes the status that the disruption controller would write.
func (r *Rig) SetPDB(app string, allowed int32) {
	r.T.Helper()
	ctx, pdbs := r.T.Context(), r.Admin.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault)
	pdb, err := pdbs.Get(ctx, app, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		pdb, err = pdbs.Create(ctx, testenv.Budget(app, 1), metav1.CreateOptions{})
	}
	assert.NoError(r.T, err)
	pdb.Status = policyv1.PodDisruptionBudgetStatus{
		ObservedGeneration: pdb.Generation, DisruptionsAllowed: allowed, DesiredHealthy: 1, CurrentHealthy: 1 + allowed, ExpectedPods: 2 + allowed,
	}
	testenv.Must(pdbs.UpdateStatus(ctx, pdb, metav1.UpdateOptions{}))(r.T)
}

// AddBlockedPod adds a pod that cannot be evicted until SetPDB(name, 1). Its PDB
// could allow the eviction later, so a drain starts, and then waits.
func (r *Rig) AddBlockedPod(name, node string, changes ...func(*corev1.Pod)) {
	r.T.Helper()
	r.AddPod(name, node, changes...)
	r.SetPDB(name, 0)
}

// AddStrictPDB adds a PDB that can never allow an eviction.
func (r *Rig) AddStrictPDB(app string) {
	r.T.Helper()
	pdb := testenv.Budget(app, 0)
	pdb.Spec.MaxUnavailable, pdb.Spec.MinAvailable = pdb.Spec.MinAvailable, nil
	testenv.Must(r.Admin.PolicyV1().PodDisruptionBudgets(pdb.Namespace).Create(r.T.Context(), pdb, metav1.CreateOptions{}))(r.T)
}

// AttachVolume gives a node a volume that stays attached until detach is called.
func (r *Rig) AttachVolume(node string) (detach func()) {
	r.T.Helper()
	attachments := r.Admin.StorageV1().VolumeAttachments()
	testenv.Must(attachments.Create(r.T.Context(), &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: "pd.csi.storage.gke.io", NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("disk-" + node)},
		},
	}, metav1.CreateOptions{}))(r.T)
	r.EditStatus(node, func(n *corev1.Node) { n.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "disk"}} })
	return func() { assert.NoError(r.T, attachments.Delete(r.T.Context(), node, metav1.DeleteOptions{})) }
}

// Evictions returns "pod status" for each eviction that was asked for, in order.
func (r *Rig) Evictions() []string {
	r.T.Helper()
	var evictions []string
	var requests []testenv.Request
	r.Eventually("every eviction to be answered", func() bool {
		requests = r.Writes("pods/eviction")
		return !slices.ContainsFunc(requests, func(q testenv.Request) bool { return q.Code == 0 })
	})
	for _, q := range requests {
		evictions = append(evictions, q.Name+" "+strconv.Itoa(q.Code))
	}
	return evictions
}
