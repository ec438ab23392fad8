package cli

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

// describePause completes "paused ...".
func describePause(s fleet.Steering, zone *time.Location) string {
	text := "until resumed"
	if !s.Until.IsZero() {
		text = "until " + input.FormatTime(s.Until, zone)
	}
	if s.Soft {
		text = "softly " + text
	}
	return text + s.Details()
}

// describePaused says what one command has paused, what that has replaced, and which hard pauses still cover a soft one.
func describePaused(pauses []fleet.Steering, before, after fleet.Steering, zone *time.Location) (lines []string) {
	now, soft := pauses[0].At, pauses[0].Soft
	for _, pause := range pauses {
		line := "Paused " + describePause(pause, zone) + "."
		if pause.Pool != "" {
			line = "Paused pool " + pause.Pool + " " + describePause(pause, zone) + "."
		}
		switch old := before.Own(pause.Pool, now); {
		case old.Paused && !old.Soft && soft:
			line += " This replaces the hard pause " + describePause(old, zone) + "."
		case old.Paused && old.Soft && !soft:
			old.Soft = false // the sentence says it
			line += " This is a hard pause, and replaces the soft pause " + describePause(old, zone) + "."
		}
		lines = append(lines, line)
	}
	if !soft {
		return lines
	}
	lines = append(lines, softPauseRule)
	for _, other := range after.InForce(now) {
		if !other.Soft && (other.Pool == "" || pauses[0].Pool == "") {
			lines = append(lines, describeStillPaused(other, zone)+" That pause is hard, so it holds nodes past their last safe start.")
		}
	}
	return lines
}

const softPauseRule = "A node that has a cloud deadline still goes at its last safe start. Drains under way, repair and cloud notices go on."

func describeStillPaused(s fleet.Steering, zone *time.Location) string {
	paused := "the controller"
	if s.Pool != "" {
		paused = "pool " + s.Pool
	}
	return fmt.Sprintf(`But %s is still paused %s. "%s" ends that.`, paused, describePause(s, zone), s.ResumeCommand())
}

// describeEffects says what happens to the nodes during the pauses of one command, which the snapshot has.
// offer says what a soft pause would save, and is empty if that is no node.
func describeEffects(settings *plan.Settings, snapshot fleet.Snapshot, pauses []fleet.Steering, zone *time.Location) (lines []string, offer string) {
	// previewWith returns the plan with each of the pauses changed.
	previewWith := func(change func(*fleet.Steering)) *plan.Result {
		changed := snapshot
		for _, pause := range pauses {
			change(&pause)
			changed.Ledger.Steering = changed.Ledger.Steering.With(pause)
		}
		return plan.Preview(settings, changed, pauses[0].At)
	}
	paused := plan.Preview(settings, snapshot, pauses[0].At)
	var unpaused *plan.Result
	if !pauses[0].Soft && !pauses[0].Until.IsZero() {
		unpaused = previewWith(func(s *fleet.Steering) { s.Paused = false })
	}
	var lost []plan.Entry
	for _, pause := range pauses {
		var line string
		if pause.Soft {
			line = describeGoing(paused, pause, zone) + describeAtRisk(paused, pause, zone)
		} else {
			expiring, late := lostTo(pause, paused, unpaused)
			line, lost = describeLost(expiring, late, pause, zone), slices.Concat(lost, expiring, late)
		}
		if len(pauses) > 1 {
			line = "Pool " + pause.Pool + ": " + line
		}
		lines = append(lines, line)
	}
	if len(lost) == 0 {
		return lines, ""
	}
	return lines, describeSaved(lost, previewWith(func(s *fleet.Steering) { s.Soft = true }))
}

// lostTo returns the nodes that the cloud takes during a hard pause, and those that outlive the pause but are at risk because of it.
// unpaused is needed only for a pause that ends by itself.
func lostTo(pause fleet.Steering, paused, unpaused *plan.Result) (expiring, late []plan.Entry) {
	for _, e := range entriesIn(paused, pause.Pool) {
		switch {
		case expiresBy(e, pause.Until):
			expiring = append(expiring, e)
		case e.AtRisk && !pause.Until.IsZero() && e.Node.Deadline().After(pause.Until) && !unpaused.Entry(e.Node.Name).AtRisk:
			late = append(late, e)
		}
	}
	return expiring, late
}

// expiresBy applies the rule of [plan.Result.Expiring] to one node.
func expiresBy(e plan.Entry, until time.Time) bool {
	alone := plan.Result{Entries: []plan.Entry{e}}
	count, _ := alone.Expiring("", until)
	return count > 0
}

// describeLost says how many VMs the cloud will take before a hard pause ends, and how many after it.
func describeLost(expiring, late []plan.Entry, pause fleet.Steering, zone *time.Location) string {
	when := "meanwhile"
	if pause.Until.IsZero() {
		when = "unless you resume in time"
	}
	text := "No node will expire meanwhile."
	if len(expiring) > 0 {
		text = fmt.Sprintf("%s will expire %s, and be taken by the cloud with no planned drain; the first on %s.",
			plural(len(expiring), "node"), when, firstDeadline(expiring, zone))
	}
	if len(late) > 0 {
		text += fmt.Sprintf(" After the pause, too little allowed time is left for %s, which the cloud will take with no planned drain; the first on %s.",
			plural(len(late), "node"), firstDeadline(late, zone))
	}
	return text
}

// describeSaved says how many of the lost nodes the plan with a soft pause drains in time. It is empty if that is none.
func describeSaved(lost []plan.Entry, soft *plan.Result) string {
	var saved int
	for _, e := range lost {
		softly := soft.Entry(e.Node.Name)
		if !softly.AtRisk && !softly.Start.IsZero() {
			saved++
		}
	}
	switch saved {
	case 0:
		return ""
	case len(lost):
		return "A soft pause would drain each of them at its last safe start."
	}
	return fmt.Sprintf(`A soft pause would drain only %d of these %d nodes in time, and "node-recycler plan" would then say why.`, saved, len(lost))
}

// describeAtRisk returns the sentences to append about the nodes that are at risk during a soft pause, if there are any.
func describeAtRisk(res *plan.Result, pause fleet.Steering, zone *time.Location) string {
	atRisk := slices.DeleteFunc(entriesIn(res, pause.Pool), func(e plan.Entry) bool { return !e.AtRisk })
	if len(atRisk) == 0 {
		return ""
	}
	return fmt.Sprintf(` For other reasons than this pause, the cloud is expected to take %s undrained; the first on %s. "node-recycler plan" says why.`,
		plural(len(atRisk), "node"), firstDeadline(atRisk, zone))
}

func firstDeadline(entries []plan.Entry, zone *time.Location) string {
	var first time.Time
	for _, e := range entries {
		first = fleet.Earliest(first, cmp.Or(e.Node.Deadline(), e.Deadline))
	}
	return input.FormatTime(first, zone)
}

// describeGoing says how many nodes will be retired in spite of a soft pause.
func describeGoing(res *plan.Result, pause fleet.Steering, zone *time.Location) string {
	var count int
	var first time.Time
	for _, e := range entriesIn(res, pause.Pool) {
		if !e.Node.Retiring() && !e.Start.IsZero() && fleet.CompareTimes(e.Start, pause.Until) < 0 {
			count, first = count+1, fleet.Earliest(first, e.Start)
		}
	}
	if count == 0 {
		return "No retirement is expected to start meanwhile."
	}
	when := "meanwhile"
	if pause.Until.IsZero() {
		when = "all the same"
	}
	return fmt.Sprintf("%s will be retired %s; the first on %s.", plural(count, "node"), when, input.FormatTime(fleet.Latest(first, res.Now), zone))
}

// entriesIn returns the entries of a pool, or all if pool is empty.
func entriesIn(res *plan.Result, pool string) []plan.Entry {
	return slices.DeleteFunc(slices.Clone(res.Entries), func(e plan.Entry) bool { return pool != "" && e.Node.Pool != pool })
}

// describeResume says what a resume did to the pause of one pool, or of all if pool is empty.
func describeResume(pool string, wasPaused bool) string {
	switch {
	case pool == "" && wasPaused:
		return "Resumed."
	case pool == "":
		return "Resumed; it was not paused."
	case wasPaused:
		return "Resumed pool " + pool + "."
	}
	return "Pool " + pool + " had no pause of its own."
}
