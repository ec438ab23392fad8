package kube

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

func running(name, node string) *corev1.Pod { return testenv.Running(testenv.Pod(name, node)) }

func ownedBy(kind, name string, pod *corev1.Pod) *corev1.Pod {
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: "owner", Controller: new(true)}}
	return pod
}

func (w *world) addPod(pod *corev1.Pod) fleet.Pod {
	return w.client.trimPod(w.AddPods(w.t, pod)[0]).pod
}

// addBudget stands in for the disruption controller, with every pod healthy.
func (w *world) addBudget(pdb *policyv1.PodDisruptionBudget, pods, desired, allowed int32) {
	api := w.Admin.PolicyV1().PodDisruptionBudgets(pdb.Namespace)
	pdb = must(api.Create(w.t.Context(), pdb, metav1.CreateOptions{}))(w.t)
	pdb.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, ExpectedPods: pods, CurrentHealthy: pods, DesiredHealthy: desired, DisruptionsAllowed: allowed}
	must(api.UpdateStatus(w.t.Context(), pdb, metav1.UpdateOptions{}))(w.t)
}

func (w *world) graces(node string) map[string]time.Duration {
	graces := map[string]time.Duration{}
	for _, pod := range must(w.client.ListPods(w.t.Context(), node))(w.t) {
		graces[pod.Name] = pod.DeletionGrace
	}
	return graces
}

func TestEvictionAndDeletionGiveTheGraceAskedFor(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	c := w.client
	ok(t, c.Evict(ctx, w.addPod(running("own", "a")), 0))
	ok(t, c.Evict(ctx, w.addPod(running("capped", "a")), 7900*time.Millisecond))
	ok(t, c.Evict(ctx, w.addPod(running("never-zero", "a")), time.Millisecond))
	ok(t, c.DeletePod(ctx, w.addPod(running("deleted", "a")), 5*time.Second))
	dropped := w.addPod(running("dropped", "a"))
	ok(t, c.DeletePod(ctx, dropped, 0))
	fails(t, c.Evict(ctx, dropped, 0), fleet.ErrGone)

	namesake := w.addPod(running("namesake", "a"))
	namesake.UID = dropped.UID
	fails(t, c.Evict(ctx, namesake, 0), fleet.ErrGone)
	fails(t, c.DeletePod(ctx, namesake, 0), fleet.ErrGone)
	fails(t, w.connect(w.account("nobody", nil)).Evict(ctx, namesake, 0), fleet.ErrDenied)

	w.Namespace(t, "ending")
	doomed := running("doomed", "a")
	doomed.Namespace = "ending"
	pod := w.addPod(doomed)
	ok(t, w.Admin.CoreV1().Namespaces().Delete(ctx, "ending", metav1.DeleteOptions{}))
	w.eventually("evictions to be refused there", func() bool {
		ok(t, c.Evict(ctx, pod, 0))
		return w.count("delete", "pods") == 4
	})

	equal(t, "graces", w.graces("a"), map[string]time.Duration{
		"own": 30 * time.Second, "capped": 7 * time.Second, "never-zero": time.Second, "deleted": 5 * time.Second, "namesake": 0, "doomed": 30 * time.Second,
	})
	equal(t, "failed calls", len(w.failedCalls()), 0)
}

func TestABlockedEvictionIsAskedOnceAndNamesItsBudget(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.addBudget(testenv.Budget("spent", 1), 1, 1, 0)
	must(w.Admin.PolicyV1().PodDisruptionBudgets("default").Create(ctx, testenv.Budget("unprocessed", 1), metav1.CreateOptions{}))(t)
	for _, name := range []string{"one", "two"} {
		pdb := testenv.Budget("twice", 0)
		pdb.Name = name
		w.addBudget(pdb, 1, 0, 1)
	}
	for name, want := range map[string]string{"spent": "disruption budget spent", "unprocessed": "disruption budget unprocessed", "twice": severalPDBs} {
		var blocked *fleet.BlockedError
		if err := w.client.Evict(ctx, w.addPod(running(name, "a")), 0); !errors.As(err, &blocked) || blocked.By != want {
			t.Errorf("%s: got %v, want it blocked by %s", name, err, want)
		}
	}
	equal(t, "evictions", w.count("create", "pods/eviction"), 3)
	equal(t, "failed calls", len(w.failedCalls()), 0)
}

func TestOnlyBudgetsThatCanNeverAllowAreNamed(t *testing.T) {
	w := newWorld(t)
	none := func(app string) *policyv1.PodDisruptionBudget {
		pdb := testenv.Budget(app, 0)
		pdb.Spec.MinAvailable, pdb.Spec.MaxUnavailable = nil, new(intstr.FromInt32(0))
		return pdb
	}
	lenient, second := none("unready"), testenv.Budget("twice", 0)
	lenient.Spec.UnhealthyPodEvictionPolicy, second.Name = new(policyv1.AlwaysAllow), "again"
	w.addBudget(none("zero"), 2, 2, 0)
	w.addBudget(none("pending"), 1, 2, 0)
	w.addBudget(lenient, 1, 1, 0)
	w.addBudget(testenv.Budget("all", 2), 2, 2, 0)
	w.addBudget(testenv.Budget("spent", 1), 2, 1, 0)
	w.addBudget(testenv.Budget("twice", 0), 1, 0, 1)
	w.addBudget(second, 1, 0, 1)
	unready := running("unready", "a")
	unready.Status.Conditions = nil
	w.AddPods(t, running("zero", "a"), running("all", "a"), running("spent", "a"), running("twice", "a"), running("free", "a"), testenv.Pod("pending", "a"), unready)

	equal(t, "blocks", must(w.client.Unevictable(t.Context(), "a"))(t), []fleet.Block{
		{Pod: "default/all", By: "disruption budget all"},
		{Pod: "default/twice", By: "several disruption budgets (again, twice)"},
		{Pod: "default/zero", By: "disruption budget zero"},
	})
}

func TestPodsAreWatchedOnlyWhileAsked(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	k := w.watch()
	pod := w.addPod(running("here", "a"))
	w.addPod(running("elsewhere", "b"))
	w.awaitServerCache()
	equal(t, "pods", must(k.WatchPods(ctx, "a"))(t), []fleet.Pod{pod})

	ok(t, k.DeletePod(ctx, pod, 0))
	w.eventually("the pod to go", func() bool {
		return len(must(k.WatchPods(ctx, "a"))(t)) == 0 && slices.Contains(w.podsChanged.all(), "a")
	})
	equal(t, "lists", w.count("list", "pods"), 1)
	k.UnwatchPods("a")
	must(k.WatchPods(ctx, "a"))(t)
	equal(t, "lists after a new start", w.count("list", "pods"), 2)

	w.proxy.Cut()
	w.eventually("a broken watch to be an error, not an empty node", func() bool { return errorOf(k.WatchPods(ctx, "a")) != nil })
}

// awaitServerCache waits until the API server's own cache has every pod.
func (w *world) awaitServerCache() {
	pods := func(version string) []corev1.Pod {
		list := must(w.Admin.CoreV1().Pods("").List(w.t.Context(), metav1.ListOptions{ResourceVersion: version}))(w.t).Items
		slices.SortFunc(list, func(a, b corev1.Pod) int { return strings.Compare(string(a.UID), string(b.UID)) })
		return list
	}
	w.eventually("the server's cache", func() bool {
		return slices.EqualFunc(pods("0"), pods(""), func(a, b corev1.Pod) bool { return a.ResourceVersion == b.ResourceVersion })
	})
}

func TestADrainBeginsFromTheServersCacheAndAVerdictDoesNot(t *testing.T) {
	w := newWorld(t, "a")
	k := w.watch()
	var versions record[string]
	w.proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, server http.Handler) {
		if query := r.URL.Query(); strings.HasSuffix(r.URL.Path, "/pods") && !query.Has("watch") {
			versions.add(query.Get("resourceVersion"))
		}
		server.ServeHTTP(rw, r)
	})
	must(k.WatchPods(t.Context(), "a"))(t)
	must(k.ListPods(t.Context(), "a"))(t)
	equal(t, "versions asked for", versions.all(), []string{"0", ""})
}

func TestTheSweepTakesOnlyWhatShutdownsLeft(t *testing.T) {
	w := newWorld(t)
	const shutdown = "Pod was terminated in response to imminent node shutdown."
	failed := func(name, reason, message string) *corev1.Pod {
		pod := testenv.Pod(name, "a")
		pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: reason, Message: message}
		return pod
	}
	alive := failed("alive", "Terminated", shutdown)
	alive.Status.Phase = corev1.PodRunning
	w.AddPods(t, alive,
		failed("killed", "Terminated", shutdown), failed("rejected", "NodeShutdown", "Pod was rejected as the node is shutting down."),
		failed("evicted", "Evicted", "The node was low on memory."), failed("other", "Terminated", ""),
		ownedBy("Job", "nightly", failed("job", "Terminated", shutdown)))

	equal(t, "swept", must(w.client.SweepShutdownPods(t.Context()))(t), []string{"default/killed", "default/rejected"})
	equal(t, "left", w.graces("a"), map[string]time.Duration{"alive": 0, "evicted": 0, "other": 0, "job": 0})
}
