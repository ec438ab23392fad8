package drain

import (
	"fmt"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
)

var surveyedAt = time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)

// surveyed is one workload with one pod on the node "a", and its other pods on the node "b", which is not surveyed.
type surveyed struct {
	pod          fleet.Pod
	workload     fleet.Workload
	others       []fleet.Replica
	pdb          fleet.PDB
	node         SurveyedNode
	detachDenied bool
}

func surveyOf(kind string, replicas int, change func(*surveyed)) Survey {
	id, started := fleet.WorkloadID{Namespace: "shop", Kind: kind, Name: "web"}, surveyedAt.Add(-time.Hour)
	s := surveyed{
		pod:      fleet.Pod{Namespace: "shop", Name: "web-0", UID: "0", Workload: id, Started: started, Startup: time.Second, RunsToEnd: kind == "Job"},
		workload: fleet.Workload{NoCopy: "it does not belong to a Deployment"},
		node:     SurveyedNode{Name: "a", StartFirst: true, DrainTimeout: 5 * time.Minute},
	}
	switch kind {
	case fleet.KindDeployment:
		s.workload = fleet.Workload{HasStrategy: true, Replicas: replicas, MaxSurge: 1}
	case fleet.KindStatefulSet:
		s.workload = fleet.Workload{HasStrategy: true, Replicas: replicas, MaxUnavailable: 1, NoCopy: "it is a StatefulSet"}
	}
	for i := 1; i < replicas; i++ {
		s.others = append(s.others, fleet.Replica{Name: fmt.Sprint("web-", i), Node: "b", Created: started, ReadySince: started})
	}
	if change != nil {
		change(&s)
	}
	s.node.Pods = []fleet.Pod{s.pod}
	return Survey{
		Nodes: []SurveyedNode{s.node}, DetachDenied: s.detachDenied,
		Workloads: fleet.Workloads{ByID: map[fleet.WorkloadID]fleet.Workload{id: s.workload}, PDBs: map[string]fleet.PDB{"0": s.pdb}},
		Replicas:  map[fleet.WorkloadID][]fleet.Replica{id: append(s.others, fleet.Replica{Name: "web-0", Node: "a", ReadySince: started})},
	}
}

func TestAdviceForAWorkloadAtRisk(t *testing.T) {
	const deployment, statefulSet = fleet.KindDeployment, fleet.KindStatefulSet
	strict := fleet.PDB{Name: "guard"}
	for name, c := range map[string]struct {
		survey             Survey
		risk               Risk
		problem, move, fix string
	}{
		"a lone StatefulSet pod": {
			surveyOf(statefulSet, 1, nil),
			RiskSingleReplica, "only pod is on node a", "before a replacement starts. No copy starts first, because it is a StatefulSet.", "two replicas",
		},
		"another controller's lone pod": {
			surveyOf("Rollout", 1, nil),
			RiskSingleReplica, "it is down", "because it does not belong to a Deployment", "two replicas",
		},
		"a lone pod with START_FIRST off": {
			surveyOf(deployment, 1, func(s *surveyed) { s.node.StartFirst = false }),
			RiskSingleReplica, "it is down", "because START_FIRST is off", "Or set START_FIRST=true.",
		},
		"a lone pod where START_FIRST lacks its right": {
			surveyOf(deployment, 1, func(s *surveyed) { s.detachDenied = true }),
			RiskSingleReplica, "it is down", "because START_FIRST lacks the right to patch pods", "upgrade the Helm release on Kubernetes 1.30",
		},
		"a lone pod that the right would not help": {
			surveyOf(deployment, 1, func(s *surveyed) { s.detachDenied, s.workload.OverQuota = true, true }),
			RiskSingleReplica, "it is down", "because a ResourceQuota allows no further pod", "two replicas",
		},
		"a webhook's only backend": {
			surveyOf(statefulSet, 1, func(s *surveyed) { s.workload.Webhook = "injector" }),
			RiskWebhook, "admission webhook injector", "because it is a StatefulSet", "two replicas",
		},
		"a pair on one node that may stop together": {
			surveyOf(deployment, 2, func(s *surveyed) { s.workload.MaxUnavailable, s.others[0].Node = 2, "a" }),
			RiskOneNode, "All of its pods are on node a", "its maxUnavailable covers all of its replicas", "Spread its pods",
		},
		"a pair that shares a volume": {
			surveyOf(deployment, 2, func(s *surveyed) {
				s.workload.OneNodeOnly, s.workload.NoCopy, s.others[0].Node = true, "two nodes cannot share its volume", "a"
			}),
			RiskOneNode, "may stop together", "before a replacement starts", "a volume that several nodes can share",
		},
		"a pod with no controller": {
			surveyOf(fleet.KindPod, 1, nil),
			RiskNoController, "nothing will recreate it", "after the node's other pods", "from a Deployment",
		},
		"a strict PDB, and no copy": {
			surveyOf(statefulSet, 3, func(s *surveyed) { s.pdb = strict }),
			RiskStrictPDB, "PDB guard can never allow an eviction", "then gives up", "Change PDB shop/guard",
		},
		"a strict PDB with START_FIRST off": {
			surveyOf(deployment, 2, func(s *surveyed) { s.pdb, s.node.StartFirst = strict, false }),
			RiskStrictPDB, "can never allow", "because START_FIRST is off", "Or set START_FIRST=true.",
		},
		"two risks in one row": {
			surveyOf(statefulSet, 1, func(s *surveyed) { s.pdb = strict }),
			RiskStrictPDB, "needs all of its pods. Its only pod", "then gives up", "Run two replicas",
		},
		"several PDBs": {
			surveyOf(deployment, 2, func(s *surveyed) { s.pdb = fleet.PDB{Name: "x, y", Several: true} }),
			RiskSeveralPDBs, "PDBs x, y all select pod web-0", "then gives up", "each pod has one PDB",
		},
		"a pod that is not Ready, and that its PDB refuses": {
			surveyOf(deployment, 2, func(s *surveyed) { s.pod.Startup, s.pdb = 0, fleet.PDB{Name: "guard", AtBest: 1} }),
			RiskNotReady, "Pod web-0 is not Ready", "then gives up", "unhealthyPodEvictionPolicy: AlwaysAllow",
		},
		"a Ready pod whose PDB waits for a broken one": {
			surveyOf(statefulSet, 2, func(s *surveyed) { s.others[0].ReadySince, s.pdb = time.Time{}, fleet.PDB{Name: "guard", AtBest: 1} }),
			RiskNotReady, "pod web-1 is not Ready", "then gives up", "Repair pod shop/web-1",
		},
		"a PDB that is still short with a copy": {
			surveyOf(deployment, 2, func(s *surveyed) { s.others[0].ReadySince, s.pdb = time.Time{}, strict }),
			RiskNotReady, "pod web-1 is not Ready", "then gives up", "Repair pod shop/web-1",
		},
		"a Deployment that cannot create pods": {
			surveyOf(deployment, 1, func(s *surveyed) { s.workload.CreateError = "the webhook denied it" }),
			RiskCannotCreate, "the webhook denied it", "then gives up", "create pods",
		},
		"a mark with no end": {
			surveyOf(deployment, 2, func(s *surveyed) { s.pod.Protected = "karpenter.sh/do-not-disrupt" }),
			RiskDoNotDisrupt, "karpenter.sh/do-not-disrupt", "then gives up", "one that ends",
		},
		"a Deployment's pod that tolerates the cordon": {
			surveyOf(deployment, 3, func(s *surveyed) { s.pod.ToleratesCordon, s.workload.NoCopy = true, "it tolerates the cordon" }),
			RiskToleratesCordon, "stops with the VM", "in turns, so that 2 of 3 stay available", "tolerations",
		},
		"another controller's pod that tolerates the cordon": {
			surveyOf("Rollout", 3, func(s *surveyed) { s.pod.ToleratesCordon = true }),
			RiskToleratesCordon, "stops with the VM", "except the last Ready one", "tolerations",
		},
		"a long Job": {
			surveyOf("Job", 1, nil),
			RiskLongJob, "has run for 1h0m0s", "up to 5m0s (DRAIN_TIMEOUT) to finish", "CORDON_AHEAD",
		},
	} {
		t.Run(name, func(t *testing.T) {
			atRisk, safe := Advise(c.survey, surveyedAt)
			if len(atRisk) != 1 || safe != 0 {
				t.Fatalf("%d are safe, and at risk are %+v", safe, atRisk)
			}
			assert.Equal(t, "risk", atRisk[0].Risk, c.risk)
			assert.Contains(t, atRisk[0].Problem, c.problem)
			assert.Contains(t, atRisk[0].Move, c.move)
			assert.Contains(t, atRisk[0].Fix, c.fix)
		})
	}
}

func TestNoAdviceForAWorkloadThatIsSafe(t *testing.T) {
	const deployment, statefulSet = fleet.KindDeployment, fleet.KindStatefulSet
	for name, survey := range map[string]Survey{
		"a lone pod that gets a copy":           surveyOf(deployment, 1, nil),
		"the same during a rollout":             surveyOf(deployment, 1, func(s *surveyed) { s.workload.RollingOut = true }),
		"the same under a strict PDB":           surveyOf(deployment, 1, func(s *surveyed) { s.pdb = fleet.PDB{Name: "guard"} }),
		"the same as a webhook's backend":       surveyOf(deployment, 1, func(s *surveyed) { s.workload.Webhook = "injector" }),
		"a pair on one node that goes in turns": surveyOf(statefulSet, 2, func(s *surveyed) { s.others[0].Node = "a" }),
		"a Recreate pair on two nodes":          surveyOf(deployment, 2, func(s *surveyed) { s.workload.MaxUnavailable = 2 }),
		"a Recreate pair on one node, with a PDB": surveyOf(deployment, 2, func(s *surveyed) {
			s.workload.MaxUnavailable, s.others[0].Node, s.pdb = 2, "a", fleet.PDB{Name: "guard", Allowed: 1, AtBest: 1}
		}),
		"a PDB that waits for a new pod": surveyOf(statefulSet, 2, func(s *surveyed) {
			s.others[0], s.pdb = fleet.Replica{Node: "b", Created: surveyedAt.Add(-time.Minute)}, fleet.PDB{Name: "guard", AtBest: 1}
		}),
		"a PDB for which a copy makes up for a broken pod": surveyOf(deployment, 2, func(s *surveyed) {
			s.others[0].ReadySince, s.pdb = time.Time{}, fleet.PDB{Name: "guard", AtBest: 1}
		}),
		"a pod that is not Ready, and that no PDB guards": surveyOf(deployment, 2, func(s *surveyed) { s.pod.Startup = 0 }),
		"a mark that ends": surveyOf(deployment, 2, func(s *surveyed) {
			s.pod.Protected, s.pod.ProtectedUntil = fleet.DoNotDisrupt, surveyedAt.Add(time.Hour)
		}),
		"a young Job":                     surveyOf("Job", 1, func(s *surveyed) { s.pod.Started = surveyedAt.Add(-5 * time.Minute) }),
		"a Job that has not started":      surveyOf("Job", 1, func(s *surveyed) { s.pod.Started = time.Time{} }),
		"a Job that CORDON_AHEAD covers":  surveyOf("Job", 1, func(s *surveyed) { s.node.CordonAhead = time.Hour }),
		"a Job that is marked to its end": surveyOf("Job", 1, func(s *surveyed) { s.pod.Protected = fleet.DoNotDisrupt }),
	} {
		if atRisk, safe := Advise(survey, surveyedAt); len(atRisk) > 0 || safe != 1 {
			t.Errorf("%s: %d are safe, and at risk are %+v", name, safe, atRisk)
		}
	}
}

func TestAdviceHasOneRowForEachWorkloadAndBlockingOnesFirst(t *testing.T) {
	pod := func(kind, name string, change func(*fleet.Pod)) fleet.Pod {
		p := fleet.Pod{Name: name, Workload: fleet.WorkloadID{Kind: kind, Name: name}, Startup: time.Second}
		change(&p)
		return p
	}
	marked := pod("Rollout", "marked", func(p *fleet.Pod) { p.Protected = fleet.DoNotDisrupt })
	atRisk, safe := Advise(Survey{Nodes: []SurveyedNode{
		{Name: "a", Pods: []fleet.Pod{pod(fleet.KindPod, "bare", func(*fleet.Pod) {}), marked, marked}},
		{Name: "b", Pods: []fleet.Pod{
			marked,
			pod("DaemonSet", "logs", func(p *fleet.Pod) { p.StaysOnNode, p.ToleratesCordon = true, true }),
			pod(fleet.KindPod, "leaving", func(p *fleet.Pod) { p.Deletion = surveyedAt }),
		}},
	}}, surveyedAt)
	var rows []string
	for _, a := range atRisk {
		rows = append(rows, fmt.Sprint(a.Workload.Name, a.Nodes))
	}
	assert.Equal(t, "rows", rows, []string{"marked[a b]", "bare[a]"})
	assert.Equal(t, "safe", safe, 0)
}

func TestAPDBThatOnlyMakesPodsTakeTurnsNeedsNoAdvice(t *testing.T) {
	assert.Equal(t, "advice", PDBAdvice(fleet.Pod{Startup: time.Second}, fleet.PDB{Name: "guard", AtBest: 1}), "")
}
