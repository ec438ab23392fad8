package kube

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
)

func configMap(key, text string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: Name}, Data: map[string]string{key: text}}
}

func addHook(name string) func(*fleet.Ledger) {
	return func(l *fleet.Ledger) { l.Hooks = append(l.Hooks, fleet.Hook{Name: name}) }
}

func TestConcurrentLedgerUpdatesShareWrites(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	k := w.watch()
	ok(t, k.UpdateLedger(ctx, func(*fleet.Ledger) {}))
	equal(t, "writes for no change", w.writes(), nil)

	arrived, release := w.hold("POST")
	errs := make(chan error)
	for i := range 201 {
		go func() { errs <- k.UpdateLedger(ctx, addHook(fmt.Sprint(i))) }()
		w.eventually("the first write", func() bool { return arrived.Load() == 1 })
	}
	w.awaitQueued(k, 200)
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	fails(t, k.UpdateLedger(cancelled, addHook("withdrawn")), context.Canceled)
	release()
	for range 201 {
		ok(t, <-errs)
	}
	equal(t, "hooks", len(k.Ledger().Hooks), 201)
	equal(t, "writes", w.writes(), []string{"create configmaps", "patch configmaps"})
	w.eventually("the changes to be reported", func() bool { return slices.Equal(w.changed.all(), []string{"", ""}) })
}

func TestTheLedgerSurvivesOtherWritersAndLostReplies(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	maps := w.Admin.CoreV1().ConfigMaps(home)
	w.lag()
	k := w.watch()

	ok(t, k.PublishSettings(ctx, "interval: 5m"))
	ok(t, k.UpdateLedger(ctx, addHook("a")))
	id := must(k.Steer(ctx, fleet.Steering{Paused: true}))(t)
	ok(t, k.UpdateLedger(ctx, func(l *fleet.Ledger) { l.AckedSteering = l.Steering.ID + "!" }))
	equal(t, "heeded", must(k.ReadLedger(ctx))(t).AckedSteering, id+"!")
	equal(t, "settings", must(maps.Get(ctx, Name, metav1.GetOptions{}))(t).Data["settings"], "interval: 5m")

	w.proxy.Intercept(func(_ http.ResponseWriter, r *http.Request, server http.Handler) {
		server.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	})
	says(t, k.UpdateLedger(ctx, addHook("lost")), "patch configmap")
	w.proxy.Intercept(nil)
	ok(t, k.UpdateLedger(ctx, func(l *fleet.Ledger) { l.Hooks = l.Hooks[:1] }))
	equal(t, "hooks", must(k.ReadLedger(ctx))(t).Hooks, []fleet.Hook{{Name: "a"}})

	fails(t, k.UpdateLedger(ctx, addHook(strings.Repeat("x", maxLedger))), fleet.ErrRefused)
	ok(t, maps.Delete(ctx, Name, metav1.DeleteOptions{}))
	ok(t, k.UpdateLedger(ctx, addHook("b")))
	equal(t, "hooks after a deletion", k.Ledger().Hooks, []fleet.Hook{{Name: "a"}, {Name: "b"}})

	must(maps.Update(ctx, configMap("state", "{"), metav1.UpdateOptions{}))(t)
	fails(t, k.UpdateLedger(ctx, addHook("c")), fleet.ErrRefused)
	equal(t, "damaged text", must(maps.Get(ctx, Name, metav1.GetOptions{}))(t).Data["state"], "{")
}

func TestCancellingOneLedgerUpdateDoesNotAffectTheOthers(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	k := w.watch()
	update := func(name string) (cancel func(), result chan error) {
		ctx, cancel := context.WithCancel(ctx)
		result = make(chan error, 1)
		go func() { result <- k.UpdateLedger(ctx, addHook(name)) }()
		return cancel, result
	}
	arrived, release := w.hold("POST")
	cancelAlone, alone := update("alone")
	w.eventually("the first write", func() bool { return arrived.Load() == 1 })
	cancelA, a := update("a")
	cancelB, b := update("b")
	_, kept := update("kept")
	w.awaitQueued(k, 3)

	// The first write is abandoned with its only caller, and the others share the next.
	cancelAlone()
	fails(t, <-alone, context.Canceled)
	w.eventually("the second write", func() bool { return arrived.Load() == 2 })
	cancelA()
	cancelB()
	w.eventually("the cancelled callers to return", func() bool { return len(a)+len(b) == 2 })
	fails(t, <-a, context.Canceled)
	fails(t, <-b, context.Canceled)
	release()
	ok(t, <-kept)
	equal(t, "stored", slices.Contains(k.Ledger().Hooks, fleet.Hook{Name: "kept"}), true)
}

func (w *world) awaitQueued(k *Cluster, n int) {
	w.eventually("the updates to be queued", func() bool {
		k.ledgerQueue.mu.Lock()
		defer k.ledgerQueue.mu.Unlock()
		return len(k.ledgerQueue.waiting) == n
	})
}

func (w *world) storedConfigMap() *corev1.ConfigMap {
	return must(w.Admin.CoreV1().ConfigMaps(home).Get(w.t.Context(), Name, metav1.GetOptions{}))(w.t)
}

func (w *world) editConfigMap(data string) {
	must(w.Admin.CoreV1().ConfigMaps(home).Patch(w.t.Context(), Name, types.MergePatchType, []byte(`{"data":`+data+`}`), metav1.PatchOptions{}))(w.t)
}

func (w *world) deleteConfigMap() {
	ok(w.t, w.Admin.CoreV1().ConfigMaps(home).Delete(w.t.Context(), Name, metav1.DeleteOptions{}))
}

// watchPaused returns a Cluster whose ConfigMap has settings, a pause and a hook.
func (w *world) watchPaused() *Cluster {
	ok(w.t, w.client.PublishSettings(w.t.Context(), "interval: 5m"))
	w.editConfigMap(`{"steering":"pause"}`)
	k := w.watch()
	ok(w.t, k.UpdateLedger(w.t.Context(), addHook("a")))
	w.changes()
	return k
}

func TestARemovedLedgerIsKeptAndWrittenAgainWhole(t *testing.T) {
	for name, remove := range map[string]func(*world){
		"the ConfigMap is deleted": (*world).deleteConfigMap,
		"it is recreated empty": func(w *world) {
			w.deleteConfigMap()
			must(w.Admin.CoreV1().ConfigMaps(home).Create(w.t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: Name}}, metav1.CreateOptions{}))(w.t)
		},
		"the state is removed": func(w *world) { w.editConfigMap(`{"state":null}`) },
		"every key is removed": func(w *world) { w.editConfigMap(`null`) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			k := w.watchPaused()
			before, want := w.storedConfigMap(), k.Ledger()

			remove(w)
			w.eventually("the change to be reported", func() bool { return slices.Contains(w.changed.all(), "") })
			want.Removed = true
			equal(t, "the ledger after its removal", k.Ledger(), want)

			ok(t, k.UpdateLedger(t.Context(), func(*fleet.Ledger) {}))
			want.Removed = false
			equal(t, "the ledger after the update", k.Ledger(), want)
			equal(t, "data", w.storedConfigMap().Data, before.Data)
			equal(t, "labels", w.storedConfigMap().Labels, before.Labels)
		})
	}
}

func TestOperatorsCanStillResumeAndResetTheLedger(t *testing.T) {
	hooks := []fleet.Hook{{Name: "a"}}
	for name, c := range map[string]struct {
		edits           []string
		paused, removed bool
		hooks           []fleet.Hook
	}{
		"resume":                              {edits: []string{`{"steering":"resume"}`}, hooks: hooks},
		"remove the pause":                    {edits: []string{`{"steering":null}`}, hooks: hooks},
		"resume without the state":            {edits: []string{`{"state":null}`, `{"steering":"resume"}`}, hooks: hooks, removed: true},
		"remove the state and then the pause": {edits: []string{`{"state":null}`, `{"steering":null}`}, hooks: hooks, removed: true},
		"remove a damaged state":              {edits: []string{`{"state":"{"}`, `{"state":null}`}, paused: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			k := w.watchPaused()
			for _, edit := range c.edits {
				w.editConfigMap(edit)
				w.eventually("the change to be reported", func() bool { return len(w.changed.take()) > 0 })
			}
			equal(t, "removed", k.Ledger().Removed, c.removed)
			ok(t, k.UpdateLedger(t.Context(), func(*fleet.Ledger) {}))
			stored := must(k.ReadLedger(t.Context()))(t)
			equal(t, "paused", stored.Steering.Paused, c.paused)
			equal(t, "hooks", stored.Hooks, c.hooks)
		})
	}
}
