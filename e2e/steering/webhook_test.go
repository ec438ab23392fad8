package steering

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

	"github.com/google/go-cmp/cmp"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/rig"
)

const (
	secretPath = "/services/T000/hunter2"
	deliveries = "node_recycler_webhook_deliveries_total"
	// hang stands for a status: the receiver never answers.
	hang = 0
)

// receiver answers with each of its statuses in turn, and then stays at the last.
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
	r := &receiver{}
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		r.mu.Lock()
		status := statuses[min(len(r.posts), len(statuses)-1)]
		r.posts = append(r.posts, post{request.Header, body})
		r.mu.Unlock()
		if status == hang {
			<-request.Context().Done()
			return
		}
		w.WriteHeader(status)
	}))
	t.Cleanup(r.Close)
	return r
}

func (r *receiver) setting() string { return "WEBHOOK_URL=" + r.URL + secretPath }

func (r *receiver) received() []post {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.posts)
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

func TestTheWebhookHearsOnceOfTheStartAndOnceOfTheEnd(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.Add(rig.Machine{Name: "web-1", Age: rig.Due, Pool: "web"})
	w.AddPod("shop", "web-1")
	hook := newReceiver(t, http.StatusOK)
	controller := w.start(hook.setting())
	w.Eventually("two messages", func() bool { return len(hook.received()) >= 2 })
	controller.AwaitPasses()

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
		{"Retirement ended (recycled) on web-1 in pool web [EXPIRY]", "Ended", "web-1", "web", "EXPIRY", "age", "recycled", []string{}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestATemplateInTheHandlersWordsIsDeliveredAfterARetry(t *testing.T) {
	w := newWorld(t, rig.Options{})
	vm := w.AddNode("web-1", rig.Due)
	hook := newReceiver(t, http.StatusServiceUnavailable, http.StatusOK)
	const team = "the \"night\"\nshift"
	w.start(hook.setting(), "TEAM="+team, `WEBHOOK_HEADERS={"Authorization": "Bearer hunter2"}`,
		`WEBHOOK_TEMPLATE={"text": "{{ .State }} {{ .Kind }} {{ .NodeName }} {{ .InstanceID }} for {{ env "TEAM" }}"}`)
	w.Eventually("three posts", func() bool { return len(hook.received()) >= 3 })

	type message struct{ Text string }
	rest := " EXPIRY web-1 " + strconv.FormatUint(vm.ID, 10) + " for " + team
	if diff := cmp.Diff([]message{{"Started" + rest}, {"Started" + rest}, {"Ended" + rest}}, decode[message](t, hook.received())); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if header := hook.received()[2].header; header.Get("Authorization") != "Bearer hunter2" || header.Get("Content-Type") != "application/json" {
		t.Errorf("the headers are %v", header)
	}
}

func TestABadReceiverDelaysNoDrainAndItsURLStaysSecret(t *testing.T) {
	w := newWorld(t, rig.Options{})
	hook := newReceiver(t, http.StatusNotFound, hang)
	controller := w.start(hook.setting(), `WEBHOOK_HEADERS={"Authorization": "Bearer hunter2"}`, "LOG_LEVEL=debug")
	for _, name := range []string{"first", "second"} {
		w.Add(rig.Machine{Name: name, Age: time.Hour, Pool: name})
		w.AddPod("on-"+name, name)
		w.Annotate(name, fleet.RequestAnnotation, "now")
		controller.AwaitLog(rig.Entry{Host: name, Result: fleet.Recycled})
		w.Eventually("a post that hangs", func() bool { return len(hook.received()) >= 2 })
	}
	if settled := controller.Metric(deliveries); settled != 1 {
		t.Errorf("%v messages are settled, want only the refused one: the drains have waited for the receiver", settled)
	}

	hook.CloseClientConnections() // Go's own error for this quotes the URL
	_, page := controller.Get("/")
	_, metrics := controller.Get("/metrics")
	result := controller.Stop()
	w.wantText(result.Stdout, "404")
	for where, text := range map[string]string{"log": result.String(), "page": page, "metrics": metrics, "published settings": w.published()} {
		if strings.Contains(text, "hunter2") || strings.Contains(text, hook.Listener.Addr().String()) {
			t.Errorf("a secret is in the %s:\n%s", where, text)
		}
	}
}
