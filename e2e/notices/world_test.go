package notices

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/helm"
	"node-recycler/internal/testenv/rig"
)

const (
	day = 24 * time.Hour

	queueMessages = "node_recycler_queue_messages_total"
	retirements   = "node_recycler_retirements_total"
)

func TestMain(m *testing.M) {
	code := rig.Main(m)
	asg.Stop()
	os.Exit(code)
}

// world is a rig that can also have AWS, and agents.
type world struct {
	*rig.Rig
	t *testing.T

	aws     *asg.AWS // nil until useAWS
	queue   asg.Queue
	release *helm.Release // nil until the first agent
}

// clusters limits the worlds at once: starting an API server costs more than most of these tests.
var clusters = make(chan struct{}, 4)

// newWorld makes the test parallel.
func newWorld(t *testing.T, o rig.Options) *world {
	t.Helper()
	t.Parallel()
	clusters <- struct{}{}
	t.Cleanup(func() { <-clusters })
	return &world{Rig: rig.New(t, o), t: t}
}

func (w *world) useAWS() {
	w.t.Helper()
	if w.aws == nil {
		w.aws = asg.Start(w.t)
		w.queue = w.aws.Queue()
	}
}

// start starts a controller, which reads the queue if there is one. It takes no
// lease, so that its successor need not wait for one to run out.
func (w *world) start(env ...string) *rig.Process {
	w.t.Helper()
	base := []string{"LEADER_ELECT=false"}
	if w.aws != nil {
		base = append(append(base, w.aws.Env()...), "QUEUE_URL="+w.queue.URL)
	}
	return w.Start(append(base, env...)...).AwaitLead()
}

// instance is an EC2 instance and the name of its Node.
type instance struct{ node, id, group string }

// addGroup makes an Auto Scaling group that has the managed tag, with a Node for each name.
func (w *world) addGroup(names ...string) (asg.Group, []instance) {
	w.t.Helper()
	w.useAWS()
	group := w.aws.Group(len(names), asg.ManagedTag)
	instances, nodes := make([]instance, len(names)), make([]*corev1.Node, len(names))
	for i, id := range group.Instances() {
		instances[i] = instance{names[i], id, group.Name}
		nodes[i] = instances[i].asNode()
	}
	w.AddNodes(w.t, nodes...)
	return group, instances
}

func (w *world) addInstance(name string) instance {
	w.t.Helper()
	_, instances := w.addGroup(name)
	return instances[0]
}

func (i instance) asNode() *corev1.Node {
	n := testenv.Node(i.node)
	n.Annotations, n.Spec.ProviderID = nil, asg.ProviderID(i.id)
	n.Labels = map[string]string{"eks.amazonaws.com/nodegroup": i.group, corev1.LabelTopologyZone: asg.Zone, corev1.LabelHostname: i.node}
	return n
}

// addStandard adds a Google VM that is not preemptible, so its node is not managed.
func (w *world) addStandard(name string) {
	w.t.Helper()
	w.Add(rig.Machine{Name: name, Age: 30 * day, Pool: "standard", VM: func(vm *gce.VM) { vm.Preemptible = false }})
}

// deliver sends messages, and waits until the queue is empty.
func (w *world) deliver(messages ...string) {
	w.t.Helper()
	w.queue.Send(messages...)
	w.Eventually("the queue to be empty", func() bool { return w.queue.Len() == 0 })
}

func (w *world) metadata() *gce.Metadata {
	m := gce.NewMetadata()
	w.t.Cleanup(m.Close)
	return m
}

func (w *world) gceAgent(node string, m *gce.Metadata) *rig.Process {
	w.t.Helper()
	return w.agent(node, "GCE_METADATA_HOST="+m.Host)
}

// ec2Agent starts an agent on a metadata mock with these arguments.
func (w *world) ec2Agent(node string, mock ...string) *rig.Process {
	w.t.Helper()
	return w.agent(node, asg.MetadataEnv(asg.Metadata(w.t, mock...))...)
}

// agent starts the chart's agent for a node, once the admission policy binds it.
func (w *world) agent(node string, env ...string) *rig.Process {
	w.t.Helper()
	if w.release == nil {
		w.release = helm.Install(w.t, w.Kubeconfig, "agents", "{replicaCount: 0, agent: {enabled: true}}")
	}
	pod := w.release.Agent(w.t, node)
	config := testenv.Must(clientcmd.BuildConfigFromFlags("", pod.Env["KUBECONFIG"]))(w.t)
	nodes := testenv.Must(kubernetes.NewForConfig(config))(w.t).CoreV1().Nodes()
	w.Eventually("the admission policy to be in force", func() bool {
		label, dryRun := []byte(`{"metadata":{"labels":{"trial":"true"}}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
		_, err := nodes.Patch(w.t.Context(), node, types.MergePatchType, label, dryRun)
		return err != nil && strings.Contains(err.Error(), "an agent may change only the annotation")
	})
	return w.Spawn(slices.Concat(pod.Environ(), []string{"LOG_FORMAT=json"}, env), pod.Args...)
}

// notices returns what one writer has stored on a Node.
func (w *world) notices(node, annotation string) []fleet.Notice {
	w.t.Helper()
	text := w.Node(node).Annotations[annotation]
	if text == "" {
		return nil
	}
	return testenv.Must(fleet.DecodeNotices(text))(w.t)
}

func (w *world) awaitNotice(node, annotation string) fleet.Notice {
	w.t.Helper()
	w.Eventually("a notice on "+node, func() bool { return len(w.notices(node, annotation)) > 0 })
	return w.notices(node, annotation)[0]
}

// planRow is a node in the output of "plan -o json".
type planRow struct {
	Name            string
	Kind            fleet.Kind
	Source          fleet.Source
	Phase           fleet.Phase
	Start, Deadline time.Time
}

func (w *world) plan() map[string]planRow {
	w.t.Helper()
	result := w.Command("plan", "-o", "json")
	var plan struct{ Nodes []planRow }
	if err := json.Unmarshal([]byte(result.Stdout), &plan); err != nil {
		w.t.Fatalf("plan: %v: %s", err, result)
	}
	rows := map[string]planRow{}
	for _, row := range plan.Nodes {
		rows[row.Name] = row
	}
	return rows
}

// wantInService fails unless each node is open to pods and to load balancers.
func (w *world) wantInService(nodes ...string) {
	w.t.Helper()
	for _, name := range nodes {
		n := w.Node(name)
		if n == nil {
			w.t.Fatalf("%s is gone", name)
		}
		_, excluded := n.Labels[corev1.LabelNodeExcludeBalancers]
		if r := w.State(name).Retirement; n.Spec.Unschedulable || excluded || r != nil {
			w.t.Fatalf("%s: cordoned %t, out of load balancers %t, retirement %+v", name, n.Spec.Unschedulable, excluded, r)
		}
	}
}

func (w *world) wantRunning(pod string) {
	w.t.Helper()
	if p := w.Pod(pod); p == nil || p.DeletionTimestamp != nil {
		w.t.Fatalf("pod %s was told to go", pod)
	}
}

// awaitDrained waits until a node is left to the cloud, and checks why.
func (w *world) awaitDrained(node string, kind fleet.Kind, source fleet.Source) fleet.Retirement {
	w.t.Helper()
	r := w.AwaitPhase(node, fleet.Waiting).Retirement
	if r.Kind != kind || r.Source != source || r.Drained.IsZero() || !w.Cordoned(node) {
		w.t.Fatalf("%s has the retirement %+v, want it cordoned and drained for %s from %s", node, r, kind, source)
	}
	return *r
}

func (w *world) awaitUncordoned(node string) {
	w.t.Helper()
	w.Eventually(node+" to be uncordoned", func() bool { return !w.Cordoned(node) })
	w.wantInService(node)
}

// in is a time as the clouds state it, in whole seconds.
func in(d time.Duration) time.Time { return time.Now().Add(d).Truncate(time.Second) }
