package kube

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/yaml"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

// with returns the object, with the fields in this YAML set.
func with[T any](t *testing.T, object *T, text string) *T {
	t.Helper()
	ok(t, yaml.UnmarshalStrict([]byte(text), object))
	return object
}

// newRoomFixture is a fixture that has the placeholders' PriorityClass.
func newRoomFixture(t *testing.T, nodes ...string) *fixture {
	f := newFixture(t, nodes...)
	f.AddPlaceholderClass(t, "room", corev1.PreemptNever)
	return f
}

func (f *fixture) placeholderFor(pod fleet.Pod) *corev1.Pod {
	return must(f.Admin.CoreV1().Pods(home).Get(f.t.Context(), placeholderName(pod.UID), metav1.GetOptions{}))(f.t)
}

func (f *fixture) bind(pod *corev1.Pod, node string) {
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: node}}
	ok(f.t, f.Admin.CoreV1().Pods(pod.Namespace).Bind(f.t.Context(), binding, metav1.CreateOptions{}))
}

func (f *fixture) editPod(pod *corev1.Pod, patch string, subresource ...string) {
	must(f.Admin.CoreV1().Pods(pod.Namespace).Patch(f.t.Context(), pod.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...))(f.t)
}

func (f *fixture) addClaim(name, spec string) {
	claim := with(f.t, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}, "spec: {resources: {requests: {storage: 1Gi}}, "+spec+"}")
	must(f.Admin.CoreV1().PersistentVolumeClaims("default").Create(f.t.Context(), claim, metav1.CreateOptions{}))(f.t)
}

const noNodeFound = `{"status":{"conditions":[{"type":"PodScheduled","status":"False","reason":"Unschedulable","message":"no room"}]}}`

func TestAPlaceholderNeedsWhatItsPodNeedsAndPassesTheRestrictedLevel(t *testing.T) {
	f, ctx := newRoomFixture(t), t.Context()
	node := f.AddNodes(t, with(t, testenv.Node("a"), `spec: {taints: [{key: gpu, effect: NoSchedule}, {key: node.kubernetes.io/unschedulable, effect: NoSchedule}]}`))[0]
	restricted := `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"restricted"}}}`
	f.AddPods(t, with(t, running("me", "b"), `{metadata: {namespace: ops}, spec: {imagePullSecrets: [{name: ours}]}}`))
	must(f.Admin.CoreV1().Namespaces().Patch(ctx, home, types.MergePatchType, []byte(restricted), metav1.PatchOptions{}))(t)
	pod := f.addPod(with(t, running("web", "a"), `
spec:
  nodeSelector: {disk: ssd}
  imagePullSecrets: [{name: theirs}]
  tolerations: [{operator: Exists}, {key: spot, operator: Exists}, {key: node.kubernetes.io/not-ready, operator: Exists}]
  initContainers:
  - {name: sidecar, image: x, restartPolicy: Always, resources: {requests: {cpu: 100m, memory: 1Gi}}}
  - {name: init, image: x, resources: {requests: {memory: 4Gi}}}
  containers:
  - {name: main, image: x, resources: {requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 3, nvidia.com/gpu: 2}}}`))
	k := f.watch()
	ok(t, k.MakeRoom(ctx, k.Node("a"), []fleet.Pod{pod}))

	p := f.placeholderFor(pod)
	equal(t, "resources", p.Spec.Containers[0].Resources, *with(t, &corev1.ResourceRequirements{}, `{requests: {cpu: 1100m, memory: 5Gi, nvidia.com/gpu: 2}, limits: {nvidia.com/gpu: 2}}`))
	equal(t, "node selector", p.Spec.NodeSelector, map[string]string{"disk": "ssd"})
	var tolerated []string
	for _, toleration := range p.Spec.Tolerations {
		if toleration.Effect != corev1.TaintEffectNoExecute { // Admission adds two of these.
			tolerated = append(tolerated, toleration.Key)
		}
	}
	equal(t, "tolerated", tolerated, []string{"spot", "gpu"})
	equal(t, "priority", fmt.Sprint(*p.Spec.Priority, " ", *p.Spec.PreemptionPolicy), "-10 Never")
	equal(t, "pull secrets", p.Spec.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "ours"}})
	equal(t, "the pod's label", p.Labels["app"], "")
	equal(t, "owner", p.OwnerReferences[0].UID, node.UID)
	equal(t, "Karpenter keeps its node", p.Annotations[karpenterDoNotDisrupt], "true")
	trimmed := f.client.trimPod(p).pod
	equal(t, "it stays on its node, and blocks no drain", trimmed.StaysOnNode && trimmed.Protected == "", true)
}

func TestAPlaceholderFitsOnlyOtherNodesThatItsPodAndVolumesCanUse(t *testing.T) {
	f, ctx := newRoomFixture(t), t.Context()
	node := func(name, zone, size string) *corev1.Node {
		return with(t, testenv.Node(name), fmt.Sprintf(`metadata: {labels: {kubernetes.io/hostname: host-%s, topology.kubernetes.io/zone: %s, size: %s}}`, name, zone, size))
	}
	nodes := f.AddNodes(t, node("a", "z1", "big"), node("b", "z1", "huge"), node("c", "z2", "big"), node("d", "z3", "big"), node("e", "z1", "small"))
	for name, expression := range map[string]string{
		"regional": "{key: topology.kubernetes.io/zone, operator: In, values: [z1, z2]}",
		"local":    "{key: kubernetes.io/hostname, operator: In, values: [host-a]}",
	} {
		volume := with(t, &corev1.PersistentVolume{}, `{metadata: {name: `+name+`}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce],
			csi: {driver: disk, volumeHandle: x}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [`+expression+`]}]}}}}`)
		must(f.Admin.CoreV1().PersistentVolumes().Create(ctx, volume, metav1.CreateOptions{}))(t)
		f.addClaim(name, "accessModes: [ReadWriteOnce], volumeName: "+name)
	}
	fits := func(k *Cluster, name, claim string) (names []string) {
		pod := f.addPod(with(t, running(name, "a"), `
spec:
  volumes: [{name: data, persistentVolumeClaim: {claimName: `+claim+`}}]
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
    {matchExpressions: [{key: size, operator: In, values: [huge]}]}, {}, {matchExpressions: [{key: size, operator: In, values: [big]}]}]}}}`))
		ok(t, k.MakeRoom(ctx, &fleet.Node{Name: "a"}, []fleet.Pod{pod}))
		affinity := nodeaffinity.GetRequiredNodeAffinity(f.placeholderFor(pod))
		for _, n := range nodes {
			if must(affinity.Match(n))(t) {
				names = append(names, n.Name)
			}
		}
		return names
	}
	k := f.watch()
	equal(t, "with a regional volume", fits(k, "one", "regional"), []string{"b", "c"})
	equal(t, "with a local volume", fits(k, "two", "local"), []string{"b", "c", "d"})
	limited := f.connect(f.account("limited", slices.DeleteFunc(Rules(MakeRoom), func(r Rule) bool { return r.Resource == "persistentvolumes" })))
	limited.placeholder = f.client.placeholder
	equal(t, "without the right to read volumes", fits(limited.Watch(ctx, f.changed.add, f.changed.add), "three", "regional"), []string{"b"})
}

func TestAPodIsPinnedOnlyIfEveryTermNamesOneNode(t *testing.T) {
	const a, b = "{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [a]}]}", "{matchFields: [{key: metadata.name, operator: In, values: [b]}]}"
	for terms, want := range map[string]bool{
		a: true, b: true, a + ", {}": true, a + ", " + b: false,
		a + ", {matchExpressions: [{key: size, operator: Exists}]}":                         false,
		"{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [a, b]}]}": false,
		"{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [b]}]}": false,
	} {
		spec := with(t, &corev1.PodSpec{}, "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: ["+terms+"]}}}")
		equal(t, terms, pinned(spec), want)
	}
}

func TestPlaceholdersAreFollowedReplacedAndFreed(t *testing.T) {
	f, ctx := newRoomFixture(t, "a", "b", "c", "d"), t.Context()
	pods := []fleet.Pod{f.addPod(running("web", "a")), f.addPod(running("db", "a"))}
	k := f.watch()
	web := func() fleet.Placeholder {
		all := k.Placeholders("a")
		return all[slices.IndexFunc(all, func(p fleet.Placeholder) bool { return p.For == pods[0].UID })]
	}
	reported := func(what string, change func(), done func() bool) {
		t.Helper()
		f.changed.take()
		change()
		f.eventually(what, func() bool { return slices.Contains(f.changed.all(), "a") && done() })
	}
	replaced := func() bool {
		old := f.placeholderFor(pods[0]).UID
		ok(t, k.MakeRoom(ctx, k.Node("a"), pods))
		return f.placeholderFor(pods[0]).UID != old
	}
	ok(t, k.MakeRoom(ctx, k.Node("a"), pods))
	equal(t, "placeholders", len(k.Placeholders("a")), 2)
	equal(t, "nodes", k.NodesWithPlaceholders(), []string{"a"})

	reported("no room", func() { f.editPod(f.placeholderFor(pods[0]), noNodeFound, "status") }, func() bool { return web().Unschedulable && web().Why == "no room" })
	reported("room", func() { f.bind(f.placeholderFor(pods[0]), "b") }, func() bool { return web().Placed && !web().Unschedulable })
	f.calls.take()
	equal(t, "a placed one is replaced", replaced(), false)
	ok(t, k.FreeRoom(ctx, "a", pods))
	equal(t, "requests with nothing to do", len(f.calls.all()), 0)

	reported("a cordon", func() { f.edit("b", `{"spec":{"unschedulable":true}}`) }, func() bool { return !web().Placed })
	equal(t, "one on a cordoned node is replaced", replaced(), true)
	reported("other room", func() { f.bind(f.placeholderFor(pods[0]), "d") }, func() bool { return web().Placed })
	reported("NotReady", func() { f.edit("d", `{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`, "status") }, func() bool { return !web().Placed })
	equal(t, "it is still bound", web().Bound, true)
	equal(t, "one on a node that is not Ready is replaced", replaced(), true)
	reported("room again", func() { f.bind(f.placeholderFor(pods[0]), "c") }, func() bool { return web().Placed })
	reported("a failure", func() { f.editPod(f.placeholderFor(pods[0]), `{"status":{"phase":"Failed"}}`, "status") }, func() bool { return !web().Placed })
	equal(t, "a failed one is replaced", replaced(), true)
	f.bind(f.placeholderFor(pods[0]), "gone")
	f.eventually("one on a node that is gone to be replaced", replaced)

	reported("a deletion", func() {
		ok(t, f.Admin.CoreV1().Pods(home).Delete(ctx, placeholderName(pods[0].UID), metav1.DeleteOptions{}))
	},
		func() bool { return len(k.Placeholders("a")) == 1 })
	ok(t, k.FreeRoom(ctx, "a", nil))
	equal(t, "nodes afterwards", k.NodesWithPlaceholders(), nil)
	equal(t, "pods afterwards", must(k.ListPlaceholders(ctx))(t), nil)
}

func TestANodeThatHasPlaceholdersOfItsOwnIsNoRoom(t *testing.T) {
	f, ctx := newRoomFixture(t, "a", "b", "c"), t.Context()
	pods := map[string]fleet.Pod{"a": f.addPod(running("web", "a")), "b": f.addPod(running("db", "b"))}
	k := f.watch()
	// fits makes room for a node, and returns the nodes that its placeholder may be bound to.
	fits := func(node string) (names []string) {
		ok(t, k.MakeRoom(ctx, k.Node(node), []fleet.Pod{pods[node]}))
		affinity := nodeaffinity.GetRequiredNodeAffinity(f.placeholderFor(pods[node]))
		for _, n := range []*corev1.Node{f.node("a"), f.node("b"), f.node("c"), testenv.Node("new")} {
			if must(affinity.Match(n))(t) {
				names = append(names, n.Name)
			}
		}
		return names
	}
	placed := func() bool { return k.Placeholders("a")[0].Placed }
	equal(t, "a alone", fits("a"), []string{"b", "c", "new"})
	f.bind(f.placeholderFor(pods["a"]), "b")
	f.eventually("room on b", func() bool { return placed() && slices.Contains(f.changed.all(), "a") })

	f.changes()
	equal(t, "b", fits("b"), []string{"c", "new"})
	equal(t, "a has room", placed(), false)
	f.eventually("a to be told that it has lost its room", func() bool { return slices.Contains(f.changed.all(), "a") })
	equal(t, "a beside b", fits("a"), []string{"c", "new"})

	f.editPod(f.placeholderFor(pods["a"]), noNodeFound, "status")
	f.eventually("no room", func() bool { return k.Placeholders("a")[0].Unschedulable })
	f.calls.take()
	fits("a")
	fits("b")
	equal(t, "requests once it has settled", len(f.calls.all()), 0)

	ok(t, k.FreeRoom(ctx, "b", nil))
	equal(t, "a alone again", fits("a"), []string{"b", "c", "new"})
}

func TestOnlyRBACDeniesAPlaceholderAndAdmissionRefusesIt(t *testing.T) {
	f, ctx := newRoomFixture(t, "a"), t.Context()
	pods := []fleet.Pod{f.addPod(running("web", "a"))}
	k := f.watch()
	refused := func(message string) {
		t.Helper()
		var err error
		f.eventually("a refusal", func() bool {
			ok(t, k.FreeRoom(ctx, "a", nil))
			err = k.MakeRoom(ctx, k.Node("a"), pods)
			return err != nil
		})
		errorIs(t, err, fleet.ErrRefused)
		errorContains(t, err, message)
		equal(t, "denied", errors.Is(err, fleet.ErrDenied), false)
	}
	limited := f.connect(f.account("limited", Rules()))
	limited.placeholder = f.client.placeholder
	errorIs(t, limited.Watch(ctx, f.changed.add, f.changed.add).MakeRoom(ctx, k.Node("a"), pods), fleet.ErrDenied)

	none, quotas := corev1.ResourceList{"pods": resource.MustParse("0")}, f.Admin.CoreV1().ResourceQuotas(home)
	quota := must(quotas.Create(ctx, &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "small"}, Spec: corev1.ResourceQuotaSpec{Hard: none}}, metav1.CreateOptions{}))(t)
	quota.Status = corev1.ResourceQuotaStatus{Hard: none, Used: none}
	must(quotas.UpdateStatus(ctx, quota, metav1.UpdateOptions{}))(t)
	refused("exceeded quota: small")
}

func TestPlaceholdersNeedAPriorityClassThatNeverPreempts(t *testing.T) {
	f, ctx := newFixture(t, "a"), t.Context()
	f.AddPlaceholderClass(t, "preempting", corev1.PreemptLowerPriority)
	pods := []fleet.Pod{f.addPod(running("web", "a"))}
	k := f.watch()
	for class, message := range map[string]string{
		"":           "PLACEHOLDER_PRIORITY_CLASS is not set",
		"missing":    `PriorityClass "missing" does not exist`,
		"preempting": `PriorityClass "preempting" would let them preempt other pods`,
	} {
		f.client.placeholder.PriorityClass = class
		ok(t, k.MakeRoom(ctx, k.Node("a"), nil))
		err := k.MakeRoom(ctx, k.Node("a"), pods)
		errorIs(t, err, fleet.ErrRefused)
		errorContains(t, err, message)
		equal(t, "placeholders with the class "+class, len(must(k.ListPlaceholders(ctx))(t)), 0)
		ok(t, k.FreeRoom(ctx, "a", nil))
	}
}

func TestAWebhooksDenialIsARefusalButItsOutageIsNot(t *testing.T) {
	for message, refused := range map[string]bool{
		`admission webhook "policy.example" denied the request: no`:        true,
		`Internal error occurred: failed calling webhook "policy.example"`: false,
	} {
		err := admissionError(&apierrors.StatusError{ErrStatus: metav1.Status{Code: http.StatusInternalServerError, Message: message}})
		equal(t, message, errors.Is(err, fleet.ErrRefused), refused)
	}
}
