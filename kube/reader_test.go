package kube

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"node-recycler/internal/fleet"
)

func TestTrimmingANode(t *testing.T) {
	const spot = `{"v":1,"notices":[{"id":"%s","kind":"SPOT_ITN","source":"imds"}]}`
	for name, c := range map[string]struct {
		node   string
		want   fleet.Node
		damage string
	}{
		"no conditions": {node: `{}`},
		"GKE": {node: `
metadata:
  creationTimestamp: "2026-03-02T13:00:00+01:00"
  labels: {cloud.google.com/gke-nodepool: p, cloud.google.com/gke-preemptible: "true", topology.kubernetes.io/zone: z, mine: "yes"}
  annotations: {container.googleapis.com/instance_id: "7", node.gke.io/machine-termination-datetime: "2026-03-02T05:00:00.000-08:00"}
spec: {providerID: "gce://a/z/n"}
status: {nodeInfo: {bootID: b}, conditions: [{type: Ready, status: "True"}, {type: DiskPressure, status: "True"}]}`,
			want: fleet.Node{
				Created: noon, Pool: "p", Zone: "z", Class: fleet.Preemptible, InstanceID: "7", Terminates: noon.Add(time.Hour),
				ProviderID: "gce://a/z/n", BootID: "b", Ready: true, Scope: fleet.Scope{Managed: true},
			}},
		"Spot that is called preemptible too": {
			node: `metadata: {labels: {cloud.google.com/gke-spot: "true", cloud.google.com/gke-preemptible: "true"}}`, want: fleet.Node{Class: fleet.Spot}},
		"EKS": {node: `{metadata: {labels: {eks.amazonaws.com/nodegroup: g}}, spec: {providerID: "aws:///z/i-0a"}}`,
			want: fleet.Node{Pool: "g", ProviderID: "aws:///z/i-0a", InstanceID: "i-0a"}},
		"Fargate": {node: `spec: {providerID: "aws:///z/x/fargate-ip"}`, want: fleet.Node{ProviderID: "aws:///z/x/fargate-ip"}},
		"Karpenter": {node: `metadata: {labels: {karpenter.sh/nodepool: k}, annotations: {karpenter.sh/do-not-disrupt: "true"}}`,
			want: fleet.Node{Pool: "k", DoNotDisrupt: true}},
		"do not disrupt, as a label": {node: `metadata: {labels: {node-recycler/do-not-disrupt: "True"}}`, want: fleet.Node{DoNotDisrupt: true}},
		"do disrupt":                 {node: `metadata: {annotations: {node-recycler/do-not-disrupt: "false"}}`},
		"autoscaler":                 {node: `spec: {taints: [{key: ToBeDeletedByClusterAutoscaler}]}`, want: fleet.Node{Removing: true}},
		"faults": {node: `status: {conditions: [{type: Ready, status: Unknown, lastTransitionTime: "2026-03-02T12:00:00Z"}, {type: Watched, status: "False", lastHeartbeatTime: "2026-03-02T12:00:00Z"}]}`,
			want: fleet.Node{Unreachable: true, Faults: []fleet.Fault{{Condition: "Ready", Status: "Unknown", Since: noon}, {Condition: "Watched", Status: "False", Since: noon}}}},
		"marks": {node: `{spec: {unschedulable: true}, metadata: {labels: {node.kubernetes.io/exclude-from-external-load-balancers: ""},
			annotations: {node-recycler/recycle: now, estafette.io/gke-preemptible-killer-state: x, node-recycler/state: '{"v":1,"heard":"now"}'}}}`,
			want: fleet.Node{Marks: fleet.Marks{Cordoned: true, Excluded: true, Legacy: "x", Request: fleet.Request{ID: "now", Now: true}, State: fleet.State{AckedRequest: "now"}}}},
		"notices in key order, past a damaged one": {
			node:   `metadata: {annotations: {node-recycler/notices-z: '` + fmt.Sprintf(spot, "z") + `', node-recycler/notices-m: "{", node-recycler/notices-a: '` + fmt.Sprintf(spot, "a") + `'}}`,
			want:   fleet.Node{Notices: []fleet.Notice{{ID: "a", Kind: fleet.SpotITN, Source: fleet.SourceIMDS}, {ID: "z", Kind: fleet.SpotITN, Source: fleet.SourceIMDS}}},
			damage: "annotation node-recycler/notices-m"},
		"a later release's state": {node: `metadata: {annotations: {node-recycler/state: '{"v":2}'}}`, want: fleet.Node{NewerFormat: true}, damage: "annotation node-recycler/state"},
		"maintenance": {node: `metadata: {labels: {cloud.google.com/scheduled-maintenance-time: "1772452800", cloud.google.com/active-node-maintenance: ONGOING}}`,
			want: fleet.Node{Notices: []fleet.Notice{
				{ID: "gke-label/scheduled", Kind: fleet.ScheduledEvent, Source: fleet.SourceGKELabel, Detail: "host maintenance is scheduled", Deadline: noon, Ends: noon.Add(6 * time.Hour)},
				{ID: "gke-label/active", Kind: fleet.ScheduledEvent, Source: fleet.SourceGKELabel, Detail: "host maintenance is under way"},
			}}},
		"maintenance at no time": {node: `metadata: {labels: {cloud.google.com/scheduled-maintenance-time: soon}}`},
	} {
		t.Run(name, func(t *testing.T) {
			var full corev1.Node
			ok(t, yaml.UnmarshalStrict([]byte(c.node), &full))
			reader := Reader{Conditions: []string{"Watched"}, Scope: func(l map[string]string) fleet.Scope { return fleet.Scope{Managed: l["mine"] == "yes"} }}
			got := *reader.Node(&full)
			got.Damage, _, _ = strings.Cut(got.Damage, ":")
			c.want.Damage = c.damage
			equal(t, "node", got, c.want)
		})
	}
}

func TestTrimmingAPod(t *testing.T) {
	for text, want := range map[string]fleet.Pod{
		`{}`: {},
		`metadata: {ownerReferences: [{kind: DaemonSet, controller: true}]}`:                   {StaysOnNode: true},
		`metadata: {annotations: {kubernetes.io/config.mirror: x}}`:                            {StaysOnNode: true},
		`status: {phase: Succeeded}`:                                                           {Finished: true},
		`spec: {priorityClassName: system-node-critical}`:                                      {Critical: true},
		`metadata: {namespace: ops, name: me}`:                                                 {Namespace: "ops", Name: "me", Self: true},
		`metadata: {namespace: web, name: me}`:                                                 {Namespace: "web", Name: "me"},
		`spec: {tolerations: [{operator: Exists}]}`:                                            {ToleratesCordon: true},
		`spec: {tolerations: [{operator: Exists, effect: NoExecute}]}`:                         {},
		`metadata: {deletionTimestamp: "2026-03-02T12:00:00Z", deletionGracePeriodSeconds: 5}`: {Deletion: noon, DeletionGrace: 5 * time.Second},

		`metadata: {annotations: {node-recycler/do-not-disrupt: "true"}}`:                                           {Protected: fleet.DoNotDisrupt},
		`metadata: {annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}}`:                        {Protected: autoscalerSafeToEvict + "=false"},
		`{metadata: {annotations: {karpenter.sh/do-not-disrupt: 2h}}, status: {startTime: "2026-03-02T11:00:00Z"}}`: {Protected: karpenterDoNotDisrupt},
		`{metadata: {annotations: {karpenter.sh/do-not-disrupt: 1h}}, status: {startTime: "2026-03-02T11:00:00Z"}}`: {},
	} {
		var full corev1.Pod
		ok(t, yaml.UnmarshalStrict([]byte(text), &full))
		want.Grace = 30 * time.Second
		c := Client{podName: "me", podNamespace: "ops"}
		equal(t, text, podsAt([]*trimmedPod{c.trimPod(&full)}, noon)[0], want)
	}
}

func TestConnectChoosesTheContextAndNamesWhatIsWrong(t *testing.T) {
	t.Setenv("POD_NAMESPACE", "")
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
		says(t, errorOf(Connect(o)), want)
	}
}
