package testenv

import (
	"cmp"
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// Annotations that tell the Kubelet how a pod behaves. Each takes a duration or
// Never. Without them, a pod is ready at once and exits at once.
const (
	ReadyAfter = "testenv/ready-after"
	// ExitAfter is cut short by the pod's grace, unless it is Never.
	ExitAfter = "testenv/exit-after"
	Never     = "never"
)

const kubeletWorkers = 8

// Kubelet stands in for the kubelets of all nodes. It runs nothing: it reports
// pods as running and ready, and finishes their deletion.
type Kubelet struct {
	api   kubernetes.Interface
	pods  cache.Store
	queue workqueue.TypedDelayingInterface[string]
	held  atomic.Bool

	mu   sync.Mutex
	dead map[string]bool
	// since is when each pod was first seen running, or terminating.
	since map[podState]time.Time
}

type podState struct {
	uid         types.UID
	terminating bool
}

// Kubelet starts a Kubelet, which stops when the test ends.
func (c *Cluster) Kubelet(t testing.TB) *Kubelet {
	k := &Kubelet{api: c.Admin, queue: workqueue.NewTypedDelayingQueue[string](), dead: map[string]bool{}, since: map[podState]time.Time{}}
	enqueue := func(o any) { k.queue.Add(cache.MetaObjectToName(o.(*corev1.Pod)).String()) }
	var informer cache.Controller
	k.pods, informer = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(c.Admin.CoreV1().RESTClient(), "pods", metav1.NamespaceAll, fields.OneTermNotEqualSelector("spec.nodeName", "")),
		ObjectType:    &corev1.Pod{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, o any) { enqueue(o) }},
	})

	ctx := t.Context()
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(ctx) })
	for range kubeletWorkers {
		running.Go(func() { k.work(ctx) })
	}
	t.Cleanup(func() {
		k.queue.ShutDown()
		running.Wait()
	})
	return k
}

// SetDead stops, or resumes, all work on a node's pods. It leaves the Node alone.
func (k *Kubelet) SetDead(node string, dead bool) {
	k.mu.Lock()
	k.dead[node] = dead
	k.mu.Unlock()
	k.syncAll()
}

// HoldReadiness sets whether pods are kept from becoming ready. Those that are ready stay so.
func (k *Kubelet) HoldReadiness(held bool) {
	k.held.Store(held)
	k.syncAll()
}

func (k *Kubelet) syncAll() {
	for _, key := range k.pods.ListKeys() {
		k.queue.Add(key)
	}
}

func (k *Kubelet) work(ctx context.Context) {
	for {
		key, stopped := k.queue.Get()
		if stopped {
			return
		}
		if o, ok, _ := k.pods.GetByKey(key); ok {
			again, err := k.sync(ctx, o.(*corev1.Pod))
			if err != nil && !apierrors.IsNotFound(err) {
				again = 50 * time.Millisecond
			}
			if again > 0 {
				k.queue.AddAfter(key, again)
			}
		}
		k.queue.Done(key)
	}
}

// sync makes the next change to a pod. It returns when to sync it again, or 0 for never.
func (k *Kubelet) sync(ctx context.Context, pod *corev1.Pod) (time.Duration, error) {
	spent, alive := k.timeInPodState(pod)
	if !alive {
		return 0, nil
	}
	pods := k.api.CoreV1().Pods(pod.Namespace)

	if pod.DeletionTimestamp != nil {
		delay, happens := delayOf(pod, ExitAfter)
		if left := min(delay-spent, time.Until(pod.DeletionTimestamp.Time)); !happens || left > 0 {
			return max(left, 0), nil
		}
		return 0, pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: &metav1.Preconditions{UID: &pod.UID}})
	}

	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed || PodReady(pod) {
		return 0, nil
	}
	delay, happens := delayOf(pod, ReadyAfter)
	ready := happens && spent >= delay && !k.held.Load()
	if !ready && pod.Status.Phase == corev1.PodRunning {
		return max(delay-spent, 0), nil
	}
	pod = pod.DeepCopy()
	address := cmp.Or(pod.Status.PodIP, newPodIP())
	pod.Status = runningStatus(ready)
	pod.Status.PodIP = address
	_, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return 0, err
}

func (k *Kubelet) timeInPodState(pod *corev1.Pod) (spent time.Duration, alive bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.dead[pod.Spec.NodeName] {
		return 0, false
	}
	s := podState{pod.UID, pod.DeletionTimestamp != nil}
	if k.since[s].IsZero() {
		k.since[s] = time.Now()
	}
	return time.Since(k.since[s]), true
}

var podIPs atomic.Uint32

// newPodIP returns an address for an EndpointSlice to list. It is in a range that
// is reserved for tests, and nothing connects to it.
func newPodIP() string {
	n := podIPs.Add(1)
	return netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)}).String()
}

func delayOf(pod *corev1.Pod, annotation string) (delay time.Duration, happens bool) {
	delay, _ = time.ParseDuration(pod.Annotations[annotation])
	return delay, pod.Annotations[annotation] != Never
}

func runningStatus(ready bool) corev1.PodStatus {
	now, status := metav1.Now(), corev1.ConditionFalse
	if ready {
		status = corev1.ConditionTrue
	}
	return corev1.PodStatus{Phase: corev1.PodRunning, StartTime: &now, Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: now},
		{Type: corev1.PodReady, Status: status, LastTransitionTime: now},
	}}
}

// PodReady reports whether the pod's Ready condition is true.
func PodReady(pod *corev1.Pod) bool {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady {
			return c.Status == corev1.ConditionTrue
		}
	}
	return false
}
