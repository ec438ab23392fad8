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

	k.ledgerQueue.turn <- struct{}{} // as if a write were under way
	errs := make(chan error)
	for i := range 201 {
		name := fmt.Sprint(i)
		go func() { errs <- k.UpdateLedger(ctx, addHook(name)) }()
	}
	w.eventually("all to queue", func() bool {
		k.ledgerQueue.mu.Lock()
		defer k.ledgerQueue.mu.Unlock()
		return len(k.ledgerQueue.waiting) == 201
	})
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	fails(t, k.UpdateLedger(cancelled, addHook("withdrawn")), context.Canceled)
	<-k.ledgerQueue.turn
	for range 201 {
		ok(t, <-errs)
	}
	equal(t, "hooks", len(k.Ledger().Hooks), 201)
	equal(t, "writes", w.writes(), []string{"create configmaps"})
	w.eventually("the change to be reported", func() bool { return slices.Equal(w.changed.all(), []string{""}) })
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

	fails(t, k.UpdateLedger(ctx, addHook(strings.Repeat("x", MaxLedger))), fleet.ErrRefused)
	ok(t, maps.Delete(ctx, Name, metav1.DeleteOptions{}))
	ok(t, k.UpdateLedger(ctx, addHook("b")))
	equal(t, "hooks after a deletion", k.Ledger().Hooks, []fleet.Hook{{Name: "b"}})

	must(maps.Update(ctx, configMap("state", "{"), metav1.UpdateOptions{}))(t)
	fails(t, k.UpdateLedger(ctx, addHook("c")), fleet.ErrRefused)
	equal(t, "damaged text", must(maps.Get(ctx, Name, metav1.GetOptions{}))(t).Data["state"], "{")
}
