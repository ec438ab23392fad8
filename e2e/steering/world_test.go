package steering

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

// world is a rig with a bystander, and an operator's laptop.
type world struct {
	*rig.Rig
	t *testing.T
	// laptop is a kubeconfig whose namespace is not the controller's, with no
	// more than the rights that the manual lists for steering.
	laptop string
}

// clusters limits the worlds at once: starting an API server costs more than most of these tests.
var clusters = make(chan struct{}, 2)

// newWorld makes the test parallel.
func newWorld(t *testing.T, o rig.Options) *world {
	t.Helper()
	t.Parallel()
	clusters <- struct{}{}
	t.Cleanup(func() { <-clusters })
	w := &world{Rig: rig.New(t, o), t: t}
	core := []string{""}
	w.Grant(t, "shop", "on-call", []rbacv1.PolicyRule{
		{APIGroups: core, Resources: []string{"nodes"}, Verbs: []string{"get", "list", "patch"}},
		{APIGroups: core, Resources: []string{"configmaps"}, Verbs: []string{"list"}},
		{APIGroups: core, Resources: []string{"configmaps"}, Verbs: []string{"get", "patch"}, ResourceNames: []string{"node-recycler"}},
	}, nil)
	w.laptop = w.KubeconfigFor(t, "shop", "on-call")
	w.AddBystander()
	return w
}

// start starts a controller and waits until it can be found. It takes no lease,
// so that its successor need not wait for one to run out.
func (w *world) start(env ...string) *rig.Process {
	w.t.Helper()
	p := w.Start(append([]string{"LEADER_ELECT=false"}, env...)...).AwaitLead()
	p.Eventually("its settings and a first plan", func() bool { return w.published() != "" && w.State("bystander").VM.Known() })
	return p
}

func (w *world) published() string {
	stored, err := w.Admin.CoreV1().ConfigMaps(rig.Namespace).Get(w.t.Context(), "node-recycler", metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return stored.Data["settings"]
}

// begin starts a command on the laptop, where no setting is set.
func (w *world) begin(args ...string) *rig.Process {
	w.t.Helper()
	return w.Spawn([]string{"KUBECONFIG=" + w.laptop}, args...)
}

// run runs a command on the laptop that has to succeed, and returns its output.
func (w *world) run(args ...string) string {
	w.t.Helper()
	result := w.begin(args...).Wait()
	if result.Code != 0 || result.Stderr != "" {
		w.t.Fatalf("%v: %s", args, result)
	}
	return result.Stdout
}

func (w *world) wantText(text string, parts ...string) {
	w.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func (w *world) wantFailure(result rig.Result, parts ...string) {
	w.t.Helper()
	if result.Code != 1 {
		w.t.Errorf("want exit 1, got %s", result)
	}
	w.wantText(result.Stderr, parts...)
}

// wantInService fails unless each node is open to pods.
func (w *world) wantInService(nodes ...string) {
	w.t.Helper()
	for _, name := range nodes {
		if w.Node(name) == nil || w.Cordoned(name) || w.State(name).Retirement != nil {
			w.t.Fatalf("%s is gone, cordoned or retiring: %+v", name, w.State(name).Retirement)
		}
	}
}

// addGuarded adds a pod that cannot be evicted until SetBudget(name, 1). Its
// budget could allow it in time, so a drain starts, and waits.
func (w *world) addGuarded(name, node string) {
	w.t.Helper()
	w.AddPod(name, node)
	w.SetBudget(name, 0)
	budgets := w.Admin.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault)
	budget, err := budgets.Get(w.t.Context(), name, metav1.GetOptions{})
	if err == nil {
		budget.Status.ExpectedPods = 2 // the other one is not ready yet
		_, err = budgets.UpdateStatus(w.t.Context(), budget, metav1.UpdateOptions{})
	}
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) awaitBlocked(node string) {
	w.t.Helper()
	w.Eventually("the drain of "+node+" to be blocked", func() bool {
		r := w.State(node).Retirement
		return r != nil && len(r.Blocked) > 0
	})
}

func unreadyForAnHour(n *corev1.Node) {
	n.Status.Conditions[0].Status, n.Status.Conditions[0].LastTransitionTime = corev1.ConditionFalse, metav1.NewTime(time.Now().Add(-time.Hour))
}

// closedWindow returns settings whose window opens in three hours, and that
// time in their zone.
func closedWindow() (env []string, opens time.Time) {
	opens = time.Now().In(time.FixedZone("JST", 9*60*60)).Add(3 * time.Hour).Truncate(time.Minute)
	return []string{"TIMEZONE=Asia/Tokyo", "WHITELIST_HOURS=" + opens.Format("15:04") + "-" + opens.Add(2*time.Hour).Format("15:04")}, opens
}

type planRow struct {
	Name  string
	Kind  fleet.Kind
	Start time.Time
	Note  string
}

// planOf is a node's row in "plan -o json".
func (w *world) planOf(node string) planRow {
	w.t.Helper()
	var plan struct{ Nodes []planRow }
	if err := json.Unmarshal([]byte(w.run("plan", "-o", "json")), &plan); err != nil {
		w.t.Fatal(err)
	}
	for _, row := range plan.Nodes {
		if row.Name == node {
			return row
		}
	}
	w.t.Fatalf("the plan lacks %s: %+v", node, plan)
	return planRow{}
}
