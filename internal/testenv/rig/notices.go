package rig

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/helm"
)

// Metadata starts a Google metadata server for the length of the test.
func (r *Rig) Metadata() *gce.Metadata {
	m := gce.NewMetadata()
	r.T.Cleanup(m.Close)
	return m
}

// StartGCEAgent starts an agent that reads this metadata server.
func (r *Rig) StartGCEAgent(node string, m *gce.Metadata) *Process {
	r.T.Helper()
	return r.startAgent(node, "GCE_METADATA_HOST="+m.Host)
}

// StartEC2Agent starts an EC2 metadata mock with these arguments, and an agent that reads it.
func (r *Rig) StartEC2Agent(node string, mockArgs ...string) *Process {
	r.T.Helper()
	return r.startAgent(node, asg.MetadataEnv(asg.Metadata(r.T, mockArgs...))...)
}

// startAgent starts the chart's agent for a node, once the admission policy applies to it.
func (r *Rig) startAgent(node string, env ...string) *Process {
	r.T.Helper()
	if r.agents == nil {
		r.agents = helm.Install(r.T, r.Kubeconfig, "agents", "{replicaCount: 0, agent: {enabled: true}}")
	}
	container := r.agents.Agent(r.T, node)
	nodes := helm.ClientFor(r.T, container.Env["KUBECONFIG"]).CoreV1().Nodes()
	r.Eventually("the admission policy to be in force", func() bool {
		label, dryRun := []byte(`{"metadata":{"labels":{"test":"true"}}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
		_, err := nodes.Patch(r.T.Context(), node, types.MergePatchType, label, dryRun)
		return err != nil && strings.Contains(err.Error(), "an agent may change only the annotation")
	})
	return r.StartContainer(container, env...)
}

// Preempt stores on a Node what its agent would after Google's preemption
// notice. It returns the deadline, which is this long from now.
func (r *Rig) Preempt(node string, left time.Duration) time.Time {
	r.T.Helper()
	deadline := time.Now().Add(left).Truncate(time.Second)
	r.Annotate(node, fleet.AgentNotices, testenv.Must(PreemptionNotice(deadline))(r.T))
	return deadline
}

// PreemptionNotice returns the text of an agent's annotation for a preemption.
func PreemptionNotice(deadline time.Time) (string, error) {
	return fleet.EncodeNotices([]fleet.Notice{{ID: "preempted", Kind: fleet.SpotITN, Source: fleet.SourceGCEMetadata, Deadline: deadline.UTC()}})
}

// Notices returns the notices in one annotation of a Node.
func (r *Rig) Notices(node, annotation string) []fleet.Notice {
	r.T.Helper()
	text := r.Node(node).Annotations[annotation]
	if text == "" {
		return nil
	}
	return testenv.Must(fleet.DecodeNotices(text))(r.T)
}

// AwaitNotice waits for the first of Notices.
func (r *Rig) AwaitNotice(node, annotation string) fleet.Notice {
	r.T.Helper()
	r.Eventually("a notice on "+node, func() bool { return len(r.Notices(node, annotation)) > 0 })
	return r.Notices(node, annotation)[0]
}
