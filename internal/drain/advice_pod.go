package drain

import (
	"fmt"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

// AdviseOwner says, in whole sentences, how one pod will leave its node, what is most at risk, and what its owner can do.
// Unlike Advise, it needs none of the workload's other pods, and leaves out the risks that only they would show.
func AdviseOwner(pod fleet.Pod, node SurveyedNode, workloads fleet.Workloads, now time.Time) string {
	p := Survey{Workloads: workloads}.prospectOf(surveyedPod{&pod, &node}, now)
	p.replicasUnread = true
	var first hazard
	for _, h := range p.hazards() {
		if first.risk == 0 || h.risk < first.risk {
			first = h
		}
	}
	move := p.describeMove(first)
	if pod.Protected != "" && !first.risk.blocks() {
		move += fmt.Sprintf(" While its annotation %s applies, only a drain that forces removes it.", pod.Protected)
	}
	var sentences []string
	for _, sentence := range []string{first.problem, move, first.fix, p.howToChooseTheTime()} {
		if sentence != "" {
			sentences = append(sentences, sentence)
		}
	}
	return strings.Join(sentences, " ")
}

// howToChooseTheTime says what the owner can do about the time of an eviction.
func (p prospect) howToChooseTheTime() string {
	const avoidHours = "To keep planned evictions out of certain hours, have the annotation " + fleet.AvoidHoursAnnotation + " set on the Namespace."
	switch {
	case p.workload.HasStrategy:
		return fmt.Sprintf("To choose the time yourself, restart its %s before then. %s", p.Workload.Kind, avoidHours)
	case p.RunsToEnd && p.Protected == "":
		return fmt.Sprintf("To let it finish, give the pod the annotation %s=true. %s", fleet.DoNotDisrupt, avoidHours)
	}
	return avoidHours
}
