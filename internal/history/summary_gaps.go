package history

import (
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
)

// gaps count what the outcomes do not say.
type gaps struct {
	// These count VMs.
	podsUnknown, lostWithoutDrain, harmsCut, outagesCut, beforeOutages, perhapsReplaced int

	podsMovedOrLost                int
	outagesOpen, outagesWithoutEnd int
}

// addVM takes the selected outcomes of one VM, and all of them.
func (g *gaps) addVM(selected, all []fleet.Outcome) {
	add := func(gap *int, has func(fleet.Outcome) bool) {
		if slices.ContainsFunc(selected, has) {
			*gap++
		}
	}
	drained := slices.ContainsFunc(all, func(o fleet.Outcome) bool { return o.Result == fleet.Drained || o.Result == fleet.Undrained })
	add(&g.lostWithoutDrain, func(o fleet.Outcome) bool { return isLost(o) && !drained && (len(o.Pods) > 0 || o.PodsUnknown) })
	add(&g.harmsCut, hasAFullList)
	add(&g.outagesCut, func(o fleet.Outcome) bool { return o.OutagesCut })
	add(&g.beforeOutages, func(o fleet.Outcome) bool { return o.ID == "" })
	add(&g.perhapsReplaced, func(o fleet.Outcome) bool {
		return o.Result == fleet.Undrained && o.Kind.DeletesVM() && o.Kind.FromCloud()
	})
}

// hasAFullList reports whether an outcome may lack disruptions that the summary counts.
func hasAFullList(o fleet.Outcome) bool {
	counts := map[fleet.Reason]int{}
	for _, d := range o.Disruptions {
		counts[d.Reason]++
	}
	return max(counts[fleet.ReasonJobInterrupted], counts[fleet.ReasonBudgetOverridden], counts[fleet.ReasonPodsNotDrained]) >= fleet.MaxDisruptions
}

func (g gaps) describe() (sentences []string) {
	for _, gap := range []struct {
		count      int
		noun, text string
	}{
		{g.podsUnknown, "node", "Some or all of the pods of %s are not known, and are not counted."},
		{g.podsMovedOrLost, "pod", "For %s, it is not known whether the drain or the end of the node came first. Such a pod counts as neither moved nor lost."},
		{g.lostWithoutDrain, "node", "Outages and Jobs are observed only by a drain, so they may be missing for %s that the cloud took undrained."},
		{g.harmsCut, "node", "For %s, more pods may have been cut short, deleted despite a PDB or lost. A retirement stores only the first " + fmt.Sprint(fleet.MaxDisruptions) + " of each."},
		{g.outagesCut, "node", "There was no space to store all the outages of %s."},
		{g.outagesOpen, "possible outage", "The totals leave out %s whose end has not been seen yet."},
		{g.outagesWithoutEnd, "outage", "The end of %s was not observed, so the time down may be longer."},
		{g.perhapsReplaced, "node", "For %s with scheduled maintenance, it is not known whether the VM was deleted. Such a node does not count as replaced."},
		{g.beforeOutages, "node", "Release 0.2.0 or earlier recorded %s. It recorded no outages and no Jobs, and not always the pods."},
	} {
		if gap.count > 0 {
			sentences = append(sentences, fmt.Sprintf(gap.text, input.Plural(gap.count, gap.noun)))
		}
	}
	return sentences
}

// describeStart says what the history lacks of the period that was asked for. Without since, that is MaxAge.
func (h History) describeStart(since, now time.Time) []string {
	format := func(t time.Time) string { return input.FormatTime(t, now.Location()) }
	wanted := since
	if wanted.IsZero() {
		wanted = now.Add(-MaxAge)
	}
	if text := h.Limitation(wanted, format); text != "" {
		return []string{text}
	}
	if !since.IsZero() && since.Before(h.begins()) {
		return []string{fmt.Sprintf("The period was to begin at %s, but the history has no row before %s.", format(since), format(h.begins()))}
	}
	return nil
}
