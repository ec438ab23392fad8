package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

const (
	day = fleet.PreemptibleLife
	// lead is DRAIN_TIMEOUT and SAFETY_MARGIN by default.
	lead = 10 * time.Minute
	// gentle keeps the drain of a node that is due from forcing.
	gentle = "FORCE_WITHIN=0"
)

// scene is a Rig that remembers every version of every Node.
type scene struct {
	*rig.Rig
	t     *testing.T
	nodes watch.Interface
	past  []watch.Event
}

// stage runs the test in parallel with others.
func stage(t *testing.T, o rig.Options) *scene {
	t.Helper()
	t.Parallel()
	s := &scene{Rig: rig.New(t, o), t: t}
	s.nodes = s.watch("nodes")
	return s
}

// watch follows a resource from now on. The version is given because, on an older
// etcd, the API server cannot tell that its idle cache is current.
func (s *scene) watch(resource string) watch.Interface {
	s.t.Helper()
	get := func() *rest.Request { return s.Admin.CoreV1().RESTClient().Get().Resource(resource) }
	list := testenv.Must(meta.ListAccessor(testenv.Must(get().Do(s.t.Context()).Get())(s.t)))(s.t)
	return testenv.Must(get().Param("watch", "true").Param("resourceVersion", list.GetResourceVersion()).Watch(s.t.Context()))(s.t)
}

// history returns every change to a Node so far.
func (s *scene) history() []watch.Event {
	s.t.Helper()
	const marker = "end-of-history"
	s.AddNodes(s.t, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: marker}})
	s.removeNode(marker)
	for e := range s.nodes.ResultChan() {
		n, ok := e.Object.(*corev1.Node)
		switch {
		case !ok:
			s.t.Fatalf("watch the nodes: %v", e.Object)
		case n.Name != marker:
			s.past = append(s.past, e)
		case e.Type == watch.Deleted:
			return s.past
		}
	}
	s.t.Fatal("the watch of the nodes has ended")
	return nil
}

// cordons returns the name of a Node for each time that one became cordoned, and
// the most that ever were at once.
func (s *scene) cordons() (names []string, most int) {
	s.t.Helper()
	cordoned := map[string]bool{}
	for _, e := range s.history() {
		n := e.Object.(*corev1.Node)
		if !n.Spec.Unschedulable || e.Type == watch.Deleted {
			delete(cordoned, n.Name)
		} else if !cordoned[n.Name] {
			cordoned[n.Name], names = true, append(names, n.Name)
		}
		most = max(most, len(cordoned))
	}
	return names, most
}

// wantCordons checks which Nodes were ever cordoned, in any order.
func (s *scene) wantCordons(want ...string) {
	s.t.Helper()
	names, _ := s.cordons()
	sameSet(s.t, "cordons", names, want...)
}

// wantDeletions checks for which VMs a deletion was ever sent, in any order.
func (s *scene) wantDeletions(want ...string) {
	s.t.Helper()
	var sent []string
	for _, q := range s.Compute.Requests(gce.Delete) {
		sent = append(sent, q.VM)
	}
	sameSet(s.t, "VM deletions sent", sent, want...)
}

// wantNoHarm checks that nothing was ever cordoned, evicted or deleted.
func (s *scene) wantNoHarm() {
	s.t.Helper()
	s.wantCordons()
	s.wantDeletions()
	equal(s.t, "requests about pods", s.Writes("pods", "pods/eviction"), nil)
	equal(s.t, "Node deletions", s.deletes("nodes"), nil)
}

// wantInService checks that a Node is there, and bears no mark of a retirement.
func (s *scene) wantInService(name string) {
	s.t.Helper()
	n := s.Node(name)
	if n == nil {
		s.t.Fatalf("Node %s is gone", name)
	}
	if r := s.State(name).Retirement; n.Spec.Unschedulable || excluded(n) || r != nil {
		s.t.Errorf("Node %s: cordoned %t, out of load balancers %t, retirement %+v", name, n.Spec.Unschedulable, excluded(n), r)
	}
}

func excluded(n *corev1.Node) bool {
	_, ok := n.Labels[corev1.LabelNodeExcludeBalancers]
	return ok
}

// deletes returns the requests to delete objects of a resource.
func (s *scene) deletes(resource string) []testenv.Request {
	s.t.Helper()
	return slices.DeleteFunc(s.Writes(resource), func(q testenv.Request) bool { return q.Verb != "delete" })
}

func (s *scene) removeNode(name string) {
	s.t.Helper()
	must(s.t, s.Admin.CoreV1().Nodes().Delete(s.t.Context(), name, metav1.DeleteOptions{}))
}

// stockout stops, or lets, a pool's group bring deleted VMs back.
func (s *scene) stockout(pool string, on bool) {
	s.Compute.UpdateGroup(pool, func(g *gce.Group) { g.Stockout = on })
}

// awaitNote waits for the plan to give a reason.
func (s *scene) awaitNote(p *rig.Process, note string) {
	s.t.Helper()
	p.Eventually("the plan to say "+note, func() bool {
		_, plan := p.Get("/api/v1/plan")
		return strings.Contains(plan, note)
	})
}

func awaitEnd(p *rig.Process, node string, result fleet.Result) rig.Entry {
	return p.AwaitLog(rig.Entry{Reason: fleet.ReasonEnded, Host: node, Result: result})
}

// due is a node that is due, in a pool and so a budget of its own.
func due(name string) rig.Machine { return rig.Machine{Name: name, Age: rig.Due, Pool: name} }

func grace(seconds int64) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = &seconds }
}

func annotated(key, value string) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Annotations[key] = value }
}

// hours is a rule for the hours between two offsets from now.
func hours(from, to time.Duration) string {
	now := time.Now().UTC()
	return now.Add(from).Format("15:04") + " - " + now.Add(to).Format("15:04")
}

// daily is a rule that is open between two instants, to the second, every day.
func daily(opens, closes time.Time) string {
	opens = opens.UTC().Truncate(time.Minute)
	return fmt.Sprintf("cron(%d %d * * *) for %ds", opens.Minute(), opens.Hour(), closes.Sub(opens)/time.Second)
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func sameSet(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	equal(t, what, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

func mentions(t *testing.T, text string, pieces ...string) {
	t.Helper()
	for _, piece := range pieces {
		if !strings.Contains(text, piece) {
			t.Errorf("%q is missing from:\n%s", piece, text)
		}
	}
}

func inOrder(t *testing.T, what string, first, second time.Time) {
	t.Helper()
	if first.After(second) {
		t.Errorf("%s: %s is after %s", what, first.UTC().Format(time.StampMilli), second.UTC().Format(time.StampMilli))
	}
}

// retirement is the zero value for a node that is not retiring.
func (s *scene) retirement(name string) fleet.Retirement {
	s.t.Helper()
	if r := s.State(name).Retirement; r != nil {
		return *r
	}
	return fleet.Retirement{}
}
