package kube

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"node-recycler/internal/fleet"
)

// labelProvider reads one label, one annotation and one taint.
type labelProvider struct{ fleet.Provider }

func (labelProvider) Describe(n *fleet.Node, m fleet.Metadata) {
	n.Pool, n.InstanceID = m.Labels["pool"], m.Annotations["id"]
	if slices.Contains(m.Taints, "spot") {
		n.Class = fleet.Spot
	}
}

func TestTrimmingANode(t *testing.T) {
	const spot = `{"v":1,"notices":[{"id":"%s","kind":"SPOT_ITN","source":"imds"}]}`
	for name, c := range map[string]struct {
		node   string
		want   fleet.Node
		damage string
	}{
		"no conditions": {node: `{}`},
		"a healthy node": {node: `
metadata:
  creationTimestamp: "2026-03-02T13:00:00+01:00"
  labels: {topology.kubernetes.io/zone: z, mine: "yes"}
spec: {providerID: "gce://a/z/n"}
status: {nodeInfo: {bootID: b}, conditions: [{type: Ready, status: "True"}, {type: DiskPressure, status: "True"}]}`,
			want: fleet.Node{Created: noon, Zone: "z", ProviderID: "gce://a/z/n", BootID: "b", Ready: true, Scope: fleet.Scope{Managed: true}}},
		"what a provider reads": {node: `{metadata: {labels: {pool: p}, annotations: {id: "7"}}, spec: {taints: [{key: spot}]}}`,
			want: fleet.Node{Pool: "p", InstanceID: "7", Class: fleet.Spot, Taints: []string{"spot"}}},
		"what keeps pods off": {node: `
spec:
  taints:
  - {key: agent-not-ready, value: "true", effect: NoExecute}
  - {key: node.kubernetes.io/not-ready, effect: NoSchedule}
  - {key: node.kubernetes.io/unschedulable, effect: NoSchedule}
  - {key: DeletionCandidateOfClusterAutoscaler, effect: PreferNoSchedule}
  - {key: karpenter.sh/disrupted, effect: NoSchedule}
  - {key: aws-node-termination-handler/spot-itn, effect: NoExecute}
status: {conditions: [{type: NetworkUnavailable, status: "True"}]}`,
			want: fleet.Node{NetworkUnavailable: true, Removing: true, Taints: []string{"agent-not-ready=true:NoExecute", "node.kubernetes.io/not-ready:NoSchedule"}}},
		"the pool label":      {node: `metadata: {labels: {pool: p, team: shop}}`, want: fleet.Node{Pool: "shop", CustomPool: true}},
		"an empty pool label": {node: `metadata: {labels: {pool: p, team: ""}}`, want: fleet.Node{Pool: "p"}},
		"no pool label": {node: `metadata: {annotations: {node-recycler/state: '{"v":1,"vm":{"group":"us-east-1/workers"}}'}}`,
			want: fleet.Node{Pool: "workers", Unlabelled: true, Marks: fleet.Marks{State: fleet.State{VM: fleet.VM{Group: "us-east-1/workers"}}}}},
		"Karpenter's node": {node: `metadata: {labels: {karpenter.sh/nodepool: default}}`, want: fleet.Node{Karpenter: true}},
		"held by a finalizer": {node: `metadata: {deletionTimestamp: "2026-03-02T12:00:00Z", finalizers: [hold]}`,
			want: fleet.Node{Removing: true, Finalizers: []string{"hold"}}},
		"autoscaler": {node: `spec: {taints: [{key: ToBeDeletedByClusterAutoscaler}]}`, want: fleet.Node{Removing: true}},
		"faults": {node: `status: {conditions: [{type: Ready, status: Unknown, lastTransitionTime: "2026-03-02T12:00:00Z"}, {type: Watched, status: "False", lastHeartbeatTime: "2026-03-02T12:00:00Z"}]}`,
			want: fleet.Node{Unreachable: true, Faults: []fleet.Fault{{Condition: "Ready", Status: "Unknown", Since: noon}, {Condition: "Watched", Status: "False", Since: noon}}}},
		"marks": {node: `{spec: {unschedulable: true}, metadata: {labels: {node.kubernetes.io/exclude-from-external-load-balancers: ""},
			annotations: {node-recycler/recycle: now, estafette.io/gke-preemptible-killer-state: x, node-recycler/state: '{"v":1,"heard":"now"}'}}}`,
			want: fleet.Node{Marks: fleet.Marks{Cordoned: true, Excluded: true, Legacy: "x", Request: fleet.Request{ID: "now", Now: true}, State: fleet.State{AckedRequest: "now"}}}},
		"notices in key order, past a damaged one": {
			node:   `metadata: {annotations: {node-recycler/notices-z: '` + fmt.Sprintf(spot, "z") + `', node-recycler/notices-m: "{", node-recycler/notices-a: '` + fmt.Sprintf(spot, "a") + `'}}`,
			want:   fleet.Node{Notices: []fleet.Notice{{ID: "a", Kind: fleet.SpotITN, Source: fleet.SourceIMDS}, {ID: "z", Kind: fleet.SpotITN, Source: fleet.SourceIMDS}}},
			damage: "annotation node-recycler/notices-m"},
		"a later release's state": {node: `metadata: {annotations: {node-recycler/state: '{"v":99}'}}`, want: fleet.Node{NewerFormat: true}, damage: "annotation node-recycler/state"},
	} {
		t.Run(name, func(t *testing.T) {
			var full corev1.Node
			ok(t, yaml.UnmarshalStrict([]byte(c.node), &full))
			reader := Reader{
				Conditions: []string{"Watched"}, Providers: []fleet.Provider{labelProvider{}}, PoolLabel: "team",
				Scope: func(l map[string]string) fleet.Scope { return fleet.Scope{Managed: l["mine"] == "yes"} },
			}
			got := *reader.Node(&full)
			got.Damage, _, _ = strings.Cut(got.Damage, ":")
			c.want.Damage, c.want.Unlabelled = c.damage, c.want.Unlabelled || c.want.Pool == ""
			equal(t, "node", got, c.want)
		})
	}
}

func TestTrimmingAPod(t *testing.T) {
	for text, want := range map[string]fleet.Pod{
		`{}`: {},
		`metadata: {ownerReferences: [{kind: DaemonSet, name: logs, controller: true}]}`:  {StaysOnNode: true, OfDaemonSet: true, Owner: "/DaemonSet/logs"},
		`metadata: {annotations: {kubernetes.io/config.mirror: x}}`:                       {StaysOnNode: true},
		`status: {phase: Failed, conditions: [{type: DisruptionTarget, status: "True"}]}`: {Finished: true, Disrupted: true},
		`status: {phase: Succeeded}`:                                                           {Finished: true},
		`spec: {priorityClassName: system-node-critical}`:                                      {Critical: true},
		`metadata: {namespace: ops, name: me}`:                                                 {Namespace: "ops", Name: "me", Self: true},
		`metadata: {namespace: kube-system}`:                                                   {Namespace: "kube-system"},
		`metadata: {namespace: web, name: me}`:                                                 {Namespace: "web", Name: "me"},
		`spec: {tolerations: [{operator: Exists}]}`:                                            {ToleratesCordon: true},
		`spec: {tolerations: [{operator: Exists, effect: NoExecute}]}`:                         {},
		`metadata: {deletionTimestamp: "2026-03-02T12:00:00Z", deletionGracePeriodSeconds: 5}`: {Deletion: noon, DeletionGrace: 5 * time.Second},

		`metadata: {annotations: {cluster-autoscaler.kubernetes.io/enable-ds-eviction: "true"}}`: {},
		`metadata: {annotations: {cluster-autoscaler.kubernetes.io/enable-ds-eviction: "true"}, ownerReferences: [{kind: DaemonSet, name: dns, controller: true}]}`: {
			StaysOnNode: true, OfDaemonSet: true, EvictedLast: true, Owner: "/DaemonSet/dns",
		},
		`spec: {priority: -5}`:             {Priority: -5},
		`spec: {restartPolicy: OnFailure}`: {RunsToEnd: true},
		`spec: {restartPolicy: Always}`:    {},

		`spec: {containers: [{ports: [{hostPort: 80}]}]}`:                                              {Constrained: true},
		`spec: {resourceClaims: [{name: gpu}]}`:                                                        {Constrained: true},
		`spec: {topologySpreadConstraints: [{whenUnsatisfiable: DoNotSchedule}]}`:                      {Constrained: true},
		`spec: {topologySpreadConstraints: [{whenUnsatisfiable: ScheduleAnyway}]}`:                     {},
		`spec: {affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{}]}}}`:      {Constrained: true},
		`spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{}]}}}`:  {Constrained: true},
		`spec: {affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{}]}}}`: {},

		`spec: {nodeSelector: {kubernetes.io/hostname: a}}`: {Pinned: true},
		`{metadata: {creationTimestamp: "2026-03-02T12:00:00Z"}, status: {conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-03-02T12:00:07Z"}]}}`: {Created: noon, Startup: 7 * time.Second},
	} {
		var full corev1.Pod
		ok(t, yaml.UnmarshalStrict([]byte(text), &full))
		want.Grace, want.Workload = 30*time.Second, workloadOf(&full)
		c := Client{podName: "me", podNamespace: "ops"}
		equal(t, text, podsAt([]*trimmedPod{c.trimPod(&full)}, noon)[0], want)
	}
}

func TestConnectChoosesTheContextAndNamesWhatIsWrong(t *testing.T) {
	dir := t.TempDir()
	file := func(name, text string) string {
		ok(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	good := file("good", `{clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}], current-context: a,
		contexts: [{name: a, context: {cluster: c, namespace: web}}, {name: b, context: {cluster: c}}]}`)
	missing := filepath.Join(dir, "missing")
	for want, o := range map[string]Options{
		"web":     {Kubeconfig: missing + string(filepath.ListSeparator) + good},
		"default": {Kubeconfig: good, Context: "b"},
		"pod":     {Kubeconfig: good, PodNamespace: "pod"},
		"chosen":  {Kubeconfig: good, PodNamespace: "pod", Namespace: "chosen"},
	} {
		equal(t, "namespace", must(Connect(o))(t).Namespace(), want)
	}
	for want, o := range map[string]Options{
		"there is no file":          {Kubeconfig: missing},
		"is not a kubeconfig":       {Kubeconfig: file("bad", string(must(json.Marshal([]int{1}))(t)))},
		"has no current context":    {Kubeconfig: file("empty", "")},
		`has no context "c"`:        {Kubeconfig: good, Context: "c"},
		"is not a namespace's name": {Kubeconfig: good, Namespace: "a/b"},
	} {
		errorContains(t, errorOf(Connect(o)), want)
	}
}
