package drain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

// Risk is a way in which a workload blocks a drain, or is harmed by one.
type Risk int

// The risks. Those that block a drain come first, because they keep the whole node.
const (
	RiskSeveralPDBs Risk = iota + 1
	RiskStrictPDB
	RiskNotReady
	RiskCannotCreate
	RiskDoNotDisrupt
	RiskWebhook
	RiskSingleReplica
	RiskOneNode
	RiskNoController
	RiskLongJob
	RiskToleratesCordon
)

var riskNames = map[Risk]string{
	RiskSeveralPDBs:     "disruption budgets",
	RiskStrictPDB:       "disruption budget",
	RiskNotReady:        "not Ready",
	RiskCannotCreate:    "cannot create pods",
	RiskDoNotDisrupt:    "do-not-disrupt",
	RiskWebhook:         "admission webhook",
	RiskSingleReplica:   "single replica",
	RiskOneNode:         "all on one node",
	RiskNoController:    "no controller",
	RiskLongJob:         "long job",
	RiskToleratesCordon: "tolerates the cordon",
}

func (r Risk) String() string { return riskNames[r] }

// blocks reports whether the pod keeps a drain from ending.
func (r Risk) blocks() bool { return r >= RiskSeveralPDBs && r <= RiskDoNotDisrupt }

const keepElsewhere = "keep it on nodes that are not managed."

// hazard is one risk of one pod. The zero value is none.
type hazard struct {
	risk         Risk
	problem, fix string
	// copyHelps means that the pod would not have this risk if a copy started first.
	copyHelps bool
}

func (p prospect) hazards() []hazard {
	all := []hazard{p.pdbHazard(), p.createHazard(), p.markHazard(), p.outageHazard(), p.lostWorkHazard(), p.cordonHazard()}
	return slices.DeleteFunc(all, func(h hazard) bool { return h.risk == 0 })
}

func (p prospect) pdbHazard() hazard {
	h := hazard{fix: PDBAdvice(*p.Pod, p.pdb)}
	switch {
	case p.pdb.Name == "", p.pdb.Allowed > 0:
	case p.pdb.Several:
		h.risk = RiskSeveralPDBs
		h.problem = fmt.Sprintf("The PDBs %s all select pod %s, and a pod with several PDBs can never be evicted.", p.pdb.Name, p.Name)
	case !p.Ready():
		h.risk = RiskNotReady
		h.problem = fmt.Sprintf("Pod %s is not Ready, and PDB %s refuses its eviction for as long as it has too few Ready pods.", p.Name, p.pdb.Name)
	case p.pdb.AtBest == 0 && p.pdb.TooFewPods:
		h.risk = RiskStrictPDB
		h.problem = fmt.Sprintf("PDB %s can never allow an eviction, because its minAvailable is more than all of its pods.", p.pdb.Name)
	case p.pdb.AtBest == 0 && p.method != CopyFirst:
		h.risk, h.copyHelps = RiskStrictPDB, true
		h.problem = fmt.Sprintf("PDB %s can never allow an eviction, because it needs all of its pods.", p.pdb.Name)
	default:
		return p.brokenReplicaHazard()
	}
	return h
}

// brokenReplicaHazard is for a Ready pod whose PDB allows no eviction now. That is a risk only if it lasts.
func (p prospect) brokenReplicaHazard() hazard {
	broken := slices.DeleteFunc(slices.Clone(p.replicas), func(r fleet.Replica) bool {
		return r.Ready() || r.Terminating || p.now.Sub(r.Created) <= mostStartup
	})
	// A copy makes up for the evicted pod, so the PDB only has to allow for the broken ones.
	if len(broken) == 0 || p.method == CopyFirst && len(broken) <= p.pdb.AtBest {
		return hazard{}
	}
	return hazard{
		risk:    RiskNotReady,
		problem: fmt.Sprintf("PDB %s refuses the eviction of pod %s for as long as pod %s is not Ready.", p.pdb.Name, p.Name, broken[0].Name),
		fix:     fmt.Sprintf("Repair pod %s/%s.", p.Namespace, broken[0].Name),
	}
}

// createHazard is for a pod that waits for a copy or a replacement that cannot be created. Under a quota, an eviction makes room for that.
func (p prospect) createHazard() hazard {
	if p.workload.CreateError == "" || p.workload.OverQuota || p.method != CopyFirst && p.mustStay() == 0 {
		return hazard{}
	}
	return hazard{
		risk:    RiskCannotCreate,
		problem: fmt.Sprintf("Nothing would replace pod %s, because its ReplicaSet cannot create pods: %s.", p.Name, strings.TrimSuffix(p.workload.CreateError, ".")),
		fix:     "Correct that error, so that the ReplicaSet can create pods.",
	}
}

// markHazard leaves out a pod that runs to its end, because its mark ends with it.
func (p prospect) markHazard() hazard {
	if p.Protected == "" || !p.ProtectedUntil.IsZero() || p.RunsToEnd {
		return hazard{}
	}
	return hazard{
		risk:    RiskDoNotDisrupt,
		problem: fmt.Sprintf("Pod %s is never evicted while it has the annotation %s.", p.Name, p.Protected),
		fix:     fmt.Sprintf("Remove the annotation, replace it with one that ends, such as %s: 2h, or %s", fleet.DoNotDisrupt, keepElsewhere),
	}
}

// outageHazard is for a workload that has no pod left once this node is drained.
func (p prospect) outageHazard() hazard {
	if p.method != InTurns && p.method != Together || p.size() == 0 || p.mustStay() > 0 {
		return hazard{}
	}
	h := hazard{copyHelps: true}
	elsewhere := func(r fleet.Replica) bool { return r.Node != p.node.Name }
	switch {
	case p.size() == 1:
		h.risk, h.fix = RiskSingleReplica, "Run two replicas, or "+keepElsewhere
		h.problem = fmt.Sprintf("Its only pod is on node %s, so it is down while that pod restarts.", p.node.Name)
	case p.replicasUnread, slices.ContainsFunc(p.running(), elsewhere), p.pdb.Name != "" && p.pdb.AtBest < p.size() && !p.workload.OneNodeOnly:
		return hazard{}
	default:
		h.risk, h.fix = RiskOneNode, "Spread its pods over several nodes, or "+keepElsewhere
		h.problem = fmt.Sprintf("All of its pods are on node %s and may stop together, so it is down while they restart.", p.node.Name)
	}
	if p.workload.OneNodeOnly && p.Workload.Kind == fleet.KindDeployment {
		h.fix = "Give it a volume that several nodes can share, or " + keepElsewhere
	}
	if p.workload.Webhook != "" {
		h.risk = RiskWebhook
		h.problem += fmt.Sprintf(" It serves the admission webhook %s, so meanwhile new pods are refused, or start without the webhook's changes.", p.workload.Webhook)
	}
	return h
}

// lostWorkHazard is for a pod that no replacement continues.
func (p prospect) lostWorkHazard() hazard {
	switch {
	case p.method != AfterFinishing, p.RunsToEnd && p.Protected != "":
		return hazard{}
	case p.Workload.Kind == fleet.KindPod:
		return hazard{
			risk:    RiskNoController,
			problem: fmt.Sprintf("It has no controller, so nothing will recreate it when node %s goes.", p.node.Name),
			fix:     "Run it from a Deployment or a Job, or " + keepElsewhere,
		}
	case p.Started.IsZero(), p.now.Sub(p.Started) <= p.node.CordonAhead+p.node.DrainTimeout:
		return hazard{}
	}
	return hazard{
		risk:    RiskLongJob,
		problem: fmt.Sprintf("Pod %s has run for %s, which is longer than a drain waits, so its work may be lost.", p.Name, p.now.Sub(p.Started).Truncate(time.Second)),
		fix:     fmt.Sprintf("Set CORDON_AHEAD to the length of the pool's longest Job, or give the pod the annotation %s=true.", fleet.DoNotDisrupt),
	}
}

func (p prospect) cordonHazard() hazard {
	if !p.ToleratesCordon || p.Workload.Kind == fleet.KindPod {
		return hazard{}
	}
	return hazard{
		risk:    RiskToleratesCordon,
		problem: fmt.Sprintf("Pod %s tolerates the cordon, so its replacement may start on the same node, and then stops with the VM.", p.Name),
		fix:     "Change its tolerations so that none matches the taint node.kubernetes.io/unschedulable.",
	}
}
