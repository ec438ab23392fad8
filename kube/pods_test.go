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

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

func running(name, node string) *corev1.Pod { return testenv.Running(testenv.Pod(name, node)) }

func ownedBy(kind, name string, pod *corev1.Pod) *corev1.Pod {
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: "owner", Controller: new(true)}}
	return pod
}

func (f *fixture) addPod(pod *corev1.Pod) fleet.Pod {
	return f.client.trimPod(f.AddPods(f.t, pod)[0]).pod
}

// addPDB stands in for the disruption controller, with every pod healthy.
func (f *fixture) addPDB(pdb *policyv1.PodDisruptionBudget, pods, desired, allowed int32) {
	api := f.Admin.PolicyV1().PodDisruptionBudgets(pdb.Namespace)
	pdb = must(api.Create(f.t.Context(), pdb, metav1.CreateOptions{}))(f.t)
	pdb.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, ExpectedPods: pods, CurrentHealthy: pods, DesiredHealthy: desired, DisruptionsAllowed: allowed}
	must(api.UpdateStatus(f.t.Context(), pdb, metav1.UpdateOptions{}))(f.t)
}

func (f *fixture) graces(node string) map[string]time.Duration {
	graces := map[string]time.Duration{}
	for _, pod := range must(f.client.ListPods(f.t.Context(), node))(f.t) {
		graces[pod.Name] = pod.DeletionGrace
	}
	return graces
}

func TestEvictionAndDeletionGiveTheGraceAskedFor(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	c := f.client
	ok(t, c.Evict(ctx, f.addPod(running("own", "a")), 0))
	ok(t, c.Evict(ctx, f.addPod(running("capped", "a")), 7900*time.Millisecond))
	ok(t, c.Evict(ctx, f.addPod(running("never-zero", "a")), time.Millisecond))
	ok(t, c.DeletePod(ctx, f.addPod(running("deleted", "a")), 5*time.Second))
	dropped := f.addPod(running("dropped", "a"))
	ok(t, c.DeletePod(ctx, dropped, 0))
	errorIs(t, c.Evict(ctx, dropped, 0), fleet.ErrGone)

	recreated := f.addPod(running("recreated", "a"))
	recreated.UID = dropped.UID
	errorIs(t, c.Evict(ctx, recreated, 0), fleet.ErrGone)
	errorIs(t, c.DeletePod(ctx, recreated, 0), fleet.ErrGone)
	errorIs(t, f.connect(f.account("nobody", nil)).Evict(ctx, recreated, 0), fleet.ErrDenied)

	f.Namespace(t, "ending")
	terminating := running("terminating", "a")
	terminating.Namespace = "ending"
	pod := f.addPod(terminating)
	ok(t, f.Admin.CoreV1().Namespaces().Delete(ctx, "ending", metav1.DeleteOptions{}))
	f.eventually("evictions to be refused there", func() bool {
		ok(t, c.Evict(ctx, pod, 0))
		return f.count("delete", "pods") == 4
	})

	equal(t, "graces", f.graces("a"), map[string]time.Duration{
		"own": 30 * time.Second, "capped": 7 * time.Second, "never-zero": time.Second, "deleted": 5 * time.Second, "recreated": 0, "terminating": 30 * time.Second,
	})
	equal(t, "failed calls", len(f.failedCalls()), 0)
}

func TestABlockedEvictionIsSentOnceAndNamesItsPDB(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.addPDB(testenv.Budget("spent", 1), 1, 1, 0)
	must(f.Admin.PolicyV1().PodDisruptionBudgets("default").Create(ctx, testenv.Budget("unprocessed", 1), metav1.CreateOptions{}))(t)
	for _, name := range []string{"one", "two"} {
		pdb := testenv.Budget("twice", 0)
		pdb.Name = name
		f.addPDB(pdb, 1, 0, 1)
	}
	for name, want := range map[string]fleet.Blocker{
		"spent": fleet.BlockedByPDB("spent"), "unprocessed": fleet.BlockedByPDB("unprocessed"), "twice": {By: severalPDBs, IsPDB: true},
	} {
		var blocked *fleet.BlockedError
		if err := f.client.Evict(ctx, f.addPod(running(name, "a")), 0); !errors.As(err, &blocked) || blocked.Blocker != want {
			t.Errorf("%s: got %v, want it blocked by %+v", name, err, want)
		}
	}
	equal(t, "evictions", f.count("create", "pods/eviction"), 3)
	equal(t, "failed calls", len(f.failedCalls()), 0)
}

func TestPodsAreWatchedUntilUnwatchPods(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	k := f.watch()
	pod := f.addPod(running("here", "a"))
	f.addPod(running("elsewhere", "b"))
	f.awaitServerCache()
	equal(t, "pods", must(k.WatchPods(ctx, "a"))(t), []fleet.Pod{pod})

	ok(t, k.DeletePod(ctx, pod, 0))
	f.eventually("the pod to go", func() bool {
		return len(must(k.WatchPods(ctx, "a"))(t)) == 0 && slices.Contains(f.podsChanged.all(), "a")
	})
	equal(t, "lists", f.count("list", "pods"), 1)
	k.UnwatchPods("a")
	must(k.WatchPods(ctx, "a"))(t)
	equal(t, "lists after a new start", f.count("list", "pods"), 2)

	f.proxy.Cut()
	f.eventually("a broken watch to be an error, not an empty node", func() bool { return errorOf(k.WatchPods(ctx, "a")) != nil })
}

// awaitServerCache waits until the API server's own cache has every pod.
func (f *fixture) awaitServerCache() {
	pods := func(version string) []corev1.Pod {
		list := must(f.Admin.CoreV1().Pods("").List(f.t.Context(), metav1.ListOptions{ResourceVersion: version}))(f.t).Items
		slices.SortFunc(list, func(a, b corev1.Pod) int { return strings.Compare(string(a.UID), string(b.UID)) })
		return list
	}
	f.eventually("the server's cache", func() bool {
		return slices.EqualFunc(pods("0"), pods(""), func(a, b corev1.Pod) bool { return a.ResourceVersion == b.ResourceVersion })
	})
}

func TestWatchPodsReadsTheServersCacheAndListPodsDoesNot(t *testing.T) {
	f := newFixture(t, "a")
	k := f.watch()
	var versions record[string]
	f.proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, server http.Handler) {
		if query := r.URL.Query(); strings.HasSuffix(r.URL.Path, "/pods") && !query.Has("watch") {
			versions.add(query.Get("resourceVersion"))
		}
		server.ServeHTTP(rw, r)
	})
	must(k.WatchPods(t.Context(), "a"))(t)
	must(k.ListPods(t.Context(), "a"))(t)
	equal(t, "versions asked for", versions.all(), []string{"0", ""})
}

func TestTheSweepDeletesOnlyPodsThatAShutdownLeft(t *testing.T) {
	f := newFixture(t)
	const shutdown = "Pod was terminated in response to imminent node shutdown."
	failed := func(name, reason, message string) *corev1.Pod {
		pod := testenv.Pod(name, "a")
		pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: reason, Message: message}
		return pod
	}
	alive := failed("alive", "Terminated", shutdown)
	alive.Status.Phase = corev1.PodRunning
	exited := failed("exited", "Terminated", shutdown)
	exited.Status.Phase = corev1.PodSucceeded
	f.AddPods(t, alive, exited,
		failed("killed", "Terminated", shutdown), failed("rejected", "NodeShutdown", "Pod was rejected as the node is shutting down."),
		failed("evicted", "Evicted", "The node was low on memory."), failed("other", "Terminated", ""),
		ownedBy("Job", "nightly", failed("job", "Terminated", shutdown)))

	equal(t, "swept", slices.Sorted(slices.Values(must(f.client.SweepShutdownPods(t.Context()))(t))), []string{"default/exited", "default/killed", "default/rejected"})
	equal(t, "left", f.graces("a"), map[string]time.Duration{"alive": 0, "evicted": 0, "other": 0, "job": 0})
}
