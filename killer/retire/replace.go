package retire

import (
	"cmp"
	"fmt"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
	"node-recycler/killer/events"
)

// replacementsToWarn is how many replacements in a row have to be lost before a warning.
// Some are normal, as when another node begins its own drain.
const replacementsToWarn = 4

var replaceBackoff = backoff.Backoff{First: time.Second, Max: time.Minute}

// replacer spaces out the replacement of one node's placeholders. The scheduler often
// puts the new one where the old one was, so it may be lost again at once.
type replacer struct {
	// asked has the UIDs of the pods for which a placeholder has been asked for, and says whether it was created.
	asked   map[string]bool
	repeats backoff.Repeats
}

// due returns the pods for which a placeholder may be created now. If it leaves any
// out, it also returns when they are due.
func (r *replacer) due(n *node, latest *fleet.Node, pods []fleet.Pod, placeholders []fleet.Placeholder) ([]fleet.Pod, time.Time) {
	problems := map[string]string{}
	for _, placeholder := range placeholders {
		problems[placeholder.For] = placeholder.Problem
	}
	var others []fleet.Pod
	var cause string
	for _, pod := range pods {
		problem, exists := problems[pod.UID]
		created, asked := r.asked[pod.UID]
		if !asked || exists && problem == "" {
			others = append(others, pod)
		} else if exists || created {
			cause = fmt.Sprintf("The placeholder for pod %s %s", pod.Key(), cmp.Or(problem, "was deleted by someone else"))
		}
	}
	if len(others) == len(pods) {
		return pods, time.Time{}
	}
	if r.repeats.Count() >= replacementsToWarn && cause != "" && n.events.IsNew(events.Key{What: "placeholders lost", Subject: latest.UID}) {
		n.events.Emit(latest, fleet.Event{Reason: fleet.ReasonNodeProblem, Warning: true,
			Message: cause + ". This node's placeholders keep being lost, so they are replaced with backoff. Remove the cause, or cordon the node that cannot run them"})
	}
	if due := r.repeats.Due(replaceBackoff, n.now()); n.now().Before(due) {
		return others, due
	}
	r.repeats.Add(n.now())
	return pods, time.Time{}
}

// record notes that placeholders were asked for, and the result.
func (r *replacer) record(pods []fleet.Pod, err error) {
	if r.asked == nil {
		r.asked = map[string]bool{}
	}
	for _, pod := range pods {
		r.asked[pod.UID] = err == nil
	}
}

// deletedByUs notes that a pod's placeholder is missing for no reason that a person has to look at.
func (r *replacer) deletedByUs(pod fleet.Pod) {
	if r.asked[pod.UID] {
		r.asked[pod.UID] = false
	}
}
