package drain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

// Survey is what the drains of some nodes would find.
type Survey struct {
	Nodes     []SurveyedNode
	Workloads fleet.Workloads
	// Replicas has the pods of those workloads on all nodes.
	Replicas map[fleet.WorkloadID][]fleet.Replica
	// DetachDenied means that START_FIRST lacks its right to patch pods.
	DetachDenied bool
}

// SurveyedNode is a node's pods, and the settings that apply to it.
type SurveyedNode struct {
	Name                      string
	Pods                      []fleet.Pod
	StartFirst                bool
	DrainTimeout, CordonAhead time.Duration
}

// Advice is about one workload that a drain would harm, or that would block a drain.
type Advice struct {
	Workload fleet.WorkloadID
	// Nodes are those on which it has a pod at risk.
	Nodes []string
	// Risk is the first of its risks.
	Risk Risk
	// Problem says what is at risk, Move how the pods leave a node, and Fix what the owner can change. Each is whole sentences.
	Problem, Move, Fix string
}

// Advise returns the advice for each workload at risk, in the order of their risks, and how many other workloads there are.
func Advise(s Survey, now time.Time) (atRisk []Advice, safe int) {
	podsOf := map[fleet.WorkloadID][]surveyedPod{}
	for i := range s.Nodes {
		node := &s.Nodes[i]
		for j := range node.Pods {
			pod := &node.Pods[j]
			// A detached pod is about to go, and its copy is judged in its place.
			if !pod.StaysOnNode && !pod.Finished && !pod.Terminating() && !pod.Detached {
				podsOf[pod.Workload] = append(podsOf[pod.Workload], surveyedPod{pod, node})
			}
		}
	}
	for id, pods := range podsOf {
		advice, found := s.advise(id, pods, now)
		if found {
			atRisk = append(atRisk, advice)
		}
	}
	slices.SortFunc(atRisk, func(a, b Advice) int {
		return cmp.Or(cmp.Compare(a.Risk, b.Risk), strings.Compare(a.Workload.Namespace, b.Workload.Namespace),
			strings.Compare(a.Workload.Name, b.Workload.Name), strings.Compare(a.Workload.Kind, b.Workload.Kind))
	})
	return atRisk, len(podsOf) - len(atRisk)
}

type surveyedPod struct {
	*fleet.Pod
	node *SurveyedNode
}

// advise names each of a workload's risks once, for the first pod that has it.
func (s Survey) advise(id fleet.WorkloadID, pods []surveyedPod, now time.Time) (Advice, bool) {
	type example struct {
		hazard
		of prospect
	}
	advice, examples := Advice{Workload: id}, map[Risk]example{}
	for _, pod := range pods {
		p := s.prospectOf(pod, now)
		for _, h := range p.hazards() {
			if _, seen := examples[h.risk]; !seen {
				examples[h.risk] = example{h, p}
			}
			advice.Nodes = append(advice.Nodes, pod.node.Name)
		}
	}
	risks := slices.Sorted(maps.Keys(examples))
	if len(risks) == 0 {
		return Advice{}, false
	}
	var problems, fixes []string
	var byCopy string
	for _, risk := range risks {
		e := examples[risk]
		problems, fixes = append(problems, e.problem), append(fixes, e.fix)
		if e.copyHelps {
			byCopy = e.of.howToGetCopy()
		}
	}
	if byCopy != "" {
		fixes = append(fixes, byCopy)
	}
	advice.Nodes = slices.Compact(advice.Nodes)
	advice.Risk, advice.Problem, advice.Fix = risks[0], strings.Join(problems, " "), strings.Join(fixes, " ")
	first := examples[advice.Risk]
	advice.Move = first.of.describeMove(first.hazard)
	return advice, true
}

// prospect is what a drain would know of one pod.
type prospect struct {
	surveyedPod
	workload fleet.Workload
	replicas []fleet.Replica
	pdb      fleet.PDB // zero if none guards the pod
	method   Method
	// detachDenied means that START_FIRST is on for its node, but lacks its right.
	detachDenied bool
	// replicasUnread means that nothing is known of the workload's other pods.
	replicasUnread bool
	now            time.Time
}

func (s Survey) prospectOf(pod surveyedPod, now time.Time) prospect {
	w := s.Workloads.ByID[pod.Workload]
	w.RollingOut = false // the advice is for longer than a rollout lasts
	return prospect{
		surveyedPod: pod, workload: w, replicas: s.Replicas[pod.Workload], pdb: s.Workloads.PDBs[pod.UID], now: now,
		method:       MethodOf(*pod.Pod, w, pod.node.StartFirst && !s.DetachDenied),
		detachDenied: pod.node.StartFirst && s.DetachDenied,
	}
}

// lacksOnlyStartFirst reports whether the pod would get a copy if START_FIRST were on and had its right.
func (p prospect) lacksOnlyStartFirst() bool {
	return p.method != CopyFirst && MethodOf(*p.Pod, p.workload, true) == CopyFirst
}

// howToGetCopy returns "" unless the operator can give the pod a copy.
func (p prospect) howToGetCopy() string {
	switch {
	case !p.lacksOnlyStartFirst():
		return ""
	case p.detachDenied:
		return "Or upgrade the Helm release on Kubernetes 1.30 or later, where the chart grants the right to patch pods."
	}
	return "Or set START_FIRST=true."
}

// describeMove says how the pod leaves its node.
func (p prospect) describeMove(h hazard) string {
	var move string
	switch {
	case h.risk.blocks():
		move = "A drain waits for the pod and then gives up. A drain that forces, such as the last one before the cloud's deadline, deletes the pod."
	case p.method == CopyFirst:
		move = "If the Deployment cannot spare a pod, a copy starts before that pod is evicted."
	case p.method == AfterFinishing && p.RunsToEnd:
		move = fmt.Sprintf("The pod has up to %s (DRAIN_TIMEOUT) to finish, and is then evicted.", p.node.DrainTimeout)
	case p.method == AfterFinishing:
		move = "The pod is evicted after the node's other pods."
	case p.method == Together && p.replicasUnread:
		move = "Its controller's pods are evicted together. If there are several, the last Ready one waits for a replacement."
	case p.mustStay() == 0:
		move = "It is evicted before a replacement starts."
	case p.method == InTurns:
		move = fmt.Sprintf("Its pods are evicted in turns, so that %d of %d stay available.", p.mustStay(), p.size())
	default:
		move = "Its pods are evicted together, except the last Ready one, which waits for a replacement."
	}
	switch {
	case p.method != InTurns && p.method != Together, h.risk.blocks() && !h.copyHelps:
		return move
	case p.detachDenied && p.lacksOnlyStartFirst():
		return move + " No copy starts first, because START_FIRST lacks the right to patch pods."
	}
	return move + " No copy starts first, because " + WhyNoCopy(p.workload, p.node.StartFirst) + "."
}

// size is how many pods the workload is meant to have.
func (p prospect) size() int {
	if p.workload.HasStrategy {
		return p.workload.Replicas
	}
	return len(p.running())
}

// running returns the workload's pods that have a node and are not terminating.
func (p prospect) running() []fleet.Replica {
	return slices.DeleteFunc(slices.Clone(p.replicas), func(r fleet.Replica) bool { return r.Terminating || r.Node == "" })
}

// mustStay is how many of the workload's pods a drain keeps available.
func (p prospect) mustStay() int {
	w := workload{Workload: p.workload, method: p.method, owned: p.size()}
	return w.mustStay()
}
