package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

const (
	secretPath = "/services/T000/hunter2"
	deliveries = "node_recycler_webhook_deliveries_total"
	// hang is used in place of a status, and means that the receiver never answers.
	hang = 0
)

// receiver answers with each of its statuses in turn, and then repeats the last one.
type receiver struct {
	*httptest.Server
	mu    sync.Mutex
	posts []post
}

type post struct {
	header http.Header
	body   []byte
}

func newReceiver(t *testing.T, statuses ...int) *receiver {
	rec := &receiver{}
	rec.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		rec.mu.Lock()
		status := statuses[min(len(rec.posts), len(statuses)-1)]
		rec.posts = append(rec.posts, post{request.Header, body})
		rec.mu.Unlock()
		if status == hang {
			<-request.Context().Done()
			return
		}
		w.WriteHeader(status)
	}))
	t.Cleanup(rec.Close)
	return rec
}

func (rec *receiver) setting() string { return "WEBHOOK_URL=" + rec.URL + secretPath }

func (rec *receiver) received() []post {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	return slices.Clone(rec.posts)
}

func decode[T any](t *testing.T, posts []post) []T {
	t.Helper()
	messages := make([]T, len(posts))
	for i, p := range posts {
		if err := json.Unmarshal(p.body, &messages[i]); err != nil {
			t.Fatalf("%v: %s", err, p.body)
		}
	}
	return messages
}

func TestTheWebhookGetsOnePostForTheStartAndOneForTheEnd(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.Add(rig.Machine{Name: "web-1", Age: rig.Due, Pool: "web"})
	r.AddReplica("shop", "web-1")
	hook := newReceiver(t, http.StatusOK)
	controller := r.StartForCommands(hook.setting(), noScheduler)
	r.Eventually("two messages", func() bool { return len(hook.received()) >= 2 })
	controller.Stop() // It sends whatever is still queued.

	type message struct {
		Text, Reason, Node, Pool, Kind, Source, Result string
		Pods                                           []string
	}
	got := decode[message](t, hook.received())
	for i := range got {
		got[i].Text, _, _ = strings.Cut(got[i].Text, ":")
	}
	want := []message{
		{"Retirement started on web-1 in pool web [EXPIRY]", "Started", "web-1", "web", "EXPIRY", "age", "", []string{"default/shop"}},
		{"Retirement ended (recycled) on web-1 in pool web [EXPIRY]", "Ended", "web-1", "web", "EXPIRY", "age", "recycled", []string{"default/shop"}},
	}
	assert.Equal(t, "the messages", got, want)
}

func TestANodeTerminationHandlerTemplateIsDeliveredAfterARetry(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	vm := r.AddNode("web-1", rig.Due)
	hook := newReceiver(t, http.StatusServiceUnavailable, http.StatusOK)
	const team = "the \"night\"\nshift"
	r.StartForCommands(hook.setting(), "TEAM="+team, `WEBHOOK_HEADERS={"Authorization": "Bearer hunter2"}`,
		`WEBHOOK_TEMPLATE={"text": "{{ .State }} {{ .Kind }} {{ .NodeName }} {{ .InstanceID }} for {{ env "TEAM" }}"}`)
	r.Eventually("three posts", func() bool { return len(hook.received()) >= 3 })

	type message struct{ Text string }
	rest := " EXPIRY web-1 " + strconv.FormatUint(vm.ID, 10) + " for " + team
	assert.Equal(t, "the messages", decode[message](t, hook.received()), []message{{"Started" + rest}, {"Started" + rest}, {"Ended" + rest}})
	if header := hook.received()[2].header; header.Get("Authorization") != "Bearer hunter2" || header.Get("Content-Type") != "application/json" {
		t.Errorf("the headers are %v", header)
	}
}

func TestABadReceiverDelaysNoDrainAndItsURLStaysSecret(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	hook := newReceiver(t, http.StatusNotFound, hang)
	controller := r.StartForCommands(hook.setting(), `WEBHOOK_HEADERS={"Authorization": "Bearer hunter2"}`, "LOG_LEVEL=debug")
	for _, name := range []string{"first", "second"} {
		r.Add(rig.Machine{Name: name, Age: time.Hour, Pool: name})
		r.AddPod("on-"+name, name)
		r.Annotate(name, fleet.RequestAnnotation, "now")
		controller.AwaitLog(rig.Entry{Host: name, Result: fleet.Recycled})
		r.Eventually("a post that hangs", func() bool { return len(hook.received()) >= 2 })
	}
	if settled := controller.Metric(deliveries); settled != 1 {
		t.Errorf("%v messages are counted as delivered or failed, want only the refused one: the drains have waited for the receiver", settled)
	}

	hook.CloseClientConnections() // Go's own error for this quotes the URL
	_, page := controller.Get("/")
	_, metrics := controller.Get("/metrics")
	result := controller.Stop()
	assert.Contains(t, result.Stdout, "404")
	for where, text := range map[string]string{"log": result.String(), "page": page, "metrics": metrics, "published settings": r.ConfigMap().Data["settings"]} {
		if strings.Contains(text, "hunter2") || strings.Contains(text, hook.Listener.Addr().String()) {
			t.Errorf("a secret is in the %s:\n%s", where, text)
		}
	}
}
