package drain

import (
	"strings"
	"testing"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
)

func TestAdviceForTheOwnerOfOnePod(t *testing.T) {
	const avoidHours = " To keep planned evictions out of certain hours, have the annotation node-recycler/avoid-hours set on the Namespace."
	const restart = " To choose the time yourself, restart its Deployment before then."
	recreate := func(s *surveyed) {
		s.workload.NoCopy, s.workload.MaxUnavailable = "its strategy is Recreate", s.workload.Replicas
	}
	for name, c := range map[string]struct {
		survey Survey
		want   string
	}{
		"a Deployment": {
			surveyOf(fleet.KindDeployment, 1, nil),
			"If the Deployment cannot spare a pod, a copy starts before that pod is evicted." + restart,
		},
		"a lone pod that will be down": {
			surveyOf(fleet.KindDeployment, 1, recreate),
			"Its only pod is on node a, so it is down while that pod restarts. It is evicted before a replacement starts. " +
				"No copy starts first, because its strategy is Recreate. Run two replicas, or keep it on nodes that are not managed." + restart,
		},
		"replicas that may be on other nodes": {
			surveyOf(fleet.KindDeployment, 3, recreate),
			"It is evicted before a replacement starts. No copy starts first, because its strategy is Recreate." + restart,
		},
		"another controller's pod": {
			surveyOf("Rollout", 3, nil),
			"Its controller's pods are evicted together. If there are several, the last Ready one waits for a replacement. " +
				"No copy starts first, because it does not belong to a Deployment.",
		},
		"a new Job": {
			surveyOf("Job", 1, func(s *surveyed) { s.pod.Started = surveyedAt }),
			"The pod has up to 5m0s (DRAIN_TIMEOUT) to finish, and is then evicted. To let it finish, give the pod the annotation node-recycler/do-not-disrupt=true.",
		},
		"a protected Job": {
			surveyOf("Job", 1, func(s *surveyed) { s.pod.Protected = fleet.DoNotDisrupt }),
			"The pod has up to 5m0s (DRAIN_TIMEOUT) to finish, and is then evicted. While its annotation node-recycler/do-not-disrupt applies, only a drain that forces removes it.",
		},
	} {
		node := c.survey.Nodes[0]
		assert.Equal(t, name, AdviseOwner(node.Pods[0], node, c.survey.Workloads, surveyedAt), c.want+avoidHours)
	}
}

func TestTheOwnerIsToldOnlyOfTheFirstRisk(t *testing.T) {
	survey := surveyOf(fleet.KindStatefulSet, 1, func(s *surveyed) { s.pdb = fleet.PDB{Name: "guard"} })
	advice := AdviseOwner(survey.Nodes[0].Pods[0], survey.Nodes[0], survey.Workloads, surveyedAt)
	assert.Contains(t, advice, "PDB guard can never allow an eviction", "A drain waits for the pod", "Change PDB shop/guard")
	assert.Equal(t, "it names the outage", strings.Contains(advice, "it is down"), false)
}
