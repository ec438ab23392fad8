package kube

import (
	"context"
	"errors"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/killer"
)

var _ killer.Cluster = (*Cluster)(nil)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

const home = "ops"

var noon = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

// world is a real API server, and a Client that has only the permissions that Rules lists.
type world struct {
	*testenv.Cluster
	t      *testing.T
	proxy  *testenv.Proxy
	client *Client

	logs        *logtest.Hook
	calls       record[fleet.Call]
	changed     record[string]
	podsChanged record[string]
}

func newWorld(t *testing.T, nodes ...string) *world {
	w := &world{t: t, Cluster: testenv.Shared(t, testenv.Options{Audit: true})}
	var log *logrus.Logger
	log, w.logs = logtest.NewNullLogger()
	w.proxy = w.Proxy(t, w.account("controller", Rules()))
	w.client = must(Connect(Options{Kubeconfig: w.proxy.Kubeconfig, Observe: w.calls.add, Log: log, PodName: "me", PodNamespace: home}))(t)
	for _, name := range nodes {
		w.AddNodes(t, testenv.Node(name))
	}
	return w
}

func (w *world) account(name string, rules []Rule) (kubeconfig string) {
	var everywhere, local []rbacv1.PolicyRule
	for _, r := range rules {
		rule := rbacv1.PolicyRule{Verbs: []string{r.Verb}, APIGroups: []string{r.Group}, Resources: []string{r.Resource}, ResourceNames: strings.Fields(r.Name)}
		if r.Local {
			local = append(local, rule)
		} else {
			everywhere = append(everywhere, rule)
		}
	}
	w.Grant(w.t, home, name, everywhere, local)
	return w.KubeconfigFor(w.t, home, name)
}

// hold keeps the requests whose method and URL contain text from the API
// server until release is called. It counts them as they arrive.
func (w *world) hold(text string) (arrived *atomic.Int64, release func()) {
	arrived = new(atomic.Int64)
	held, release := context.WithCancel(w.t.Context())
	w.proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.Contains(r.Method+" "+r.URL.RequestURI(), text) {
			arrived.Add(1)
			select {
			case <-held.Done():
			case <-r.Context().Done():
			}
		}
		server.ServeHTTP(rw, r)
	})
	return arrived, release
}

func (w *world) warnings() (messages []string) {
	for _, entry := range w.logs.AllEntries() {
		if entry.Level <= logrus.WarnLevel {
			messages = append(messages, entry.Message)
		}
	}
	return messages
}

func (w *world) connect(kubeconfig string) *Client {
	return must(Connect(Options{Kubeconfig: kubeconfig, Namespace: home}))(w.t)
}

func (w *world) watch() *Cluster {
	k := w.client.Watch(w.t.Context(), w.changed.add, w.podsChanged.add)
	w.eventually("the cache to fill", func() bool { return !k.Snapshot().Stale })
	ok(w.t, k.WaitSynced(w.t.Context()))
	w.changed.take()
	return k
}

func (w *world) eventually(what string, done func() bool) {
	w.t.Helper()
	testenv.Eventually(w.t, what, done)
}

func (w *world) node(name string) *corev1.Node {
	return must(w.Admin.CoreV1().Nodes().Get(w.t.Context(), name, metav1.GetOptions{}))(w.t)
}

func (w *world) edit(node, patch string, subresource ...string) *corev1.Node {
	return must(w.Admin.CoreV1().Nodes().Patch(w.t.Context(), node, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...))(w.t)
}

// changes returns what was reported up to now, by waiting for a later change.
func (w *world) changes() []string {
	fence := testenv.Node("")
	fence.GenerateName = "fence-"
	name := w.AddNodes(w.t, fence)[0].Name
	w.eventually("the watch to catch up", func() bool { return slices.Contains(w.changed.all(), name) })
	return slices.DeleteFunc(w.changed.take(), func(s string) bool { return s == name })
}

func (w *world) writes() (writes []string) {
	for _, r := range w.Requests(w.t) {
		if r.Writes() {
			writes = append(writes, r.Verb+" "+r.Resource)
		}
	}
	return writes
}

func (w *world) count(verb, resource string) (n int) {
	for _, r := range w.Requests(w.t) {
		if r.Verb == verb && r.Resource == resource {
			n++
		}
	}
	return n
}

func (w *world) failedCalls() []fleet.Call {
	return slices.DeleteFunc(w.calls.all(), func(c fleet.Call) bool { return c.Err == nil })
}

type record[T any] struct {
	mu    sync.Mutex
	items []T
}

func (r *record[T]) add(item T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = append(r.items, item)
}

func (r *record[T]) all() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.items)
}

func (r *record[T]) take() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	items := r.items
	r.items = nil
	return items
}

func must[T any](value T, err error) func(testing.TB) T { return testenv.Must(value, err) }

func errorOf[T any](_ T, err error) error { return err }

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got error %v, want %v", err, want)
	}
}

func says(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func names(nodes []*fleet.Node) (names []string) {
	for _, n := range nodes {
		names = append(names, n.Name)
	}
	return names
}

func draining(n *fleet.Node) fleet.Marks {
	m := n.Marks
	m.State.Retirement = &fleet.Retirement{
		Phase: fleet.Draining, Kind: fleet.Expiry, Source: fleet.SourceAge, Started: noon,
	}
	m.State.Owned = fleet.Owned{Cordon: !n.Cordoned, Exclusion: !n.Excluded}
	m.Cordoned, m.Excluded = true, true
	return m
}
