package kube

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

// lag makes the watches that are opened from now on deliver nothing until the
// returned function is called.
func (w *world) lag() (catchUp func()) {
	held, catchUp := context.WithCancel(w.t.Context())
	w.proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.URL.Query().Has("watch") {
			rw = heldWriter{rw, held.Done()}
		}
		server.ServeHTTP(rw, r)
	})
	return catchUp
}

type heldWriter struct {
	http.ResponseWriter
	until <-chan struct{}
}

func (h heldWriter) Unwrap() http.ResponseWriter { return h.ResponseWriter }

func (h heldWriter) Write(data []byte) (int, error) {
	<-h.until
	return h.ResponseWriter.Write(data)
}

func TestOnlyRealChangesAreReported(t *testing.T) {
	w := newWorld(t, "a", "b", "c")
	k := w.watch()

	heartbeat := w.edit("a", `{"status":{"images":[{"names":["x"]}]}}`, "status")
	w.edit("b", `{"spec":{"unschedulable":true}}`)
	ok(t, w.Admin.CoreV1().Nodes().Delete(t.Context(), "c", metav1.DeleteOptions{}))
	equal(t, "changes", w.changes(), []string{"b", "c"})
	equal(t, "the version after a heartbeat", k.Snapshot().Nodes[0].Version, heartbeat.ResourceVersion)
	equal(t, "requests", len(w.Requests(t)), 4) // a list and a watch each
}

func TestTheFirstReadIsPaged(t *testing.T) {
	w := newWorld(t)
	var nodes []*corev1.Node
	var want []string
	for i := range pageSize + 1 {
		want = append(want, fmt.Sprintf("n%03d", i))
		nodes = append(nodes, testenv.Node(want[i]))
	}
	w.AddNodes(t, nodes...)
	equal(t, "nodes", names(w.watch().Snapshot().Nodes), want)
	equal(t, "lists", w.count("list", "nodes"), 2)
	equal(t, "nodes read once", names(must(w.client.ReadSnapshot(t.Context()))(t).Nodes), want)
}

func TestMarkIsOneConditionalPatch(t *testing.T) {
	w, ctx := newWorld(t, "a"), t.Context()
	w.edit("a", `{"metadata":{"annotations":{"node-recycler/recycle":"true","`+fleet.LegacyAnnotation+`":"x"}}}`)
	k := w.watch()
	before := k.Node("a")

	marked := must(k.Mark(ctx, before, draining(before)))(t)
	equal(t, "stored marks", Reader{}.Node(w.node("a")).Marks, draining(before))
	equal(t, "writes", w.writes(), []string{"patch nodes"})
	fails(t, errorOf(k.Mark(ctx, before, fleet.Marks{})), fleet.ErrConflict)

	must(k.Mark(ctx, marked, fleet.Marks{}))(t)
	full, fresh := w.node("a"), testenv.Node("a")
	equal(t, "annotations", full.Annotations, fresh.Annotations)
	equal(t, "labels", full.Labels, fresh.Labels)
	equal(t, "spec", full.Spec, fresh.Spec)
	equal(t, "failed calls", len(w.failedCalls()), 0)
}

func TestTheCacheIsUpToDateWhenAChangeIsReported(t *testing.T) {
	w, ctx := newWorld(t, "a"), t.Context()
	var cluster atomic.Pointer[Cluster]
	var cordoned record[bool]
	k := w.client.Watch(ctx, func(node string) {
		if k := cluster.Load(); k != nil && node == "a" {
			cordoned.add(k.Node("a").Cordoned)
		}
	}, nil)
	ok(t, k.WaitSynced(ctx))
	cluster.Store(k)
	must(k.Mark(ctx, k.Snapshot().Nodes[0], fleet.Marks{Cordoned: true}))(t)
	w.eventually("the change to be reported", func() bool { return len(cordoned.all()) > 0 })
	equal(t, "what the callback saw", cordoned.all(), []bool{true})
}

func TestAListAfterEtcdIsRestoredReplacesTheCache(t *testing.T) {
	w := newWorld(t, "a")
	k := w.watch()
	// The cache has seen versions that the restored etcd has not reached.
	for _, name := range []string{"a", "b"} {
		n := testenv.Node(name)
		n.UID, n.ResourceVersion, n.Spec.Unschedulable = "lost", "999999999", true
		ok(t, k.nodes.Update(n))
	}
	w.proxy.Cut()
	w.eventually("a stale cache", func() bool { return k.nodes.stale() != nil })
	w.proxy.Intercept(nil)
	w.eventually("a fresh cache", func() bool { return !k.Snapshot().Stale })
	equal(t, "nodes", k.Snapshot().Nodes, []*fleet.Node{Reader{}.Node(w.node("a"))})
}

func TestOurWritesShowAtOnceBehindALaggingWatch(t *testing.T) {
	w, ctx := newWorld(t, "a", "b", "c", "d"), t.Context()
	catchUp := w.lag()
	k := w.watch()
	w.edit("a", `{"metadata":{"annotations":{"node-recycler/recycle":"now"}}}`)
	w.edit("b", `{"spec":{"unschedulable":true}}`)
	ok(t, w.Admin.CoreV1().Nodes().Delete(ctx, "c", metav1.DeleteOptions{}))

	fails(t, k.DeleteNode(ctx, k.Node("b")), fleet.ErrConflict)
	ok(t, k.DeleteNode(ctx, must(k.Refresh(ctx, "b"))(t)))
	a := must(k.Refresh(ctx, "a"))(t)
	must(k.Mark(ctx, a, draining(a)))(t)
	fails(t, errorOf(k.Refresh(ctx, "c")), fleet.ErrGone)
	equal(t, "nodes", names(k.Snapshot().Nodes), []string{"a", "d"})
	equal(t, "retiring", k.Node("a").Retiring(), true)
	equal(t, "changes", w.changed.take(), []string{"b", "b", "a", "a", "c"})

	w.edit("d", `{"spec":{"unschedulable":true}}`)
	must(w.Admin.CoreV1().ConfigMaps(home).Create(ctx, configMap("steering", "pause"), metav1.CreateOptions{}))(t)
	ok(t, k.CatchUp(ctx))
	equal(t, "changes from catching up", w.changed.take(), []string{"d", ""})
	equal(t, "paused", k.Ledger().Steering.Paused, true)

	catchUp()
	equal(t, "changes from the old events", w.changes(), nil)
}

func TestDeletingANode(t *testing.T) {
	w, ctx := newWorld(t, "replaced", "held", "foreign"), t.Context()
	w.edit("held", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	w.edit("foreign", `{"metadata":{"annotations":{"node-recycler/state":"{\"v\":99}"}}}`)
	w.lag()
	k := w.watch()

	ok(t, w.Admin.CoreV1().Nodes().Delete(ctx, "replaced", metav1.DeleteOptions{}))
	old := *k.Node("replaced")
	old.Version = w.AddNodes(t, testenv.Node("replaced"))[0].ResourceVersion
	fails(t, k.DeleteNode(ctx, &old), fleet.ErrConflict)
	ok(t, k.DeleteNode(ctx, k.Node("held")))
	equal(t, "removing", k.Node("held").Removing, true)
	fails(t, k.DeleteNode(ctx, k.Node("foreign")), fleet.ErrRefused)
}

func TestAnOutageIsStaleObservedAndMended(t *testing.T) {
	w := newWorld(t, "a", "b")
	k := w.watch()
	w.proxy.Cut()
	w.eventually("a stale cache", func() bool { return k.Snapshot().Stale && slices.Contains(w.changed.all(), "") })
	w.eventually("a failed call", func() bool { return len(w.failedCalls()) > 0 })

	ok(t, w.Admin.CoreV1().Nodes().Delete(t.Context(), "a", metav1.DeleteOptions{}))
	w.AddNodes(t, testenv.Node("c"))
	w.proxy.Intercept(nil)
	w.eventually("a fresh cache", func() bool {
		s := k.Snapshot()
		return !s.Stale && slices.Equal(names(s.Nodes), []string{"b", "c"})
	})
}

func TestWaitSyncedSaysWhatIsInTheWay(t *testing.T) {
	w := newWorld(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	k := w.connect(w.account("nobody", nil)).Watch(t.Context(), func(string) { cancel() }, nil)
	fails(t, k.WaitSynced(ctx), fleet.ErrDenied)
	equal(t, "stale", k.Snapshot().Stale, true)
}

func TestUpdateNoticesTouchesOneAnnotation(t *testing.T) {
	w, ctx := newWorld(t, "a"), t.Context()
	notice := fleet.Notice{ID: "spot", Kind: fleet.SpotITN, Source: fleet.SourceIMDS}
	set := func(notices ...fleet.Notice) func(*fleet.Node, []fleet.Notice) []fleet.Notice {
		return func(*fleet.Node, []fleet.Notice) []fleet.Notice { return notices }
	}
	agent := w.connect(w.account("agent", []Rule{{Verb: "get", Resource: "nodes"}, {Verb: "patch", Resource: "nodes"}}))
	tries := 0
	ok(t, agent.UpdateNotices(ctx, "a", fleet.AgentNotices, func(_ *fleet.Node, old []fleet.Notice) []fleet.Notice {
		if tries++; tries == 1 {
			w.edit("a", `{"spec":{"unschedulable":true}}`)
		}
		return append(old, notice)
	}))
	ok(t, agent.UpdateNotices(ctx, "a", fleet.AgentNotices, set(notice)))
	equal(t, "patches: one that lost, one that won", w.count("patch", "nodes"), 2)

	w.lag()
	k := w.watch()
	ok(t, k.UpdateNotices(ctx, "a", fleet.QueueNotices, set(notice)))
	equal(t, "notices", k.Node("a").Notices, []fleet.Notice{notice, notice})
	equal(t, "changes", w.changed.take(), []string{"a"})
	ok(t, k.UpdateNotices(ctx, "a", fleet.AgentNotices, set()))
	equal(t, "annotations", keysWithPrefix(w.node("a").Annotations, fleet.Prefix), []string{fleet.QueueNotices})
	fails(t, k.UpdateNotices(ctx, "a", fleet.QueueNotices, set(fleet.Notice{Kind: fleet.Manual})), fleet.ErrRefused)
	fails(t, k.UpdateNotices(ctx, "b", fleet.QueueNotices, set(notice)), fleet.ErrGone)
}
